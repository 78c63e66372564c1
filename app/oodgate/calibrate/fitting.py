"""Everything that is learnt from the reference images: heads, scores, and then their fusion."""

from collections.abc import Collection, Mapping

import numpy as np

from oodgate.arrays import Bools, Floats, Ints
from oodgate.errors import CalibrationError
from oodgate.features.lookalikes import embed, group_twins
from oodgate.features.models import Outputs
from oodgate.features.tiles import sample_of
from oodgate.gate.detectors import Detectors, head_key, input_of, with_heads
from oodgate.matryoshka.head import train_head
from oodgate.scores import State
from oodgate.scores.classes import fit_classes
from oodgate.scores.fused import Fused, scale_of
from oodgate.scores.patches import Patches
from oodgate.zoo.spec import CLASS_COLUMN, Zoo

_SAMPLE = 1000
_FOLDS = 4
_UNSEEN = 300  # scores enough for a mean and a spread


def fit(
    zoo: Zoo,
    reference: Outputs,
    labels: Ints | None,
    seed: int,
    groups: Ints | None = None,
    outliers: Outputs | None = None,
) -> dict[str, State]:
    """The images must be in a random order. Look-alikes share a number in `groups`."""
    states = fit_detectors(zoo, reference, labels, seed, outliers)
    if zoo.fused:
        unseen = _unseen_scores(fused_members(zoo), reference, labels, seed, groups, outliers)
        states |= fit_fusion(zoo, unseen)
    return states


def fused_members(zoo: Zoo) -> Zoo:
    """With only the detectors that a fused score reads."""
    members = {member for name in zoo.fused for member in zoo.members(name)}
    parts = zoo.with_detectors(lambda name, x: x if name in members else None)
    return parts.without_spare_heads().model_copy(update={"per_class": False})


def fit_fusion(zoo: Zoo, unseen: Mapping[str, Floats]) -> dict[str, State]:
    """From each member's scores of normal images that it was not fitted on."""
    states = {}
    for name in zoo.fused:
        own, method = zoo.members(name), zoo.detectors[name][1].method
        scores = np.column_stack([unseen[x] for x in own])
        specs = [zoo.detectors[member][1] for member in own]
        states[name] = (
            method.fit_weighted(
                scores, np.array([x.weight for x in specs]), [x.name for x in specs]
            )
            if isinstance(method, Fused)
            else method.fit(scores, None)
        )
    return states


def rows_of(outputs: Outputs, rows: Ints | slice) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def rows_joined(first: Outputs, second: Outputs) -> Outputs:
    """Either may be empty."""
    if not (first and second):
        return first or second
    return {name: np.concatenate([x, second[name]]) for name, x in first.items()}


