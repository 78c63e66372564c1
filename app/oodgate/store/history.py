"""What a store keeps beside its versions: what was active when, and the switches that are set."""

import contextlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from oodgate.verdict import Reply

Mode = Literal["enforce", "shadow"]
Action = Literal["activate", "force", "rollback", "restore", "switch", "delete"]


class Switches(Reply):
    """They hold for every replica, over its own flags."""

    mode: Mode | None = None
    alpha: Annotated[float, Field(ge=1e-9, lt=1)] | None = None
    candidate: str | None = None
    """A version that also judges a share of the traffic, without a say in any answer."""
    candidate_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    protected: bool = True
    """Whether a change that fails its check is refused."""
    changed: float = 0
    """As Unix time. It only ever rises, so a replica can tell that a store has lost a change."""
    format: int = 2
    """Without this key, `protected` was off unless somebody had turned it on."""


class Event(Reply):
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action: Action
    calibration: str | None
    """The active version, from then on."""
    previous: str | None = None
    """The one that it replaced."""
    switched: dict[str, str | float | bool | None] = Field(default_factory=dict)
    note: str = ""
    deleted: str | None = Field(default=None, exclude_if=lambda value: value is None)


def read_events(lines: Iterable[bytes]) -> list[Event]:
    """A line that a crash cut short, or that a later release wrote, is passed over."""
    events = []
    for line in lines:
        with contextlib.suppress(ValidationError):
            events.append(Event.model_validate_json(line))
    return events


def versions_before(active: str, history: list[Event]) -> list[str]:
    """Where rollbacks lead, the nearest last. One that was rolled back from is not among them."""
    stack: list[str] = []

    def reach(version: str | None) -> None:
        if version and stack[-1:] != [version]:
            stack.append(version)

    for event in history:
        reach(event.previous)  # which differs from the last if an older release activated it
        if event.action == "rollback" and stack:
            stack.pop()
        reach(event.calibration)
    reach(active)
    return stack[:-1]
