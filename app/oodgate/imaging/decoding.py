"""From a file's bytes to the RGB picture that a person would see, within limits."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator

from PIL import AvifImagePlugin, ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from oodgate.defaults import MAX_PIXELS
from oodgate.errors import ImageError, ImageTooLargeError, NotAnImageError
from oodgate.imaging import heif
from oodgate.imaging.depth import DeepRange, Extent, extent_of, is_deep, off_the_scale
from oodgate.imaging.flattening import flatten, shrinking
from oodgate.imaging.mask import Mask

# Large images shrink by whole factors while their shorter side stays at least this long.
# It is 1.5 times the usual model input, so a careful resize still takes the last step, and a
# 12-megapixel JPEG can be decoded at an eighth of its size, which is by far the quickest way.
WORKING_SIDE = 336

MAX_SIDE = 65_535  # JPEG's own limit. A row costs memory however few pixels it has.
_ORIENTATION, _ON_ITS_SIDE = ExifTags.Base.Orientation, (5, 6, 7, 8)

# The formats that are read, each with the bytes a pixel that its decoder takes at worst.
# Pillow would otherwise try some forty, among them EPS, which runs Ghostscript.
_COSTS = {"JPEG": 8, "PNG": 4, "WEBP": 16, "GIF": 4, "BMP": 4, "TIFF": 8, "AVIF": 14}
_FORMAT_NAMES = "JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC"

Image.init()  # Pillow's own plug-ins, which it would otherwise load when first needed


def tune_pillow() -> None:
    """Settings that hold for the whole process, and so are for a program that owns it."""
    AvifImagePlugin.DEFAULT_MAX_THREADS = 4  # not one for each of the host's cores
    # glibc keeps freed blocks of up to 32 MiB, so each thread would hold on to its largest image.
    Image.core.set_block_size(64 * 2**20)  # type: ignore[attr-defined]
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # we check the size


def decode(
    source: bytes | Image.Image,
    max_pixels: int = MAX_PIXELS,
    side: int = WORKING_SIDE,
    span: DeepRange | None = None,
    mask: Mask | None = None,
) -> Image.Image:
    """The first frame of an image file: upright, 8-bit sRGB, on white where it is transparent.

    It may be shrunk, and `info["size"]` is the width and height that it had. With `span`, images
    are expected to be deep ones, with their values in it. `mask` is not applied, but what it
    ignores has no say in how the rest is shown.
    """
    if isinstance(source, bytes) and _is_heif(source):
        picture, deep = heif.decode(source, max_pixels, side), False
    else:
        image = _open(source, max_pixels) if isinstance(source, bytes) else source
        check_size(image, max_pixels)
        picture, deep = as_seen(image, side, image is source, span, mask), is_deep(image)
    shown = off_the_scale(picture) if span and not deep else picture
    shown.info["size"] = picture.info["size"]
    return shown


def deep_mode(source: bytes | Image.Image, max_pixels: int = MAX_PIXELS) -> str | None:
    """Pillow's mode, if the header is that of a deep image."""
    if isinstance(source, bytes):
        if format_of(source) not in ("PNG", "TIFF"):
            return None
        source = _open(source, max_pixels)
    return source.mode if is_deep(source) else None


def deep_extent(data: bytes, max_pixels: int = MAX_PIXELS) -> Extent | None:
    """None unless it is a deep image."""
    if not deep_mode(data, max_pixels):
        return None
    check_size(image := _open(data, max_pixels), max_pixels)
    with _decoding(image):
        return extent_of(image)


def own_range(data: bytes, max_pixels: int = MAX_PIXELS) -> DeepRange | None:
    """The range that shows this one image's detail, if it needs one."""
    extent = deep_extent(data, max_pixels)
    return DeepRange.around([extent]) if extent else None


def as_seen(
    image: Image.Image,
    side: int,
    copy: bool = False,
    span: DeepRange | None = None,
    mask: Mask | None = None,
) -> Image.Image:
    """Load an opened image. With `copy`, the caller's own stays as it is."""
    with _decoding(image):
        image = image.copy() if copy else image
        _scale_colour_key(image)
        size = image.size  # a TIFF's is upright already, and loading turns its pixels
        image.draft(None, (side, side))
        image.load()
        if mask and image.mode in ("F", "I") and not span:  # their highest value sets the scale
            image.paste(0, mask=mask.covering(image.size).convert("1"))
        picture = flatten(image, side, span)
    with contextlib.suppress(Exception):  # viewers ignore broken EXIF data
        picture.getexif()[_ORIENTATION] = orientation = image.getexif()[_ORIENTATION]
        ImageOps.exif_transpose(picture, in_place=True)
        size = size[::-1] if orientation in _ON_ITS_SIDE else size
    picture.info["size"] = size
    return picture


