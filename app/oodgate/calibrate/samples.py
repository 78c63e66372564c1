"""A folder of normal images, read: each distinct image once, with its class."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oodgate.arrays import Ints
from oodgate.errors import CalibrationError
from oodgate.text import count, printable
from oodgate.zoo.extraction import Extracted, Progress, Skipped, extract
from oodgate.zoo.models import Models

TOP_LEVEL = "."  # the class of images that lie beside the class folders


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    numbers: Ints


def read_distinct(
    models: Models,
    paths: Sequence[Path],
    task: str,
    progress: Progress,
    reference: Collection[bytes] = (),
) -> tuple[Extracted, list[Skipped]]:
    """Leave out repeats, and `reference` images. Ordered by content, so names change nothing."""
    images, skipped = extract(models, paths, task, progress)
    rows: dict[bytes, int] = {}
    for row, (path, pixels) in enumerate(zip(images.paths, images.hashes, strict=True)):
        if pixels in reference:
            skipped.append(Skipped(path, "it is also a reference image"))
        elif rows.setdefault(pixels, row) != row:
            skipped.append(Skipped(path, "it repeats another image"))
    return images.take([rows[pixels] for pixels in sorted(rows)]), skipped


def labels_of(paths: Sequence[Path]) -> Labels | None:
    """The classes are the folders at the first level where the images part ways."""
    root = Path(os.path.commonpath([path.parent for path in paths]))
    folders = [next(iter(path.parent.relative_to(root).parts), TOP_LEVEL) for path in paths]
    names = sorted(set(folders))
    if len(set(names) - {TOP_LEVEL}) < 2:
        return None
    numbers = {name: number for number, name in enumerate(names)}
    return Labels(tuple(map(printable, names)), np.array([numbers[name] for name in folders]))


def require(
    found: int, needed: int, folder: Path, why: str, skipped: Sequence[Skipped] = ()
) -> None:
    if found >= needed:
        return
    message = (
        f"{folder} has {count(found, 'usable image') if skipped else count(found, 'file')}, "
        f"and at least {count(needed, 'image')} are needed: {why}"
    )
    if skipped:
        first = skipped[0]
        message += f". Skipped {count(len(skipped), 'file')}, such as {first.path}: {first.reason}"
    raise CalibrationError(message)
