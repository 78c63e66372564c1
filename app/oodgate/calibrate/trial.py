"""What a new calibration catches and misses, in plain words. It changes nothing in it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from oodgate.arrays import Floats, Ints
from oodgate.calibrate.dividing import Samples, model_vectors
from oodgate.calibrate.fitting import fit_to_outliers, rows_joined, rows_of
from oodgate.errors import EngineError
from oodgate.features.extraction import Extracted, Progress, extract
from oodgate.features.lookalikes import embed, group_bursts
from oodgate.features.models import Models, Outputs
from oodgate.gate.detectors import Detectors
from oodgate.gate.judge import Judge
from oodgate.imaging.corruptions import STAND_INS
from oodgate.scores import State
from oodgate.stats.chance import near_chance
from oodgate.store import Calibration

_EACH = 16
_FOLDS = 5
_IF_NEAR_CHANCE = {
    "no": "If they are much alike, or traffic holds other kinds, expect more misses.",
    "perhaps": "It may be near chance on them, but the images are too few to be sure. Calibrate "
    "with more outliers in --ood, and more normal images, before you count on it.",
    "yes": "It is near chance on them, though it has learnt from them: do not count on it to catch "
    "such outliers. Crop the images to where they differ from normal ones, or try {}.",
}
_FINER = {False: "another --zoo: `fine` is for small flaws", True: "a lower --smallest-flaw"}


def try_out(
    calibration: Calibration,
    detectors: Detectors,
    models: Models,
    samples: Samples,
    progress: Progress,
    unseen: Sequence[tuple[Extracted, Mapping[str, State]]] = (),
) -> list[str]:
    """`unseen` stands in for calibration images that `detectors` know: others, and their states."""
    judge, alpha = Judge(calibration), calibration.manifest.alpha

    def caught(scores: Floats) -> int:
        return int((judge.p_values(scores) <= alpha).sum())

    zoo = calibration.manifest.zoo
    try:
        parts = [(x, Detectors(zoo, states, models.indexes)) for x, states in unseen]
        results = stand_in_scores(
            parts or [(samples.calibration.images, detectors)], models, progress
        )
    except EngineError as error:
        return [f"{error}."]

    lines = [f"Tried at alpha {alpha:g} on normal images with damage added:"]
    lines += [
        f"  {kind}: {_outcome(caught(np.array(x)), len(x))}" for kind, x in results.items() if x
    ]
    if samples.outliers is None:
        return [
            *lines,
            "That says nothing of unfamiliar content or real defects. If you have five real "
            "outliers or more, give them with --ood.",
        ]
    scores = held_out(calibration, models, samples.reference.images.outputs, samples.outliers, {})
    if not len(scores):
        return [*lines, "The known outliers are look-alikes, so none could be held out to try."]
    near = near_chance(-judge.p_values(calibration.scores), -judge.p_values(scores))
    return [
        *lines,
        f"Known outliers, each held out of the learning: {_outcome(caught(scores), len(scores))}. "
        + _IF_NEAR_CHANCE[near].format(_FINER[bool(zoo.tiled)]),
    ]


def stand_in_scores(
    parts: Sequence[tuple[Extracted, Detectors]], models: Models, progress: Progress
) -> dict[str, list[Floats]]:
    """By kind of damage, of a few normal images, each under detectors that have not seen it."""
    results, wanted = {kind: list[Floats]() for kind in STAND_INS}, _EACH
    for normal, detectors in parts:
        files, wanted = normal.files.only(normal.paths[:wanted]), max(0, wanted - len(normal))
        for kind, found in results.items():
            try:
                damaged = files.corrupted(kind, models.detail_side)
                if images := extract(models, damaged, f"Stand-in outliers: {kind}", progress)[0]:
                    found += list(detectors(images.outputs))
            except EngineError as error:
                raise EngineError(
                    f"On normal images with {kind}, there is no verdict: {error}"
                ) from error
    return results


def _outcome(caught: int, total: int) -> str:
    return f"caught {caught:,} of {total:,}, missed {total - caught or 'none'}"


def held_out(
    calibration: Calibration,
    models: Models,
    reference: Outputs,
    outliers: Extracted,
    earlier: Outputs,
    refit: Callable[[Ints], Mapping[str, State]] = lambda _: {},
) -> Floats:
    """The outliers' scores, each from detectors that learnt from the rest and from `earlier`.

    Look-alikes are held out together, so there are no scores if they are all one. `refit` gives any
    other states that depend on which outliers are shown.
    """
    zoo, vectors = calibration.manifest.zoo, model_vectors(outliers)
    scenes = group_bursts(embed(rows_joined(vectors, calibration.kept.reference)))[: len(outliers)]
    fold = np.unique(scenes, return_inverse=True)[1] % _FOLDS
    if not (fold.any() or earlier):
        return np.empty((0, len(zoo.column_names)))
    scores = np.empty((len(outliers), len(zoo.column_names)))
    for number in np.unique(fold):
        rows, unseen = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        shown = rows_joined(rows_of(vectors, rows), earlier)
        states = {name: fit_to_outliers(zoo, name, reference, shown) for name in zoo.learners}
        detectors = Detectors(zoo, {**calibration.states, **states, **refit(rows)}, models.indexes)
        scores[unseen] = detectors(rows_of(outliers.outputs, unseen))
    return scores
