"""The vectors that a calibration keeps of its images, so that it can learn more without them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oodgate.arrays import Array
from oodgate.features.models import Outputs

MOST_REFERENCE = 2000
_PARTS = ("calibration", "reference", "outliers")


@dataclass(frozen=True, eq=False)
class KeptOutputs:
    """Patches are too large to keep. A calibration of format 1 has nothing here."""

    calibration: Outputs = field(default_factory=dict)
    """In the order of the score table's rows."""
    reference: Outputs = field(default_factory=dict)
    """Any false alarms that widened the set, the newest first, and then a random sample."""
    outliers: Outputs = field(default_factory=dict)

    def to_arrays(self) -> dict[str, Array]:
        return {f"{part}:{name}": x for part in _PARTS for name, x in getattr(self, part).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "KeptOutputs":
        parts: dict[str, Outputs] = {part: {} for part in _PARTS}
        for key, values in arrays.items():
            part, name = key.split(":")
            parts[part][name] = values
        return cls(**parts)

    def fits(self, calibration_images: int, known_outliers: int) -> bool:
        counts = (self.calibration, calibration_images), (self.outliers, known_outliers)
        return all(x.ndim == 2 and len(x) == n for part, n in counts for x in part.values())
