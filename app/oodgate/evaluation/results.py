"""What an evaluation finds. Rates are shares, from 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import Field

from oodgate.arrays import Floats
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


class OutlierSet(Reply):
    images: int
    rules: dict[str, Detection]
    detectors: dict[str, DetectorDetection]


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


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    normal: Scored
    outliers: dict[str, Scored]
