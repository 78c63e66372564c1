"""The distance to the k-th nearest reference image (Sun et al., ICML 2022).

score(x) = ‖z - z_(k)‖,  with z = x / ‖x‖
"""

from dataclasses import dataclass

import numpy as np
from pydantic import PositiveInt

from oodgate.arrays import Floats, Ints, unit_length
from oodgate.errors import CalibrationError
from oodgate.scores.base import Score, State
from oodgate.scores.index import ON_CPU, Index, Indexes, pack


def suitable_k(references: int) -> int:
    """A thousandth of the reference set, as in the paper (50 of 50,000), from 5 to 100.

    Below 5 the score leans on a single look-alike, and a large k reaches past a small class.
    """
    return min(max(5, round(references / 1000)), 100, max(1, references // 4))


@dataclass(frozen=True)
class Neighbours:
    """The scorer, which can also say who the neighbours are."""

    index: Index
    k: int

    def __call__(self, outputs: Floats) -> Floats:
        return self.nearest(outputs, self.k)[0][:, -1]

    def nearest(self, outputs: Floats, count: int) -> tuple[Floats, Ints]:
        return self.index.search(unit_length(outputs), count)


class Knn(Score):
    k: PositiveInt | None = None
    compress: bool | None = None
    """Whether to search a compressed, approximate index. By default the size decides."""

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        k = self.k or suitable_k(len(reference))
        if k > len(reference):
            raise CalibrationError(
                f"k = {k} needs at least {k} reference images, and there are {len(reference)}"
            )
        return pack(reference, self.compress) | {"k": np.array([k])}

    def load(self, state: State, indexes: Indexes = ON_CPU) -> Neighbours:
        k, references = int(state["k"][0]), len(state.get("vectors", state.get("codes", ())))
        if not 0 < k <= references:
            raise ValueError(f"k is {k}, with {references} reference images")
        return Neighbours(indexes.open(state), k)
