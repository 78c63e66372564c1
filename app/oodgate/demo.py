"""A demo that needs no data download: handwritten digits are normal, and photographs are not."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from oodgate.corruptions import corrupt
from oodgate.errors import StoreError

_IMAGES = 450  # under a minute on two cores
_SIDE = 64


def write_demo(folder: Path) -> tuple[Path, Path]:
    """Write the normal images and some unseen samples. Returns their two folders."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.images))
    normal, samples = folder / "digits", folder / "samples"

    def save(image: Image.Image, path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
        return path

    def digit(row: int) -> Image.Image:
        ink = (255 - digits.images[row] * (255 / 16)).round().astype(np.uint8)
        return Image.fromarray(ink).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)

    try:
        for row in order[:_IMAGES]:
            save(digit(row), normal / str(digits.target[row]) / f"{row}.png")
        for number, row in enumerate(order[_IMAGES : _IMAGES + 3], start=1):
            last = save(digit(row), samples / f"normal-{number}.png")
        (samples / "outlier-noisy.png").write_bytes(corrupt(last.read_bytes(), "noise"))
        for name, photo in zip(("temple", "flower"), load_sample_images().images, strict=True):
            save(Image.fromarray(photo), samples / f"outlier-{name}.jpg")
    except OSError as error:
        raise StoreError(f"cannot write the demo's images to {folder}: {error.strerror}") from error
    return normal, samples
