"""A rule over detectors of which some have no vote, since they speak through a fused score."""

import numpy as np

from oodgate.arrays import Bools, Floats, Ints
from oodgate.stats.pvalues import ScoreTable
from oodgate.stats.rules import Rule


class OverVoters(Rule):
    """The verdict is `kind`'s on the voters alone.

    A detector without a vote is active when its voter is, and either its own p-value is within the
    level, or no other under that voter has a smaller one.
    """

    def __init__(self, kind: type[Rule], table: ScoreTable, weights: Floats, voter: Ints) -> None:
        """`voter` has for each detector the column that votes for it, which may be its own."""
        super().__init__(table, weights)
        self._votes: Bools = voter == np.arange(table.m)
        self._place = (np.cumsum(self._votes) - 1)[voter]
        own = weights[self._votes]
        self._rule = kind(ScoreTable(table.scores[:, self._votes], table.stayed), own / own.mean())

    def p_value(self, scores: Floats) -> float:
        return self._rule.p_value(scores[self._votes])

    def active(self, p: Floats, alpha: float) -> Bools:
        voters: Bools = self._rule.active(p[self._votes], alpha)[self._place]
        return voters & (self._needs(p) <= max(alpha, self.least_level(p)))

    def least_level(self, p: Floats) -> float:
        return self._rule.least_level(p[self._votes])

    def thresholds(self, p: Floats, level: float) -> Floats:
        voters = self._rule.thresholds(p[self._votes], level)[self._place]
        return np.where(self._votes, voters, level)

    def active_from(self, p: Floats, p_value: float) -> Floats:
        voters, own = self._rule.active_from(p[self._votes], p_value)[self._place], self._needs(p)
        levels: Floats = np.where(own <= self.least_level(p), voters, np.maximum(voters, own))
        return levels

    def _needs(self, p: Floats) -> Floats:
        """The level that a detector needs besides an active voter."""
        smallest = np.ones(self._votes.sum())
        np.minimum.at(smallest, self._place[~self._votes], p[~self._votes])
        return np.where(self._votes | (p == smallest[self._place]), 0.0, p)
