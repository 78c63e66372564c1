"""A new version from an old one and labelled records, without the images that it was made from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from oodgate.arrays import in_chunks
from oodgate.calibrate.adapting import with_outliers, without_outliers
from oodgate.calibrate.build import Outcome
from oodgate.calibrate.classes import describe_tables
from oodgate.calibrate.fitting import fit_learners, rows_joined, rows_of
from oodgate.calibrate.lessons import find_lesson
from oodgate.calibrate.refresh import as_judged_before, with_tables
from oodgate.calibrate.rescoring import rescored
from oodgate.calibrate.samples import FEWEST_OUTLIERS, model_vectors
from oodgate.calibrate.trial import held_out
from oodgate.errors import CalibrationError
from oodgate.features.extraction import Extracted, Progress, silent
from oodgate.features.models import Outputs
from oodgate.gate import Gate
from oodgate.gate.detectors import Detectors, input_of, with_heads
from oodgate.gate.judge import Judge
from oodgate.imaging.image_set import ImageSet
from oodgate.records import Records
from oodgate.store import Calibration
from oodgate.store.kept import MOST_REFERENCE
from oodgate.text import count, printable
from oodgate.verdict import Range, Reply

_TILES = 1024  # whose patches are held at once


class LearntReply(Reply):
    calibration: str
    """The new version. It is stored, and not active."""
    parent: str | None
    outliers: int
    """How many it learnt that were new to its parent."""
    false_alarms: int
    """How many joined the reference images."""
    new_tables: bool
    calibration_images: int
    false_alarm_range: Range
    skipped: dict[str, str]
    """Why records were left out, by their ids."""
    notes: list[str]


@dataclass(frozen=True)
class Learnt(Outcome):
    outliers: int = 0
    false_alarms: int = 0
    new_tables: bool = False

    def reply(self, alpha: float) -> LearntReply:
        manifest = self.calibration.manifest
        return LearntReply(
            calibration=self.calibration.id,
            parent=manifest.parent,
            outliers=self.outliers,
            false_alarms=self.false_alarms,
            new_tables=self.new_tables,
            calibration_images=manifest.calibration_images,
            false_alarm_range=manifest.false_alarm_range(alpha),
            skipped={x.path.name: printable(x.reason) for x in self.skipped},
            notes=self.trial + self.notes,
        )


def learn(
    gate: Gate,
    records: Records,
    progress: Progress = silent,
    *,
    note: str = "",
    keep_tables: bool = False,
    within: Callable[[ImageSet], ImageSet] = lambda images: images,
) -> Learnt:
    """Build a new version, without storing it. `within` may put limits on reading the images."""
    old, alpha = gate.calibration, min(gate.alpha, gate.calibration.manifest.alpha)
    lesson = find_lesson(gate, records, alpha, not keep_tables, progress, within)
    new = replace(old, manifest=old.manifest.child_of(old.id, note=note))
    wider = _widened(_without(new, lesson.retracted), lesson.false_alarms)
    new = _taught(wider, lesson.outliers)
    detectors = Detectors(new.manifest.zoo, new.states, gate.models.indexes)
    notes = list(lesson.notes)
    if lesson.table:
        new = with_tables(new, detectors, gate.models, lesson.table, alpha)
        notes.append(
            f"The score tables come from {len(lesson.table):,} images of the uniform sample."
        )
        notes += as_judged_before(gate, lesson.table, gate.detectors(lesson.table.outputs))
    else:
        new = rescored(new, detectors, old, gate.detectors)
    outliers = len(lesson.outliers) if new.outlier_hashes else 0
    if lesson.outliers and not outliers:
        notes.append(f"It learnt no outliers, since that takes {FEWEST_OUTLIERS} or more.")
    if lesson.retracted:
        notes.append(
            f"It forgot {count(len(lesson.retracted), 'known outlier')}, no longer labelled so."
        )
    notes += describe_tables(new.manifest) + Judge(new).warnings(alpha)
    trial = [_outliers_tried(gate, new, lesson.outliers, wider.kept.outliers)] if outliers else []
    if alarms := lesson.false_alarms:
        still = Judge(new).p_values(detectors(alarms.outputs), gate.rule) <= gate.alpha
        trial.append(
            f"{count(len(alarms), 'false alarm')} joined the reference images, "
            f"and it still flags {int(still.sum()) or 'none'} of them."
        )
    return Learnt(
        new, lesson.skipped, notes, trial, outliers, len(lesson.false_alarms), bool(lesson.table)
    )


def _widened(old: Calibration, normal: Extracted) -> Calibration:
    """With these among its reference images. The heads and the fusions stay as they are."""
    if not normal:
        return old
    zoo, references = old.manifest.zoo, old.manifest.reference_images
    outputs, states = with_heads(zoo, old.states, normal.outputs), dict(old.states)
    for name, (model, detector) in zoo.detectors.items():
        if name in states and not detector.reads_scores:
            for rows in in_chunks(len(normal), zoo.frames_in(_TILES)):
                more = input_of(zoo, model, detector.output, rows_of(outputs, rows))
                states[name] = detector.method.widened(states[name], more, references + rows.start)
    kept = rows_joined(model_vectors(normal), old.kept.reference) if old.kept.reference else {}
    return replace(
        old,
        manifest=old.manifest.model_copy(update={"reference_images": references + len(normal)}),
        states=states,
        reference_hashes=old.reference_hashes | set(normal.hashes),
        gallery=old.gallery.extended([f"record {path.name}" for path in normal.paths]),
        kept=replace(old.kept, reference=rows_of(kept, slice(MOST_REFERENCE))),
    )


def _without(old: Calibration, retracted: set[str]) -> Calibration:
    """Without the known outliers of these records. Its detectors have yet to be fitted again."""
    gone = [row for row, x in enumerate(old.outlier_records) if x in retracted]
    return replace(
        old,
        outlier_hashes=old.outlier_hashes - {old.outlier_records[x] for x in retracted},
        outlier_records={x: y for x, y in old.outlier_records.items() if x not in retracted},
        kept=replace(
            old.kept,
            outliers={name: np.delete(x, gone, axis=0) for name, x in old.kept.outliers.items()},
        ),
    )


def _taught(old: Calibration, outliers: Extracted) -> Calibration:
    """With detectors fitted to all of its known outliers, if it then has enough of them."""
    known, hashes = (
        rows_joined(model_vectors(outliers), old.kept.outliers),
        old.outlier_hashes | set(outliers.hashes),
    )
    origins = {x.name: y for x, y in zip(outliers.paths, outliers.hashes, strict=True)} | {
        **old.outlier_records
    }
    if len(hashes) < FEWEST_OUTLIERS:
        known, hashes, origins = {}, frozenset(), {}
    if not (hashes or old.manifest.known_outliers):
        return old
    before, reference = old.manifest.zoo, rows_of(old.reference_vectors, slice(MOST_REFERENCE))
    zoo = with_outliers(before) if hashes else without_outliers(before)
    states = {
        x: state
        for x, state in old.states.items()
        if x in zoo.detectors or x not in before.detectors
    }
    try:
        states |= fit_learners(before, zoo, states, reference, known, old.manifest.alpha)
    except KeyError as error:
        raise CalibrationError(
            f"calibration {old.manifest.parent} keeps too little of its reference images to learn "
            "outliers: run `oodgate calibrate` once more"
        ) from error
    return replace(
        old,
        manifest=old.manifest.model_copy(update={"zoo": zoo, "known_outliers": len(hashes)}),
        states=states,
        outlier_hashes=hashes,
        outlier_records=origins,
        kept=replace(old.kept, outliers=known),
    )


def _outliers_tried(gate: Gate, new: Calibration, outliers: Extracted, earlier: Outputs) -> str:
    scores = held_out(new, gate.models, new.reference_vectors, outliers, earlier)
    before = gate.judge.p_values(gate.detectors(outliers.outputs), gate.rule) <= gate.alpha
    after = Judge(new).p_values(scores, gate.rule) <= gate.alpha
    return (
        f"It learnt {count(len(outliers), 'outlier')}. With each held out of the learning, it "
        f"catches {after.sum():,} of them, where its parent catches {before.sum():,}."
    )
