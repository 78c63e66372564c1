"""Gates that run on the same models: one loaded copy, and one batch."""

import weakref
from collections.abc import Sequence

from oodgate.features.models import ModelInputs, Models
from oodgate.gate.detectors import ScoredImage
from oodgate.gate.gate import Gate
from oodgate.store import Calibration
from oodgate.zoo.runtime import Runtime


class ModelPool:
    """It keeps nothing alive: a model goes with the last gate that uses it."""

    def __init__(self) -> None:
        self._loaded = weakref.WeakSet[Models]()

    def models_for(self, calibration: Calibration, runtime: Runtime | Models) -> Models:
        manifest = calibration.manifest
        if isinstance(runtime, Runtime):
            runtime = Models(
                manifest.zoo, runtime, manifest.models, calibration.int8_graphs, list(self._loaded)
            )
        self._loaded.add(runtime)
        return runtime


def examine_together(gates: Sequence[Gate], batch: Sequence[ModelInputs]) -> list[ScoredImage]:
    """Each image has its own gate, and all of those have one `models.batch_key`."""
    if all(gate is gates[0] for gate in gates):
        return gates[0].examine(batch)
    outputs, scored = gates[0].models.run(batch), dict[int, ScoredImage]()
    for gate in dict.fromkeys(gates):
        rows = [row for row, x in enumerate(gates) if x is gate]
        own = gate.score({name: x[rows] for name, x in outputs.items()}, [batch[x] for x in rows])
        scored |= zip(rows, own, strict=True)
    return [scored[row] for row in range(len(batch))]
