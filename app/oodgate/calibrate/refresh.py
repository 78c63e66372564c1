"""New score tables from fresh normal images. What was fitted stays."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oodgate.calibrate.build import Outcome
from oodgate.calibrate.duplicates import embed, group_twins, independent_images
from oodgate.calibrate.samples import ImageFiles, calibration_files
from oodgate.errors import ImageError
from oodgate.folders import find_files
from oodgate.gate import Gate
from oodgate.judge import Judge
from oodgate.probes import run_probes
from oodgate.stats.budget import workable_weights
from oodgate.zoo.extraction import Progress, silent


def recalibrate(gate: Gate, folder: str | Path, progress: Progress = silent) -> Outcome:
    """Build a new version for the gate's alpha, without storing it."""
    files = calibration_files(str(folder), find_files(Path(folder)), gate.alpha)
    return _recalibrate(gate, files, progress)


def recalibrate_from(gate: Gate, uploads: Sequence[bytes | ImageError]) -> Outcome:
    """The same from image files in memory, which are named by their places."""

    def read(place: Path) -> bytes:
        if isinstance(upload := uploads[int(place.name)], ImageError):
            raise upload
        return upload

    places = [Path(str(place)) for place in range(len(uploads))]
    files = calibration_files("the request", places, gate.alpha)
    return _recalibrate(gate, dataclasses.replace(files, read=read, max_pixels=gate.max_pixels))


def _recalibrate(gate: Gate, files: ImageFiles, progress: Progress = silent) -> Outcome:
    old, alpha = gate.calibration, gate.alpha
    images, skipped = files.distinct(gate.models, "Reading images", progress, old.reference_hashes)
    scores = gate.scoring(images.outputs)
    groups = group_twins(embed(images.outputs), None, len(images) // 3, alpha)
    weights = workable_weights(old.manifest.zoo.weights, alpha, len(scores))
    changes = {
        "models": gate.models.fingerprints,
        "weights": dict(zip(old.manifest.weights, weights.tolist(), strict=True)),
        "alpha": alpha,
        "calibration_images": len(scores),
        "independent_images": independent_images(scores[:, : len(weights)], groups),
        "parent": old.id,
    }
    new = dataclasses.replace(
        old,
        manifest=old.manifest.model_copy(update=changes),
        scores=scores,
        calibration_hashes=frozenset(images.hashes),
        probe_outputs=run_probes(gate.models, old.probes),
    )

    flagged = np.mean([gate.judge.decide(row, alpha, gate.rule).is_ood for row in scores])
    notes = [f"Calibration {old.id} flags {flagged:.1%} of these images."]
    if flagged == 0 and alpha * len(scores) >= 5:
        notes.append(
            "If they are traffic that the gate accepted, go back to that calibration: they lack "
            "the most unusual normal images, so this one will flag more than alpha."
        )
    elif flagged > 0.5:
        notes.append("If they are normal, the reference images no longer fit: calibrate afresh.")
    return Outcome(new, skipped, notes + Judge(new).warnings(alpha))
