"""From scores to verdicts, under one calibration. It needs no models."""

from collections.abc import Collection

import numpy as np

from oodgate import defaults
from oodgate.arrays import Floats, Ints
from oodgate.errors import UsageError
from oodgate.scores.table import NamedScores
from oodgate.stats.budget import images_needed
from oodgate.stats.cascade import Plainness, exits
from oodgate.stats.fusion import OverVoters
from oodgate.stats.pvalues import ScoreTable, among_bursts
from oodgate.stats.rules import RULES, Rule, SmoothedBh
from oodgate.store import Calibration
from oodgate.verdict import DetectorResult, LookName, Verdict
from oodgate.zoo.spec import CLASS_COLUMN


def check_alpha(alpha: float) -> None:
    if not 1e-9 <= alpha < 1:
        raise UsageError(f"alpha is a share between 0 and 1, such as 0.05 for 5%, not {alpha:g}")


def check_rule(rule: str) -> None:
    if rule not in RULES:
        raise UsageError(f"the rule {rule!r} is not one of {', '.join(RULES)}")


class Judge:
    def __init__(self, calibration: Calibration, silent: Collection[str] = ()) -> None:
        """Voters that are `silent` have no say in the p-value."""
        self._calibration, manifest = calibration, calibration.manifest
        self._weights, self._columns = manifest.weights, calibration.table.names
        names, voter_of = list(self._weights), manifest.zoo.full_look.voter_of
        speaker = next(name for name in manifest.zoo.voters if name not in silent)
        voters = np.array([names.index(speaker if x in silent else x) for x in voter_of.values()])
        scores = calibration.table.of(names)

        self._exit, self._first_voters, stayed = manifest.zoo.exit, manifest.zoo.first_voters, None
        if self._exit:
            first = calibration.table.of(self._first_voters)
            self._plainness = Plainness(first, manifest.zoo.weights_of(self._first_voters))
            stayed = ~exits(self._plainness.own, self._exit)
        self.table = ScoreTable(scores, stayed)
        self.rules = _rules(
            self.table, np.array(list(self._weights.values())), voters, manifest.smoothed
        )
        """Over all calibration images. `rules_for` has those of an image's own class."""
        self._by_class: list[dict[str, Rule]] = []
        if tables := manifest.class_tables:
            numbers = np.array(tables)[calibration.table[CLASS_COLUMN].astype(int)]
            own = {number: ScoreTable(scores[numbers == number]) for number in set(tables)}
            rules = {
                number: _rules(
                    table,
                    manifest.zoo.vote_weights(manifest.alpha, table.n),
                    voters,
                    manifest.smoothed,
                )
                for number, table in own.items()
            }
            self._by_class = [rules[number] for number in tables]
        self._fewest = min(x[defaults.RULE].table.n for x in self._by_class or [self.rules])

    def rules_for(self, scores: Floats) -> dict[str, Rule]:
        """Those that judge an image with this row of scores."""
        return self._by_class[self._class_of(scores)] if self._by_class else self.rules

    def p_values(self, scores: Floats, rule: str = defaults.RULE) -> Floats:
        """The p-value of the verdict, for each row of scores."""
        own = NamedScores(self._columns, scores).of(self._weights)
        return np.array(
            [
                self._exit_p_value(x)
                if self.exits(x)
                else self._p_value(self.rules_for(x), rule, y)
                for x, y in zip(scores, own, strict=True)
            ]
        )

    def exits(self, scores: Floats) -> bool:
        """Whether the first look decides on this row. The other columns may then be NaN."""
        return bool(self._exit and exits(self._plainness(self._first(scores)), self._exit))

    def check(self, alpha: float, rule: str) -> None:
        """Refuse settings under which nothing could be flagged."""
        check_rule(rule)
        check_alpha(alpha)
        if self._fewest < images_needed(alpha):
            where = " in its smallest class" if self._by_class else ""
            raise UsageError(
                f"alpha {alpha:g} could never flag anything: it needs {images_needed(alpha):,} "
                f"calibration images, and calibration {self._calibration.id} has {self._fewest:,}"
                f"{where}"
            )

    def alpha_in_force(self, switched: float | None, own: float | None = None) -> float:
        """The alpha that a replica serves this calibration at.

        That is the store's switch, if there are images enough for it. Otherwise it is the replica's
        own flag, or else the alpha that the calibration was built for.
        """
        if switched and self._fewest >= images_needed(switched):
            return switched
        return self._calibration.manifest.alpha if own is None else own

    def warnings(self, alpha: float) -> list[str]:
        """About each detector whose weight is too small to flag an image by itself."""
        smallest = min(
            (x[defaults.RULE] for x in self._by_class or [self.rules]), key=lambda x: x.table.n
        )
        manifest = self._calibration.manifest
        found, where = [], " in the smallest class" if self._by_class else ""
        for name, weight in zip(self._weights, smallest.weights.tolist(), strict=True):
            needed = images_needed(alpha, weight / len(self._weights)) if weight else 0
            leads = (smallest.weights >= weight).sum() == 1  # its rarest image then ranks first
            if needed > self._fewest and not (leads or manifest.smoothed):
                found.append(
                    f"At alpha {alpha:g}, {name} cannot flag an image by itself: its weight needs "
                    f"{needed:,} calibration images, and there are {self._fewest:,}{where}."
                )
        if manifest.burst > 1 and alpha < manifest.least_sure_alpha:
            found.append(
                f"False alarms may average {manifest.least_sure_alpha:.1%}, over alpha {alpha:g}: "
                f"the calibration images are look-alikes of only about "
                f"{manifest.calibration_images // manifest.burst:,} scenes, and that alpha needs "
                f"{images_needed(alpha):,}. Add images of other scenes."
            )
        return found

    def decide(self, scores: Floats, alpha: float, rule: str, in_full: bool = False) -> Verdict:
        """The verdict on one image's row. `in_full` lists the full look's detectors regardless."""
        rules, manifest = self.rules_for(scores), self._calibration.manifest
        used, exited = rules[rule], self.exits(scores)
        predicted = manifest.classes[self._class_of(scores)] if self._by_class else None
        if exited and not in_full:
            names, own, table = self._first_voters, self._first(scores), self._plainness.table
            weights = manifest.zoo.weights_of(names)
            weights /= weights.mean()
        else:
            names, table, weights = list(self._weights), used.table, used.weights
            own = NamedScores(self._columns, scores).of(names)
        p = table.p_values(own)
        p_value = self._exit_p_value(scores) if exited else self._p_value(rules, rule, own)
        active = np.zeros(len(p), dtype=bool)
        if p_value <= alpha:  # after an exit, only at an alpha of over 1 - the exit
            active = p == p.min() if exited else used.active(p, alpha)
        detectors = [
            DetectorResult(
                name=name,
                model=name.partition("/")[0],
                score=float(own[j]),
                p_value=float(p[j]),
                weight=float(weights[j]),
                active=bool(active[j]),
            )
            for j, name in enumerate(names)
        ]
        look: LookName | None = ("first" if exited else "full") if self._exit else None
        verdict = Verdict.of(detectors, p_value, alpha, rule, self._calibration.id, predicted, look)
        if verdict.is_ood and not exited and (far := self._extrapolated(used, own)) < p_value:
            return verdict.model_copy(update={"extrapolated_p_value": far})
        return verdict

    def _extrapolated(self, rule: Rule, scores: Floats) -> float:
        """The least p-value of a voter that is past its table, over that voter's share."""
        shares, burst = rule.weights / rule.weights.sum(), self._calibration.manifest.burst
        voters = zip(rule.table.tails, scores.tolist(), shares.tolist(), strict=True)
        p = min(tail.p_value(score) / share for tail, score, share in voters if share)
        return max(float(p) * burst, 1e-300)

    def _first(self, scores: Floats) -> Floats:
        return NamedScores(self._columns, scores).of(self._first_voters)

    def _exit_p_value(self, scores: Floats) -> float:
        p_value = self._plainness.p_value(self._first(scores))
        return among_bursts(p_value, self.table.n, self._calibration.manifest.burst)

    def _p_value(self, rules: dict[str, Rule], name: str, scores: Floats) -> float:
        rule, manifest = rules[name], self._calibration.manifest
        # A few long bursts, as from a fixed camera, each look new when left out. No rank among
        # them says much, so a detector that is far out decides, whatever its weight.
        few_scenes = manifest.burst > 1 and manifest.alpha < manifest.least_sure_alpha
        if few_scenes and name == defaults.RULE and rule.table.far_beyond(scores).any():
            return 1 / (len(rule.table.scores) + 1)
        return among_bursts(rule.p_value(scores), rule.table.n, manifest.burst)

    def _class_of(self, scores: Floats) -> int:
        return int(NamedScores(self._columns, scores)[CLASS_COLUMN])


def _rules(table: ScoreTable, weights: Floats, voters: Ints, smoothed: bool) -> dict[str, Rule]:
    kinds = RULES | ({defaults.RULE: SmoothedBh} if smoothed else {})
    if (voters == np.arange(table.m)).all():
        return {name: kind(table, weights) for name, kind in kinds.items()}
    return {name: OverVoters(kind, table, weights, voters) for name, kind in kinds.items()}
