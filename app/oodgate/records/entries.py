"""What a record is, and how to ask for some."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from oodgate.verdict import Heatmap, Reply, Verdict

Label = Literal["normal", "outlier"]
Source = Literal["detect", "sidecar"]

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
    """Within one page, look-alikes share a number."""


@dataclass(frozen=True)
class NewRecord:
    record: ImageRecord
    image: bytes
    signature: bytes = b""
    """See `lookalikes`."""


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
