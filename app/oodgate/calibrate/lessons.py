"""Which labelled records may teach a version what, so that the labelling cannot bias it.

Outliers and false alarms may be chosen in any way, since they only change what is fitted. The score
tables take nothing but a stretch of the uniform sample that is labelled without a gap, and that
was drawn after everything else that the version has taken from the sample.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from oodgate.arrays import Bools
from oodgate.calibrate.duplicates import repeats_of
from oodgate.calibrate.samples import FEWEST_OUTLIERS, model_vectors
from oodgate.calibrate.split import useful_size
from oodgate.errors import CalibrationError
from oodgate.features.extraction import Extracted, Progress, Skipped, extract
from oodgate.gate import Gate
from oodgate.imaging.image_set import ImageSet
from oodgate.records import Filter, Records
from oodgate.records.sample import Stretch
from oodgate.text import count

FEWEST_FALSE_ALARMS = 5
_NEWEST = 1000  # outliers, and false alarms
_MOST_WIDENING = 500
# The false alarms to be expected in a new table: at 5%, from 150 images and from 200.
_FEWEST_IN_TABLE, _ENOUGH_IN_TABLE = 7.5, 10


@dataclass(frozen=True)
class Lesson:
    outliers: Extracted
    """Those that the version does not know yet."""
    false_alarms: Extracted
    retracted: set[str]
    """The records of known outliers that are no longer labelled so."""
    table: Extracted | None
    """The new calibration images."""
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_lesson(
    gate: Gate,
    records: Records,
    alpha: float,
    new_tables: bool,
    progress: Progress,
    within: Callable[[ImageSet], ImageSet],
) -> Lesson:
    """With too few labels, the error says how many more of each kind would do."""
    old, skipped = gate.calibration, list[Skipped]()

    def read(name: str, ids: Sequence[str]) -> Extracted:
        source = within(gate.limited(records.images(name, ids)))
        images, lost = extract(gate.models, source, name, progress, keep_patches=True)
        skipped.extend(lost)
        return images

    outliers = read("Outliers", records.ids(Filter(label="outlier"), _NEWEST))
    alarms = read("False alarms", records.ids(Filter(label="normal", flagged=True), _NEWEST))
    stretches = records.stretches()
    # A stretch that has given its false alarms to the reference set lacks them for a table.
    taken = {
        x.name
        for x, y in zip(alarms.paths, alarms.hashes, strict=True)
        if y in old.reference_hashes
    }
    spent = max((x.id for run in stretches for x in run.draws if x.id in taken), default="")

    budgets = len(set(old.manifest.class_tables)) or 1
    ids, wanted = _table_records(stretches, spent, alpha, budgets)
    table = None
    if ids and new_tables:
        table = _distinct(read("The uniform sample", ids), old.reference_hashes)
        table = _only(table, ~_among(table, outliers.hashes))
        if short := max(0, _fewest(alpha, budgets) - len(table)):
            table, wanted = None, f"{_in_a_row(short)}, since some of those repeat others"
        elif (stale := 2 * int(_among(table, old.calibration_hashes).sum()) - len(table)) > 0:
            table, wanted = None, _in_a_row(stale)  # most of them are in the tables already

    calibrating = set(table.hashes) if table else old.calibration_hashes
    notes = _conflicts(outliers, old.reference_hashes, calibrating, alarms.hashes)
    retracted = {
        x for x, label in records.labels(old.outlier_records).items() if label != "outlier"
    }
    known = old.outlier_hashes - {old.outlier_records[x] for x in retracted}
    spoken_for = {*old.reference_hashes, *calibrating, *known, *outliers.hashes}
    lesson = Lesson(
        outliers=_distinct(outliers, {*known, *calibrating}),
        false_alarms=_widening(gate, _distinct(alarms, spoken_for), table),
        retracted=retracted,
        table=table,
        skipped=skipped,
        notes=notes
        + ([f"The score tables stay. New ones take {wanted}."] if new_tables and not table else []),
    )
    _check_enough(gate, lesson, wanted)
    return lesson


def _fewest(alpha: float, budgets: int) -> int:
    return math.ceil(round(max(_FEWEST_IN_TABLE, 3 * budgets) / alpha, 9))


def _in_a_row(more: int) -> str:
    return f"{count(more, 'more normal image')} of the uniform sample, labelled without a gap"


def _table_records(
    stretches: list[Stretch], after: str, alpha: float, budgets: int
) -> tuple[list[str], str]:
    """The newest that will do. If there are none, what is missing, in words.

    A long stretch gives only its newer half, so that the false alarms of the rest can widen.
    """
    fewest, nearest = _fewest(alpha, budgets), 0
    for stretch in stretches:
        normal = [x.id for x in stretch.draws if x.normal and x.id > after]
        if len(normal) >= fewest and stretch.skipped:
            return (
                [],
                f"labels on {count(stretch.skipped, 'more flagged record')} of the uniform sample",
            )
        if len(normal) >= fewest:
            enough = math.ceil(fewest * _ENOUGH_IN_TABLE / _FEWEST_IN_TABLE)
            return normal[-max(enough, min(len(normal) // 2, useful_size(alpha, budgets))) :], ""
        nearest = max(nearest, len(normal))
    return [], _in_a_row(fewest - nearest)


def _widening(gate: Gate, alarms: Extracted, table: Extracted | None) -> Extracted:
    """Those that the version flags, unless a calibration image is all but the same as one."""
    if alarms:
        alarms = _only(
            alarms, gate.judge.p_values(gate.detectors(alarms.outputs), gate.rule) <= gate.alpha
        )
    calibrating = model_vectors(table) if table else gate.calibration.kept.calibration
    if alarms and calibrating:
        alarms = _only(alarms, ~repeats_of(calibrating, alarms.outputs))
    return alarms.take(range(min(len(alarms), _MOST_WIDENING)))


def _conflicts(
    outliers: Extracted,
    reference: Collection[bytes],
    calibrating: Collection[bytes],
    normal: Collection[bytes],
) -> list[str]:
    kinds = {
        "are reference images, and stay so: calibrate afresh without them": reference,
        "are calibration images, and so are not learnt": calibrating,
        "also have a record that is labelled normal, and count as outliers": normal,
    }
    return [
        f"These outliers {words}: {', '.join(x.name for x in found.paths[:10])}."
        for words, hashes in kinds.items()
        if (found := _only(outliers, _among(outliers, hashes)))
    ]


def _check_enough(gate: Gate, lesson: Lesson, for_tables: str) -> None:
    old = gate.calibration
    if lesson.table:
        return
    if not old.kept.calibration:
        raise CalibrationError(
            f"calibration {old.id} keeps no vectors of its calibration images, so it learns only "
            f"with new score tables. That takes {for_tables or 'leaving out --keep-tables'}, "
            "or an `oodgate recalibrate` first"
        )
    outliers = max(1, FEWEST_OUTLIERS - old.manifest.known_outliers) - len(lesson.outliers)
    alarms = FEWEST_FALSE_ALARMS - len(lesson.false_alarms)
    if outliers > 0 and alarms > 0 and not lesson.retracted:
        ways = [count(outliers, "more outlier"), count(alarms, "more false alarm"), for_tables]
        raise CalibrationError(
            f"there are too few labels that are new to calibration {old.id}. "
            f"It needs {', or '.join(filter(None, ways))}"
        )


def _among(images: Extracted, hashes: Collection[bytes]) -> Bools:
    known = set(hashes)
    return np.array([pixels in known for pixels in images.hashes], dtype=bool)


def _only(images: Extracted, chosen: Bools) -> Extracted:
    return images.take(np.flatnonzero(chosen))


def _distinct(images: Extracted, without: Collection[bytes]) -> Extracted:
    rows = {pixels: row for row, pixels in enumerate(images.hashes) if pixels not in without}
    return images.take(sorted(rows.values()))
