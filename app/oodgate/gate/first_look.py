"""Judging an image by a cascade's first look. Only a calibration with an exit has one."""

from oodgate.arrays import Floats
from oodgate.gate.results import detector_results
from oodgate.scores.table import NamedScores
from oodgate.stats.cascade import Plainness, exits
from oodgate.stats.pvalues import among_bursts
from oodgate.store import Calibration
from oodgate.verdict import DetectorResult


class FirstLook:
    """Each method takes one image's row of scores. Those of the full look may be NaN."""

    def __init__(self, calibration: Calibration) -> None:
        zoo, self._burst = calibration.manifest.zoo, calibration.manifest.burst
        self._columns, self._voters, self._share = (
            calibration.table.names,
            zoo.first_voters,
            zoo.exit,
        )
        self._weights = zoo.weights_of(self._voters)
        self._plainness = Plainness(calibration.table.of(self._voters), self._weights)
        self.stayed = ~exits(self._plainness.own, self._share)
        """The calibration images that would go on to the full look."""

    def lets_exit(self, scores: Floats) -> bool:
        return bool(exits(self._plainness(self._own(scores)), self._share))

    def p_value(self, scores: Floats) -> float:
        """Of an image that exits."""
        p_value = self._plainness.p_value(self._own(scores))
        return among_bursts(p_value, self._plainness.table.n, self._burst)

    def results(self, scores: Floats, is_flagged: bool) -> list[DetectorResult]:
        """An image that exits is flagged only at an alpha of over 1 minus the exit."""
        p = self._plainness.table.p_values(own := self._own(scores))
        weights = self._weights / self._weights.mean()
        return detector_results(self._voters, own, p, weights, is_flagged & (p == p.min()))

    def _own(self, scores: Floats) -> Floats:
        return NamedScores(self._columns, scores).of(self._voters)
