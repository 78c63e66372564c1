"""int8 forms of a zoo's graphs, with their ranges set on the user's own images."""

import contextlib
import io
import logging
import os
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from oodgate.errors import UsageError, ZooError
from oodgate.folders import read_file
from oodgate.scores import State
from oodgate.zoo.extraction import Progress
from oodgate.zoo.graphs import Graph, cached_graph
from oodgate.zoo.models import Models

_IMAGES = 128
_TASK = "Quantising models"


def check_available(engine: str | None, device: str) -> None:
    if engine not in (None, "openvino") or device == "cuda":
        raise UsageError("int8 runs on the openvino engine, on the CPU")
    if not find_spec("nncf"):
        raise UsageError("making int8 graphs needs NNCF: install oodgate with its `int8` extra")


def quantise(models: Models, reference: Sequence[Path], progress: Progress) -> dict[str, State]:
    """Each model in OpenVINO's IR, as the bytes of its `xml` and `bin`. Give a random order."""
    images = [models.prepare(read_file(path)) for path in reference[:_IMAGES]]
    states = {}
    for done, (name, plan) in enumerate(models.plans.items()):
        progress(_TASK, done, len(models.plans))
        graph = cached_graph(plan, models.runtime.cache)
        try:
            states[name] = _quantise(graph, np.stack([image[name] for image in images]))
        except Exception as error:
            raise ZooError(f"the model '{name}' cannot be quantised: {error}") from error
    progress(_TASK, len(states), len(states))
    return states


def _quantise(graph: Graph, pixels: np.ndarray) -> State:
    os.environ["NNCF_CI"] = "1"  # its switch for telemetry
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it looks for CUDA
    import nncf
    import openvino

    from oodgate.zoo.engines.openvino import read_model

    nncf.set_log_level(logging.ERROR)
    model, size = read_model(graph), graph.card.batch or 1
    batches = [np.arange(i, i + size) % len(pixels) for i in range(0, len(pixels), size)]
    data = nncf.Dataset(batches, lambda rows: graph.card.preprocessing.normalize(pixels[rows]))
    # A few of a transformer's channels are huge, and need SmoothQuant to leave the others room.
    attends = any(op.get_type_name() == "Softmax" for op in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if attends else None
    with contextlib.redirect_stdout(io.StringIO()):  # its own progress bars
        model = nncf.quantize(model, data, model_type=kind, subset_size=len(batches))
    with tempfile.TemporaryDirectory() as folder:
        openvino.save_model(model, Path(folder, "model.xml"), compress_to_fp16=False)
        return {x: np.fromfile(Path(folder, f"model.{x}"), np.uint8) for x in ("xml", "bin")}
