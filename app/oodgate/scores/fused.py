"""One score from a model's other detectors: a soft maximum of their standardised scores.

    score(x) = log Σ_j w_j · exp((s_j(x) - mean_j) / spread_j)

A p-value from a few hundred images cannot tell barely outside from far outside, so under BH each
further detector takes from the others. Here one that is far out decides, whatever its weight, and
one with nothing to say adds almost nothing. Means and spreads come from reference images that the
detectors were not fitted on.
"""

from typing import ClassVar

import numpy as np

from oodgate.arrays import Floats, Ints
from oodgate.scores.base import OTHER_SCORES, Score, Scorer, State
from oodgate.scores.index import ON_CPU, Indexes


def scale_of(scores: Floats) -> tuple[Floats, Floats]:
    """The mean and the spread of each column."""
    centres = scores.mean(axis=0)
    return centres, np.maximum(scores.std(axis=0), 1e-6 * (1 + np.abs(centres)))


class Fused(Score):
    reads: ClassVar[str] = OTHER_SCORES

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        return self.fit_weighted(reference, np.ones(reference.shape[1]))

    def fit_weighted(self, scores: Floats, weights: Floats) -> State:
        return self.scaled(*scale_of(scores), weights)

    def scaled(self, centres: Floats, spreads: Floats, weights: Floats) -> State:
        return {
            "centres": centres,
            "spreads": spreads,
            "log_weights": np.log(weights / weights.sum()),
        }

    def load(self, state: State, indexes: Indexes = ON_CPU) -> Scorer:
        def score(scores: Floats) -> Floats:
            terms = (scores - state["centres"]) / state["spreads"] + state["log_weights"]
            fused: Floats = np.logaddexp.reduce(terms, axis=1)
            return fused

        return score
