"""How unsure a classifier is of an image: kernel ridge regression on the classes.

    score(x) = -max over c of k(x)ᵀ (K + λI)⁻¹ y_c,    k(x)_r = exp(-‖z - z_r‖² / median)

Unlike a linear classifier's, its outputs fade with the distance from every reference image.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from oodgate.arrays import Array, Floats, Ints, library_of
from oodgate.errors import CalibrationError
from oodgate.scores import geometry
from oodgate.scores.base import Score, Scorer, State
from oodgate.scores.index import ON_CPU, Indexes

_RIDGE = 0.1
_MOST_GROWTH = 1.5  # of `most_images`, by widening. Past it, the oldest go


def fit_regression(
    points: Floats, targets: Floats, ridges: Floats | float = 1.0
) -> dict[str, Floats]:
    """On standardised points, for targets (points, outputs). A smaller ridge is a closer fit."""
    squares = geometry.squared_distances(points, points, geometry.squared_lengths(points))
    width = max(float(np.median(squares)), 1e-6)
    kernel = np.exp(-squares.astype(np.float64) / width)
    kernel[np.diag_indices(len(points))] += _RIDGE * ridges
    weights = np.linalg.solve(kernel, targets).astype("f4")
    return {"points": points, "weights": weights, "width": np.array([width], "f4")}


def load_regression(state: State, indexes: Indexes) -> Callable[[Floats], Floats]:
    held = indexes.hold(state)
    squares = geometry.squared_lengths(points := held["points"])

    def predict(outputs: Floats) -> Floats:
        values = geometry.standardised(outputs, held)
        distances = geometry.squared_distances(values, points, squares)
        found: Floats = library_of(values).exp(-distances / held["width"]) @ held["weights"]
        return found

    return predict


class Kernel(Score):
    most_images: ClassVar[int] = 2000
    portable: ClassVar[bool] = True
    concern: ClassVar[str] = "it belongs clearly to none of the classes"

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        if labels is None:
            raise CalibrationError("the kernel score needs labels: give it needs_labels = true")
        state = geometry.standardising(reference)
        return state | _classifier(geometry.standardised(reference, state), labels)

    def widened(self, state: State, more: Floats, references: int) -> State:
        """The new images have no labels, so together they are one more class."""
        newest = slice(-int(_MOST_GROWTH * self.most_images), None)
        points = np.concatenate([state["points"], geometry.standardised(more, state)])
        labels = np.append(state["labels"], np.full(len(more), -1))
        return {**state, **_classifier(points[newest], labels[newest])}

    def load(self, state: State, indexes: Indexes = ON_CPU) -> Scorer:
        predict = load_regression(state, indexes)
        return lambda outputs: -library_of(outputs).amax(predict(outputs), axis=1)


def _classifier(points: Floats, labels: Ints) -> dict[str, Array]:
    targets = labels[:, None] == np.unique(labels)
    return {**fit_regression(points, targets.astype(float)), "labels": labels}
