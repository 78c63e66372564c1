"""The shape of input that suits a set of images, so that a long frame keeps its detail."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oodgate.errors import ImageError
from oodgate.imaging.decoding import decode
from oodgate.imaging.image_set import ImageSet

SAMPLE = 64
_NEARLY_SQUARE = 1.65  # 4:3 and 3:2 lose nothing by being stretched, and a square is quickest
_LONGEST = 3.0


def typical_shape(images: ImageSet) -> tuple[float, float]:
    """Height and width, as multiples of the shorter side, in steps of a half.

    It follows the upright images' geometric mean, so wide and tall ones together get a square.
    """
    logs = []
    for path in _evenly(images.paths):
        try:
            picture = decode(images.read(path), images.max_pixels, side=64)
        except ImageError:
            continue
        logs.append(math.log(picture.height / picture.width))
    tallness = float(np.mean(logs)) if logs else 0.0
    ratio = math.exp(abs(tallness))
    length = 1.0 if ratio < _NEARLY_SQUARE else min(_LONGEST, int(2 * ratio + 0.3) / 2)
    return (length, 1.0) if tallness > 0 else (1.0, length)


def _evenly(items: Sequence[Path]) -> Sequence[Path]:
    return items[:: math.ceil(len(items) / SAMPLE) or 1]
