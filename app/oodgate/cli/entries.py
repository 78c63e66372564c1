"""What `oodgate detect` is to judge: the files behind its arguments, and their pages."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oodgate.errors import ImageError, NotAnImageError, UsageError
from oodgate.imaging.excluding import Excluding
from oodgate.imaging.film import is_film
from oodgate.imaging.folders import expand, read_file, with_frames
from oodgate.imaging.manifests import is_manifest, read_manifest
from oodgate.imaging.pages import Place, numbered, placed_pages
from oodgate.verdict import Verdict


@dataclass(frozen=True)
class Entry:
    path: Path
    source: Path | bytes | ImageError
    """What to judge, or why there is nothing."""
    named: bool
    """Whether the user asked for this very file."""
    place: Place | None = None

    def numbered(self, result: Verdict | ImageError) -> Verdict | ImageError:
        return numbered(result, self.place) if isinstance(result, Verdict) else result


def entries_in(path: Path, exclude: Sequence[str], every: float | None = None) -> list[Entry]:
    keeps = Excluding(path, exclude).keeps
    try:
        listed = is_manifest(path)
        files = list(filter(keeps, read_manifest(path) if listed else expand([path])))
        if listed or is_film(path) or every is not None:
            files = with_frames(files, every or 0)
        return [Entry(x, x, listed or x.parts == path.parts) for x in files]
    except UsageError as error:  # as in `detect *`, where the other files still count
        if not path.is_file():
            raise
        return [Entry(path, NotAnImageError(f"not an image, nor a list of them: {error}"), True)]


def each_page(entries: Iterable[Entry], deep: bool) -> Iterator[Entry]:
    for entry in entries:
        try:
            data = read_file(entry.source) if isinstance(entry.source, Path) else entry.source
        except ImageError as error:
            data = error
        yield from (
            replace(entry, source=x, place=place) for x, place in placed_pages(data, deep=deep)
        )