@contextlib.contextmanager
def _decoding(image: Image.Image) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except Exception as error:  # decoders raise anything from SyntaxError to struct.error
        raise ImageError(f"the {image.format} image is truncated or damaged: {error}") from error


def _is_heif(data: bytes) -> bool:
    """AVIF files may carry one of its general brands, and then name their own among the rest."""
    brands = data[16 : min(int.from_bytes(data[:4]), 256)]
    return bool(heif.BRANDS.match(data)) and b"avif" not in brands and b"avis" not in brands


def memory_needed(data: bytes, max_pixels: int, side: int) -> int:
    """About the most bytes that `decode` takes, by the header. 0 if it would refuse at once."""
    if _is_heif(data):
        return heif.memory_needed(data, max_pixels)
    try:
        image = _open(data, max_pixels)
        check_size(image, max_pixels)
    except ImageError:
        return 0
    pixels, cost = image.width * image.height, _COSTS[format_of(data) or "PNG"]
    block = 0  # of a TIFF: its tile or strip, as stored
    if isinstance(image, JpegImageFile) and _has_one_scan(image):
        image.draft(None, (side, side))  # it is then never held at full size
        pixels, cost = image.width * image.height, 4
    elif isinstance(image, TiffImageFile):
        tags = image.tag_v2
        samples = tags.get(ExifTags.Base.SamplesPerPixel, 1)
        bits = samples * tags.get(ExifTags.Base.BitsPerSample, (8,))[0]
        rows = tags.get(ExifTags.Base.RowsPerStrip)
        strip = min(rows * max(image.size), pixels) if isinstance(rows, int) else pixels
        block = (_tile_pixels(image) or strip) * max(int(bits), 32) // 8
    kept = image.width * image.height // shrinking(image.size, side) ** 2
    return cost * pixels + block + 24 * kept + 2 * len(data)


def _has_one_scan(image: JpegImageFile) -> bool:
    """Otherwise, as in a progressive file, every coefficient is kept until the last scan."""
    assert image.fp is not None
    length = 6 + 2 * image.layers  # of a scan's header that names every channel
    image.fp.seek(-length - 2, io.SEEK_CUR)  # opening stopped just past the first such header
    whole = image.fp.read(5) == bytes([0xFF, 0xDA, 0, length, image.layers])
    return whole and not image.info.get("progressive")


def _tile_pixels(image: Image.Image) -> int:
    """A TIFF's tile is decoded whole, even if the image is only a corner of it."""
    tags = getattr(image, "tag_v2", {})
    sides = [tags.get(tag, 0) for tag in (ExifTags.Base.TileWidth, ExifTags.Base.TileLength)]
    return math.prod(side if isinstance(side, int) else 0 for side in sides)


def _open(data: bytes, max_pixels: int) -> Image.Image:
    """Read the header alone."""
    if not data:
        raise ImageError("the image is empty (0 bytes)")
    if Image.MAX_IMAGE_PIXELS is not None and max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels  # Pillow's own guard must not undercut ours
    try:
        return Image.open(io.BytesIO(data), formats=list(_COSTS))
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"the image is over {_limit(max_pixels)}") from error
    except Exception as error:
        if name := format_of(data):
            cause = "" if isinstance(error, UnidentifiedImageError) else f": {error}"
            raise ImageError(f"the {name} image is truncated or damaged{cause}") from error
        raise NotAnImageError(f"not an image: expected {_FORMAT_NAMES}") from error


def check_size(image: Image.Image, max_pixels: int) -> None:
    size = f"the image is {image.width} x {image.height}"
    if image.width * image.height > max_pixels:
        raise ImageTooLargeError(f"{size}, over {_limit(max_pixels)}")
    if _tile_pixels(image) > max_pixels:
        raise ImageTooLargeError(f"the image's tiles are over {_limit(max_pixels)}")
    if max(image.size) > MAX_SIDE:
        raise ImageTooLargeError(f"{size}, over the limit of {MAX_SIDE:,} pixels a side")
    if not min(image.size):
        raise ImageError(size)


def _limit(max_pixels: int) -> str:
    return f"the limit of {max_pixels / 1e6:g} megapixels"


def format_of(data: bytes) -> str | None:
    """The supported format that the first bytes announce, if any."""
    if _is_heif(data):
        return "HEIF"
    for name in _COSTS:
        _, accepts = Image.OPEN[name]
        # BMP's signature is two letters, with which text can begin too.
        if accepts is not None and accepts(data[:16]) and (name != "BMP" or b"\0" in data[:16]):
            return name
    return None


def _scale_colour_key(image: Image.Image) -> None:
    """Pillow scales some PNGs' pixels to 8 bits, but not the value that marks transparent ones."""
    if isinstance(image, PngImageFile) and "transparency" in image.info:
        key, stored = image.info["transparency"], image.tile[0].args
        if stored in ("L;2", "L;4"):
            image.info["transparency"] = key * (85 if stored == "L;2" else 17)
        elif stored == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in key)
