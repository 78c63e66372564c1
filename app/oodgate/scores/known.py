"""How much an image is like the known outliers: the logit of a logistic regression."""

from typing import ClassVar

import numpy as np

from oodgate.arrays import Floats, Ints, as_type
from oodgate.errors import CalibrationError
from oodgate.scores.base import ALL_VECTORS, Score, Scorer, State
from oodgate.scores.index import ON_CPU, Indexes

_INVERSE_PENALTY = 10  # on inputs whose mean squared length is 1


class Known(Score):
    reads: ClassVar[str] = ALL_VECTORS
    learns_from_outliers: ClassVar[bool] = True
    most_images: ClassVar[int] = 2000
    portable: ClassVar[bool] = True
    concern: ClassVar[str] = "it resembles the known outliers"

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        """Normal images have the label 0, and outliers any other. Both sides count the same."""
        try:
            from sklearn.linear_model import LogisticRegression
        except ModuleNotFoundError as error:
            raise CalibrationError("learning needs scikit-learn: add the `learn` extra") from error

        assert labels is not None
        normal = reference[labels == 0].astype(np.float64)
        centre, variances = normal.mean(axis=0), normal.var(axis=0)
        # The mean variance keeps a coordinate that barely moves from being blown up.
        scale = np.sqrt((variances + variances.mean() + 1e-12) * len(centre) / 2)
        model = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=1000)
        model.fit((reference - centre) / scale, labels != 0)
        direction = model.coef_[0] / scale
        return {"direction": direction, "offset": model.intercept_ - centre @ direction}

    def load(self, state: State, indexes: Indexes = ON_CPU) -> Scorer:
        held = indexes.hold(state)
        return lambda outputs: as_type(outputs, "float64") @ held["direction"] + held["offset"][0]
