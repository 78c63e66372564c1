"""Gates that run on the same models: one loaded copy, and one batch."""

import weakref
from collections.abc import Sequence

from oodgate.features.models import ModelInputs, Models
from oodgate.gate.detectors import ScoredImage
from oodgate.gate.gate import Gate
from oodgate.gate.looks import take, with_origins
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


def examine_together(
    gates: Sequence[Gate], batch: Sequence[ModelInputs], may_exit: Sequence[bool]
) -> list[ScoredImage]:
    """Each image has its own gate, and all of those have one `models.batch_key`."""
    if len({*zip(gates, may_exit, strict=True)}) == 1:
        return gates[0].screen(batch) if may_exit[0] else gates[0].examine(batch)
    if gates[0].models.indexes.device is not None:
        return _gate_by_gate(gates, batch)
    looks = [gate.look(x, y) for gate, x, y in zip(gates, batch, may_exit, strict=True)]
    return with_origins(take(gates[0].models, looks), batch)


def _gate_by_gate(gates: Sequence[Gate], batch: Sequence[ModelInputs]) -> list[ScoredImage]:
    """On a GPU, so that each gate's images stay there from pixels to scores."""
    rows = {gate: [x for x, y in zip(batch, gates, strict=True) if y is gate] for gate in gates}
    scored = {gate: iter(gate.examine(own)) for gate, own in rows.items()}
    return [next(scored[gate]) for gate in gates]
