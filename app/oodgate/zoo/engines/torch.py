"""torch: the default on a GPU. On a CPU it is the slowest, but runs models that do not export."""

import logging
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from oodgate.arrays import Floats, Pixels
from oodgate.errors import ZooError
from oodgate.scores.index import Indexes
from oodgate.scores.index.torch import TorchIndexes
from oodgate.zoo.engines.base import Engine
from oodgate.zoo.graphs import Plan
from oodgate.zoo.runtime import Runtime
from oodgate.zoo.sources import build_network

log = logging.getLogger(__name__)

_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": None}

Forward = Callable[[Tensor], tuple[Tensor, ...]]
"""From uint8 pixels on the device to the outputs there."""


def kernel_problem(device: str) -> str | None:
    """A GPU too old for this build is listed as available, and fails at its first kernel."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"torch {torch.__version__} cannot run on this GPU: {str(error).splitlines()[0]}"
    return None


class TorchEngine(Engine):
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")

    @staticmethod
    def precisions(device: str) -> list[str]:
        return ["fp16", "bf16", "fp32"] if device == "cuda" else ["fp32", "bf16"]

    @staticmethod
    def cuda_problem() -> str | None:
        if torch.version.cuda is None:
            return f"torch {torch.__version__} was built without CUDA"
        if not torch.cuda.is_available():
            return f"the driver does not run torch's CUDA {torch.version.cuda}"
        return kernel_problem("cuda")

    @staticmethod
    def indexes(device: str) -> Indexes:
        return TorchIndexes(device)

    def __init__(self, plan: Plan, runtime: Runtime) -> None:
        if (spec := plan.spec).onnx:
            raise ZooError("torch cannot run an ONNX file; use --engine openvino or onnxruntime")
        torch.set_num_threads(runtime.threads)
        self._network, self._names = build_network(spec), spec.needed
        self.weights, self.preprocessing = self._network.weights_hash(), self._network.preprocessing
        self._device, self._type = runtime.device, _TYPES[runtime.precision or "fp32"]
        for layer in self._network.to(self._device).modules():
            if self._type and isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
                layer.to(self._type)  # once, where autocast would do it in every run
        self._gain, self._offset = (
            torch.tensor(x, device=self._device) for x in self.preprocessing.gain_and_offset
        )
        self._graphs: FixedBatches | None = None
        if self._device == "cuda":
            torch.backends.cudnn.allow_tf32 = False  # fp32 must mean fp32
            self._graphs = FixedBatches(self.forward, self.preprocessing.shape, self._device)
            self._graphs.capture(plan.name)

    @torch.inference_mode()
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Pixels travel as bytes, a quarter of the size, and are normalised where they arrive."""
        batch = pixels * self._gain + self._offset
        if self.preprocessing.layout == "nchw":
            batch = batch.permute(0, 3, 1, 2).contiguous()
        # Autocast's cache of converted weights does not survive in a CUDA graph.
        with torch.autocast(self._device, self._type, self._type is not None, cache_enabled=False):
            return tuple(output.float() for output in self._network(batch))

    def run(self, pixels: Sequence[Pixels]) -> dict[str, Floats]:
        if self._graphs:
            outputs = self._graphs.run(pixels)
        else:
            outputs = [
                output.numpy() for output in self.forward(torch.from_numpy(np.stack(pixels)))
            ]
        return dict(zip(self._names, outputs, strict=True))


class FixedBatches:
    """Runs every batch at one of a few sizes, from one buffer, so that CUDA can replay the runs.

    A replayed graph launches a model's hundreds of kernels in one call. On a small batch, launching
    them one by one from Python takes several times as long as they run.
    """

    SIZES = (1, 2, 4, 8, 16, 32, 64)

    def __init__(self, forward: Forward, shape: tuple[int, int, int], device: str) -> None:
        self._forward, largest = forward, (self.SIZES[-1], *shape)
        self._staged = torch.zeros(largest, dtype=torch.uint8, pin_memory=device == "cuda")
        self._pixels = torch.zeros(largest, dtype=torch.uint8, device=device)
        self._recorded: dict[int, tuple[torch.cuda.CUDAGraph, tuple[Tensor, ...]]] = {}

    def capture(self, name: str) -> None:
        """The largest comes first, and the others reuse its memory: only one runs at a time."""
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        for size in reversed(self.SIZES):
            stream.wait_stream(torch.cuda.current_stream())
            graph, pixels = torch.cuda.CUDAGraph(), self._pixels[:size]
            # This puts the thread back on its stream, which a capture that fails does not.
            with torch.cuda.stream(stream):
                for _ in range(3):  # libraries set themselves up in the first runs
                    self._forward(pixels)
                try:
                    # Other threads may be serving an older calibration meanwhile.
                    with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                        self._recorded[size] = graph, self._forward(pixels)
                except RuntimeError as error:  # such as a model that branches on its values
                    log.warning("%s runs on the GPU without CUDA graphs: %s", name, error)
                    self._recorded.clear()
                    break
        stream.synchronize()

    def run(self, pixels: Sequence[Pixels]) -> list[Floats]:
        step = self.SIZES[-1]
        parts = [self._run(pixels[i : i + step]) for i in range(0, len(pixels), step)]
        return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    @torch.inference_mode()
    def _run(self, pixels: Sequence[Pixels]) -> list[Floats]:
        count = len(pixels)
        size = next(size for size in self.SIZES if size >= count)
        np.stack(pixels, out=self._staged.numpy()[:count])
        # The rows past `count` hold earlier images. Their results are dropped.
        self._pixels[:count].copy_(self._staged[:count], non_blocking=True)
        if size in self._recorded:
            graph, outputs = self._recorded[size]
            graph.replay()
        else:
            outputs = self._forward(self._pixels[:size])
        return [output[:count].cpu().numpy() for output in outputs]  # this waits for the device
