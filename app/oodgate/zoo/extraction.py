"""Model outputs for many files: streamed, cached, and tolerant of files that are not images."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oodgate import defaults
from oodgate.arrays import Ints
from oodgate.errors import ImageError
from oodgate.folders import read_file
from oodgate.zoo.feature_cache import FeatureCache, Known
from oodgate.zoo.models import Models, Outputs, Prepared

BATCH = 8
HASH_BYTES = 16

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how many of its steps are done, and how many there are."""


def silent(task: str, done: int, total: int) -> None:
    """The progress report for callers that want none."""


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


@dataclass(frozen=True)
class Extracted:
    paths: list[Path]
    hashes: list[bytes]
    """Of the pixels that the models saw, so that a renamed or re-saved copy has the same one."""
    outputs: Outputs

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Ints | Sequence[int]) -> "Extracted":
        index = np.asarray(rows, dtype=int)
        return Extracted(
            [self.paths[row] for row in index],
            [self.hashes[row] for row in index],
            {name: values[index] for name, values in self.outputs.items()},
        )

    def joined(self, other: "Extracted") -> "Extracted":
        outputs = {
            name: np.concatenate([x, other.outputs[name]]) for name, x in self.outputs.items()
        }
        return Extracted(self.paths + other.paths, self.hashes + other.hashes, outputs)


@dataclass
class _File:
    path: Path
    hash: bytes = b""
    known: Known = field(default_factory=dict)
    error: str | None = None


def extract(
    models: Models,
    paths: Sequence[Path],
    task: str = "Images",
    progress: Progress = silent,
    read: Callable[[Path], bytes] = read_file,
    max_pixels: int = defaults.MAX_PIXELS,
) -> tuple[Extracted, list[Skipped]]:
    """Run the zoo on each file that `read` gives an image for. Only outputs stay in memory."""
    kept: list[Path] = []
    hashes, skipped = [], []
    outputs: Outputs = {}
    with (
        contextlib.closing(FeatureCache(models)) as cache,
        ThreadPoolExecutor(models.runtime.threads) as pool,
    ):
        for start in range(0, len(paths), BATCH):
            progress(task, start, len(paths))
            files = [_File(path) for path in paths[start : start + BATCH]]
            _fill_in(files, models, cache, pool, read, max_pixels)
            for file in files:
                if file.error:
                    skipped.append(Skipped(file.path, file.error))
                    continue
                for name, (_, vector) in sorted(file.known.items()):
                    if name not in outputs:
                        outputs[name] = np.empty((len(paths), len(vector)), dtype=np.float32)
                    outputs[name][len(kept)] = vector
                kept.append(file.path)
                hashes.append(_hash(b"".join(sorted({x for x, _ in file.known.values()}))))
    progress(task, len(paths), len(paths))
    return Extracted(kept, hashes, {name: x[: len(kept)] for name, x in outputs.items()}), skipped


def _fill_in(
    files: list[_File],
    models: Models,
    cache: FeatureCache,
    pool: Executor,
    read: Callable[[Path], bytes],
    max_pixels: int,
) -> None:
    """Give each file all of its outputs, or an error. A model runs only on what it has not seen."""

    def lacks(file: _File, model: str) -> bool:
        return any(f"{model}/{x}" not in file.known for x in models.zoo.models[model].needed)

    decoding = []
    for file in files:
        try:
            data = read(file.path)
        except ImageError as error:
            file.error = str(error)
            continue
        file.hash = _hash(data)
        file.known = cache.get(file.hash)
        if any(lacks(file, model) for model in models.zoo.models):
            decoding.append((file, pool.submit(models.prepare, data, max_pixels)))

    decoded: list[tuple[_File, Prepared]] = []
    for file, future in decoding:
        try:
            decoded.append((file, future.result()))
        except ImageError as error:
            file.error = str(error)

    for model in models.zoo.models:
        if todo := [(file, image) for file, image in decoded if lacks(file, model)]:
            outputs = models.run_one(model, [image for _, image in todo])
            for row, (file, image) in enumerate(todo):
                pixels = _hash(image[model].tobytes())
                file.known |= {name: (pixels, values[row]) for name, values in outputs.items()}
    cache.put({file.hash: file.known for file, _ in decoded})


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:HASH_BYTES]
