"""Trying both looks on the reference images, and on what stands in for outliers."""

from collections.abc import Iterator

import numpy as np

from oodgate.arrays import Bools, Floats, Ints
from oodgate.calibrate.dividing import Samples, model_vectors
from oodgate.calibrate.exits import Rehearsal, Trial
from oodgate.calibrate.fitters import fitters
from oodgate.calibrate.fitting import fit_detectors, fit_fusion, fused_members, parts_of, rows_of
from oodgate.calibrate.folds import Fitted
from oodgate.calibrate.trial import stand_ins
from oodgate.errors import CalibrationError
from oodgate.features.extraction import Extracted, Progress
from oodgate.features.models import Models
from oodgate.gate.detectors import Detectors
from oodgate.zoo.spec import Zoo

_MOST_IMAGES = 1200
_ROUNDS, _NEW_A_ROUND = 3, 80  # in each, a quarter of the classes are new


def rehearse(
    zoo: Zoo,
    models: Models,
    samples: Samples,
    labels: Ints | None,
    fitted: Fitted,
    alpha: float,
    seed: int,
    progress: Progress,
) -> Rehearsal:
    """Held-out calibration images have no part in it."""
    images, trusted = samples.reference.images, np.flatnonzero(~fitted.suspects)[:_MOST_IMAGES]
    folds = np.full(len(images), -1) if samples.folds is None else samples.folds
    known = model_vectors(samples.outliers) if samples.outliers else None
    held = parts_of(len(trusted), samples.reference.groups[trusted], seed)[0]

    def tried(kept: Bools) -> tuple[Detectors, Ints, Floats]:
        """Detectors from most of these images, and the rows and scores of the others."""
        rest, rows = trusted[kept & ~held], trusted[kept & held]
        if min(len(rest), len(rows)) < 2:
            raise CalibrationError("too few images")
        own, outputs = None if labels is None else labels[rest], rows_of(images.outputs, rows)
        states = fit_detectors(zoo, rows_of(images.outputs, rest), own, seed, known)
        if zoo.fused:
            members = Detectors(fused_members(zoo), states, models.indexes).table(outputs)
            states |= fit_fusion(zoo, {name: members[name] for name in members.names})
        return (detectors := Detectors(zoo, states, models.indexes)), rows, detectors(outputs)

    def against_damage(
        parts: list[tuple[Extracted, Detectors]], rows: Ints, normal: Floats
    ) -> Iterator[Trial]:
        yield Trial("most unusual normal images", normal, folds[rows])
        damaged = [x.scores for x in stand_ins(parts, models, progress).values()]
        yield Trial("damaged images", normal, folds[rows], np.vstack([normal[:0], *damaged]))
        if samples.outliers:
            yield Trial(
                "known outliers", normal, folds[rows], parts[0][1](samples.outliers.outputs)
            )

    def against_new_classes(is_new: Bools) -> Trial:
        (detectors, rows, normal), new = tried(~is_new), trusted[is_new][:_NEW_A_ROUND]
        scores = detectors(rows_of(images.outputs, new))
        return Trial("images of a new class", normal, folds[rows], scores, folds[new])

    trials: list[Trial] = []
    try:
        if samples.folds is None:
            detectors, rows, normal = tried(np.ones(len(trusted), dtype=bool))
            trials += against_damage([(images.take(rows), detectors)], rows, normal)
        else:
            parts = [(images.take(x), Detectors(zoo, y, models.indexes)) for x, y in fitted.unseen]
            trials += against_damage(parts, np.arange(len(images)), fitted.scores)
        rounds = [] if labels is None else _new_classes(labels[trusted], seed)
        with fitters(models.runtime.threads) as pool:
            trials += pool.map(against_new_classes, rounds)
    except CalibrationError:  # a part of the images is too few to fit, so the trials so far decide
        pass
    return Rehearsal(zoo, alpha, trials)


def _new_classes(labels: Ints, seed: int) -> list[Bools]:
    """For each round, the images that the detectors are not shown. Two classes have to stay."""
    classes = np.random.default_rng(seed).permutation(np.unique(labels))
    parts = [classes[start::4] for start in range(_ROUNDS)] if len(classes) > 2 else []
    return [np.isin(labels, x) for x in parts]
