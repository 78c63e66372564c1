"""One score from a model's other detectors: a soft maximum of their standardised scores.

    score(x) = log Σ_j w_j · exp(z_j(x)),    z_j(x) = (s_j(x) - mean_j) / spread_j

A p-value from a few hundred images cannot tell barely outside from far outside, so under BH each
further detector takes from the others. Here one that is far out decides, whatever its weight, and
one with nothing to say adds almost nothing. Means and spreads come from reference images that the
detectors were not fitted on.

A new class is seldom far out for any detector, but a little for several, whose errors differ. Their
consensus, the standardised mean of their z, is then one more term of the sum.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from oodgate.arrays import Floats, Ints
from oodgate.scores.base import OTHER_SCORES, Score, Scorer, State
from oodgate.scores.index import ON_CPU, Indexes


def scale_of(scores: Floats) -> tuple[Floats, Floats]:
    """The mean and the spread of each column."""
    centres = scores.mean(axis=0)
    return centres, np.maximum(scores.std(axis=0), 1e-6 * (1 + np.abs(centres)))


class Fused(Score):
    reads: ClassVar[str] = OTHER_SCORES

    consensus: tuple[str, ...] = ()
    """Detectors of the same model, by name. There is none if one of them is left out."""
    consensus_weight: PositiveFloat = 1.0

    @property
    def has_closed_form(self) -> bool:
        """Its means and spreads are quick enough to find again without each group."""
        return True

    def has_consensus(self, names: Sequence[str]) -> bool:
        return bool(self.consensus) and set(self.consensus) <= set(names)

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        return self.fit_weighted(reference, np.ones(reference.shape[1]))

    def fit_weighted(self, scores: Floats, weights: Floats, names: Sequence[str] = ()) -> State:
        centres, spreads = scale_of(scores)
        if not self.has_consensus(names):
            return self.scaled(centres, spreads, weights)
        joins = np.isin(names, self.consensus)
        spread = max(float((((scores - centres) / spreads) @ joins).std()), 1.0)
        return self.scaled(centres, spreads, weights, joins / spread)

    def scaled(
        self, centres: Floats, spreads: Floats, weights: Floats, consensus: Floats | None = None
    ) -> State:
        """`consensus` is what each z is multiplied by in it."""
        state = {"centres": centres, "spreads": spreads}
        if consensus is not None:
            state["consensus"], weights = consensus, np.append(weights, self.consensus_weight)
        return state | {"log_weights": np.log(weights / weights.sum())}

    def load(self, state: State, indexes: Indexes = ON_CPU) -> Scorer:
        def score(scores: Floats) -> Floats:
            z = (scores - state["centres"]) / state["spreads"]
            if "consensus" in state:
                z = np.column_stack([z, z @ state["consensus"]])
            fused: Floats = np.logaddexp.reduce(z + state["log_weights"], axis=1)
            return fused

        return score
