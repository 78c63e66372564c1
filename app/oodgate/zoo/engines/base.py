"""What every engine provides."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from oodgate.arrays import Floats, Pixels
from oodgate.zoo.graphs import Graph, Plan, cached_graph
from oodgate.zoo.preprocessing import Preprocessing
from oodgate.zoo.runtime import Runtime


class Engine(ABC):
    """One model, loaded. Only one thread may run it at a time."""

    device: ClassVar[str] = "cpu"
    weights: str
    """A hash of the weights, which is the same under every engine."""
    preprocessing: Preprocessing

    @abstractmethod
    def __init__(self, plan: Plan, runtime: Runtime) -> None: ...

    @staticmethod
    def precisions() -> list[str]:
        """Those that this machine supports, the default first."""
        return ["fp32"]

    @abstractmethod
    def run(self, pixels: Pixels) -> dict[str, Floats]:
        """From (images, height, width, channels) to each output, (images, dimensions)."""


class GraphEngine(Engine):
    """An engine that runs the model's ONNX graph."""

    def __init__(self, plan: Plan, runtime: Runtime) -> None:
        graph = cached_graph(plan, runtime.cache)
        self._card = graph.card
        self.weights, self.preprocessing = graph.card.weights, graph.card.preprocessing
        self._compile(graph, runtime)

    @abstractmethod
    def _compile(self, graph: Graph, runtime: Runtime) -> None: ...

    @abstractmethod
    def _infer(self, batch: Floats, tensors: list[str]) -> list[Floats]: ...

    def run(self, pixels: Pixels) -> dict[str, Floats]:
        taps, batch = self._card.taps, self.preprocessing.normalize(pixels)
        layers = [tap.layer for tap in taps.values()]
        if (size := self._card.batch) is None:
            tensors = self._infer(batch, layers)
        else:  # fill the last of the fixed-size batches with repeats, and drop their results
            chunks = [batch[i : i + size] for i in range(0, len(batch), size)]
            results = [self._infer(np.resize(x, (size, *x.shape[1:])), layers) for x in chunks]
            tensors = [np.concatenate(parts)[: len(batch)] for parts in zip(*results, strict=True)]
        return {
            name: tap.pooled(tensor, np)
            for (name, tap), tensor in zip(taps.items(), tensors, strict=True)
        }
