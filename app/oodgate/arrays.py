"""Names for the array types in signatures. Docstrings state the shapes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Pixels = NDArray[np.uint8]


def unit_length(vectors: Floats) -> Floats:
    """Scale each row to length 1. A row of zeros stays as it is."""
    lengths: Floats = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return vectors / np.maximum(lengths, 1e-12)


def in_chunks(count: int, size: int = 2048) -> Iterator[slice]:
    """Rows a few at a time, so that work on a large array needs no copy of it."""
    return (slice(start, start + size) for start in range(0, count, size))


def byte_levels(vectors: Floats) -> tuple[Floats, Floats]:
    """Whole numbers from -127 to 127, and what one is worth in each vector."""
    largest = np.maximum(np.abs(vectors).max(axis=-1, keepdims=True), 1e-12)
    return np.rint(vectors * (127 / largest)), largest / 127
