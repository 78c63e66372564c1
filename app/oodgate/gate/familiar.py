"""Images that a version has seen. Its verdict on them says nothing of how good it is."""

from collections.abc import Sequence

import numpy as np

from oodgate.arrays import Bools, Floats, unit_length
from oodgate.features.models import Outputs
from oodgate.scores.index import MatrixIndex
from oodgate.store import Calibration

# As a share of the usual way from one normal image to the nearest other.
_NEAR_COPY = 0.5
_SAMPLE = 100


class Familiar:
    def __init__(self, calibration: Calibration) -> None:
        self._calibration, kept = calibration, calibration.kept
        self._index, self._radius = None, 0.0
        if kept.reference:
            learnt = [self._vectors(part) for part in (kept.reference, kept.outliers) if part]
            self._index = MatrixIndex(np.concatenate(learnt))
            index, unseen = self._index, self._vectors(kept.calibration)
            if (folds := calibration.folds) is not None:  # each of them is in the index
                index, unseen = MatrixIndex(unseen[folds != folds[0]]), unseen[folds == folds[0]]
            usual = index.search(unseen[:_SAMPLE], 1)[0]
            self._radius = _NEAR_COPY * float(np.median(usual))

    def among(self, hashes: Sequence[bytes], outputs: Outputs) -> Bools:
        """Those that it was made from, and near-copies of its reference images and outliers."""
        seen = np.array([self._calibration.has_seen(pixels) for pixels in hashes])
        if self._index:
            seen |= self._index.search(self._vectors(outputs), 1)[0][:, 0] < self._radius
        return seen

    def _vectors(self, outputs: Outputs) -> Floats:
        names = self._calibration.kept.reference
        return unit_length(np.hstack([unit_length(outputs[name]) for name in names]))
