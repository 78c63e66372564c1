"""The parts of the uniform sample that are labelled without a gap, and what they say of the gate.

People label what was flagged, or pass over what is hard to call. Labelled records are therefore no
sample of anything, unless every sampled record around them is labelled too.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql

from oodgate.defaults import GATE
from oodgate.gate.proportions import Share
from oodgate.records.tables import UNLABELLED, gaps, records
from oodgate.verdict import Reply

_NEWEST = 20_000  # labelled records that are looked at
_SHORTEST = 20  # fewer in a row may be a mistake that somebody noticed, and its neighbours


@dataclass(frozen=True)
class Draw:
    id: str
    normal: bool
    flagged: bool
    calibration: str
    alpha: float


@dataclass(frozen=True)
class Stretch:
    """Labelled records of the sample, with none between them that passed and lacks a label."""

    draws: list[Draw]
    """The oldest first."""
    skipped: int
    """The flagged ones between them that lack a label. Unless it is 0, the stretch is biased."""
    deleted: str = ""
    """The last flagged one between them that was deleted. Up to there, the stretch is biased."""


def find_labelled(connection: sql.Connection, gate: str = GATE) -> list[Draw]:
    """Whether they are in the sample or not. The oldest first."""
    query = sql.select(records).where(
        records.c.gate == gate, records.c.label.in_(["normal", "outlier"])
    )
    return [_draw(row) for row in connection.execute(query.order_by(records.c.id))]


def _draw(row: sql.Row[Any]) -> Draw:
    return Draw(row.id, row.label == "normal", row.flagged, row.calibration, row.alpha)


def find_stretches(connection: sql.Connection, gate: str = GATE) -> list[Stretch]:
    """The newest first. Flagged records alone, however many, make none."""
    other = records.alias().c

    def unlabelled(flagged: bool) -> sql.ColumnElement[bool]:
        return sql.and_(
            other.gate == gate,
            other.label == UNLABELLED,
            other.flagged == flagged,
            other.sampled == sql.true(),
        )

    own = records.c
    fence = sql.select(sql.func.max(other.id)).where(unlabelled(False), other.id < own.id)
    labelled = sql.select(records, fence.scalar_subquery().label("fence")).where(
        own.gate == gate, own.label.in_(["normal", "outlier"]), own.sampled == sql.true()
    )
    rows = connection.execute(labelled.order_by(own.id.desc()).limit(_NEWEST)).all()
    found = []
    for _, run in itertools.groupby(rows, lambda row: row.fence):
        draws = [_draw(row) for row in run][::-1]
        if len(draws) >= _SHORTEST and any(x.normal and not x.flagged for x in draws):
            between = other.id.between(draws[0].id, draws[-1].id)
            skipped = connection.scalar(
                sql.select(sql.func.count()).where(unlabelled(True), between)
            )
            last = sql.select(sql.func.max(gaps.c.id)).where(gaps.c.gate == gate)
            deleted = connection.scalar(last.where(gaps.c.id.between(draws[0].id, draws[-1].id)))
            found.append(Stretch(draws, skipped or 0, deleted or ""))
    return found


def fair_draws(stretches: list[Stretch]) -> list[Draw]:
    """Those that are a sample of the traffic, the newest first."""
    return [
        x for run in stretches if not run.skipped for x in run.draws[::-1] if x.id > run.deleted
    ]


class Rates(Reply):
    calibration: str
    alpha: float
    false_alarms: Share
    """Of the normal images, those that were flagged."""
    misses: Share
    """Of the outliers, those that passed."""


def error_rates(stretches: list[Stretch]) -> list[Rates]:
    """For each version and alpha that judged them, the newest first."""
    judged = defaultdict(list)
    for draw in fair_draws(stretches):
        judged[draw.calibration, draw.alpha].append(draw)
    return [
        Rates(
            calibration=calibration,
            alpha=alpha,
            false_alarms=Share.among([x.flagged for x in draws if x.normal]),
            misses=Share.among([not x.flagged for x in draws if not x.normal]),
        )
        for (calibration, alpha), draws in judged.items()
    ]
