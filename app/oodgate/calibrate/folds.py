"""Every image as a reference and as a calibration image, though never as both at once.

The images are dealt into folds, with look-alikes together. A fold's rows of the score table come
from a whole calibration that has seen nothing of that fold: not its detectors, nor the scale of
their fusion, nor its choice of suspects. What serves is fitted on all folds. It knows more of what
is normal, so traffic scores a little lower than the table, and false alarms err under alpha.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oodgate.arrays import Bools, Floats, Ints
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
        self._for_scales: dict[tuple[int, int], tuple[Ints, Floats]] = {}

    def fit(self, find_suspects: FindSuspects, task: str, progress: Progress) -> Fitted:
        def trusted(among: Bools) -> Ints:
            rows = np.flatnonzero(among)
            return np.compress(~find_suspects(rows), rows)

        zoo, folds, steps = self._zoo, self._folds, len(self._numbers) + 1
        scores, fusions = np.empty((len(folds), len(zoo.column_names))), dict[str, State]()
        quick, unseen = _quick_to_fit(zoo), list[tuple[Ints, Floats]]()
        spare = list[tuple[Ints, dict[str, State]]]()
        for done, block in enumerate(self._numbers):
            progress(task, done, steps)
            unseen += (for_scale := list(self._unseen(block)))
            slow = self._detectors(zoo, trusted(self._blocks != block), skip=quick)
            for fold in np.unique(folds[self._blocks == block]).tolist():
                states = self._fitted(trusted(folds != fold), for_scale, slow)
                own = np.flatnonzero(folds == fold)
                scores[own] = Detectors(zoo, states, self._indexes)(rows_of(self._outputs, own))
                if sum(len(rows) for rows, _ in spare) < _FOR_A_TRIAL:
                    spare.append((own, states))
                fusions |= {fold_key(x, fold): states[x] for x in zoo.fused}
        # The last fusion takes the folds' own scale. One from larger fits would have lower
        # centres, and traffic would then score higher than the table.
        rows = trusted(np.ones(len(folds), dtype=bool))
        states = self._fitted(rows, unseen, {})
        progress(task, steps, steps)
        return Fitted(states | fusions, scores, ~np.isin(range(len(folds)), rows), spare)

    def _fitted(
        self, rows: Ints, unseen: list[tuple[Ints, Floats]], fitted: Mapping[str, State]
    ) -> dict[str, State]:
        states = {**fitted, **self._detectors(self._zoo, rows, skip=fitted)}
        if not unseen:
            return states
        scored, scores = (np.concatenate(x) for x in zip(*unseen, strict=True))
        columns = dict(zip(self._members.detectors, scores[np.isin(scored, rows)].T, strict=True))
        return states | fit_fusion(self._zoo, columns)

    def _unseen(self, block: int) -> Iterator[tuple[Ints, Floats]]:
        """Rows of other blocks, and their scores under detectors that saw neither them nor this."""
        for other in self._numbers if self._zoo.fused else ():
            if other == block:
                continue
            if (block, other) not in self._for_scales:
                rest = np.flatnonzero(~np.isin(self._blocks, [block, other]))
                states = self._detectors(self._members, rest)
                detectors = Detectors(self._members, states, self._indexes)
                for pair in ((block, other), (other, block)):
                    rows = np.flatnonzero(self._blocks == pair[1])[:_FOR_A_SCALE]
                    table = detectors.table(rows_of(self._outputs, rows))
                    self._for_scales[pair] = rows, table.of(self._members.detectors)
            yield self._for_scales[block, other]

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
