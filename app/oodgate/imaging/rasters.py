"""From a reader's values to a picture that the rest of decoding can take."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from oodgate.arrays import Array, in_chunks
from oodgate.imaging.depth import DeepRange
from oodgate.imaging.flattening import levels_up_to
from oodgate.imaging.mask import Mask
from oodgate.imaging.readers.raster import Raster

_ROWS = 64  # that are held as floats at once
_UPRIGHT: dict[int, Callable[[Array], Array]] = {
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90,
}


def upright_values(raster: Raster) -> Array:
    """(height, width, channels)."""
    values = np.atleast_3d(raster.read())
    return np.asarray(_UPRIGHT.get(raster.orientation, np.asarray)(values))


def picture_of(raster: Raster, span: DeepRange | None, mask: Mask | None) -> Image.Image:
    """Deep grey stays deep. Pillow has no mode for deep colour, so that becomes 8 bits here."""
    values = upright_values(raster)
    colours, alpha = np.split(values, [3 if values.shape[-1] > 2 else 1], axis=-1)
    if raster.deep_mode and values.shape[-1] == 1:
        with np.errstate(over="ignore"):
            kind = np.uint16 if values.dtype == np.uint16 else np.float32
            grey = Image.fromarray(np.ascontiguousarray(values[..., 0], kind))
        image = grey.convert("I") if raster.deep_mode == "I" else grey
    else:
        shown = _in_8_bits(colours, span if raster.deep_mode else None, mask)
        if alpha.size:
            shown = np.dstack([shown, _in_8_bits(alpha, None, None)])
        mode = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[shown.shape[-1]]
        stored = mode.replace("A", "a") if raster.premultiplied else mode
        size = shown.shape[1], shown.shape[0]
        image = Image.frombytes(stored, size, np.ascontiguousarray(shown).data).convert(mode)
    if raster.profile and not (span and raster.deep_mode):
        image.info["icc_profile"] = raster.profile
    return image


def _in_8_bits(values: Array, span: DeepRange | None, mask: Mask | None) -> Array:
    if values.dtype == np.uint8:
        return values
    levels: Callable[[Array], Array]
    if span:
        levels = span.shown
    elif values.dtype == np.uint16:
        levels = levels_up_to(65535, floats=False)
    else:  # the highest value sets the scale
        seen = np.asarray(mask.covering(values.shape[1::-1])) == 0 if mask else True
        counted = np.atleast_3d(seen) & ~np.isnan(values)
        levels = levels_up_to(float(values.max(initial=0, where=counted)), values.dtype.kind == "f")
    shown = np.empty((*values.shape[:2], 3 if span else values.shape[2]), np.uint8)
    for rows in in_chunks(len(values), _ROWS):
        shown[rows] = levels(values[rows].astype(float)).clip(0, 255)
    return shown
