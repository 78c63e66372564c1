"""The calibration images' score table, and what the manifest says of it."""

from typing import Any

from oodgate.arrays import Floats, Ints
from oodgate.calibrate.classes import class_tables
from oodgate.calibrate.duplicates import independent_images
from oodgate.features.models import Outputs
from oodgate.gate.detectors import Detectors
from oodgate.zoo.spec import CLASS_COLUMN, Zoo


def tabulate(
    zoo: Zoo, detectors: Detectors, outputs: Outputs, groups: Ints, alpha: float, sizes: Ints
) -> tuple[Floats, dict[str, Any]]:
    """Score the calibration images.

    `groups` numbers their near-duplicates, and `sizes` counts each class's reference images.
    """
    scores = detectors.table(outputs)
    weights = zoo.vote_weights(alpha, len(groups))
    tables = class_tables(sizes, scores[CLASS_COLUMN].astype(int), alpha) if zoo.per_class else ()
    return scores.values, {
        "weights": dict(zip(zoo.detectors, weights.tolist(), strict=True)),
        "alpha": alpha,
        "calibration_images": len(groups),
        "independent_images": independent_images(scores.of(zoo.voters), groups),
        "class_tables": tables,
    }
