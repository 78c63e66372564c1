"""A version's score table after it has learnt, from what it keeps of its calibration images."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oodgate.arrays import Floats, Ints
from oodgate.calibrate.fitting import fit_learners, rows_of
from oodgate.gate.detectors import Detectors, input_of
from oodgate.gate.kept_images import damaged_copies, known_outliers, rescore
from oodgate.scores import State
from oodgate.scores.table import NamedScores
from oodgate.store import Calibration
from oodgate.store.calibration import fold_key


def rescored(
    new: Calibration,
    detectors: Detectors,
    old: Calibration,
    former: Detectors,
    known: Mapping[str, Floats],
) -> Calibration:
    """With the calibration images of `old`, from which it has learnt, and these `known` columns.

    Their other patch scores stand: a wider bank would only lower them.
    """
    manifest, columns = new.manifest, {**_columns(old.table), **known}
    weights = manifest.zoo.vote_weights(manifest.alpha, manifest.calibration_images).tolist()
    scores, states = detectors.from_vectors(old.kept.calibration, columns), dict[str, State]()
    if old.folds is not None:
        # These detectors have seen the images, so they can say only how far a score has risen.
        now = _columns(NamedScores(manifest.zoo.column_names, scores))
        then = NamedScores(old.table.names, former.from_vectors(old.kept.calibration, columns))
        for name in manifest.zoo.detectors.keys() & old.table.names:
            columns[name] = columns[name] + (now[name] - then[name]).clip(0)
        scores, states = _by_fold(new, old, old.folds, columns)
    return replace(
        new,
        manifest=manifest.model_copy(
            update={"weights": dict(zip(manifest.zoo.full_look.detectors, weights, strict=True))}
        ),
        states={**new.states, **states},
        scores=scores,
    )


def with_trial(new: Calibration, base: Calibration, recorded: Floats) -> Calibration:
    """With its own scores for the trial that it took over, and for the outliers that it learnt.

    `recorded` has the scores of the outliers from records, which are the first of its known ones.
    """
    scores = {}
    if len(damaged := damaged_copies(base)):
        scores["damaged"] = rescore(damaged, new, related=True).scores
    parts, given = [recorded], known_outliers(base)
    if given.scores is not None:
        parts.append(rescore(given, new, related=True).scores)
    if len(known := np.concatenate(parts)) == new.manifest.known_outliers > 0:
        scores["outliers"] = known
    return replace(new, kept=replace(new.kept, scores=scores))


def standing_columns(new: Calibration, last: Calibration) -> dict[str, Floats]:
    """The patch scores in the last version's table, of detectors that are the same in the new."""
    return {
        name: last.table[name]
        for name, (_, detector) in new.manifest.zoo.detectors.items()
        if detector.method.reads_patches and new.same_state(name, last)
    }


def _by_fold(
    new: Calibration, old: Calibration, folds: Ints, columns: dict[str, Floats]
) -> tuple[Floats, dict[str, State]]:
    """The table, and each fold's fused scores. A fold learns the outliers without its images."""
    zoo, before, kept = new.manifest.zoo, old.manifest.zoo, old.kept.calibration
    scores, fusions = np.empty((len(folds), len(zoo.column_names))), dict[str, State]()
    for fold in np.unique(folds).tolist():
        rows = np.flatnonzero(folds == fold)
        own, rest = rows_of(kept, rows), rows_of(kept, np.flatnonzero(folds != fold))
        states = {x: old.states[fold_key(x, fold)] for x in before.fused}
        states |= fit_learners(before, zoo, states, rest, new.kept.outliers, new.manifest.alpha)
        found = {name: x[rows] for name, x in columns.items()}
        for name in zoo.learners:
            model, detector = zoo.detectors[name]
            scorer = detector.method.load(states[name])
            found[name] = scorer(input_of(zoo, model, detector.output, own))
        scores[rows] = Detectors(zoo, {**new.states, **states}).from_vectors({}, found)
        fusions |= {fold_key(x, fold): states[x] for x in zoo.fused}
    return scores, fusions


def _columns(table: NamedScores) -> dict[str, Floats]:
    return {name: table[name] for name in table.names}
