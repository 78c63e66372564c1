"""The squared Mahalanobis distance to the nearest class (Lee et al., NeurIPS 2018).

    score(x) = min over c of (x - μ_c)ᵀ Σ⁻¹ (x - μ_c)

The classes share Σ. Without labels there is one class. The relative score (Ren et al., 2021)
subtracts the distance to all classes taken as one, which leaves what tells the classes apart.
"""

import numpy as np
from pydantic import Field

from oodgate.arrays import Floats, Ints, unit_length
from oodgate.scores.base import Score, Scorer, State


class Mahalanobis(Score):
    normalize: bool = True
    per_class: bool = True
    relative: bool = False
    """It has no effect with one class."""
    shrinkage: float | None = Field(default=None, ge=0, le=1)
    """The share of Σ that is replaced by its mean variance. Ledoit and Wolf's by default."""

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        vectors, one_class = self._vectors(reference), np.zeros(len(reference), dtype=int)
        # With one image in every class, there is no spread within a class to estimate.
        if labels is None or not self.per_class or len(np.unique(labels)) in (1, len(labels)):
            return self._gaussians(vectors, one_class)
        state = self._gaussians(vectors, labels)
        if self.relative:
            state |= {f"all.{key}": x for key, x in self._gaussians(vectors, one_class).items()}
        return state

    def load(self, state: State) -> Scorer:
        def score(outputs: Floats) -> Floats:
            vectors = self._vectors(outputs)
            distances = _nearest(vectors, state["whitening"], state["means"])
            if "all.means" in state:
                distances -= _nearest(vectors, state["all.whitening"], state["all.means"])
            return distances

        return score

    def _vectors(self, outputs: Floats) -> Floats:
        vectors = outputs.astype(np.float64)  # in float32, Σ can lose its positive definiteness
        return unit_length(vectors) if self.normalize else vectors

    def _gaussians(self, vectors: Floats, labels: Ints) -> dict[str, Floats]:
        """A matrix W with W Wᵀ = Σ⁻¹, and each class's mean multiplied by it."""
        from sklearn.covariance import ledoit_wolf_shrinkage, shrunk_covariance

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


def _nearest(vectors: Floats, whitening: Floats, means: Floats) -> Floats:
    z = vectors @ whitening
    squares: Floats = (z**2).sum(axis=1) + ((means**2).sum(axis=1) - 2 * z @ means.T).min(axis=1)
    return squares
