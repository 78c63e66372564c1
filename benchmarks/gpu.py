"""The default preset on a GPU: its agreement with fp32, and its speed from pixels to scores.

It needs no network, weights or web libraries: both architectures are built from their
configurations, with random weights. From a bare checkout: PYTHONPATH=app python benchmarks/gpu.py
With --device cpu it runs the same steps briefly, which checks the script and measures nothing.
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

from oodgate.calibrate.fitting import fit
from oodgate.errors import OodgateError
from oodgate.features.models import Models
from oodgate.features.patches import LazyPatches, as_patches, vectors_of
from oodgate.gate.detectors import Detectors
from oodgate.zoo.runtime import Runtime
from oodgate.zoo.spec import load_zoo
from timing import median_ms

REFERENCES = 5000


class Dino(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14}
        model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes))
        self.embeddings, self.encoder, self.norm = model.embeddings, model.encoder, model.layernorm

    def forward(self, batch):
        return {"features": self.norm(self.encoder(self.embeddings(batch)).last_hidden_state)[:, 0]}


def resnet():
    return timm.create_model("resnet18", zero_init_last=False)


def random_zoo():
    zoo = load_zoo("default")
    models = {
        name: spec.model_copy(
            update={"hub": None, "timm": None, "factory": f"{Path(__file__).resolve()}:{factory}"}
        )
        for (name, spec), factory in zip(zoo.models.items(), ("Dino", "resnet"), strict=True)
    }
    return zoo.model_copy(update={"models": models})


def images(zoo, count):
    coarse = np.random.default_rng(0).integers(0, 256, (count, 7, 7, 3), np.uint8)
    return [dict.fromkeys(zoo.models, x.repeat(32, 0).repeat(32, 1)) for x in coarse]


def eager(models):
    """The usual way: in fp32, with each kernel launched from Python."""

    def run(batch):
        outputs = {}
        for name, engine in models._engines.items():
            pixels = torch.from_numpy(np.stack([image[name] for image in batch]))
            tensors = engine.forward(pixels.to(models.device))
            for output, tensor in zip(models.zoo.models[name].needed, tensors, strict=True):
                values, size = tensor.cpu().numpy(), engine.preprocessing.size
                outputs[f"{name}/{output}"] = (
                    as_patches(values, size) if values.ndim > 2 else values
                )
        return outputs

    return run


def main(options):
    zoo, on_gpu = random_zoo(), options.device == "cuda"
    fast = Models(zoo, Runtime(options.engine, options.precision, device=options.device))
    plain = eager(usual := Models(zoo, Runtime("torch", "fp32", device=options.device)))
    batch = images(zoo, fast.batch_size)
    where = torch.cuda.get_device_name() if on_gpu else "the CPU"
    print(f"{fast.engine} {fast.precision} on {where}")

    # Errors are measured against the spread between images, so a stale or swapped row shows.
    exact, agree = plain(batch), True
    for rows in (slice(None), slice(3, 8), slice(1, 2)):
        for name, found in fast.run(batch[rows]).items():
            found, expected = (x.reshape(len(x), -1).astype("f4") for x in (found, exact[name]))
            spread = np.linalg.norm(expected.std(axis=0))
            error = np.linalg.norm(found - expected[rows], axis=1).max() / spread
            agree &= bool(error < 0.25)
            print(f"{name}, batch {len(found)}: at most {error:.2%} of the spread from fp32")

    random = np.random.default_rng(0)
    reference = {
        name: (x.mean(0) + x.std(0) * random.normal(size=(REFERENCES, x.shape[1]))).astype("f4")
        for name, x in vectors_of(exact).items()
    }
    for name in exact.keys() - reference.keys():
        reference[name] = LazyPatches(exact[name].__getitem__, np.arange(REFERENCES) % len(batch))
    states = fit(zoo, reference, np.arange(REFERENCES) % 10, seed=0)
    ways = {
        "oodgate": (fast.run, Detectors(zoo, states, fast.indexes)),
        "eager fp32": (plain, Detectors(zoo, states, usual.indexes)),
    }
    for size, (name, (run, scoring)) in itertools.product((1, len(batch)), ways.items()):
        ms = median_ms(lambda r=run, s=scoring, n=size: s(r(batch[:n])), 101 if on_gpu else 1)
        print(f"{name}, batch {size}: {ms:.2f} ms, {1000 * size / ms:,.0f} images a second")
    return 0 if agree else "The outputs do not agree with fp32."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--engine", default="torch")
    parser.add_argument("--precision")
    try:
        sys.exit(main(parser.parse_args()))
    except OodgateError as error:
        sys.exit(str(error))
