"""What the gate says about an image. The Python API, the CLI and HTTP all answer with this."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

# As a plain array, since many OpenAPI tools cannot read a tuple's `prefixItems`.
Range = Annotated[
    tuple[float, float],
    WithJsonSchema({"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}),
]
LookName = Literal["first", "full"]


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
    """The detectors' weights average 1. It is 0 for one that votes through a fused score."""
    active: bool
    """Whether this detector is among those that flagged the image."""


class Threshold(Reply):
    name: str
    threshold: float
    """What the detector's p-value is compared with. Under BH: level · weight · rank / detectors."""
    active_from: float
    """The smallest alpha at which the detector is active."""


class Neighbour(Reply):
    detector: str
    """The KNN detector by whose features it is near."""
    distance: float
    file: str | None
    """Its path within the folder of reference images. Over HTTP, this and the thumbnail take
    the admin key, except for a local caller of a server that has no keys."""
    label: str | None
    thumbnail: str | None
    """A data URL, if the calibration was made with `--thumbnails`."""


class Heatmap(Reply):
    detector: str
    values: list[list[float]]
    """Rows from top to bottom, covering the whole upright image. Higher is more unusual."""
    normal_up_to: float
    """The level that the highest values reach in a share alpha of normal images."""


class Region(Reply):
    box: Annotated[list[int], Field(min_length=4, max_length=4)]
    """Left, top, right and bottom, in the upright image's pixels."""
    score: float
    """The heatmap's highest value in it."""


class Slip(Reply):
    """A common slip in a client, but for which an image would be normal."""

    kind: str
    """`channels`, `scale`, `inverted`, `rotated-left`, `rotated-right`, `upside-down`, `depth`."""
    message: str


class Explanation(Reply):
    level: float
    """The level of the thresholds: alpha or, for a flagged image, `least_level` if higher."""
    least_level: float
    thresholds: list[Threshold]
    """In the order of `detectors`."""
    neighbours: list[Neighbour]
    """For each KNN detector, the five nearest reference images, the nearest first."""
    heatmap: Heatmap | None = Field(default=None, exclude_if=lambda value: value is None)
    """If the zoo has a patch detector that sees the whole frame."""
    summary: str = ""
    """The reason for the verdict, in plain words."""
    slip: Slip | None = Field(default=None, exclude_if=lambda value: value is None)
    """For a flagged image, if undoing one makes it normal."""
    regions: list[Region] = Field(default_factory=list)
    """The parts of a flagged image that are unlike any normal one's, the most unusual first."""
    size: Annotated[list[int], Field(min_length=2, max_length=2)] | None = None
    """The upright image's width and height."""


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
    predicted_class: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The class whose budget applied, if the calibration has one for each."""
    explanation: Explanation | None = Field(default=None, exclude_if=lambda value: value is None)
    """Only with `explain`."""
    warnings: list[str] = Field(default_factory=list, exclude_if=lambda value: not value)
    """Only if something in the request was ignored, or the image has the wrong depth."""
    record: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The record's id, if the server keeps this image."""
    pages: int | None = Field(default=None, exclude_if=lambda value: value is None)
    """How many pages or frames the file has, if more than one."""
    page: int | None = Field(default=None, exclude_if=lambda value: value is None)
    """Which of them the detectors' scores are of, from 0. For a whole file, the most unusual."""
    extrapolated_p_value: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """For an image far beyond every calibration image, an estimate that is lower than `p_value`
    can go. It lets one outlier be singled out among many images."""
    look: LookName | None = Field(default=None, exclude_if=lambda value: value is None)
    """Which decided, if the gate has two. After the first, `detectors` has only its own."""

    @classmethod
    def of(
        cls,
        detectors: list[DetectorResult],
        p_value: float,
        alpha: float,
        rule: str,
        calibration: str,
        predicted_class: str | None = None,
        look: LookName | None = None,
    ) -> Self:
        return cls(
            verdict="ood" if p_value <= alpha else "id",
            p_value=p_value,
            alpha=alpha,
            rule=rule,
            active_models=list(dict.fromkeys(x.model for x in detectors if x.active)),
            detectors=detectors,
            calibration=calibration,
            predicted_class=predicted_class,
            look=look,
        )

    @property
    def is_ood(self) -> bool:
        return self.verdict == "ood"


class Selection(Reply):
    """The nested dimension that was chosen for a batch, and why."""

    model: str
    score: str
    dimension: int
    silhouettes: dict[int, float]
    """For each dimension, how cleanly the batch's scores fall into two clusters, up to 1."""
    scores: list[float | None]
    """Each image's score in the chosen dimension. Null for one that could not be read."""
    warnings: list[str]
