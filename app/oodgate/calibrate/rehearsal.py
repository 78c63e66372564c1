"""Trying both looks on the reference images, and on what stands in for outliers."""

import contextlib
from collections.abc import Iterator

import numpy as np

from oodgate.arrays import Bools, Floats, Ints
from oodgate.calibrate.dividing import Samples, model_vectors
from oodgate.calibrate.exits import Rehearsal, Trial, choose_exit, describe_exit
from oodgate.calibrate.fitting import fit_detectors, fit_fusion, fused_members, parts_of, rows_of
from oodgate.calibrate.trial import ScoreImages, scored_by, stand_ins
from oodgate.errors import CalibrationError
from oodgate.features.extraction import Extracted, Progress
from oodgate.features.models import Models
from oodgate.gate.detectors import Detectors
from oodgate.zoo.spec import Zoo

_MOST_IMAGES = 1200
_PARTS = 15  # of a table, none of which may have raised the exit by itself
_ROUNDS, _NEW_A_ROUND = 3, 80  # in each, a quarter of the classes are new


def with_exit_rehearsed(
    zoo: Zoo,
    models: Models,
    samples: Samples,
    labels: Ints | None,
    table: tuple[Floats, ScoreImages] | None,
    alpha: float,
    seed: int,
    progress: Progress,
) -> Zoo:
    """Choose the exit, unless the zoo has one, and add what it costs to the samples' notes.

    Held-out calibration images have no part in it. If the calibration images are the reference
    images too, `table` has their scores, and the way to score damaged copies of them.
    """
    reference = samples.reference.take(np.arange(min(len(samples.reference.groups), _MOST_IMAGES)))
    images, labels = reference.images, None if labels is None else labels[:_MOST_IMAGES]
    parts = np.full(len(images), -1) if table is None else reference.groups % _PARTS
    known = model_vectors(samples.outliers) if samples.outliers else None
    held = parts_of(len(images), reference.groups, seed)[0]

    def tried(kept: Bools) -> tuple[ScoreImages, Ints, Floats]:
        """Detectors from most of these images, and the rows and scores of the others."""
        rest, rows = np.flatnonzero(kept & ~held), np.flatnonzero(kept & held)
        if min(len(rest), len(rows)) < 2:
            raise CalibrationError("too few images")
        own, outputs = None if labels is None else labels[rest], rows_of(images.outputs, rows)
        states = fit_detectors(zoo, rows_of(images.outputs, rest), own, seed, known)
        if zoo.fused:
            members = Detectors(fused_members(zoo), states, models.indexes).table(outputs)
            states |= fit_fusion(zoo, {name: members[name] for name in members.names})
        return (
            scored_by(detectors := Detectors(zoo, states, models.indexes)),
            rows,
            detectors(outputs),
        )

    def against_damage(
        score: ScoreImages, originals: Extracted, normal: Floats, parts: Ints
    ) -> Iterator[Trial]:
        yield Trial("most unusual normal images", normal, parts)
        damaged = [x.scores for x in stand_ins(originals, score, models, progress).values()]
        yield Trial("damaged images", normal, parts, np.vstack([normal[:0], *damaged]))
        if samples.outliers:
            yield Trial("known outliers", normal, parts, score(samples.outliers))

    def against_new_classes(is_new: Bools) -> Trial:
        (score, rows, normal), new = tried(~is_new), np.flatnonzero(is_new)[:_NEW_A_ROUND]
        return Trial(
            "images of a new class", normal, parts[rows], score(images.take(new)), parts[new]
        )

    trials: list[Trial] = []
    # A part of the images can be too few to fit. The trials so far then decide.
    with contextlib.suppress(CalibrationError):
        if table is None:
            score, rows, normal = tried(np.ones(len(images), dtype=bool))
            trials += against_damage(score, images.take(rows), normal, parts[rows])
        else:
            (normal, score), tested = table, samples.calibration
            trials += against_damage(score, tested.images, normal, tested.groups % _PARTS)
        trials += map(against_new_classes, [] if labels is None else _new_classes(labels, seed))
    rehearsal = Rehearsal(zoo, alpha, trials)
    zoo = zoo.with_exit(zoo.exit or choose_exit(rehearsal))
    samples.notes.extend(describe_exit(rehearsal, zoo.exit))
    return zoo


def _new_classes(labels: Ints, seed: int) -> list[Bools]:
    """For each round, the images that the detectors are not shown. Two classes have to stay."""
    classes = np.random.default_rng(seed).permutation(np.unique(labels))
    parts = [classes[start::4] for start in range(_ROUNDS)] if len(classes) > 2 else []
    return [np.isin(labels, x) for x in parts]
