"""Every image as a reference and as a calibration image, though never as both at once.

The images are dealt into folds, with look-alikes together. A fold's rows of the score table come
from a whole calibration that has seen nothing of that fold: not its detectors, nor the scale of
their fusion, nor its choice of suspects. What serves is fitted on all folds. It knows more of what
is normal, so traffic scores a little lower than the table, and false alarms err under alpha.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oodgate.arrays import Bools, Floats, Ints
from oodgate.calibrate.fitters import fitters
from oodgate.calibrate.fitting import fit_detectors, fit_fusion, fused_members, rows_of
from oodgate.calibrate.suspects import FindSuspects
from oodgate.errors import CalibrationError
from oodgate.features.extraction import Progress
from oodgate.features.models import Outputs
from oodgate.gate.detectors import Detectors
from oodgate.scores import State
from oodgate.scores.index import Indexes
from oodgate.stats.budget import images_needed
from oodgate.store.calibration import fold_key
from oodgate.zoo.spec import CLASS_COLUMN, Zoo

FOLDS = 15  # fewer waste alpha: with 5, false alarms are about half of it
MOST_FOLDED = 3000
"""A larger set is split: it can spare the images, and its guarantee is then exact."""

_BLOCKS = 5  # of folds, which are left out together for what is slow to fit
# Of each block. All scales take the same images, as their differences are noise in the table.
_FOR_A_SCALE = 50
_FOR_A_TRIAL = 16

_Scored = tuple[Ints, Floats]
"""Rows, and their scores under the members of the fusions."""


class CannotFoldError(CalibrationError):
    """The images have to be split instead."""


def deal(groups: Ints, labels: Ints | None, seed: int) -> Ints:
    """Each image's fold. Groups stay whole, and each class is spread as evenly as can be."""
    _, first, members, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    classes = np.zeros(len(sizes), dtype=int) if labels is None else labels[first]
    held, folds = np.zeros((classes.max() + 1, FOLDS)), np.empty(len(sizes), dtype=np.int8)
    for group in np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes)):
        folds[group] = np.lexsort((held.sum(axis=0), held[classes[group]]))[0]
        held[classes[group], folds[group]] += sizes[group]
    return folds[members]


def table_rows(groups: Ints, suspects: Bools, alpha: float) -> Ints:
    """All rows, but only a few of a group that is far larger than is usual.

    Such a group, as of an empty belt, looks new without its own fold. With all of its rows it would
    set the threshold alone, and too high to catch anything. Suspects all stay: they will look
    new to the detectors that serve, too.
    """
    sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
    places = np.empty(len(groups), dtype=int)
    places[order] = np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups[order]]
    most = max(2 * float(np.median(sizes[groups])), alpha * len(groups) / 4)
    rows = np.flatnonzero(suspects | (places < most))
    return rows if len(rows) >= images_needed(alpha) else np.arange(len(groups))


@dataclass(frozen=True)
class Fitted:
    states: dict[str, State]
    scores: Floats
    """(images, the zoo's columns)."""
    suspects: Bools
    """Those that `states` were fitted without."""
    unseen: Sequence[tuple[Ints, Mapping[str, State]]] = ()
    """With folds: a few of them, each with the states that were fitted without it."""


