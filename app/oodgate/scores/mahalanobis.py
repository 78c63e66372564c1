"""The squared Mahalanobis distance to the nearest class (Lee et al., NeurIPS 2018).

    score(x) = min over c of (x - μ_c)ᵀ Σ⁻¹ (x - μ_c)

The classes share Σ. Without labels there is one class.
"""

import numpy as np
from pydantic import Field

from oodgate.arrays import Floats, Ints, unit_length
from oodgate.scores.base import Score, Scorer, State

# A class with fewer images has no mean worth the name: its few images would sit on top of it.
_SMALLEST_CLASS = 2


class Mahalanobis(Score):
    normalize: bool = True
    per_class: bool = True
    shrinkage: float | None = Field(default=None, ge=0, le=1)
    """The share of Σ that is replaced by its mean variance. Ledoit and Wolf's by default."""

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        from sklearn.covariance import ledoit_wolf_shrinkage, shrunk_covariance

        vectors = self._vectors(reference)
        if labels is None or not self.per_class or np.bincount(labels).max() < _SMALLEST_CLASS:
            labels = np.zeros(len(vectors), dtype=int)
        classes, members = np.unique(labels, return_inverse=True)
        means = np.stack([vectors[labels == label].mean(axis=0) for label in classes])
        residuals = vectors - means[members]

        shrinkage = self.shrinkage
        if shrinkage is None:
            shrinkage = ledoit_wolf_shrinkage(residuals, assume_centered=True)
        covariance = shrunk_covariance(residuals.T @ residuals / len(vectors), shrinkage)
        variances, axes = np.linalg.eigh(covariance)
        whitening = axes / np.sqrt(variances.clip(max(variances[-1] * 1e-9, 1e-12)))
        return {"whitening": whitening, "means": means @ whitening}

    def load(self, state: State) -> Scorer:
        whitening, means = state["whitening"], state["means"]
        squares = (means**2).sum(axis=1)

        def score(outputs: Floats) -> Floats:
            z = self._vectors(outputs) @ whitening
            nearest: Floats = (z**2).sum(axis=1) + (squares - 2 * z @ means.T).min(axis=1)
            return nearest

        return score

    def _vectors(self, outputs: Floats) -> Floats:
        vectors = outputs.astype(np.float64)  # in float32, Σ can lose its positive definiteness
        return unit_length(vectors) if self.normalize else vectors
