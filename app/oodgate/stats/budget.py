"""What n calibration images allow: which alphas, which weights, and how exact a rate."""

import math
from collections.abc import Callable

import numpy as np

from oodgate.arrays import Floats

_LEAST_RATE = 1e-12  # past any real number of images, and one over it is still finite


def images_needed(alpha: float, share: float = 1.0) -> int:
    """The smallest n at which a detector with this share of the weight can flag by itself."""
    return max(1, math.ceil(round(1 / max(alpha * share, _LEAST_RATE), 9)) - 1)


def flagged_ranks(alpha: float, n: int) -> int:
    """How many of the n + 1 ranks among n calibration images are flagged at this alpha."""
    return math.floor(round(alpha * (n + 1), 9))


def workable_weights(weights: Floats, alpha: float, n: int) -> Floats:
    """Scale weights to average 1, lifting any that are too small to ever flag alone.

    Where n is too small for all of them to do so, their proportions are kept.
    """
    floor = 1 / (alpha * (n + 1))
    shares = weights / weights.sum()
    if floor * len(weights) <= 1:
        lifted = np.zeros(len(weights), dtype=bool)
        while (low := ~lifted & (shares < floor - 1e-15)).any():
            lifted |= low
            rest = (1 - floor * lifted.sum()) / max(weights[~lifted].sum(), 1e-300)
            shares = np.where(lifted, floor, weights * rest)
    scaled: Floats = shares * len(weights)
    return scaled


def false_alarm_range(alpha: float, n: int, independent: int) -> tuple[float, float]:
    """Where the true false-alarm rate lies, for 95 in 100 calibration sets of n images.

    The threshold is the k-th highest of n scores, so the share of normal images above it follows
    Beta(k, n + 1 - k). Images that are worth fewer `independent` ones keep that distribution's
    mean, and widen it.
    """
    k = flagged_ranks(alpha, n)
    if k == 0:
        return 0.0, 0.0
    fewer = max(1, round(k * (independent + 1) / (n + 1)))
    k, n = fewer, max(fewer, round((n + 1) * fewer / k) - 1)
    return order_quantile(0.025, k, n), order_quantile(0.975, k, n)


def order_quantile(q: float, k: int, n: int) -> float:
    """The q-quantile of Beta(k, n + 1 - k), which is the k-th smallest of n uniform draws."""
    chances = _binomial(n)
    low, high = 0.0, 1.0
    for _ in range(40):
        x = (low + high) / 2
        low, high = (x, high) if chances(x)[k:].sum() < q else (low, x)
    return (low + high) / 2


def rarely_reached(n: int, rate: float, chance: float) -> int:
    """The lowest count that n trials at this rate reach with less than this chance."""
    if not 0 < rate < 1:
        return 1 if rate <= 0 else n + 1
    at_least = np.cumsum(_binomial(n)(rate)[::-1])
    return int(np.count_nonzero(at_least >= chance))


def _binomial(n: int) -> Callable[[float], Floats]:
    """From a rate to the chances of 0 to n hits."""
    i = np.arange(n + 1)
    log_choose = np.concatenate([[0.0], np.cumsum(np.log((n - i[:-1]) / i[1:]))])
    return lambda rate: np.exp(log_choose + i * np.log(rate) + (n - i) * np.log1p(-rate))
