"""From folders to a calibration: read, divide, weigh, fit, score."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from oodgate import defaults
from oodgate.arrays import Floats, Ints
from oodgate.calibrate.adapting import with_outliers, without_labels, without_outliers
from oodgate.calibrate.classes import describe_tables
from oodgate.calibrate.detail import with_smallest_flaw
from oodgate.calibrate.dividing import Samples, Sources, model_vectors
from oodgate.calibrate.exits import choose_exit, describe_exit, with_exit_asked
from oodgate.calibrate.fitting import fit
from oodgate.calibrate.folds import CannotFoldError, Fitted, FoldFitter, table_rows
from oodgate.calibrate.gallery import make_gallery
from oodgate.calibrate.masking import masked
from oodgate.calibrate.own_models import require_unseen_images
from oodgate.calibrate.reading import read_samples
from oodgate.calibrate.rehearsal import rehearse
from oodgate.calibrate.resolution import advise
from oodgate.calibrate.stretches import allowing_for_film
from oodgate.calibrate.suspects import (
    MOST_SEARCHED,
    FindSuspects,
    Suspicion,
    describe_suspects,
    no_suspects,
    without_tiles,
)
from oodgate.calibrate.tables import (
    describe_size,
    describe_threshold,
    names_of,
    standouts_of,
    table_facts,
)
from oodgate.calibrate.trial import try_out
from oodgate.calibrate.weighting import choose_weights
from oodgate.errors import CalibrationError, UsageError
from oodgate.features.extraction import Progress, Skipped, silent
from oodgate.features.models import Models, Outputs
from oodgate.gate.detectors import Detectors
from oodgate.gate.judge import Judge, check_alpha
from oodgate.gate.probes import make_probes, run_probes
from oodgate.imaging.image_set import Images, several
from oodgate.imaging.pixel_arrays import Channels
from oodgate.imaging.sources import ImageSource
from oodgate.store import Calibration, Manifest
from oodgate.store.calibration import quantised_key
from oodgate.store.image_vectors import MOST_REFERENCE, KeptOutputs
from oodgate.zoo.runtime import INT8, Runtime
from oodgate.zoo.spec import Zoo, load_zoo

_FITTING = "Fitting detectors"


@dataclass(frozen=True)
class Outcome:
    calibration: Calibration
    skipped: list[Skipped]
    notes: list[str]
    """What the user should know about this calibration, in sentences."""
    trial: list[str] = field(default_factory=list)
    """What it caught and missed, of stand-ins and of held-out known outliers."""


def calibrate(
    folder: Images,
    zoo: str | Path | Zoo = defaults.ZOO,
    *,
    calibration_images: Images | None = None,
    alpha: float = defaults.ALPHA,
    seed: int = 0,
    labels: bool = True,
    thumbnails: bool = False,
    runtime: Runtime | None = None,
    ray: str | None = None,
    progress: Progress = silent,
    ood: Images | Sequence[Images] = (),
    per_class: bool = False,
    channels: Channels = "rgb",
    split: bool = False,
    keep_suspects: bool = False,
    mask: ImageSource | None = None,
    smallest_flaw: float | None = None,
    exit: float | None = None,
) -> Outcome:
    """Build a calibration, without storing it. `alpha` is the budget to plan for.

    `ray` is the address of a Ray cluster that is to run the models. `ood` is known outliers to
    learn from. With `per_class`, alpha holds within each predicted class. `channels` is
    the order of the colours in any arrays. `split` holds a third of the images out, for an exact
    guarantee. `keep_suspects` lets likely outliers be reference images. What is black in `mask` is
    ignored in every frame. `smallest_flaw` is the width in pixels that a zoo with tiles must keep.
    `exit` is the share of normal images that get only the first look. By default it is chosen.
    """
    check_alpha(alpha)
    spec = with_smallest_flaw(load_zoo(zoo), smallest_flaw)
    if per_class:
        spec = spec.model_copy(update={"per_class": True})
    if spec.per_class and not labels:
        raise UsageError("a budget for each class needs labels, so it does not go with --no-labels")
    if calibration_images is None:
        require_unseen_images(spec)
    runtime = replace(runtime or Runtime(), in_bulk=True)
    sources = Sources(folder, calibration_images, alpha, several(ood), channels, split)
    spec = with_exit_asked(masked(spec, mask, sources.sets[0]), exit, sources)

    def build() -> Outcome:
        models, samples = read_samples(sources, spec, runtime, labels, seed, ray, progress)
        return _build(models, samples, alpha, seed, thumbnails, keep_suspects, progress)

    def build_split(why: str) -> Outcome:
        sources.split_instead(why)
        (outcome := build()).notes.append(f"The images were split, because {why}.")
        return outcome

    if sources.in_folds and (spec.tune_weights or runtime.precision == INT8):
        chosen = "the weights" if spec.tune_weights else "the ranges of int8"
        outcome = build_split(f"the reference images choose {chosen}")
    else:
        try:
            outcome = build()
        except CannotFoldError as why:
            outcome = build_split(str(why))
    return replace(outcome, notes=sources.left_out + outcome.notes)


def _build(
    models: Models,
    samples: Samples,
    alpha: float,
    seed: int,
    thumbnails: bool,
    keep_suspects: bool,
    progress: Progress,
) -> Outcome:
    notes = samples.notes
    spec, names = models.zoo, samples.labels.names if samples.labels else ()
    numbers = samples.labels.numbers if samples.labels else None
    if numbers is None or len(np.unique(numbers)) < 2:
        numbers, spec = None, without_labels(spec, notes)
    known = model_vectors(samples.outliers) if samples.outliers else {}
    spec = with_outliers(spec) if samples.outliers else without_outliers(spec)
    if spec.tune_weights:
        spec = _reweighted(spec, models, samples, numbers, alpha, seed, progress)

    fitted = _fit(spec, models, samples, numbers, known, seed, keep_suspects, progress)
    notes += describe_suspects(samples.reference.images, fitted.suspects, samples.folds is not None)
    if spec.cascade:
        rehearsal = rehearse(spec, models, samples, numbers, fitted, alpha, seed, progress)
        spec = spec.with_exit(spec.exit or choose_exit(rehearsal))
        notes += describe_exit(rehearsal, spec.exit)
    unseen = [(samples.reference.images.take(rows), states) for rows, states in fitted.unseen]
    samples, scores = _as_used(samples, fitted, alpha)
    reference, tested = samples.reference.images, samples.calibration
    numbers = None if numbers is None else numbers[~fitted.suspects]
    states = fitted.states | {quantised_key(x): graph for x, graph in models.quantised.items()}
    gallery = make_gallery(reference.files, reference.paths, numbers, thumbnails, progress)
    sizes = np.bincount(gallery.labels, minlength=len(names))
    probes = make_probes()
    facts = table_facts(spec, scores, tested.images.outputs, tested.groups, alpha, sizes)
    manifest = Manifest(
        zoo=spec,
        models=models.fingerprints,
        reference_images=len(reference),
        classes=names,
        known_outliers=len(samples.outliers or ()),
        seed=seed,
        folds=0 if samples.folds is None else len(np.unique(samples.folds)),
        suspects=int(fitted.suspects.sum()),
        **allowing_for_film(facts, tested.images, alpha),
    )
    calibration = Calibration(
        manifest=manifest,
        states=states,
        scores=scores,
        reference_hashes=frozenset(reference.hashes),
        calibration_hashes=frozenset(tested.images.hashes),
        probes=probes,
        probe_outputs=run_probes(models, probes),
        gallery=gallery,
        outlier_hashes=frozenset(samples.outliers.hashes if samples.outliers else ()),
        kept=KeptOutputs(
            calibration=model_vectors(tested.images),
            reference=model_vectors(reference.take(range(min(len(reference), MOST_REFERENCE)))),
            outliers=known,
            standouts=standouts_of(manifest, tested.images),
        ),
        folds=samples.folds,
        table_names=names_of(tested.images),
        file_hashes=frozenset(
            x.file_hashes[path] for x in (reference, tested.images) for path in x.paths
        ),
    )
    judge = Judge(calibration)
    notes += describe_size(manifest) + describe_threshold(judge, scores, tested.images, alpha)
    notes += describe_tables(manifest) + judge.warnings(alpha)
    detectors = Detectors(spec, states, models.indexes)
    calibration, trial = try_out(calibration, detectors, models, samples, progress, unseen)
    if samples.outliers:
        trial += advise(models, samples.reference, samples.outliers, samples.glances, progress)
    return Outcome(calibration, samples.skipped, notes, trial)


def _as_used(samples: Samples, fitted: Fitted, alpha: float) -> tuple[Samples, Floats]:
    """The reference images without the suspects, and the table's images with their scores."""
    trusted = samples.reference.take(np.flatnonzero(~fitted.suspects))
    if samples.folds is None:
        return replace(samples, reference=trusted), fitted.scores
    every = samples.calibration
    rows = table_rows(every.groups, fitted.suspects, alpha)
    rows = np.array(sorted(rows, key=every.images.hashes.__getitem__))
    tested, folds = every.take(rows), samples.folds[rows]
    return replace(samples, reference=trusted, calibration=tested, folds=folds), fitted.scores[rows]


