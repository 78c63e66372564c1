"""Changing what is in service: the check before an activation, going back, and the switches.

None of it needs the models, or any image: a version keeps the vectors of its own.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oodgate import defaults
from oodgate.arrays import Floats, Ints
from oodgate.errors import CalibrationError, ConflictError, NoCalibrationError, UsageError
from oodgate.features.models import Outputs
from oodgate.gate.detectors import Detectors
from oodgate.gate.judge import Judge
from oodgate.store import Calibration, Store
from oodgate.store.history import Action, Switches, version_before
from oodgate.zoo.spec import is_first_look

OVERTAKEN = "It was not activated, since another version was while it was being built."
_SAMPLE = 500
_FEWEST_CAUGHT = 3
_MUCH = 0.2  # two versions of one folder disagree on a few percent


@dataclass(frozen=True)
class Promotion:
    active: bool
    """False if another version than the expected one had been activated meanwhile."""
    warnings: list[str]


def promote(
    store: Store,
    new: Calibration,
    *,
    note: str = "",
    force: bool = False,
    after: str | None = None,
    objection: str | None = None,
) -> Promotion:
    """Activate a stored version, with a warning if it is unlike the active one.

    A protected store refuses instead, unless forced. With `after`, that one must still be active.
    `objection` is what the caller has found against it, in words.
    """
    current, switches = store.active(), store.switches()
    if after not in (None, current) and current != new.id:
        return Promotion(False, [])
    found = objection or _objection(store, current, new, switches.alpha)
    if found and switches.protected and not force:
        raise ConflictError(
            f"{store} is protected, and calibration {new.id} is not activated. {found} "
            "See what it changes with `oodgate calibrations compare`, or force its activation"
        )
    action: Action = "force" if found and switches.protected else "activate"
    if after is None and not switches.protected:
        store.point_to(new.id, action, note)
    elif not store.point_from(current, new.id, action, note):
        return Promotion(False, [])
    return Promotion(True, [f"{found} To go back: oodgate calibrations rollback"] if found else [])


def rollback_target(store: Store, expected: str | None = None) -> tuple[str, str]:
    """The active version, and the one before it. Without a history, that is its parent.

    With `expected`, a rollback that is asked for twice cannot go back two steps.
    """
    active, history = store.resolve(None), store.history()
    earlier = version_before(active, history) if history else store.manifest(active).parent
    if expected == active:
        raise ConflictError(f"calibration {active} is active already")
    if earlier and expected not in (None, earlier):
        raise ConflictError(f"a rollback would lead to {earlier}: activate any other by its id")
    if earlier is None:
        raise ConflictError(f"the history has no version before {active}: activate one by its id")
    if earlier not in store.versions():
        raise NoCalibrationError(
            f"calibration {earlier}, which was active before, has been deleted"
        )
    return active, earlier


def roll_back(store: Store, active: str, earlier: Calibration, note: str = "") -> Promotion:
    """It is never refused: a good version flags all that a bad one took for normal."""
    if not store.point_from(active, earlier.id, "rollback", note):
        raise ConflictError("another version has just been activated: look at the history first")
    found = _objection(store, active, earlier, None)
    return Promotion(True, [found] if found else [])


def switch(store: Store, changes: Mapping[str, Any], note: str = "") -> Switches:
    """Change the switches, unless the replicas could not follow."""
    if (alpha := changes.get("alpha")) is not None:
        Judge(store.load()).check(alpha, defaults.RULE)
    candidate = changes.get("candidate")
    if candidate is not None and store.load(candidate).id == store.active():
        raise UsageError("a candidate is a stored version other than the active one")
    return store.switch(changes, note)


def _objection(
    store: Store, current: str | None, new: Calibration, alpha: float | None
) -> str | None:
    if current is None or current == new.id:
        return None
    alpha = alpha or new.manifest.alpha
    try:
        Judge(new).check(alpha, defaults.RULE)
        flagged = flagged_of_normal(old := store.load(current), new, alpha)
        before, now = caught_of_known(old, new, alpha)
    except UsageError as error:
        return f"The replicas cannot serve it: {error}."
    except (CalibrationError, AssertionError, LookupError, TypeError, ValueError) as error:
        return f"It cannot be checked against {current}: {error}."
    if flagged > max(_MUCH, 2 * alpha):
        found = f"flags {flagged:.0%} of the images that {current} found normal"
    elif before >= _FEWEST_CAUGHT and 2 * now < before:
        found = f"catches {now:,} of the {before:,} known outliers that {current} catches"
    else:
        return None
    return f"Calibration {new.id} {found}."


def caught_of_known(old: Calibration, new: Calibration, alpha: float) -> tuple[int, int]:
    """How many of its known outliers the old version flags, and how many of those the new one.

    Both go by the kept vectors alone. Those whose label was taken back do not count.
    """
    if not old.kept.outliers:
        return 0, 0
    caught = Judge(old).p_values(_from_vectors(old, old.kept.outliers)[1]) <= alpha
    retracted = set(new.manifest.provenance.retracted)
    caught[[row for row, x in enumerate(old.outlier_records) if x in retracted]] = False
    _, scores = _from_vectors(new, _as_outputs_of(new, old, old.kept.outliers))
    return int(caught.sum()), int((Judge(new).p_values(scores) <= alpha)[caught].sum())


def flagged_of_normal(old: Calibration, new: Calibration, alpha: float) -> float:
    """The share of the old version's normal images that the new one would flag.

    Detectors that need more than the kept vectors get a typical score, so this errs low.
    """
    rows = np.arange(len(old.scores))[:: math.ceil(len(old.scores) / _SAMPLE)]
    rows = rows[Judge(old).p_values(old.scores[rows]) > alpha]
    detectors, scores = _from_vectors(new, _as_outputs_of(new, old, _normal_vectors(old, rows)))
    if inherited := _inherited(old, new) if old.folds is not None else []:
        # These detectors know the images. Only the old table has their scores as strangers.
        for name in inherited:
            scores[:, new.table.names.index(name)] = old.table[name][rows]
        scores = detectors.fused(scores, {})
    return float(np.mean(Judge(new).p_values(scores) <= alpha))


def _from_vectors(version: Calibration, vectors: Outputs) -> tuple[Detectors, Floats]:
    detectors = Detectors(version.manifest.zoo, version.states)
    if not detectors.readers_of(vectors):
        raise CalibrationError(
            "the two have no model in common, at the same size of input and with one mask"
        )
    count, table = len(next(iter(vectors.values()))), version.table
    typical = {x: np.full(count, np.quantile(table[x], 0.5, method="lower")) for x in table.names}
    # No vectors are kept of a first look, so all get the full one.
    typical |= {x: np.full(count, table[x].max()) for x in filter(is_first_look, table.names)}
    return detectors, detectors.from_vectors(vectors, typical)


def _inherited(old: Calibration, new: Calibration) -> list[str]:
    """The detectors that the new version has taken over, as they were or widened."""
    before, is_child = old.manifest.zoo.detectors, new.manifest.parent == old.id
    return [
        name
        for name, detector in new.manifest.zoo.full_look.detectors.items()
        if before.get(name) == detector
        and name in new.states
        and (new.same_state(name, old) or (is_child and name not in new.manifest.zoo.learners))
    ]


def _normal_vectors(old: Calibration, rows: Ints) -> Outputs:
    if old.kept.calibration:
        return {name: x[rows] for name, x in old.kept.calibration.items()}
    # Format 1 has only directions. They get the length of the model's other outputs.
    return {
        name: x[:_SAMPLE] * _length(old.probe_outputs[name])
        for name, x in old.reference_vectors.items()
    }


def _length(vectors: Floats) -> np.float32:
    return np.float32(np.linalg.norm(vectors, axis=1).mean())


def _as_outputs_of(new: Calibration, old: Calibration, vectors: Outputs) -> Outputs:
    """Those that the new version's models would have made too, under its names.

    Under another crop of the same size, only a model's final features stay much the same.
    """
    shared = {}
    for model, spec in new.manifest.zoo.models.items():
        now = new.manifest.models[model]
        for former, then in old.manifest.models.items():
            taps = old.manifest.zoo.models[former].outputs
            same = all(
                getattr(then, x) == getattr(now, x) for x in ("weights", "deep_range", "mask")
            )
            for output in spec.vector_outputs if same else ():
                a, b = then.preprocessing, now.preprocessing
                alike = a.size == b.size if output == "features" else a == b
                same_tap = taps.get(output) == spec.outputs.get(output)
                if alike and same_tap and f"{former}/{output}" in vectors:
                    shared[f"{model}/{output}"] = vectors[f"{former}/{output}"]
    return shared
