"""New score tables from fresh normal images. What was fitted stays."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from oodgate.calibrate.build import Outcome
from oodgate.calibrate.classes import describe_tables
from oodgate.calibrate.duplicates import embed, group_twins
from oodgate.calibrate.samples import ImageFiles, model_vectors
from oodgate.calibrate.tables import tabulate
from oodgate.errors import ImageError
from oodgate.features.extraction import Progress, silent
from oodgate.gate import Gate
from oodgate.gate.judge import Judge
from oodgate.gate.probes import run_probes
from oodgate.imaging.image_set import Images, ImageSet, image_set


def recalibrate_from(gate: Gate, uploads: Sequence[bytes | ImageError]) -> Outcome:
    """From image files in memory, which are named by their places."""
    return recalibrate(gate, ImageSet.in_memory("the request", uploads))


def recalibrate(gate: Gate, folder: Images, progress: Progress = silent) -> Outcome:
    """Build a new version for the gate's alpha, without storing it."""
    old, alpha = gate.calibration, gate.alpha
    files = ImageFiles.to_calibrate(gate.limited(image_set(folder)), alpha)
    images, skipped = files.distinct(
        gate.models, "Reading images", progress, old.reference_hashes, old.outlier_hashes
    )
    groups = group_twins(embed(images.outputs), None, len(images) // 3, alpha)
    sizes = np.bincount(old.gallery.labels, minlength=len(old.manifest.classes))
    scores, facts = tabulate(old.manifest.zoo, gate.detectors, images.outputs, groups, alpha, sizes)
    changes = facts | {"models": gate.models.fingerprints, "parent": old.id}
    new = dataclasses.replace(
        old,
        manifest=old.manifest.model_copy(update=changes),
        scores=scores,
        calibration_hashes=frozenset(images.hashes),
        probe_outputs=run_probes(gate.models, old.probes),
        kept=dataclasses.replace(old.kept, calibration=model_vectors(images)),
    )

    flagged = np.mean(gate.judge.p_values(scores, gate.rule) <= alpha)
    notes = [f"Calibration {old.id} flags {flagged:.1%} of these images."]
    if flagged == 0 and alpha * len(scores) >= 5:
        notes.append(
            "If they are traffic that the gate accepted, go back to that calibration: they lack "
            "the most unusual normal images, so this one will flag more than alpha."
        )
    elif flagged > 0.5:
        notes.append("If they are normal, the reference images no longer fit: calibrate afresh.")
    return Outcome(new, skipped, notes + describe_tables(new.manifest) + Judge(new).warnings(alpha))
