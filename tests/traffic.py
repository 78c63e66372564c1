"""Endless made-up traffic, as records."""

import itertools
import time

import numpy as np
from PIL import Image

from oodgate import Gate, Verdict
from oodgate.calibrate import calibrate
from oodgate.imaging.image_set import ImageSet
from oodgate.records import ImageRecord
from oodgate.records.entries import NewRecord, new_id, time_of
from support import SMALL_FUSED_ZOO, encode, write_zoo

_ticks = itertools.count()


def cloud(seed, kind="normal"):
    """Smooth random colour. An outlier is a little redder, and the `new` kind has finer detail."""
    side, tint = 7 if kind == "new" else 4, (32, -16, -16) if kind == "outlier" else 0
    pixels = np.random.default_rng(seed).normal(128, 36, (side, side, 3)) + tint
    return encode(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((32, 32)), "BMP")


def clouds(seeds, kind="normal"):
    return ImageSet.in_memory(kind, [cloud(seed, kind) for seed in seeds])


def first_gate(folder, seed=0, models=None, zoo=SMALL_FUSED_ZOO):
    images = clouds((seed, 0, number) for number in range(450))
    return Gate(
        calibrate(images, write_zoo(folder, zoo), split=True, keep_suspects=True).calibration,
        models,
    )


def entry(verdict=False, label=None, sampled=True, image=b"image", age=0, signature=b"", **fields):
    """A record, each later than the last. `verdict` may simply say whether it is flagged."""
    if not isinstance(verdict, Verdict):
        verdict = Verdict.of([], 0.01 if verdict else 0.5, 0.05, "bh", fields.pop("by", "0" * 12))
    identity = new_id(time.time() - age + next(_ticks) * 2e-6)
    fields = {"source": "detect", "request_id": None, "reason": ""} | fields
    record = ImageRecord(
        id=identity, time=time_of(identity), sampled=sampled, label=label, verdict=verdict, **fields
    )
    return NewRecord(record, image, signature)


def record(records, gate, images, label, sampled=True):
    """`label` may be a function of the verdict. Returns the ids."""
    new = [
        entry(verdict, label(verdict) if callable(label) else label, sampled, image)
        for image, verdict in zip(images, gate.detect_many(images), strict=True)
    ]
    records.add(new)
    return [x.record.id for x in new]


def flagged(gate, images):
    return np.mean([x.is_ood for x in gate.detect_each(images)])
