"""How much an image is like the known outliers: by a logistic or a kernel ridge regression."""

from typing import ClassVar

import numpy as np

from oodgate.arrays import Bools, Floats, Ints, as_type
from oodgate.errors import CalibrationError
from oodgate.scores import geometry
from oodgate.scores.base import ALL_VECTORS, Score, Scorer, State
from oodgate.scores.index import ON_CPU, Indexes
from oodgate.scores.kernel import fit_regression, load_regression

_INVERSE_PENALTY = 10  # on inputs whose mean squared length is 1


class Known(Score):
    reads: ClassVar[str] = ALL_VECTORS
    learns_from_outliers: ClassVar[bool] = True
    most_images: ClassVar[int] = 2000
    portable: ClassVar[bool] = True
    concern: ClassVar[str] = "it resembles the known outliers"

    kernel: bool = False
    """It misses fewer, and keeps the vectors of up to `most_images` reference images."""

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        """Normal images have the label 0, and outliers any other. Both sides count the same."""
        assert labels is not None
        return _kernel(reference, labels != 0) if self.kernel else _logistic(reference, labels != 0)

    def load(self, state: State, indexes: Indexes = ON_CPU) -> Scorer:
        if self.kernel:
            predict = load_regression(state, indexes)
            return lambda outputs: predict(outputs)[:, 0]
        held = indexes.hold(state)
        return lambda outputs: as_type(outputs, "float64") @ held["direction"] + held["offset"][0]


def _kernel(vectors: Floats, outlier: Bools) -> State:
    state = geometry.standardising(vectors[~outlier])
    ridges = np.where(outlier, outlier.sum() / (~outlier).sum(), 1)
    targets = np.where(outlier, 1.0, -1.0)[:, None]
    return state | fit_regression(geometry.standardised(vectors, state), targets, ridges)


def _logistic(vectors: Floats, outlier: Bools) -> State:
    try:
        from sklearn.linear_model import LogisticRegression
    except ModuleNotFoundError as error:
        raise CalibrationError("learning needs scikit-learn: add the `learn` extra") from error

    normal = vectors[~outlier].astype(np.float64)
    centre, variances = normal.mean(axis=0), normal.var(axis=0)
    # The mean variance keeps a coordinate that barely moves from being blown up.
    scale = np.sqrt((variances + variances.mean() + 1e-12) * len(centre) / 2)
    model = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=1000)
    model.fit((vectors - centre) / scale, outlier)
    direction = model.coef_[0] / scale
    return {"direction": direction, "offset": model.intercept_ - centre @ direction}
