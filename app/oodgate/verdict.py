"""What the gate says about an image. The Python API, the CLI and HTTP all answer with this."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Reply(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class DetectorResult(Reply):
    name: str
    model: str
    score: float
    """Higher means more unusual."""
    p_value: float
    """The share of normal images that score at least as high."""
    weight: float
    """The detectors' weights average 1."""
    active: bool
    """Whether this detector is among those that flagged the image."""


class Verdict(Reply):
    verdict: Literal["id", "ood"]
    """`ood`, out of distribution, when `p_value` is at most `alpha`."""
    p_value: float
    """The smallest alpha at which the rule would flag the image."""
    alpha: float
    rule: str
    active_models: list[str]
    """The models that have an active detector. Empty for `id`."""
    detectors: list[DetectorResult]
    calibration: str
    """The id of the calibration that gave this verdict."""

    @property
    def is_ood(self) -> bool:
        return self.verdict == "ood"
