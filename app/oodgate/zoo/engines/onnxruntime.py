"""ONNX Runtime."""

import onnxruntime

from oodgate.arrays import Floats
from oodgate.zoo.engines.base import GraphEngine
from oodgate.zoo.graphs import Graph
from oodgate.zoo.runtime import Runtime


class OnnxRuntimeEngine(GraphEngine):
    def _compile(self, graph: Graph, runtime: Runtime) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = runtime.threads
        options.log_severity_level = 3
        # The models run in turn, and one's idle threads would spin while the next one works.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(graph.path, options, ["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name

    def _infer(self, batch: Floats, tensors: list[str]) -> list[Floats]:
        return list(self._session.run(tensors, {self._input: batch}))
