"""What is new to a version among the labels, for programs that ask before they learn."""

from dataclasses import dataclass, field

from oodgate.features.extraction import Extracted, Progress, Skipped
from oodgate.gate import Gate
from oodgate.learning.material import Within, gather
from oodgate.learning.roles import FEWEST_FALSE_ALARMS, Asked
from oodgate.learning.run import check_enough
from oodgate.records import Records
from oodgate.store.lineage import lineage_of

__all__ = ["FEWEST_FALSE_ALARMS", "Lesson", "find_lesson"]


@dataclass(frozen=True)
class Lesson:
    outliers: Extracted
    false_alarms: Extracted
    retracted: set[str]
    table: Extracted | None
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_lesson(
    gate: Gate, records: Records, alpha: float, new_tables: bool, progress: Progress, within: Within
) -> Lesson:
    """With too few labels, the error says how many more of each kind would do."""
    old, asked = gate.calibration, Asked(keep_tables=not new_tables)
    found = gather(gate, records, lineage_of(old), alpha, asked, progress, within)
    check_enough(old, found)
    outliers, alarms = (
        images.take([row for row, x in enumerate(images.hashes) if x not in known])
        for images, known in (
            (found.outliers, old.outlier_hashes),
            (found.false_alarms, old.reference_hashes),
        )
    )
    table = found.table if found.new_table else None
    return Lesson(outliers, alarms, found.retracted, table, found.skipped, found.notes)
