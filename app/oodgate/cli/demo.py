"""A demo that needs no data download: handwritten digits are normal, and photographs are not."""

import secrets
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from oodgate.errors import StoreError
from oodgate.imaging.corruptions import corrupt

_IMAGES = 450  # about a minute on two cores
_TRAFFIC = 200  # of which every eighth lies on its side: an outlier that the gate often misses
_SIDE = 64


def write_demo(folder: Path) -> tuple[Path, list[Path]]:
    """Write a folder of normal images, and some samples and traffic that are not among them."""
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
        for number, row in enumerate(order[-_TRAFFIC:]):
            image = digit(row)
            if number % 8 == 0:
                image = image.transpose(Image.Transpose.ROTATE_90)
            save(image, folder / "traffic" / f"{number:03}.png")
    except OSError as error:
        raise StoreError(f"cannot write the demo's images to {folder}: {error.strerror}") from error
    return normal, files


def admin_key(file: Path) -> str:
    """A random one, which lasts as long as the demo's folder."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600)
        if not file.read_text().strip():
            file.write_text(f"{secrets.token_urlsafe(18)}\n")
        return file.read_text().strip()
    except OSError as error:
        raise StoreError(f"cannot write the demo's key to {file}: {error.strerror}") from error
