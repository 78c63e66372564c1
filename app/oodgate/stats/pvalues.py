"""Conformal p-values: where a score ranks among those of the calibration images.

    p = (1 + #{calibration scores ≥ score}) / (n + 1)

The two ones count the image itself. They make P(p ≤ a) ≤ a hold at any n.
"""

from functools import cached_property

import numpy as np

from oodgate.arrays import Bools, Floats, Ints
from oodgate.stats.tails import Tail


class ScoreTable:
    """The scores of n calibration images under m detectors, (n, m)."""

    def __init__(self, scores: Floats, stayed: Bools | None = None) -> None:
        self.scores = scores
        self.stayed = np.ones(len(scores), dtype=bool) if stayed is None else stayed
        """Those that a first look did not let exit."""
        self.n, self.m = scores.shape
        self._sorted = np.sort(np.ascontiguousarray(scores.T), axis=1)

    def at_least(self, scores: Floats) -> Ints:
        """For scores (..., m), how many calibration scores are as high or higher."""
        below = [np.searchsorted(self._sorted[j], scores[..., j]) for j in range(self.m)]
        counts: Ints = self.n - np.stack(below, axis=-1)
        return counts

    def p_values(self, scores: Floats) -> Floats:
        p: Floats = (1 + self.at_least(scores)) / (self.n + 1)
        return p

    @cached_property
    def tails(self) -> list[Tail]:
        """Each detector's."""
        return [Tail.of(column) for column in self._sorted]

    def far_beyond(self, scores: Floats) -> Bools:
        """Whether each score passes the highest by more than that passes the median."""
        middle, highest = self._sorted[:, self.n // 2], self._sorted[:, -1]
        far: Bools = scores - highest > highest - middle
        return far


def among_bursts(p: float, n: int, burst: int) -> float:
    """The p-value of an image that comes, as the n calibration images did, among look-alikes.

    Its whole burst takes a place in the ranking, so the two ones become `burst`. Beyond every
    calibration image p stays as it is, or a few long bursts could never flag anything.
    """
    above = p * (n + 1) - 1
    return p if burst == 1 or above < 0.5 else round((burst + above) / (burst + n), 12)
