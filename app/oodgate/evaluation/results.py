"""What an evaluation finds. Rates are shares, from 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from oodgate.arrays import Bools, Floats
from oodgate.stats.catch import CONFIDENCE
from oodgate.stats.chance import NearChance
from oodgate.stats.metrics import rate_interval
from oodgate.verdict import Reply

DEFINITIONS = (
    "Normal is the positive class, as in the papers: FPR95 is the share of outliers missed at the "
    "threshold that keeps 95% of the normal test images. Missed is the share missed at alpha. "
    "Only is the share that this detector catches and no other does. Without is the share that "
    "the gate would miss without this detector, while all the others stay."
)


class Rate(Reply):
    images: int
    flagged: int
    rate: float
    interval: tuple[float, float]
    """95%, by Clopper and Pearson."""

    @classmethod
    def of(cls, flagged: Bools) -> Self:
        hits, n = int(flagged.sum()), len(flagged)
        return cls(images=n, flagged=hits, rate=hits / n, interval=rate_interval(hits, n))


class FalseAlarms(Reply):
    overall: Rate
    classes: dict[str, Rate]
    rules: dict[str, Rate]
    detectors: dict[str, Rate]
    """Each used alone at alpha."""


class Detection(Reply):
    auroc: float
    fpr95: float
    missed: float


class DetectorDetection(Detection):
    only: float
    without: float | None
    """None for a zoo's only detector."""


class Catch(Reply):
    """What it takes to catch a share of all outliers like those that were tested."""

    share: float
    confidence: float = CONFIDENCE
    alpha: float | None
    """None if there are too few outliers, or if no alpha catches that many."""
    false_alarms: Rate | None
    """At that alpha."""
    outliers: int
    """Those that count: real, different from each other, and not used to calibrate."""
    more_outliers: int
    """How many more it takes to vouch for the share."""
    share_now: float
    """The least share that the evaluation's own alpha catches, with the same confidence."""
    instead: "Catch | None" = None
    """With too few outliers, the answer for the highest share that they can vouch for."""

    def is_met_at(self, alpha: float) -> bool:
        return self.alpha is not None and self.alpha <= alpha


class OutlierSet(Reply):
    images: int
    rules: dict[str, Detection]
    detectors: dict[str, DetectorDetection]
    near_chance: NearChance | None = None
    """Whether the gate does hardly better than a coin on these.

    None for stand-ins, and in place of "no" if some were used to calibrate.
    """
    catch: Catch | None = None


class Summary(Reply):
    """What `--json` prints."""

    calibration: str
    alpha: float
    rule: str
    false_alarms: FalseAlarms
    outliers: dict[str, OutlierSet]
    warnings: list[str]
    dispensable: list[str] = Field(default_factory=list)
    """Detectors that can all go at once, with no more of these outliers missed."""
    definitions: str = DEFINITIONS
    stand_ins: bool = False
    """Whether the outliers are damaged copies of normal images."""
    reused: bool = False
    """Whether some of the images were used to calibrate."""
    known_outliers: int = 0
    """How many the calibration has learnt from."""
    catch: Catch | None = None
    """For all sets of outliers together, if a share was asked for."""


@dataclass(frozen=True)
class Scored:
    """One set of images, as the gate saw them."""

    paths: list[Path]
    read: Callable[[Path], bytes]
    scores: Floats
    """(images, detectors)."""
    p_values: dict[str, Floats]
    """By rule, (images,)."""
    rows: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """(images, all of the zoo's columns)."""
    hashes: list[bytes] = field(default_factory=list)
    """Of each image's pixels."""

    def by_hash(self, rule: str) -> dict[bytes, float]:
        """The p-values, with one for all copies of an image."""
        return dict(zip(self.hashes, self.p_values[rule].tolist(), strict=True))


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    normal: Scored
    outliers: dict[str, Scored]
