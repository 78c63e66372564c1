"""From a file's bytes to the RGB picture that a person would see, within limits."""

import contextlib
import functools
import io
import warnings

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from oodgate.defaults import MAX_PIXELS
from oodgate.errors import ImageError, ImageTooLargeError, NotAnImageError

# Large images shrink by whole factors while their shorter side stays at least this long.
# It is twice the usual model input, so the final, careful resize still does the last halving.
WORKING_SIDE = 448

# Pillow would otherwise try some forty formats, among them EPS, which runs Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
_FORMAT_NAMES = "JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC"

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.init()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # we check the size


def decode(
    source: bytes | Image.Image, max_pixels: int = MAX_PIXELS, side: int = WORKING_SIDE
) -> Image.Image:
    """The first frame of an image file: upright, 8-bit sRGB, on white where it is transparent."""
    image = _open(source, max_pixels) if isinstance(source, bytes) else source
    if image.width * image.height > max_pixels:
        raise ImageTooLargeError(
            f"the image is {image.width} x {image.height}, over {_limit(max_pixels)}"
        )
    try:
        if image is source:
            image = image.copy()  # the caller's own stays as it is
        _scale_colour_key(image)
        image.draft(None, (side, side))
        image.load()
        # Viewers ignore broken EXIF data. In place, the turn is made before any rewrite fails.
        with contextlib.suppress(Exception):
            ImageOps.exif_transpose(image, in_place=True)
        return _flatten(image, side)
    except ImageError:
        raise
    except Exception as error:  # decoders raise anything from SyntaxError to struct.error
        raise ImageError(f"the {image.format} image is truncated or damaged: {error}") from error


def _open(data: bytes, max_pixels: int) -> Image.Image:
    """Read the header alone."""
    if not data:
        raise ImageError("the image is empty (0 bytes)")
    if Image.MAX_IMAGE_PIXELS is not None and max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels  # Pillow's own guard must not undercut ours
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"the image is over {_limit(max_pixels)}") from error
    except Exception as error:
        if name := format_of(data):
            cause = "" if isinstance(error, UnidentifiedImageError) else f": {error}"
            raise ImageError(f"the {name} image is truncated or damaged{cause}") from error
        raise NotAnImageError(f"not an image: expected {_FORMAT_NAMES}") from error


def _limit(max_pixels: int) -> str:
    return f"the limit of {max_pixels / 1e6:g} megapixels"


def format_of(data: bytes) -> str | None:
    """The supported format that the first bytes announce, if any."""
    for name in _FORMATS:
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


def _flatten(image: Image.Image, side: int) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_8_bit(image)
    if image.has_transparency_data:
        mode = "RGBA"
    else:
        mode = image.mode if image.mode in ("L", "CMYK") else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if (factor := min(image.size) // side) > 1:
        image = image.reduce(factor)

    alpha = image.getchannel("A") if mode == "RGBA" else None
    colours = image if alpha is None else image.convert("RGB")
    transform = _to_srgb(profile, colours.mode) if isinstance(profile, bytes) else None
    colours = transform.apply(colours) if transform else colours.convert("RGB")
    colours.info.clear()
    if alpha is None:
        return colours
    return Image.composite(colours, Image.new("RGB", image.size, "white"), alpha)


def _to_8_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey to 8 bits. Pillow's own conversion clips it to white or black."""
    values = np.asarray(image)
    if image.mode.startswith("I;16"):
        bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
        levels = values >> (bits - 8)  # the high byte, as Pillow takes it from 16-bit colour
    else:
        # Floats and 32-bit integers declare no range: take the usual one that holds them.
        values = np.nan_to_num(values).clip(0)
        peak = values.max()
        if peak > 65535:
            raise ImageError(f"pixel values reach {peak:g}; save the image with 8 or 16 bits")
        if image.mode == "F" and peak < 2:
            levels = np.rint(values * 255)
        else:
            levels = np.rint(values) if peak < 256 else values // 256
    grey = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do, or, as in viewers, where the profile is unusable."""
    # Real profiles repeat and are small. Huge ones must not pile up in the cache.
    build = _transform if len(profile) < 2**20 else _transform.__wrapped__
    return build(profile, mode)


@functools.lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        # Without its one-pixel cache, a transform can be shared between threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None
