"""The weighted Benjamini-Hochberg procedure, over the last axis. Weights average 1."""

import numpy as np

from oodgate.arrays import Bools, Floats

# Ranks make exact ties common, such as p · m / j = alpha. Float error must not decide them.
DIGITS = 12


def _levels(ordered: Floats) -> Floats:
    """p_(j) · m / j: the level at which each of the sorted p-values meets its threshold."""
    m = ordered.shape[-1]
    levels: Floats = np.round(ordered * m / np.arange(1, m + 1), DIGITS)
    return levels


def bh_statistic(p: Floats, weights: Floats) -> Floats:
    """T, the smallest level at which the procedure selects anything."""
    smallest: Floats = _levels(np.sort(p / weights)).min(axis=-1, initial=1.0)
    return smallest


def bh_selection(p: Floats, weights: Floats, level: float) -> Bools:
    """Which p-values the procedure selects: all up to the last that meets its threshold."""
    weighted = p / weights
    ordered = np.sort(weighted)
    last = np.where(_levels(ordered) <= level, ordered, -np.inf).max(axis=-1, keepdims=True)
    selected: Bools = weighted <= last
    return selected


def bh_thresholds(p: Floats, weights: Floats, level: float) -> Floats:
    """For p-values (m,), what each is compared with: level · weight · rank / m."""
    weighted = p / weights
    ranks = np.sort(weighted).searchsorted(weighted, side="right")
    thresholds: Floats = level * weights * ranks / len(p)
    return thresholds


def bh_adjusted(p: Floats, weights: Floats) -> Floats:
    """For p-values (m,), the smallest level at which each is selected."""
    weighted = p / weights
    ordered = np.sort(weighted)
    levels = np.minimum.accumulate(_levels(ordered)[::-1])[::-1]
    adjusted: Floats = levels[ordered.searchsorted(weighted)]
    return adjusted
