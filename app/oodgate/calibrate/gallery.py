"""The reference images' names and, if they are wanted, their thumbnails."""

from pathlib import Path

from oodgate.arrays import Ints
from oodgate.features.extraction import Progress
from oodgate.imaging.image_set import ImageSet
from oodgate.imaging.thumbnails import thumbnail
from oodgate.store.gallery import Gallery


def make_gallery(
    folder: Path | ImageSet,
    paths: list[Path],
    labels: Ints | None,
    thumbnails: bool,
    progress: Progress,
) -> Gallery:
    images = folder if isinstance(folder, ImageSet) else ImageSet(str(folder), paths, root=folder)
    pictures = []
    for done, path in enumerate(paths if thumbnails else (), start=1):
        pictures.append(thumbnail(images.read(path)))
        progress("Making thumbnails", done, len(paths))
    return Gallery.of(map(images.short_name, paths), labels, pictures)
