"""The process behind `heif.decode`: a HEIC file in, and its size and a small PPM file out."""

import io
import sys
from importlib import import_module

from PIL import Image

from oodgate.errors import ImageError, ImageTooLargeError
from oodgate.imaging.decoding import as_seen, check_size
from oodgate.imaging.heif import READY, REFUSED, SIZE, TOO_LARGE, plugin


def confine() -> None:
    """From here on the process can open no file and no socket, and leaves no core dump."""
    if sys.platform != "win32":
        import resource

        for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE, resource.RLIMIT_CORE):
            resource.setrlimit(limit, (0, 0))


def main(max_pixels: int, side: int) -> int:
    decoder = import_module(plugin())
    decoder.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.init()
    Image.MAX_IMAGE_PIXELS = None
    confine()
    sys.stdout.buffer.write(READY)
    sys.stdout.flush()
    try:
        image = Image.open(io.BytesIO(sys.stdin.buffer.read()), formats=["HEIF"])
        check_size(image, max_pixels)
        (picture := as_seen(image, side)).save(result := io.BytesIO(), "PPM")
    except ImageError as error:
        print(error, end="")
        return TOO_LARGE if isinstance(error, ImageTooLargeError) else REFUSED
    sys.stdout.buffer.write(SIZE.pack(*picture.info["size"]) + result.getvalue())
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
