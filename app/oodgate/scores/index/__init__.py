"""Nearest-neighbour search: exact, or compressed where there are very many vectors."""

import functools
import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from oodgate.arrays import Array, Floats, Ints, unit_length
from oodgate.errors import CalibrationError

log = logging.getLogger(__name__)

COMPRESS_ABOVE = 100_000  # an exact search of this many takes about as long as a small model


class Index(Protocol):
    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        """The distances and row numbers, both (queries, k), of the nearest vectors in order."""


class Indexes:
    """Builds indexes on the CPU. An engine that runs on a GPU brings a subclass."""

    device: "Device | None" = None
    """Where portable scores run, if not on the host."""
    whole_batches = False
    """Whether `best_match` is to get all of a batch's patches at once."""

    def hold(self, state: Mapping[str, Array]) -> Mapping[str, Array]:
        """These arrays, in the place where a portable score gets its input."""
        return state

    def exact(self, vectors: Floats) -> Index:
        """Over float32 vectors, (count, dimensions)."""
        if not _prefer_faiss():
            return MatrixIndex(vectors)
        from oodgate.scores.index.faiss import FaissIndex, flat

        return FaissIndex(flat(vectors))

    def best_match(self, vectors: Floats) -> Callable[[Floats], Floats]:
        """For each of a few hundred queries, its largest dot product with these vectors.

        With no rows to keep track of, this is twice as quick as an index.
        """
        return lambda queries: (queries @ vectors.T).max(axis=1)

    def compressed(self, packed: Mapping[str, Array]) -> Index:
        from oodgate.scores.index.faiss import FaissIndex, unpack

        return FaissIndex(unpack(packed))

    def open(self, packed: Mapping[str, Array]) -> Index:
        """The index over what `pack` returned."""
        if "vectors" in packed:
            return self.exact(packed["vectors"])
        _require_faiss()
        return self.compressed(packed)


ON_CPU = Indexes()


class HostOnlyError(Exception):
    """Raised as a portable score loads, it has that score run on the host after all."""


class Device(Indexes, ABC):
    """What a portable score is loaded with beside a GPU. Queries and results are tensors there."""

    Step: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]
    """From tensors to tensors, each with a row for every image."""

    whole_batches = True

    def compressed(self, packed: Mapping[str, Array]) -> Index:
        raise HostOnlyError

    @abstractmethod
    def send(self, rows: Sequence[Array] | Array) -> Any:
        """The rows as one tensor, without waiting."""

    @abstractmethod
    def fetch(self, tensors: Mapping[str, Any]) -> Callable[[], dict[str, Array]]:
        """Start to bring tensors back. The result waits for them."""

    @abstractmethod
    def replayed(self, function: Step, example: dict[str, Any], name: str) -> Step:
        """The same function, as quick to launch as can be, for batches like this one."""


def pack(vectors: Floats, compress: bool | None = None) -> dict[str, Array]:
    """The arrays from which to search these vectors, taken at unit length."""
    if compress is None:
        compress = len(vectors) > COMPRESS_ABOVE and _prefer_faiss()
    if not compress:
        return {"vectors": unit_length(vectors)}
    _require_faiss()
    from oodgate.scores.index import faiss

    return faiss.compress(vectors)


def extended(packed: Mapping[str, Array], vectors: Floats) -> dict[str, Array]:
    """What `pack` returned, with these vectors as further rows."""
    if "vectors" in packed:
        return {**packed, "vectors": np.concatenate([packed["vectors"], unit_length(vectors)])}
    _require_faiss()
    from oodgate.scores.index import faiss

    codes = faiss.unpack({**packed, "codes": packed["codes"][:1]}).sa_encode(unit_length(vectors))
    return {**packed, "codes": np.concatenate([packed["codes"], codes])}


@functools.cache
def has_faiss() -> bool:
    try:
        import faiss  # noqa: F401
    except ModuleNotFoundError:
        return False
    except (ImportError, OSError, RuntimeError) as error:  # faiss-gpu, without its libraries
        log.warning("FAISS is installed but does not load, so it is not used: %s", error)
        return False
    return True


def _prefer_faiss() -> bool:
    """On macOS, FAISS and torch each bring an OpenMP runtime, and two can crash the process."""
    return sys.platform != "darwin" and has_faiss()


def _require_faiss() -> None:
    if not has_faiss():
        raise CalibrationError("a compressed index needs FAISS: install oodgate's `cpu` extra")


class MatrixIndex:
    """Exact search by a matrix product, for an install without FAISS."""

    _CELLS = 2**21  # distances held at once

    def __init__(self, vectors: Floats) -> None:
        self._vectors = vectors
        self._squares = np.einsum("ij,ij->i", vectors, vectors)

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        step = max(64, self._CELLS // len(self._vectors))
        found = [self._search(queries[i : i + step], k) for i in range(0, len(queries), step)]
        distances, rows = zip(*found, strict=True)
        return np.concatenate(distances), np.concatenate(rows)

    def _search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        squares = (queries**2).sum(axis=1, keepdims=True) - 2 * queries @ self._vectors.T
        squares += self._squares
        rows = np.argpartition(squares, k - 1, axis=1)[:, :k]
        rows = np.take_along_axis(rows, np.take_along_axis(squares, rows, 1).argsort(axis=1), 1)
        return np.sqrt(np.take_along_axis(squares, rows, 1).clip(0)), rows
