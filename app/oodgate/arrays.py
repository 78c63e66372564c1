"""Names for the array types in signatures, and arithmetic that takes torch's tensors as well.

Docstrings state the shapes.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Pixels = NDArray[np.uint8]


def library_of(values: object) -> Any:
    """The module torch for a tensor, and otherwise numpy. Most functions are alike in the two."""
    torch = sys.modules.get("torch")
    return torch if isinstance(values, getattr(torch, "Tensor", ())) else np


def as_type(values: Any, name: str) -> Array:
    xp = library_of(values)
    converted: Array = values.astype(name) if xp is np else values.to(getattr(xp, name))
    return converted


def largest(values: Floats, count: int) -> Floats:
    """The `count` highest of each row, in rising order."""
    xp = library_of(values)
    ordered: Floats = np.sort(values) if xp is np else xp.sort(values).values
    return ordered[..., -count:]


def unit_length(vectors: Floats) -> Floats:
    """Scale each row to length 1. A row of zeros stays as it is."""
    if (xp := library_of(vectors)) is np:
        lengths: Floats = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    else:
        lengths = xp.linalg.vector_norm(vectors, axis=1)
    units: Floats = vectors / lengths[:, None].clip(1e-12)
    return units


def in_chunks(count: int, size: int = 2048) -> Iterator[slice]:
    """Rows a few at a time, so that work on a large array needs no copy of it."""
    return (slice(start, start + size) for start in range(0, count, size))


def byte_levels(vectors: Floats) -> tuple[Floats, Floats]:
    """Whole numbers from -127 to 127, and what one is worth in each vector."""
    xp = library_of(vectors)
    peak = xp.amax(abs(vectors), axis=-1, keepdims=True).clip(1e-12)
    return xp.round(vectors * (127 / peak)), peak / 127
