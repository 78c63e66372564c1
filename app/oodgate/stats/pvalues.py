"""Conformal p-values: where a score ranks among those of the calibration images.

    p = (1 + #{calibration scores ≥ score}) / (n + 1)

The two ones count the image itself. They make P(p ≤ a) ≤ a hold at any n.
"""

import numpy as np

from oodgate.arrays import Floats, Ints


class ScoreTable:
    """The scores of n calibration images under m detectors, (n, m)."""

    def __init__(self, scores: Floats) -> None:
        self.scores = scores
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
