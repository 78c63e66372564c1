"""From folders to a calibration: read, split, weigh, fit, score."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oodgate import defaults
from oodgate.arrays import Ints
from oodgate.calibrate.fitting import fit
from oodgate.calibrate.gallery import make_gallery
from oodgate.calibrate.reading import read_samples
from oodgate.calibrate.samples import Samples, Sources
from oodgate.calibrate.tables import tabulate
from oodgate.calibrate.weighting import choose_weights
from oodgate.errors import CalibrationError, UsageError
from oodgate.features.extraction import Progress, Skipped, silent
from oodgate.features.models import Models
from oodgate.gate.detectors import Detectors
from oodgate.gate.judge import Judge, check_alpha
from oodgate.gate.probes import make_probes, run_probes
from oodgate.imaging.image_set import Images
from oodgate.store import Calibration, Manifest
from oodgate.store.calibration import quantised_key
from oodgate.zoo.runtime import Runtime
from oodgate.zoo.spec import Zoo, load_zoo


@dataclass(frozen=True)
class Outcome:
    calibration: Calibration
    skipped: list[Skipped]
    notes: list[str]
    """What the user should know about this calibration, in sentences."""


def calibrate(
    folder: Images,
    zoo: str | Path = defaults.ZOO,
    *,
    calibration_images: Images | None = None,
    alpha: float = defaults.ALPHA,
    seed: int = 0,
    labels: bool = True,
    thumbnails: bool = False,
    runtime: Runtime | None = None,
    ray: str | None = None,
    progress: Progress = silent,
) -> Outcome:
    """Build a calibration, without storing it. `alpha` is the budget to plan for.

    `ray` is the address of a Ray cluster that is to run the models.
    """
    check_alpha(alpha)
    spec = load_zoo(zoo)
    for name, model in spec.models.items():
        if model.trained_on_reference and calibration_images is None:
            raise UsageError(
                f"'{name}' was trained on the reference images, which therefore look too normal "
                "to it. Give --calibration-images: normal images that it has never seen"
            )
    sources = Sources(folder, calibration_images, alpha)
    models, samples = read_samples(sources, spec, runtime or Runtime(), labels, seed, ray, progress)
    reference, tested, notes = samples.reference.images, samples.calibration, samples.notes

    numbers = samples.labels.numbers if samples.labels else None
    if numbers is None or len(np.unique(numbers)) < 2:
        numbers, spec = None, _without_heads(spec, notes)
    if spec.tune_weights:
        spec = _reweighted(spec, models, samples, numbers, alpha, seed, progress)

    states = fit(spec, reference.outputs, numbers, seed)
    states |= {quantised_key(model): graph for model, graph in models.quantised.items()}
    detectors = Detectors(spec, states, models.indexes)
    scores, facts = tabulate(spec, detectors, tested.images.outputs, tested.groups, alpha)
    probes = make_probes()
    manifest = Manifest(
        zoo=spec,
        models=models.fingerprints,
        reference_images=len(reference),
        classes=samples.labels.names if samples.labels else (),
        seed=seed,
        **facts,
    )
    calibration = Calibration(
        manifest=manifest,
        states=states,
        scores=scores,
        reference_hashes=frozenset(reference.hashes),
        calibration_hashes=frozenset(tested.images.hashes),
        probes=probes,
        probe_outputs=run_probes(models, probes),
        gallery=make_gallery(reference.files, reference.paths, numbers, thumbnails, progress),
    )
    return Outcome(calibration, samples.skipped, notes + Judge(calibration).warnings(alpha))


def _reweighted(
    zoo: Zoo,
    models: Models,
    samples: Samples,
    labels: Ints | None,
    alpha: float,
    seed: int,
    progress: Progress,
) -> Zoo:
    part, n = samples.reference, len(samples.calibration.images)
    try:
        chosen = choose_weights(
            zoo,
            models,
            part.images,
            labels,
            part.groups,
            alpha=alpha,
            n=n,
            seed=seed,
            progress=progress,
        )
    except CalibrationError as error:
        samples.notes.append(
            f"The weights are the zoo's own, as they cannot be rehearsed: {error}."
        )
        return zoo
    samples.notes.append("The weights were chosen with unseen classes and corruptions as outliers.")
    by_name = dict(zip(zoo.detectors, chosen.tolist(), strict=True))
    return zoo.with_detectors(lambda name, x: x.model_copy(update={"weight": by_name[name]}))


def _without_heads(zoo: Zoo, notes: list[str]) -> Zoo:
    rest = zoo.with_detectors(lambda _, detector: None if detector.reads_head else detector)
    how = "two or more sub-folders of images, one a class"
    if idle := zoo.models.keys() - rest.models.keys():
        raise CalibrationError(f"every detector of '{min(idle)}' needs labels: {how}")
    if left_out := [name for name in zoo.detectors if name not in rest.detectors]:
        notes.append(f"Left out {', '.join(left_out)}, for want of labels: {how}.")
    return rest