class FoldFitter:
    def __init__(
        self,
        zoo: Zoo,
        outputs: Outputs,
        labels: Ints | None,
        folds: Ints,
        seed: int,
        outliers: Outputs,
        indexes: Indexes,
    ) -> None:
        self._zoo, self._members, self._seed = zoo, fused_members(zoo), seed
        self._outputs, self._labels, self._folds = outputs, labels, folds
        self._outliers, self._indexes = outliers, indexes
        self._blocks = folds % _BLOCKS
        self._numbers: list[int] = np.unique(self._blocks).tolist()

    def fit(
        self, find_suspects: FindSuspects, task: str, progress: Progress, threads: int = 1
    ) -> Fitted:
        def trusted(among: Bools) -> Ints:
            rows = np.flatnonzero(among)
            return np.compress(~find_suspects(rows), rows)

        def without(block: int) -> list[tuple[int, dict[str, State], Floats]]:
            """For each of its folds: the states that have not seen it, and its scores."""
            slow = self._detectors(zoo, trusted(self._blocks != block), skip=_quick_to_fit(zoo))
            found = []
            for fold in np.unique(folds[self._blocks == block]).tolist():
                states = self._fitted(trusted(folds != fold), unseen[block], slow)
                own = rows_of(self._outputs, np.flatnonzero(folds == fold))
                found.append((fold, states, Detectors(zoo, states, self._indexes)(own)))
            return found

        zoo, folds = self._zoo, self._folds
        pairs = list(itertools.combinations(self._numbers, 2)) if zoo.fused else []
        unseen = {block: list[_Scored]() for block in self._numbers}
        scores, fusions = np.empty((len(folds), len(zoo.column_names))), dict[str, State]()
        spare, steps = list[tuple[Ints, dict[str, State]]](), len(pairs) + len(self._numbers) + 1
        progress(task, 0, steps)
        with fitters(threads) as pool:
            for done, scored in enumerate(pool.map(self._unseen, pairs), 1):
                for block, others in scored.items():
                    unseen[block].append(others)
                progress(task, done, steps)
            # The last fusion takes the folds' own scale. One from larger fits would have lower
            # centres, and traffic would then score higher than the table.
            rows = trusted(np.ones(len(folds), dtype=bool))
            last = pool.submit(self._fitted, rows, [*itertools.chain(*unseen.values())], {})
            for done, found in enumerate(pool.map(without, self._numbers), len(pairs) + 1):
                for fold, states, own in found:
                    scores[folds == fold] = own
                    if sum(len(x) for x, _ in spare) < _FOR_A_TRIAL:
                        spare.append((np.flatnonzero(folds == fold), states))
                    fusions |= {fold_key(x, fold): states[x] for x in zoo.fused}
                progress(task, done, steps)
            states = last.result()
        progress(task, steps, steps)
        return Fitted(states | fusions, scores, ~np.isin(range(len(folds)), rows), spare)

    def _fitted(
        self, rows: Ints, unseen: list[_Scored], fitted: Mapping[str, State]
    ) -> dict[str, State]:
        states = {**fitted, **self._detectors(self._zoo, rows, skip=fitted)}
        if not unseen:
            return states
        scored, scores = (np.concatenate(x) for x in zip(*unseen, strict=True))
        columns = dict(zip(self._members.detectors, scores[np.isin(scored, rows)].T, strict=True))
        return states | fit_fusion(self._zoo, columns)

    def _unseen(self, pair: tuple[int, int]) -> dict[int, _Scored]:
        """For each of two blocks, rows of the other, under detectors that saw neither."""
        states = self._detectors(self._members, np.flatnonzero(~np.isin(self._blocks, pair)))
        detectors, found = Detectors(self._members, states, self._indexes), dict[int, _Scored]()
        for block, other in (pair, pair[::-1]):
            rows = np.flatnonzero(self._blocks == other)[:_FOR_A_SCALE]
            table = detectors.table(rows_of(self._outputs, rows))
            found[block] = rows, table.of(self._members.detectors)
        return found

    def _detectors(self, zoo: Zoo, rows: Ints, skip: Collection[str] = ()) -> dict[str, State]:
        outputs, labels = rows_of(self._outputs, rows), self._labels
        try:
            return fit_detectors(
                zoo,
                outputs,
                None if labels is None else labels[rows],
                self._seed,
                self._outliers,
                skip,
            )
        except CalibrationError as error:  # such as a fold that holds all of one of two classes
            raise CannotFoldError(f"a part of them is not enough for {error}") from error


def _quick_to_fit(zoo: Zoo) -> set[str]:
    """The names of the states that take neither a head nor patches."""
    return {CLASS_COLUMN} | {
        name
        for name, (model, x) in zoo.detectors.items()
        if not (x.reads_head or x.output in zoo.models[model].patch_outputs)
    }
