"""The order in which labels on records would teach the gate most."""

import math
from collections import Counter
from collections.abc import Sequence

from oodgate.records.entries import ImageRecord


def most_useful_first(records: Sequence[ImageRecord]) -> list[ImageRecord]:
    """The closest calls, on either side, since only a mistake changes much.

    One of each group of similar images comes before a second of any.
    """
    turns, ranked = Counter[int | None](), []
    for record in sorted(records, key=_distance_from_alpha):
        ranked.append((turns[record.group], record))
        turns[record.group] += 1
    return [record for _, record in sorted(ranked, key=lambda x: x[0])]


def _distance_from_alpha(record: ImageRecord) -> float:
    return abs(math.log(record.verdict.p_value / record.verdict.alpha))
