"""Finding the images in folders as people have them."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oodgate.arrays import Ints
from oodgate.errors import ImageError, ImageTooLargeError, UsageError
from oodgate.text import printable

MAX_FILE_BYTES = 2**30  # a video or archive among the images must not be read into memory

# What file managers and archivers leave behind. Hidden files and folders are passed over too.
_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}


def find_files(folder: Path, without: Collection[Path] = ()) -> list[Path]:
    """Every file under a folder, in a fixed order. Their bytes say later which are images."""
    if not folder.is_dir():
        cause = "is not a folder, or a CSV list of images" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {cause}")
    return list(_walk(folder, {path.resolve() for path in without} | {folder.resolve()}))


def expand(paths: Iterable[Path]) -> list[Path]:
    """Replace each folder by the files under it."""
    return [file for path in paths for file in ([path] if path.is_file() else find_files(path))]


def _walk(folder: Path, closed: set[Path]) -> Iterator[Path]:
    """Links are followed, but never into `closed`, which holds the folders above."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UsageError(f"cannot list {folder}: {error.strerror}") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
            continue
        path = Path(entry.path)
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in closed:
            yield from _walk(path, closed | {real})


def read_file(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ImageError("not a regular file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ImageTooLargeError(f"the file is over {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"cannot read the file: {error.strerror}") from error


@dataclass(frozen=True)
class Labels:
    names: tuple[str, ...]
    numbers: Ints
    """For each image, its class's place in `names`."""


def labels_of(paths: Sequence[Path]) -> Labels | None:
    """The classes are the folders at the first level where the images part ways.

    Images that lie beside those folders form a class named ".".
    """
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return numbered([next(iter(path.parent.relative_to(root).parts), ".") for path in paths])


def numbered(classes: Sequence[str]) -> Labels | None:
    """From each image's class. None unless there are two or more."""
    numbers = {name: number for number, name in enumerate(sorted(set(classes)))}
    if len(numbers.keys() - {"."}) < 2:
        return None
    return Labels(tuple(map(printable, numbers)), np.array([numbers[name] for name in classes]))
