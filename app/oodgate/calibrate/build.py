"""From folders to a calibration: read, split, fit, score."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oodgate import defaults
from oodgate.arrays import Bools, Ints
from oodgate.calibrate.duplicates import embed, group_twins, independent_images
from oodgate.calibrate.samples import labels_of, read_distinct, require
from oodgate.calibrate.split import MIN_REFERENCE, calibration_size, hold_out
from oodgate.errors import CalibrationError, UsageError
from oodgate.folders import find_files
from oodgate.judge import Judge, check_alpha
from oodgate.probes import make_probes, run_probes
from oodgate.scoring import Scoring, fit_detectors
from oodgate.stats.budget import images_needed, workable_weights
from oodgate.store import Calibration, Manifest
from oodgate.text import count
from oodgate.zoo.extraction import Progress, Skipped, silent
from oodgate.zoo.models import Models
from oodgate.zoo.runtime import Runtime
from oodgate.zoo.spec import load_zoo


@dataclass(frozen=True)
class Outcome:
    calibration: Calibration
    skipped: list[Skipped]
    notes: list[str]
    """What the user should know about this calibration, in sentences."""


def calibrate(
    folder: str | Path,
    zoo: str | Path = defaults.ZOO,
    *,
    calibration_images: str | Path | None = None,
    alpha: float = defaults.ALPHA,
    seed: int = 0,
    labels: bool = True,
    runtime: Runtime | None = None,
    progress: Progress = silent,
) -> Outcome:
    """Build a calibration, without storing it. `alpha` is the budget to plan for."""
    check_alpha(alpha)
    spec, folder = load_zoo(zoo), Path(folder)
    second = None if calibration_images is None else Path(calibration_images)
    if second and second.resolve() == folder.resolve():
        raise UsageError("the calibration images must be other images than the reference images")
    needed = images_needed(alpha)
    why = f"{MIN_REFERENCE} for reference, and {needed:,} to calibrate an alpha of {alpha:g}"
    least = MIN_REFERENCE + (0 if second else needed)

    # Count the files first: too few is known long before the models have loaded.
    paths = find_files(folder, without=[second] if second else [])
    require(len(paths), least, folder, why)
    if second:
        second_paths = find_files(second, without=[folder])
        require(len(second_paths), needed, second, why)

    models = Models(spec, runtime or Runtime())
    images, skipped = read_distinct(models, paths, "Reading images", progress)
    require(len(images), least, folder, why, skipped)
    classes = labels_of(images.paths) if labels else None
    numbers = classes.numbers if classes else None

    if second:
        task = "Reading calibration images"
        more, left_out = read_distinct(models, second_paths, task, progress, set(images.hashes))
        require(len(more), needed, second, why, left_out)
        skipped += left_out
        held_out = np.arange(len(images) + len(more)) >= len(images)
        images = images.joined(more)
        groups = group_twins(embed(images.outputs), None, len(more), alpha)
    else:
        size = calibration_size(len(images), alpha)
        groups = group_twins(embed(images.outputs), numbers, size, alpha)
        held_out = hold_out(groups, numbers, size, seed)
        if held_out.sum() < needed:
            raise CalibrationError(
                f"the {len(images):,} images in {folder} are near-duplicates of only "
                f"{count(groups.max() + 1, 'scene')}, which cannot be divided into {why}"
            )
        numbers = None if numbers is None else numbers[~held_out]

    reference, tested = (
        images.take(np.flatnonzero(~held_out)),
        images.take(np.flatnonzero(held_out)),
    )
    states = fit_detectors(spec, reference.outputs, numbers)
    scores = Scoring(spec, states)(tested.outputs)
    given = np.array([detector.weight for _, detector in spec.detectors.values()])
    weights = workable_weights(given, alpha, len(tested))
    probes = make_probes()
    calibration = Calibration(
        manifest=Manifest(
            zoo=spec,
            models=models.fingerprints,
            weights=dict(zip(spec.detectors, weights.tolist(), strict=True)),
            alpha=alpha,
            reference_images=len(reference),
            calibration_images=len(tested),
            independent_images=independent_images(scores, groups[held_out]),
            classes=classes.names if classes else (),
            seed=seed,
        ),
        states=states,
        scores=scores,
        reference_hashes=frozenset(reference.hashes),
        calibration_hashes=frozenset(tested.hashes),
        probes=probes,
        probe_outputs=run_probes(models, probes),
    )
    notes = _about_twins(groups, held_out)
    if classes and numbers is not None:
        absent = np.setdiff1d(np.arange(len(classes.names)), numbers)
        if len(absent):
            names = ", ".join(classes.names[number] for number in absent[:10])
            notes.append(f"Too few distinct images left no reference image of: {names}.")
    return Outcome(calibration, skipped, notes + Judge(calibration).warnings(alpha))


def _about_twins(groups: Ints, held_out: Bools) -> list[str]:
    if leaked := int(np.isin(groups[held_out], groups[~held_out]).sum()):
        if leaked < 0.1 * held_out.sum():
            return []
        return [
            f"{leaked:,} of the {held_out.sum():,} calibration images have a near-duplicate among "
            "the reference images. Unless traffic does too, the gate will flag more than alpha."
        ]
    sizes = np.bincount(groups)
    if sizes.max() == 1:
        return []
    return [
        f"{sizes[sizes > 1].sum():,} images have near-duplicates, "
        f"in {count(int((sizes > 1).sum()), 'group')}. Each group stayed on one side of the split."
    ]
