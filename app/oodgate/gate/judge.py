"""From scores to verdicts, under one calibration. It needs no models."""

import numpy as np

from oodgate.arrays import Floats
from oodgate.errors import UsageError
from oodgate.scores.table import NamedScores
from oodgate.stats.budget import images_needed
from oodgate.stats.pvalues import ScoreTable
from oodgate.stats.rules import RULES
from oodgate.store import Calibration
from oodgate.verdict import DetectorResult, Verdict


def check_alpha(alpha: float) -> None:
    if not 1e-9 <= alpha < 1:
        raise UsageError(f"alpha is a share between 0 and 1, such as 0.05 for 5%, not {alpha:g}")


def check_rule(rule: str) -> None:
    if rule not in RULES:
        raise UsageError(f"the rule {rule!r} is not one of {', '.join(RULES)}")


class Judge:
    def __init__(self, calibration: Calibration) -> None:
        self._id = calibration.id
        self._weights = calibration.manifest.weights
        self._columns = calibration.table.names
        self.table = ScoreTable(calibration.table.of(self._weights))
        weights = np.array(list(self._weights.values()))
        self.rules = {name: rule(self.table, weights) for name, rule in RULES.items()}

    def check(self, alpha: float, rule: str) -> None:
        """Refuse settings under which nothing could be flagged."""
        check_rule(rule)
        check_alpha(alpha)
        if self.table.n < images_needed(alpha):
            raise UsageError(
                f"alpha {alpha:g} could never flag anything: it needs {images_needed(alpha):,} "
                f"calibration images, and calibration {self._id} has {self.table.n:,}"
            )

    def warnings(self, alpha: float) -> list[str]:
        """About each detector whose weight is too small to flag an image by itself."""
        found = []
        for name, weight in self._weights.items():
            needed = images_needed(alpha, weight / len(self._weights))
            if needed > self.table.n:
                found.append(
                    f"At alpha {alpha:g}, {name} cannot flag an image by itself: its weight needs "
                    f"{needed:,} calibration images, and there are {self.table.n:,}."
                )
        return found

    def decide(self, scores: Floats, alpha: float, rule: str) -> Verdict:
        """The verdict on one image's row of scores."""
        scores = NamedScores(self._columns, scores).of(self._weights)
        p = self.table.p_values(scores)
        p_value = self.rules[rule].p_value(scores)
        flagged = p_value <= alpha
        active = self.rules[rule].active(p, alpha) if flagged else np.zeros(len(p), dtype=bool)
        detectors = [
            DetectorResult(
                name=name,
                model=name.partition("/")[0],
                score=float(scores[j]),
                p_value=float(p[j]),
                weight=weight,
                active=bool(active[j]),
            )
            for j, (name, weight) in enumerate(self._weights.items())
        ]
        return Verdict.of(detectors, p_value, alpha, rule, self._id)
