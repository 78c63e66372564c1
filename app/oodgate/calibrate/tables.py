"""The calibration images' score table, and what the manifest says of it."""

from typing import Any

from oodgate.arrays import Floats, Ints
from oodgate.calibrate.duplicates import independent_images
from oodgate.features.models import Outputs
from oodgate.gate.detectors import Detectors
from oodgate.stats.budget import workable_weights
from oodgate.zoo.spec import Zoo


def tabulate(
    zoo: Zoo, detectors: Detectors, outputs: Outputs, groups: Ints, alpha: float
) -> tuple[Floats, dict[str, Any]]:
    """Score the calibration images. `groups` numbers their near-duplicates."""
    scores = detectors.table(outputs)
    weights = workable_weights(zoo.weights, alpha, len(groups))
    return scores.values, {
        "weights": dict(zip(zoo.detectors, weights.tolist(), strict=True)),
        "alpha": alpha,
        "calibration_images": len(groups),
        "independent_images": independent_images(scores.of(zoo.detectors), groups),
    }
