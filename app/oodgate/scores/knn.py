"""The distance to the k-th nearest reference image (Sun et al., ICML 2022).

score(x) = ‖z - z_(k)‖,  with z = x / ‖x‖
"""

import numpy as np
from pydantic import PositiveInt

from oodgate.arrays import Floats, Ints, unit_length
from oodgate.errors import CalibrationError
from oodgate.scores.base import Score, Scorer, State
from oodgate.scores.index import build_index


def suitable_k(references: int) -> int:
    """A thousandth of the reference set, as in the paper (50 of 50,000), from 5 to 100.

    Below 5 the score leans on a single look-alike, and a large k reaches past a small class.
    """
    return min(max(5, round(references / 1000)), 100, max(1, references // 4))


class Knn(Score):
    k: PositiveInt | None = None

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        k = self.k or suitable_k(len(reference))
        if k > len(reference):
            raise CalibrationError(
                f"k = {k} needs at least {k} reference images, and there are {len(reference)}"
            )
        return {"vectors": unit_length(reference), "k": np.array([k])}

    def load(self, state: State) -> Scorer:
        index, k = build_index(state["vectors"]), int(state["k"][0])
        return lambda outputs: index.search(unit_length(outputs), k)[0][:, -1]
