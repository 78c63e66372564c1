"""Common slips in a client's handling of pixels, and how each is undone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps


@dataclass(frozen=True)
class Undoing:
    words: str
    """They follow "It would pass"."""
    undo: Callable[[Image.Image], Image.Image | None]
    """None for a picture that cannot have this slip."""


def _swapped(picture: Image.Image) -> Image.Image | None:
    red, green, blue = picture.split()
    return None if red == blue else Image.merge("RGB", (blue, green, red))


def _stretched(picture: Image.Image) -> Image.Image | None:
    low, high = int(np.asarray(picture).min()), int(np.asarray(picture).max())
    if not 0 < high - low < 160:
        return None
    return picture.point([round((x - low) * 255 / (high - low)) for x in range(256)] * 3)


def _turned(degrees: int) -> Callable[[Image.Image], Image.Image]:
    return lambda picture: picture.rotate(degrees, expand=True)


SLIPS = {
    "channels": Undoing(
        "with its red and blue channels swapped: the client may send BGR for RGB", _swapped
    ),
    "scale": Undoing(
        "with its values stretched to 0 to 255: the client may use a wrong scale", _stretched
    ),
    "inverted": Undoing(
        "as a negative: the client may use a wrong scale, such as 8-bit values times 255",
        ImageOps.invert,
    ),
    "rotated-left": Undoing(
        "if rotated 90° clockwise: the client may lose its rotation", _turned(-90)
    ),
    "rotated-right": Undoing(
        "if rotated 90° anticlockwise: the client may lose its rotation", _turned(90)
    ),
    "upside-down": Undoing("if rotated 180°: the client may lose its rotation", _turned(180)),
}
