"""What a model's keys in a zoo must agree on. Each raises `ValueError`, in the user's words."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from oodgate.scores.base import ALL_VECTORS
from oodgate.zoo.detector_spec import HEAD

if TYPE_CHECKING:
    from oodgate.zoo.spec import ModelSpec

SOURCES = ("hub", "timm", "torchvision", "onnx", "factory")


def check_model(spec: "ModelSpec", from_a_file: bool) -> None:
    if sum(getattr(spec, source) is not None for source in SOURCES) != 1:
        raise ValueError(f"give exactly one of {', '.join(SOURCES)}")
    if spec.checkpoint and spec.source in ("hub", "onnx"):
        raise ValueError("checkpoint goes with timm, torchvision or factory")
    if spec.revision and (not spec.hub or Path(spec.hub).is_absolute()):
        raise ValueError(
            'revision goes with a name on the hub. For timm, write "hf-hub:timm/NAME@REVISION"'
        )
    [(name, count)] = Counter(detector.name for detector in spec.detectors).most_common(1)
    if count > 1:
        raise ValueError(f"{count} detectors are called '{name}'; give each its own name")
    if spec.whole_frame and spec.onnx:
        raise ValueError("an ONNX file has its own shape: give `stretch = true`, not whole_frame")
    _check_detectors(spec, from_a_file)


def _check_detectors(spec: "ModelSpec", from_a_file: bool) -> None:
    fused = sum(detector.reads_scores for detector in spec.detectors)
    if fused > 1 or not spec.needed:
        raise ValueError("a model can have one fused score, and needs other detectors beside it")
    for detector in spec.detectors:
        if (detector.output in spec.patch_outputs) != detector.method.reads_patches:
            raise ValueError(
                f"'{detector.name}' reads '{detector.output}', but the patches score and an "
                'output with pool = "patches" go only with each other'
            )
        if detector.output == ALL_VECTORS and not spec.vector_outputs:
            raise ValueError(f"'{detector.name}' needs a detector that reads a vector")
        named = detector.model_extra.get("consensus", ()) if detector.model_extra else ()
        if from_a_file and (unknown := set(named) - {x.name for x in spec.detectors}):
            raise ValueError(
                f"the consensus names '{min(unknown)}', which is no detector here: "
                "take it out of that list too"
            )
    _check_tiles(spec)
    heads = [HEAD, *(f"{HEAD}-{m}" for m in spec.dims)]
    for detector in spec.detectors:
        if detector.reads_head and detector.output not in heads:
            raise ValueError(f"there is no '{detector.output}'; the head has {', '.join(heads)}")


def _check_tiles(spec: "ModelSpec") -> None:
    if not spec.tiles:
        return
    if spec.whole_frame or "size" not in spec.preprocessing:
        raise ValueError("tiles go with their `preprocessing.size`, and without whole_frame")
    if 2 * spec.tiles.overlap > min(spec.tile):
        raise ValueError("tiles can overlap by half of their size at most")
    if spec.vector_outputs or any(x.method.needs_alignment for x in spec.detectors):
        raise ValueError("only the patches score can read a model with tiles")
