"""Noticing a data set's masks among its images, where they would be learnt as normal."""

import contextlib
import re
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np

from oodgate.errors import ImageError
from oodgate.imaging.decoding import decode
from oodgate.imaging.image_set import ImageSet
from oodgate.text import count, printable

_SURELY = re.compile(r"segmentation_?(class|object|mask)\w*|trimaps|gtfine|\w+[_-]masks", re.I)
_PERHAPS = re.compile(r"masks?|gt|labels?|segs?|segmentations?|alpha|mattes?", re.I)
_PHOTOS = re.compile(r"(jpeg)?im(age|g)s?", re.I)
_SUFFIX = re.compile(r".+?([_.-](?:mask|gt|seg|segmentation|label))([_-]?\d+)?(\.\w+)", re.I)
_PICTURES = re.compile(r"\.(png|bmp|gif|tiff?|jpe?g|p[bgp]m|webp)", re.I)
_COLOURS, _FLAT = 8, 0.9  # so few colours fill this share of a mask


def _is_picture(path: Path) -> bool:
    """By its name, for a warning that must not read every file."""
    return bool(_PICTURES.fullmatch(path.suffix))


def mask_warnings(images: ImageSet) -> list[str]:
    found = defaultdict[str, list[Path]](list)
    folders = {path: Path(images.short_name(path)).parts[:-1] for path in images.paths}
    beside_photos = any(_PHOTOS.fullmatch(x) for parts in set(folders.values()) for x in parts)
    for path in filter(_is_picture, images.paths):
        if named := [x for x in folders[path] if _SURELY.fullmatch(x) or _PERHAPS.fullmatch(x)]:
            found[named[0]].append(path)
        elif ending := _SUFFIX.fullmatch(path.name):
            found[f"*{ending[1]}{'*' * bool(ending[2])}{ending[3]}"].append(path)
    # A class may be called "masks" too.
    masks = {
        glob: paths
        for glob, paths in found.items()
        if not _PERHAPS.fullmatch(glob) or beside_photos or _is_flat(images, paths[0])
    }
    if not 0 < (total := sum(map(len, masks.values()))) < len(images):
        return []
    example = images.short_name(next(iter(masks.values()))[0])
    flags = shlex.join(word for glob in masks for word in ("--exclude", glob))
    return [
        printable(
            f"{images.name} seems to hold {count(total, 'mask')} beside its images, such as "
            f"{example}. They count as normal images unless you give: {flags}"
        )
    ]


def _is_flat(images: ImageSet, path: Path) -> bool:
    with contextlib.suppress(ImageError):
        levels = np.asarray(decode(images.read(path), images.max_pixels).convert("L"))
        return bool(np.sort(np.bincount(levels.ravel()))[-_COLOURS:].sum() >= _FLAT * levels.size)
    return False
