"""HEIC, decoded in a short-lived process that can do little else.

The only HEIC decoder on PyPI without GPL code, pi-heif, is discontinued, and its libheif has known
ways to run an image's own code. So that library is never loaded into this process.
"""

import io
import os
import re
import struct
import subprocess
import sys
from importlib.util import find_spec

from PIL import Image

from oodgate.errors import EngineError, ImageError, ImageTooLargeError

BRANDS = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)", re.S)
READY = b"ready\n"  # what the child says before it reads the image
SIZE = struct.Struct("<II")  # the image's full width and height, which come before its picture
REFUSED, TOO_LARGE = 3, 4  # the child's exit statuses

_SECONDS = 60
_DECLARED = re.compile(rb"\0\0\0\x14ispe\0\0\0\0(.{8})", re.S)
_BYTES_A_PIXEL = 10
_INTERPRETER = 64 * 2**20
_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME", "SYSTEMROOT")  # and so no keys


def declared_pixels(data: bytes) -> int:
    """The size of the largest image that the file announces."""
    sizes = (struct.unpack(">II", found[1]) for found in _DECLARED.finditer(data))
    return max((width * height for width, height in sizes), default=0)


def memory_needed(data: bytes, max_pixels: int) -> int:
    pixels = declared_pixels(data)
    return _INTERPRETER + 3 * len(data) + (_BYTES_A_PIXEL * pixels if pixels <= max_pixels else 0)


def plugin() -> str:
    """pillow-heif is the maintained one, for those who accept its GPL code."""
    if found := next(filter(find_spec, ("pillow_heif", "pi_heif")), None):
        return found
    raise ImageError("the image is HEIC, which on this Python needs `pip install pillow-heif`")


def decode(data: bytes, max_pixels: int, side: int) -> Image.Image:
    plugin()
    command = [sys.executable, "-P", "-m", "oodgate.imaging.heif_child", str(max_pixels), str(side)]
    environment = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    environment |= {
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    try:
        child = subprocess.run(
            command, input=data, capture_output=True, env=environment, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ImageError(f"the HEIF image was not decoded in {_SECONDS} seconds") from None
    except OSError as error:
        raise EngineError(f"the HEIC decoder cannot start: {error}") from error
    if not child.stdout.startswith(READY):
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise EngineError(f"the HEIC decoder cannot start: {cause}")
    output = child.stdout.removeprefix(READY)
    if child.returncode in (REFUSED, TOO_LARGE):
        kind = ImageTooLargeError if child.returncode == TOO_LARGE else ImageError
        raise kind(output[:300].decode(errors="replace"))
    try:
        picture = Image.open(io.BytesIO(output[SIZE.size :]), formats=["PPM"]).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError):
        raise ImageError(
            f"the HEIF image is truncated or damaged: its decoder ended with {child.returncode}"
        ) from None
    picture.info["size"] = SIZE.unpack_from(output)
    return picture
