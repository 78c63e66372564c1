"""Can the gate be left to block? An evaluation's answer, in plain words."""

from dataclasses import dataclass
from typing import Literal

from oodgate.evaluation.results import Summary
from oodgate.text import count

_MANY_MISSED = 0.1
_UNPROVEN = "These images cannot show that false alarms are within the budget."


@dataclass(frozen=True)
class Conclusion:
    state: Literal["good", "unsure", "bad"]
    headline: str
    false_alarms: str
    misses: list[str]
    help: list[str]
    """What would improve it, or make it surer."""

    def lines(self) -> list[str]:
        return [self.headline, self.false_alarms, *self.misses, *self.help]


def conclude(summary: Summary) -> Conclusion:
    found, budget = summary.false_alarms.overall, f"{100 * summary.alpha:g}%"
    low, high = found.interval
    over, vague = low > summary.alpha, high > 2 * summary.alpha
    missed = {name: x.rules[summary.rule].missed for name, x in summary.outliers.items()}
    weak = [name for name, share in missed.items() if share > _MANY_MISSED]

    # The first that applies gives the headline.
    doubts = []
    if over:
        doubts.append(
            (
                "Do not let it block yet: false alarms are over the budget.",
                "Calibrate on images that come as these do: give recent normal traffic as "
                "--calibration-images, or to `oodgate recalibrate`.",
            )
        )
    if summary.reused:
        doubts.append((_UNPROVEN, "Test on images that were not used to calibrate."))
    if vague and not over:
        enough = round(20 / summary.alpha)
        doubts.append((_UNPROVEN, f"Test on more normal images: {budget} takes about {enough:,}."))
    if summary.stand_ins:
        doubts.append(
            (
                "False alarms fit the budget. What it would miss is not known.",
                "Test on real outliers, with --ood. Even twenty say more than damaged copies do.",
            )
        )
    elif weak:
        doubts.append(
            (
                "False alarms fit the budget, so it can block. But many outliers will get through.",
                f"Teach it with other outliers like those of {', '.join(weak)}. `oodgate calibrate "
                "--ood` learns from five, and on many sets twenty remove most of the misses.",
            )
        )
    return Conclusion(
        "bad" if over else "unsure" if doubts else "good",
        doubts[0][0] if doubts else "It can block: false alarms fit the budget, and it misses few.",
        f"It flags {found.flagged:,} of {count(found.images, 'normal image')}: {found.rate:.1%}, "
        f"against a budget of {budget}. The true rate is likely from {low:.1%} to {high:.1%}.",
        [
            f"Of {name}, it misses {round(share * (n := summary.outliers[name].images)):,} "
            f"of {n:,}: {share:.0%}."
            for name, share in missed.items()
        ],
        [step for _, step in doubts],
    )
