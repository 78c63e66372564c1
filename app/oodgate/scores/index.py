"""Exact nearest-neighbour search: FAISS where it is installed, otherwise a matrix product."""

from importlib.util import find_spec
from typing import Protocol

import numpy as np

from oodgate.arrays import Floats, Ints


class Index(Protocol):
    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        """The distances and row numbers, both (queries, k), of the nearest vectors in order."""


class MatrixIndex:
    _CELLS = 2**24  # distances held at once

    def __init__(self, vectors: Floats) -> None:
        self._vectors = vectors
        self._squares = np.einsum("ij,ij->i", vectors, vectors)

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        step = max(1, self._CELLS // len(self._vectors))
        found = [self._search(queries[i : i + step], k) for i in range(0, len(queries), step)]
        distances, rows = zip(*found, strict=True)
        return np.concatenate(distances), np.concatenate(rows)

    def _search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        squares = (queries**2).sum(axis=1, keepdims=True) - 2 * queries @ self._vectors.T
        squares += self._squares
        rows = np.argpartition(squares, k - 1, axis=1)[:, :k]
        rows = np.take_along_axis(rows, np.take_along_axis(squares, rows, 1).argsort(axis=1), 1)
        return np.sqrt(np.take_along_axis(squares, rows, 1).clip(0)), rows


class FaissIndex:
    def __init__(self, vectors: Floats) -> None:
        import faiss

        self._index = faiss.IndexFlatL2(vectors.shape[1])
        self._index.add(vectors)

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        squares, rows = self._index.search(queries, k)
        # FAISS marks a neighbour that it could not find with row -1 and a finite distance.
        return np.where(rows < 0, np.nan, np.sqrt(squares.clip(0))), rows


def build_index(vectors: Floats) -> Index:
    """An index over float32 vectors, (count, dimensions)."""
    return FaissIndex(vectors) if find_spec("faiss") else MatrixIndex(vectors)
