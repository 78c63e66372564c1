"""Images that a version has seen. Its verdict on them says nothing of how good it is."""

from collections.abc import Sequence

import numpy as np

from oodgate.arrays import Bools
from oodgate.features.lookalikes import Repeats
from oodgate.features.models import Outputs
from oodgate.store import Calibration


class SeenImages:
    def __init__(self, calibration: Calibration) -> None:
        self._calibration, kept = calibration, calibration.kept
        parts = [x for x in (kept.reference, kept.outliers) if x]
        learnt = {name: np.concatenate([x[name] for x in parts]) for name in kept.reference}
        self._repeats = Repeats(learnt) if learnt else None

    def among(self, hashes: Sequence[bytes], outputs: Outputs) -> Bools:
        """Those that it was made from, and look-alikes of its reference images and outliers."""
        seen = np.array([self._calibration.has_seen(pixels) for pixels in hashes])
        return seen | self._repeats.among(outputs) if self._repeats else seen
