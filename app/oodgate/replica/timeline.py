"""How many images this replica has judged and flagged, minute by minute, for a day."""

import itertools
import time
from collections import deque
from datetime import UTC, datetime

from oodgate.verdict import Reply, Verdict

_SECONDS = 60
_PERIODS = 24 * 60


class Period(Reply):
    """A minute, or the part of it under one version and alpha. One without images is left out."""

    start: datetime
    """When its first image came."""
    calibration: str
    alpha: float
    images: int
    flagged: int


class Timeline:
    """`add` and the readers may run in different threads."""

    def __init__(self) -> None:
        self._periods: deque[Period] = deque(maxlen=_PERIODS)
        self._latest: object = None

    def add(self, verdict: Verdict, now: float | None = None) -> None:
        now = time.time() if now is None else now
        if (key := (now // _SECONDS, verdict.calibration, verdict.alpha)) != self._latest:
            self._latest, start = key, datetime.fromtimestamp(now, UTC)
            self._periods.append(
                Period(start=start, calibration=key[1], alpha=key[2], images=0, flagged=0)
            )
        last = self._periods[-1]
        counts = {"images": last.images + 1, "flagged": last.flagged + verdict.is_ood}
        self._periods[-1] = last.model_copy(update=counts)

    def periods(self) -> list[Period]:
        return [period for period in list(self._periods) if period.images]

    def above_since(self, calibration: str, rate: float) -> datetime | None:
        """The start of the latest stretch with the most flagged images beyond this rate."""
        own = list(
            itertools.takewhile(lambda x: x.calibration == calibration, self.periods()[::-1])
        )
        excess = list(itertools.accumulate(x.flagged - rate * x.images for x in own))
        return own[excess.index(max(excess))].start if own and max(excess) > 0 else None