def _fit(
    zoo: Zoo,
    models: Models,
    samples: Samples,
    labels: Ints | None,
    known: Outputs,
    seed: int,
    keep_suspects: bool,
    progress: Progress,
) -> Fitted:
    part = samples.reference
    outputs = part.images.outputs
    find_suspects: FindSuspects = no_suspects
    if not keep_suspects and len(part.images) <= MOST_SEARCHED:
        views = without_tiles(zoo, outputs)
        find_suspects = Suspicion(views, labels, part.groups, samples.folds).suspects
    if samples.folds is not None:
        fitter = FoldFitter(zoo, outputs, labels, samples.folds, seed, known, models.indexes)
        return fitter.fit(find_suspects, _FITTING, progress, models.runtime.threads)
    progress(_FITTING, 0, 2)
    suspects = find_suspects(np.arange(len(part.images)))
    trusted = part.take(rows := np.flatnonzero(~suspects))
    labels = None if labels is None else labels[rows]
    states = fit(zoo, trusted.images.outputs, labels, seed, trusted.groups, known)
    progress(_FITTING, 1, 2)
    scores = Detectors(zoo, states, models.indexes)(samples.calibration.images.outputs)
    progress(_FITTING, 2, 2)
    return Fitted(states, scores, suspects)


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
            outliers=samples.outliers.outputs if samples.outliers else None,
        )
    except CalibrationError as error:
        samples.notes.append(
            f"The weights are the zoo's own, as they cannot be rehearsed: {error}."
        )
        return zoo
    samples.notes.append("The weights were chosen with unseen classes and corruptions as outliers.")
    by_name = dict(zip(zoo.voters, chosen.tolist(), strict=True))
    return zoo.with_detectors(
        lambda name, x: x.model_copy(update={"weight": by_name.get(name, x.weight)})
    )
