"""Named, optionally labelled images, wherever they come from. Each is read only when asked for."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from oodgate.defaults import MAX_PIXELS
from oodgate.errors import ImageError
from oodgate.imaging.corruptions import corrupt
from oodgate.imaging.folders import Labels, find_files, labels_of, numbered, read_file
from oodgate.text import printable

Decoding = Callable[[bytes], AbstractContextManager[object]]


@dataclass(frozen=True)
class ImageSet:
    """`calibrate`, `recalibrate`, `evaluate` and `Gate.detect_many` all take one.

    >>> ImageSet.in_folder("photos")
    >>> ImageSet("parts", [Path("a.png"), Path("b.png")], classes={Path("a.png"): "bolt", ...})
    """

    name: str
    """What messages call the whole set."""
    paths: Sequence[Path]
    """The images' names. They need be real files only if `read` is the default."""
    read: Callable[[Path], bytes] = read_file
    """Gives an image file's bytes, or raises `ImageError`."""
    classes: Mapping[Path, str] | None = None
    """Each image's class. By default the folders in the paths say."""
    root: Path | None = None
    """The folder that the paths are under, if there is one."""
    max_pixels: int = MAX_PIXELS
    decoding: Decoding = nullcontext
    """Entered with a file's bytes while they are decoded. It may wait, or raise `ImageError`."""

    @classmethod
    def in_folder(cls, folder: str | Path, without: Collection[Path] = ()) -> Self:
        return cls(str(folder), find_files(Path(folder), without), root=Path(folder))

    @classmethod
    def in_memory(cls, name: str, files: Sequence[bytes | ImageError]) -> Self:
        """They are named by their places, from 0."""

        def read(place: Path) -> bytes:
            if isinstance(file := files[int(place.name)], ImageError):
                raise file
            return file

        return cls(name, [Path(str(place)) for place in range(len(files))], read)

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[bytes | ImageError]:
        for path in self.paths:
            try:
                yield self.read(path)
            except ImageError as error:
                yield error

    def only(self, paths: Sequence[Path]) -> Self:
        return replace(self, paths=paths)

    def within(self, max_pixels: int) -> Self:
        return replace(self, max_pixels=max_pixels)

    def corrupted(self, kind: str) -> Self:
        return replace(self, name=kind, read=lambda path: corrupt(self.read(path), kind))

    def labels(self) -> Labels | None:
        """None unless there are two classes or more."""
        if self.classes is None:
            return labels_of(self.paths)
        return numbered([self.classes[path] for path in self.paths])

    def short_name(self, path: Path) -> str:
        return printable((path.relative_to(self.root) if self.root else path).as_posix())


Images = str | Path | ImageSet
"""A folder, or any other set of images."""


def image_set(images: Images, without: Collection[Images] = ()) -> ImageSet:
    """A folder's set leaves out the other folders that lie inside it."""
    if isinstance(images, ImageSet):
        return images
    return ImageSet.in_folder(images, [Path(x) for x in without if not isinstance(x, ImageSet)])


def as_set(images: ImageSet | Sequence[Path]) -> ImageSet:
    return images if isinstance(images, ImageSet) else ImageSet("the files", images)


def joined(sets: Sequence[ImageSet]) -> ImageSet:
    """One set without classes. Images that are not files get their set's number before the name."""
    homes = {
        path if images.read is read_file else Path(str(number), path): (images, path)
        for number, images in enumerate(sets)
        for path in images.paths
    }
    return ImageSet(
        ", ".join(images.name for images in sets),
        list(homes),
        lambda name: homes[name][0].read(homes[name][1]),
        max_pixels=max(images.max_pixels for images in sets),
    )
