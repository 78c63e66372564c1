"""A first look that lets plainly normal images exit, so that only the rest get the full look.

    plainness(x) = min over the first look's voters j of  #{others with a score ≥ x_j} / (n · w_j)

An image exits if that is over 1 - `share`, as about that share of normal images do. It then ranks
below all that stayed. The two looks are thus one score, and its rank is a p-value like any other.
"""

import numpy as np

from oodgate.arrays import Bools, Floats, Ints
from oodgate.stats.pvalues import ScoreTable


class Plainness:
    """Among n normal images with these scores, (n, voters)."""

    def __init__(self, scores: Floats, weights: Floats) -> None:
        self.table, self._scale = ScoreTable(scores), len(scores) * weights / weights.sum()
        self.own = self._least(self.table.at_least(scores) - 1)
        """Each of theirs. One more image could only raise it."""

    def __call__(self, scores: Floats) -> Floats:
        return self._least(self.table.at_least(scores))

    def p_value(self, scores: Floats) -> float:
        return float((1 + np.count_nonzero(self.own <= self(scores))) / (self.table.n + 1))

    def _least(self, others: Ints) -> Floats:
        least: Floats = (others / self._scale).min(axis=-1)
        return least


def exits(plainness: Floats, share: float) -> Bools:
    return (plainness > 1 - share) & (share > 0)
