"""From a map of how unusual each patch is to a few boxes around the flaws.

A region starts at a patch above the `high` level, and takes in the patches around it that are above
the `low` one. Regions that touch are one. So a large foreign object gets one box, though only some
of its patches stand out.
"""

import itertools
import math

import numpy as np

from oodgate.arrays import Floats
from oodgate.verdict import Region

_MOST = 10

_Cell = tuple[int, int]
_Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in patches. The last two lie just outside it."""


def find_regions(values: Floats, low: float, high: float, size: tuple[int, int]) -> list[Region]:
    """`values` is (rows, columns), over an image of (width, height). The most unusual is first."""
    unusual = {(x, y) for y, x in np.argwhere(values > min(low, high)).tolist()}
    boxes: list[_Box] = []
    for y, x in np.argwhere(values > high).tolist():
        if (x, y) in unusual:
            box = _around(_take_connected((x, y), unusual))
            while touching := [other for other in boxes if _touch(box, other)]:
                boxes = [other for other in boxes if other not in touching]
                box = _joined([box, *touching])
            boxes.append(box)
    found = [_in_pixels(box, values, size) for box in boxes]
    return sorted(found, key=lambda region: -region.score)[:_MOST]


def _take_connected(start: _Cell, cells: set[_Cell]) -> list[_Cell]:
    cells.remove(start)
    found = [start]
    for x, y in found:
        near = cells.intersection(itertools.product((x - 1, x, x + 1), (y - 1, y, y + 1)))
        cells -= near
        found.extend(near)
    return found


def _around(cells: list[_Cell]) -> _Box:
    return _joined([(x, y, x + 1, y + 1) for x, y in cells])


def _joined(boxes: list[_Box]) -> _Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _touch(a: _Box, b: _Box) -> bool:
    return a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3]


def _in_pixels(box: _Box, values: Floats, size: tuple[int, int]) -> Region:
    (left, top, right, bottom), (width, height), (rows, columns) = box, size, values.shape
    return Region(
        box=(
            left * width // columns,
            top * height // rows,
            math.ceil(right * width / columns),
            math.ceil(bottom * height / rows),
        ),
        score=round(float(values[top:bottom, left:right].max()), 4),
    )
