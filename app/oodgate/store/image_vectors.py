"""The vectors that a calibration keeps of its images, to learn more and to check a successor."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from oodgate.arrays import Array
from oodgate.features.models import Outputs

MOST_REFERENCE = 2000
_PARTS = ("calibration", "reference", "outliers", "standouts", "damaged", "scores")


@dataclass(frozen=True, eq=False)
class KeptOutputs:
    """Format 1 has nothing here. Standouts came with format 4, and the last two parts with 5."""

    calibration: Outputs = field(default_factory=dict)
    """In the order of the score table's rows."""
    reference: Outputs = field(default_factory=dict)
    """The newest of any false alarms that widened the set, and then a random sample."""
    outliers: Outputs = field(default_factory=dict)
    standouts: Outputs = field(default_factory=dict)
    """A few patches of each calibration image, end to end: all would be too large to keep."""
    damaged: Outputs = field(default_factory=dict)
    """Of damaged copies of a few normal images, which stand in for outliers."""
    scores: Outputs = field(default_factory=dict)
    """Under `damaged` and `outliers`: those images' scores, with the score table's columns."""

    def to_arrays(self) -> dict[str, Array]:
        return {f"{part}:{name}": x for part in _PARTS for name, x in getattr(self, part).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "KeptOutputs":
        parts: dict[str, Outputs] = {part: {} for part in _PARTS}
        for key, values in arrays.items():
            part, name = key.split(":")
            parts[part][name] = values
        return cls(**parts)

    def fits(self, calibration_images: int, known_outliers: int, columns: int) -> bool:
        counts = [(x, calibration_images) for x in (self.calibration, self.standouts)]
        counts += [(self.outliers, known_outliers)]
        counts += [(self.damaged, len(self.scores.get("damaged", ())))]
        return all(
            x.ndim == 2 and len(x) == n for part, n in counts for x in part.values()
        ) and all(
            x.shape[1:] == (columns,) and (name == "damaged" or len(x) == known_outliers)
            for name, x in self.scores.items()
        )
