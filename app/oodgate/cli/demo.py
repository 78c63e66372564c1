"""A demo that needs no data download: handwritten digits are normal, and photographs are not."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from oodgate.errors import StoreError
from oodgate.imaging.corruptions import corrupt

_IMAGES = 450  # about a minute on two cores
_SIDE = 64


def write_demo(folder: Path) -> tuple[Path, list[Path]]:
    """Write a folder of normal images, and some samples that are not among them."""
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
        unseen = enumerate(order[_IMAGES : _IMAGES + 3], start=1)
        files = [save(digit(row), samples / f"normal-{number}.png") for number, row in unseen]
        files.append(samples / "outlier-noisy.png")
        files[-1].write_bytes(corrupt(files[-2].read_bytes(), "noise"))
        for name, photo in zip(("temple", "flower"), load_sample_images().images, strict=True):
            files.append(save(Image.fromarray(photo), samples / f"outlier-{name}.jpg"))
    except OSError as error:
        raise StoreError(f"cannot write the demo's images to {folder}: {error.strerror}") from error
    return normal, files
