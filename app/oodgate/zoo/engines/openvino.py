"""OpenVINO: the fastest on a CPU, above all on one with bf16 instructions."""

import openvino

from oodgate.arrays import Floats
from oodgate.zoo.engines.base import GraphEngine
from oodgate.zoo.graphs import Graph
from oodgate.zoo.runtime import Runtime

_CORE = openvino.Core()


class OpenVinoEngine(GraphEngine):
    @staticmethod
    def precisions() -> list[str]:
        has_bf16 = "BF16" in _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        return ["bf16", "fp32"] if has_bf16 else ["fp32"]

    def _compile(self, graph: Graph, runtime: Runtime) -> None:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "bf16" if runtime.precision == "bf16" else "f32",
            "INFERENCE_NUM_THREADS": runtime.threads,
            # Pinned threads of two replicas on one host would fight over the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._request = _CORE.compile_model(graph.path, "CPU", settings).create_infer_request()

    def _infer(self, batch: Floats, tensors: list[str]) -> list[Floats]:
        results = self._request.infer([batch], share_inputs=True)
        return [results[name] for name in tensors]
