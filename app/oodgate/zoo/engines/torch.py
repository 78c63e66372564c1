"""Eager torch: the slowest on a CPU, but it runs models that do not export."""

import torch

from oodgate.arrays import Floats, Pixels
from oodgate.errors import ZooError
from oodgate.zoo.engines.base import Engine
from oodgate.zoo.graphs import Plan
from oodgate.zoo.runtime import Runtime
from oodgate.zoo.sources import build_network


class TorchEngine(Engine):
    def __init__(self, plan: Plan, runtime: Runtime) -> None:
        if (spec := plan.spec).onnx:
            raise ZooError("torch cannot run an ONNX file; use --engine openvino or onnxruntime")
        torch.set_num_threads(runtime.threads)
        self._network, self._names = build_network(spec), spec.needed
        self.weights, self.preprocessing = self._network.weights_hash(), self._network.preprocessing

    def run(self, pixels: Pixels) -> dict[str, Floats]:
        with torch.inference_mode():
            outputs = self._network(torch.from_numpy(self.preprocessing.normalize(pixels)))
        return {name: output.numpy() for name, output in zip(self._names, outputs, strict=True)}
