"""A task's pool of images, and how a seed cuts it into given and tested ones.

The pool is fixed, so that its features are computed once.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

KNOWN = 20  # outliers that are kept out of the test, for `calibrate --ood`
NORMAL, TESTED, OUTLIERS = 550, 150, 120 + KNOWN  # the usual sizes of a pool


@dataclass(frozen=True)
class Pool:
    normal: dict[Path, str]
    """Each image's class, which is empty if the task has no labels."""
    tested: int
    """How many of them are test images."""
    outliers: list[Path]
    other: list[Path] = field(default_factory=list)
    """Outliers of another kind, of which the gate is never shown any."""
    traffic: list[Path] = field(default_factory=list)
    """The authors' own test set, if they made one. The test images then come from it."""
    calibrating: int = 0
    """How many images of `traffic` are given as --calibration-images."""


@dataclass(frozen=True)
class Deal:
    given: dict[Path, str]
    calibration: list[Path]
    normal: list[Path]
    outliers: list[Path]
    known: list[Path]
    other: list[Path]


def deal(pool: Pool, seed: int) -> Deal:
    normal, outliers = (shuffled(x, seed) for x in (pool.traffic or pool.normal, pool.outliers))
    tested, rest = normal[: pool.tested], normal[pool.tested :]
    given = pool.normal if pool.traffic else {path: pool.normal[path] for path in rest}
    return Deal(
        given, rest[: pool.calibrating], tested, outliers[KNOWN:], outliers[:KNOWN], pool.other
    )


def shuffled(paths, seed=0):
    paths = sorted(paths)
    return [paths[row] for row in np.random.default_rng(seed).permutation(len(paths))]


def some(paths, count):
    return shuffled(paths, 2026)[:count]


def by_folder(paths):
    return {path: path.parent.name for path in paths}


def unlabelled(paths):
    return dict.fromkeys(paths, "")


def under(root, folders, pattern="*.jpg"):
    return [path for folder in folders for path in (root / folder).glob(pattern)]


def distinct(paths, count, besides=()):
    """Like `some`, but no file repeats another, nor one of `besides`."""
    seen = {hashlib.sha256(path.read_bytes()).digest() for path in besides}
    kept = []
    for path in shuffled(paths, 2026):
        digest = hashlib.sha256(path.read_bytes()).digest()
        if digest not in seen:
            seen.add(digest)
            kept.append(path)
        if len(kept) == count:
            break
    return kept


def usual_pool(label, normal, outliers, tested=TESTED):
    normal = distinct(normal, NORMAL)
    return Pool(label(normal), tested, distinct(outliers, OUTLIERS, normal))


def folders(root):
    return sorted((path.name for path in root.iterdir() if path.is_dir()), key=str.lower)
