"""The reference images' names and, if they are wanted, their thumbnails."""

from pathlib import Path

from oodgate.arrays import Ints
from oodgate.folders import read_file
from oodgate.store.gallery import Gallery
from oodgate.text import printable
from oodgate.thumbnails import thumbnail
from oodgate.zoo.extraction import Progress


def make_gallery(
    folder: Path, paths: list[Path], labels: Ints | None, thumbnails: bool, progress: Progress
) -> Gallery:
    pictures = []
    for done, path in enumerate(paths if thumbnails else (), start=1):
        pictures.append(thumbnail(read_file(path)))
        progress("Making thumbnails", done, len(paths))
    names = (printable(path.relative_to(folder).as_posix()) for path in paths)
    return Gallery.of(names, labels, pictures)
