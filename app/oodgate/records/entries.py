"""What a record is, and how to ask for some."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from oodgate.verdict import Heatmap, Reply, Verdict

Label = Literal["normal", "outlier"]
Source = Literal["detect", "sidecar"]


def _box(mark: list[float]) -> list[float]:
    if len(mark) != 4 or not (0 <= mark[0] < mark[2] <= 1 and 0 <= mark[1] < mark[3] <= 1):
        raise ValueError("a mark is [left, top, right, bottom], as shares of the image from 0 to 1")
    return mark


Mark = Annotated[list[float], AfterValidator(_box)]
"""A box around a flaw: left, top, right and bottom, as shares of the upright image's sides."""
Marks = Annotated[list[Mark], Field(max_length=50)]

ID = re.compile("[0-9a-f]{24}")
"""Microseconds since 1970 in 14 digits, and 10 random ones. So ids sort by time."""


def id_at(seconds: float) -> str:
    """What the ids of that Unix time begin with."""
    return f"{min(max(round(seconds * 1e6), 0), 16**14 - 1):014x}"


def new_id(seconds: float) -> str:
    return id_at(seconds) + secrets.token_hex(5)


def seconds_of(record: str) -> float:
    return int(record[:14], 16) / 1e6


def time_of(record: str) -> datetime:
    return datetime.fromtimestamp(seconds_of(record), UTC)


class ImageRecord(Reply):
    id: str
    time: datetime
    source: Source
    request_id: str | None
    sampled: bool
    """Whether it is in the uniform sample, which is drawn without regard to the verdict."""
    label: Label | None = None
    verdict: Verdict
    reason: str
    heatmap: Heatmap | None = None
    group: int | None = None
    """Within one page, similar images share a number."""
    marks: Marks = Field(default_factory=list)
    """Where a reviewer says that an outlier's flaws are."""


@dataclass(frozen=True)
class NewRecord:
    record: ImageRecord
    image: bytes
    """As `strip_tags` gives it. It is empty if the image could not be stripped."""
    signature: bytes = b""
    """See `similar`."""


@dataclass(frozen=True)
class Filter:
    """None lets everything through."""

    flagged: bool | None = None
    sampled: bool | None = None
    label: Label | Literal["none", "any"] | None = None
    calibration: str | None = None
    request_id: str | None = None
    before: str | None = None
    """A record's id, or `id_at` a time."""
    after: str | None = None


@dataclass(frozen=True)
class Retention:
    """For the records without a label. Those with one stay until they are deleted."""

    seconds: float
    size: int
