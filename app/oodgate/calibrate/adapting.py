"""A zoo, changed to suit what the user has brought: classes and known outliers, or neither."""

from oodgate.errors import CalibrationError
from oodgate.scores.fused import Fused
from oodgate.zoo.detector_spec import DetectorSpec
from oodgate.zoo.spec import Zoo

# As a voter, of the others' weight together. More costs the kinds of outlier that were not shown.
# In a fused score it has half of all, since a detector that is far out decides there all the same.
_KNOWN_WEIGHT = 0.35


def without_labels(zoo: Zoo, notes: list[str]) -> Zoo:
    rest = zoo.with_detectors(lambda _, x: None if x.reads_head or x.needs_labels else x)
    how = "two or more sub-folders of images, one a class"
    if zoo.per_class:
        raise CalibrationError(f"a budget for each class needs labels: {how}")
    if idle := zoo.models.keys() - rest.models.keys():
        raise CalibrationError(f"every detector of '{min(idle)}' needs labels: {how}")
    if left_out := [name for name in zoo.full_look.detectors if name not in rest.detectors]:
        notes.append(f"Left out {', '.join(left_out)}, for want of labels: {how}.")
    return rest.without_spare_heads()


def without_outliers(zoo: Zoo) -> Zoo:
    return zoo.with_detectors(lambda _, x: None if x.method.learns_from_outliers else x)


def with_outliers(zoo: Zoo) -> Zoo:
    """Unless the zoo has its own, add a `known` detector: to a fused model if there is one."""
    if zoo.learners:
        return zoo
    able = [(name, spec) for name, spec in zoo.full_look.models.items() if spec.vector_outputs]
    if not able:
        raise CalibrationError(
            "no detector of this zoo reads a vector, so it cannot learn outliers"
        )
    model, spec = max(able, key=lambda pair: pair[1].fused is not None)
    others = zoo.members(f"{model}/{spec.fused.name}") if spec.fused else zoo.voters
    name = "known"
    while f"{model}/{name}" in zoo.detectors:
        name += "-outliers"
    weight = sum(zoo.detectors[other][1].weight for other in others)
    keys: dict[str, object] = {"weight": _KNOWN_WEIGHT * weight}
    if spec.fused and isinstance(fused := spec.fused.method, Fused):
        weight += fused.consensus_weight * fused.has_consensus([x.name for x in spec.detectors])
        keys = {"weight": weight, "kernel": True}
    known = DetectorSpec.model_validate({"score": "known", "name": name} | keys)
    grown = spec.model_copy(update={"detectors": (*spec.detectors, known)})
    return zoo.model_copy(update={"models": zoo.models | {model: grown}})
