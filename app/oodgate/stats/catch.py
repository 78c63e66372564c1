"""What n outliers can vouch for: the alpha that catches a share of all outliers like them.

At the k-th smallest of their p-values, the share caught follows Beta(k, n + 1 - k), whatever the
gate and the outliers (Wilks, 1941). Ties only add to it, as a p-value equal to alpha is flagged.
"""

import math
from decimal import ROUND_CEILING, Context

import numpy as np

from oodgate.arrays import Floats
from oodgate.stats.budget import order_quantile, rarely_reached

CONFIDENCE = 0.95
_RISK = 1 - CONFIDENCE


def outliers_needed(share: float) -> int:
    """The smallest n at which catching them all vouches for this share: shareⁿ ≤ the risk."""
    return max(1, math.ceil(round(math.log(_RISK) / math.log(share), 9)))


def alpha_to_catch(p: Floats, share: float) -> float:
    """The lowest of these outliers' p-values that vouches for the share, or 1 if none does."""
    n = len(p)
    if n < outliers_needed(share):
        return 1.0
    k = min(rarely_reached(n, share, _RISK), n)
    return float(np.sort(p)[k - 1])


def share_vouched(caught: int, n: int) -> float:
    """The least share that an alpha catches, if it catches so many of n. Rounded down to 0.1%."""
    bound = order_quantile(_RISK, caught, n) if caught else 0.0
    return math.floor(round(1000 * bound, 6)) / 1000


def rounded_up(alpha: float) -> float:
    """Short enough to type, and no lower. It has three digits, or as many as keep it under 1."""
    for digits in range(3, 17):
        short = float(Context(digits, ROUND_CEILING).create_decimal(str(alpha)))
        if short < 1:
            return short
    return alpha
