"""Conformal p-values: where a score ranks among those of the calibration images.

    p = (1 + #{calibration scores ≥ score}) / (n + 1)

The two ones count the image itself. They make P(p ≤ a) ≤ a hold at any n.
"""

import numpy as np

from oodgate.arrays import Bools, Floats, Ints

_TAIL = 10  # scores from which a tail is estimated, unless the table is very small or large
_ROOT = 0.25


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

    def extrapolated(self, scores: Floats) -> Floats:
        """For scores (m,), p-values that go on falling past the highest calibration score.

        A rank cannot say how far out a score is, so this has to assume a shape for the tail: that
        the fourth root of a score's distance from the median has an exponential one. That is
        cautious, as it is far heavier than a normal or an exponential tail. If the k highest roots
        lie a total of t above the next one, a root that is d past the highest gets

            p = (1 + d / t)^-k / (n + 1)

        The power, in place of exp(-d · k / t), allows for t being an estimate.
        """
        k, middle = min(max(_TAIL, self.n // 20), self.n // 5), self._sorted[:, self.n // 2]
        roots = (self._sorted[:, -k - 1 :] - middle[:, None]).clip(0) ** _ROOT
        total = (roots - roots[:, :1]).sum(axis=1)
        past = ((scores - middle).clip(0) ** _ROOT - roots[:, -1]).clip(0)
        ratio = np.divide(past, total, out=np.zeros(self.m), where=total > 0)
        p: Floats = self.p_values(scores) * (1 + ratio) ** -k
        return p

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