def fit_learners(
    before: Zoo,
    zoo: Zoo,
    states: Mapping[str, State],
    reference: Outputs,
    outliers: Outputs,
    alpha: float,
) -> dict[str, State]:
    """The detectors that learn from outliers, and the fused scores that read them or did before."""
    fitted = {name: fit_to_outliers(zoo, name, reference, outliers) for name in zoo.learners}
    if zoo.fused:
        vectors = embed(reference)
        groups = group_twins(vectors, None, len(vectors) // 3, alpha)
        fitted |= refit_fusion(before, zoo, states, reference, groups, outliers)
    return fitted


def refit_fusion(
    before: Zoo,
    zoo: Zoo,
    states: Mapping[str, State],
    reference: Outputs,
    groups: Ints,
    outliers: Outputs,
) -> dict[str, State]:
    """The fused scores, after the detectors that learn from outliers have come, gone or changed."""

    def unseen(name: str) -> Floats:
        (model, detector), scores = zoo.detectors[name], []
        for left_out in parts_of(len(groups), groups, seed=0):
            rest, tested = (rows_of(reference, np.flatnonzero(x)) for x in (~left_out, left_out))
            scorer = detector.method.load(fit_to_outliers(zoo, name, rest, outliers))
            scores.append(scorer(input_of(zoo, model, detector.output, tested)))
        return np.concatenate(scores)

    fused = {}
    for name in zoo.voters:
        members, former = zoo.members(name), before.members(name)
        if not {*members, *former} & {*zoo.learners, *before.learners}:
            continue
        if not isinstance(method := zoo.detectors[name][1].method, Fused):
            raise CalibrationError(
                f"{name} needs the reference images to take in outliers: use `calibrate --ood`"
            )
        scales = dict(
            zip(
                former,
                np.column_stack([states[name]["centres"], states[name]["spreads"]]),
                strict=True,
            )
        )
        scales |= {x: np.array(scale_of(unseen(x))) for x in members if x in zoo.learners}
        centres, spreads = np.array([scales[x] for x in members]).T
        weights, consensus = np.array([zoo.detectors[x][1].weight for x in members]), None
        if "consensus" in states[name]:
            shares = dict(zip(former, states[name]["consensus"], strict=True))
            consensus = np.array([shares.get(x, 0.0) for x in members])
        fused[name] = method.scaled(centres, spreads, weights, consensus)
    return fused


def fit_to_outliers(zoo: Zoo, name: str, reference: Outputs, outliers: Outputs) -> State:
    model, detector = zoo.detectors[name]
    sample = rows_of(reference, slice(detector.method.most_images))
    sides = [input_of(zoo, model, detector.output, x) for x in (sample, outliers)]
    return detector.method.fit(np.concatenate(sides), np.repeat([0, 1], list(map(len, sides))))


def fit_detectors(
    zoo: Zoo,
    reference: Outputs,
    labels: Ints | None,
    seed: int,
    outliers: Outputs | None,
    skip: Collection[str] = (),
) -> dict[str, State]:
    """All but the fused scores, and the states that are named in `skip`."""
    states: dict[str, State] = {}
    for model, spec in zoo.models.items():
        if spec.has_head and head_key(model) not in skip:
            assert labels is not None, "a zoo loses its heads where there are no labels"
            features = reference[f"{model}/features"]
            states[head_key(model)] = train_head(features, labels, spec.dims, seed)

    for name, (model, detector) in zoo.detectors.items():
        if name in skip:
            continue
        if detector.method.learns_from_outliers:
            assert outliers, "a zoo loses such detectors where there are no known outliers"
            states[name] = fit_to_outliers(zoo, name, reference, outliers)
        elif not detector.reads_scores:
            # With many images and many classes, all of a head's logits would fill the memory.
            rows = slice(detector.method.most_images if detector.method.learns else _SAMPLE)
            outputs = rows_of(reference, rows)
            outputs = with_heads(zoo, states, outputs) if detector.reads_head else outputs
            if model in zoo.tiled:
                values = sample_of(outputs[f"{model}/{detector.output}"])
            elif type(detector.method) is Patches:
                values = outputs[f"{model}/{detector.output}"]
            else:
                values = input_of(zoo, model, detector.output, outputs)
            try:
                states[name] = detector.method.fit(values, None if labels is None else labels[rows])
            except CalibrationError as error:
                raise CalibrationError(f"{name}: {error}") from error
    if zoo.per_class and CLASS_COLUMN not in skip:
        assert labels is not None, "a zoo is not per class where there are no labels"
        states[CLASS_COLUMN] = fit_classes(reference[zoo.class_output], labels)
    return states


def _unseen_scores(
    zoo: Zoo,
    reference: Outputs,
    labels: Ints | None,
    seed: int,
    groups: Ints | None,
    outliers: Outputs | None,
) -> dict[str, Floats]:
    """Scores of reference images, each under detectors that were fitted without it or its twins."""
    scores, failure = list[Floats](), None
    for left_out in parts_of(len(next(iter(reference.values()))), groups, seed):
        rest = np.flatnonzero(~left_out)
        try:
            states = fit_detectors(
                zoo,
                rows_of(reference, rest),
                None if labels is None else labels[rest],
                seed,
                outliers,
            )
        except CalibrationError as error:  # such as a fold that holds all of one of two classes
            failure = error
            continue
        unseen = rows_of(reference, np.flatnonzero(left_out)[:_UNSEEN])
        scores.append(Detectors(zoo, states).table(unseen).of(zoo.detectors))
        if sum(map(len, scores)) >= _UNSEEN:
            break
    if not scores:
        raise CalibrationError(f"a fused score fits its detectors on part of the images: {failure}")
    return dict(zip(zoo.detectors, np.concatenate(scores).T, strict=True))


def parts_of(count: int, groups: Ints | None, seed: int) -> list[Bools]:
    if groups is None or len(np.unique(groups)) < 2 * _FOLDS:
        groups = np.arange(count)
    names, members = np.unique(groups, return_inverse=True)
    folds = max(_FOLDS, count // _UNSEEN)
    fold = (np.random.default_rng(seed).permutation(len(names)) % folds)[members]
    return [fold == number for number in np.unique(fold)[:_FOLDS]]
