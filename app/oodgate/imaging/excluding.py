"""Taking only some of a folder: leaving files out by patterns, or a video's frames by time."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from oodgate.buckets import as_url


@dataclass(frozen=True)
class Excluding(os.PathLike[str]):
    """A folder, archive or list, less the files that match. It goes wherever a folder does.

    A pattern that begins with "!" keeps what would be left out as masks, outliers or a test split.

    >>> calibrate(Excluding("parts", ["drafts", "*_small.png", "!masks"]))
    """

    place: str | os.PathLike[str]
    globs: Sequence[str]

    def __fspath__(self) -> str:
        return os.fspath(as_url(self.place) or self.place)

    __str__ = __fspath__

    @property
    def wanted(self) -> tuple[str, ...]:
        """The patterns that begin with "!", without it."""
        return tuple(_plain(x[1:]) for x in self._globs if x.startswith("!"))

    @property
    def _globs(self) -> Sequence[str]:
        return [self.globs] if isinstance(self.globs, str) else self.globs

    def keeps(self, file: Path) -> bool:
        """A pattern may match a name or a folder at any depth, or a path of several of them."""
        place = as_url(self.place) or Path(self.place)
        home = next(
            (x for x in (place, place.parent) if x in file.parents), None
        )  # a list's folder
        parts = file.relative_to(home).parts if home else file.parts
        ends = itertools.combinations(range(len(parts) + 1), 2)
        pieces = ["/".join(parts[start:end]) for start, end in ends]
        # A shell completes a path from where the user is.
        typed = [x.as_posix() for x in (file, *file.parents) if place in x.parents]
        return not any(
            fnmatchcase(x, glob) or x == glob
            for glob in (_plain(x) for x in self._globs if not x.startswith("!"))
            for x in (*pieces, *(typed if "/" in glob else ()))
        )


@dataclass(frozen=True)
class Every(os.PathLike[str]):
    """A video's frames at this interval, or those of all videos in a folder or list. 0 takes all.

    >>> calibrate(Every("monday.mp4", 0.5))
    """

    place: str | os.PathLike[str]
    seconds: float

    def __fspath__(self) -> str:
        return os.fspath(as_url(self.place) or self.place)

    __str__ = __fspath__


def _plain(glob: str) -> str:
    glob = glob.replace("\\", "/").removeprefix("./").removeprefix("**/")
    return glob.removesuffix("/**").rstrip("/")
