"""Small copies of images, for a page or a reply to show."""

import base64
import io

from oodgate.defaults import MAX_PIXELS
from oodgate.imaging.decoding import decode, own_range


def thumbnail(data: bytes, side: int = 96, max_pixels: int = MAX_PIXELS) -> bytes:
    """A JPEG file, with none of the original's metadata. At 96 px it takes about 3 kB."""
    image, file = decode(data, max_pixels, side, own_range(data, max_pixels)), io.BytesIO()
    image.thumbnail((side, side))
    image.save(file, "JPEG", quality=80)
    return file.getvalue()


def data_url(data: bytes, media_type: str = "image/jpeg") -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
