"""P-values that go on falling past the highest calibration score.

A rank cannot say how far out a score is, so this has to assume a shape for the tail: that the
fourth root of a score's distance from the median has an exponential one. That is cautious, as it is
far heavier than a normal or an exponential tail. If the k highest of n roots lie a total of t above
the next one, a root that is d past the highest gets

    p = (1 + d / t)^-k / (n + 1)

The power, in place of exp(-d · k / t), allows for t being an estimate.
"""

from dataclasses import dataclass
from typing import Self

from oodgate.arrays import Floats

_SIZE = 10  # of k, unless the table is very small or very large
_STRAY_RISK = 0.01


@dataclass(frozen=True)
class Tail:
    n: int
    k: int
    median: float
    highest: float
    total: float

    @classmethod
    def of(cls, ordered: Floats) -> Self:
        """From a detector's calibration scores, the lowest first.

        One outlier among them would hide all that are no farther out. So the highest few are left
        out, if the tail of the rest all but rules them out as normal images.
        """
        for strays in range(min(len(ordered) // 20, _SIZE), 0, -1):
            rest = cls._fitted(ordered[:-strays])
            if rest.p_value(ordered[-strays]) < _STRAY_RISK / len(ordered):
                return rest
        return cls._fitted(ordered)

    @classmethod
    def _fitted(cls, ordered: Floats) -> Self:
        n, median = len(ordered), float(ordered[len(ordered) // 2])
        k = min(max(_SIZE, n // 20), n // 5)
        roots = (ordered[-k - 1 :] - median) ** 0.25
        return cls(n, k, median, float(ordered[-1]), float((roots - roots[0]).sum()))

    def p_value(self, score: float) -> float:
        """It is 1 for a score that is not past the highest, and where the highest are all equal."""
        if score <= self.highest or self.total <= 0:
            return 1.0
        past = (score - self.median) ** 0.25 - (self.highest - self.median) ** 0.25
        return float((1 + past / self.total) ** -self.k / (self.n + 1))
