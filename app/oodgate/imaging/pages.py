"""The pages of a TIFF or DICOM, each as a file of its own."""

from collections.abc import Iterator
from typing import TypeVar

from oodgate.defaults import MAX_PIXELS
from oodgate.errors import ImageError, ImageTooLargeError
from oodgate.imaging.opening import by_pillow, check_size, count_pages, decoding, format_of
from oodgate.imaging.readers import dicom, tiff
from oodgate.imaging.readers.raster import Raster, unsupported
from oodgate.imaging.sources import as_file
from oodgate.verdict import Verdict

T = TypeVar("T")

Place = tuple[int, int]
"""A page's number from 0, and how many its file has."""


def pages_of(
    data: bytes, max_pixels: int = MAX_PIXELS, deep: bool = False
) -> Iterator[bytes | ImageError]:
    """In order. Any other file is its own one page. An error ends them.

    `deep` is for a gate that has learnt a range of values.

    >>> gate.detect_many(pages_of(Path("stack.tif").read_bytes()))
    """
    if (count := count_pages(data)) == 1:
        yield data
        return
    try:
        if count >= tiff.MOST_PAGES:
            raise ImageTooLargeError(f"the file has {tiff.MOST_PAGES:,} pages or more")
        with decoding(name := format_of(data)):
            if name == "DICOM":
                yield from (_file(frame, max_pixels) for frame in dicom.frames(data, deep))
            else:
                yield from _of_tiff(data, max_pixels)
                if sum(1 for _ in tiff.pages(data)) < count:
                    raise unsupported("TIFF", "whose pages share one directory, past the first")
    except ImageError as error:
        yield error


def placed_pages(
    file: T, max_pixels: int = MAX_PIXELS, deep: bool = False
) -> Iterator[tuple[T | bytes | ImageError, Place | None]]:
    """What is no file of several pages comes back as it is, with no place."""
    if isinstance(file, bytes) and (count := count_pages(file)) > 1:
        yield from ((x, (page, count)) for page, x in enumerate(pages_of(file, max_pixels, deep)))
    else:
        yield file, None


def numbered(verdict: Verdict, place: Place | None) -> Verdict:
    return verdict.model_copy(update={"page": place[0], "pages": place[1]}) if place else verdict


def _of_tiff(data: bytes, max_pixels: int) -> Iterator[bytes]:
    image = None
    for page in tiff.pages(data):
        if tiff.suits_pillow(page):
            image = image or by_pillow(data, "TIFF", max_pixels)
            image.seek(page.index)
            check_size(image, max_pixels)
            yield tiff.packed_copy(page) if tiff.is_packed(page) else as_file(image)
        else:
            yield _file(tiff.raster(page), max_pixels)


def _file(page: Raster, max_pixels: int) -> bytes:
    check_size(page, max_pixels)
    return tiff.as_tiff(page)
