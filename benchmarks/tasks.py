"""The detection benchmark's tasks: which files of which public sets are normal, and which not.

A task's pool of images is fixed, so that their features are computed once. A seed deals the pool
out anew. docs/detection.md says where each folder under DATA comes from.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

KNOWN = 20  # outliers that are kept out of the test, for `calibrate --ood`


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


def cifar(data):
    root = data / "cifar10"
    test, outliers = sorted(root.glob("test/*/*")), sorted(root.glob("ood/cifar100/*"))
    scenes = some(root.glob("ood/scenes/*"), 200)
    return Pool(by_folder(sorted(root.glob("train/*/*"))), len(test), outliers, scenes, test)


def fruit(data):
    root = data / "fruit"
    test = sorted(root.glob("test/*/*"))
    vegetables, packages = (sorted(root.glob(f"ood/{x}/*")) for x in ("vegetables", "packages"))
    train = by_folder(sorted(root.glob("train/*/*")))
    return Pool(train, len(test) - 400, vegetables, packages, test, calibrating=400)


def flowers(data):
    root = data / "Final_RICEproject_ImageRecognition_flowers/flower_photos"
    normal = some(under(root, ["daisy", "dandelion", "roses", "sunflowers"]), 1200)
    return Pool(by_folder(normal), 300, some(under(root, ["tulips"]), 250 + KNOWN))


def solar_cells(data):
    root = data / "elpv-dataset/src/elpv_dataset/data"
    rows = [line.split() for line in (root / "labels.csv").read_text().splitlines()]
    sound, faulty = ([root / x[0] for x in rows if float(x[1]) == chance] for chance in (0, 1))
    return Pool(unlabelled(some(sound, 800)), 200, some(faulty, 200 + KNOWN))


def tiles(data):
    files = set((data / "Magnetic-tile-defect-datasets.").glob("MT_*/Imgs/*.jpg"))
    free = {path for path in files if path.parts[-3] == "MT_Free"}
    return Pool(unlabelled(some(free, 800)), 200, some(files - free, 200 + KNOWN))


def steel(data):
    """Four kinds of flaw in rolled steel are the classes, and a fifth is new."""
    root = data / "NEU-DET-Steel-Surface-Defect-Detection/IMAGES"
    kinds = ["crazing", "patches", "rolled-in_scale", "scratches"]
    normal = some([path for kind in kinds for path in root.glob(f"{kind}_*")], 700)
    return Pool(
        {path: path.stem.rpartition("_")[0] for path in normal},
        200,
        some(root.glob("inclusion_*"), 150 + KNOWN),
        some(root.glob("pitted_surface_*"), 100),
    )


def commutators(data):
    """Frames of 500 by about 1,250 px. A crack is marked by a label file that is not empty."""
    root = data / "KolektorSDD_Yolov8_Datasets/Datasets"
    frames = set(root.glob("images/*/*.jpg"))
    marks = {x: root / "labels" / x.parent.name / f"{x.stem}.txt" for x in frames}
    cracked = {x for x in frames if marks[x].stat().st_size}
    return Pool(unlabelled(sorted(frames - cracked)), 100, sorted(cracked))


def circuits(data):
    """Each board has a sound template and a copy with flaws. No board gives both."""
    boards = shuffled((data / "DeepPCB/PCBData").glob("*/*/*_test.jpg"), 2026)
    sound = [path.with_name(path.name.replace("_test", "_temp")) for path in boards[:600]]
    return Pool(unlabelled(sound), 200, boards[600 : 750 + KNOWN])


def waste(data):
    root = data / "Trash-Classification-/dataset-resized"
    normal = some(under(root, ["cardboard", "paper", "plastic"]), 800)
    metal, glass = (under(root, [kind]) for kind in ("metal", "glass"))
    return Pool(by_folder(normal), 200, some(metal, 150 + KNOWN), some(glass, 100))


def brain_scans(data):
    """The set repeats many files. Each counts once, so that no test image is a given one."""
    root = data / "BRAIN_TUMOR_APP/Training"
    healthy = {path.read_bytes(): path for path in sorted(under(root, ["notumor"]))}.values()
    meningioma, glioma = (under(root, [kind]) for kind in ("meningioma", "glioma"))
    return Pool(unlabelled(some(healthy, 700)), 200, some(meningioma, 170), some(glioma, 100))


TASKS: dict[str, Callable[[Path], Pool]] = {
    "cifar": cifar,
    "fruit": fruit,
    "flowers": flowers,
    "solar-cells": solar_cells,
    "tiles": tiles,
    "steel": steel,
    "commutators": commutators,
    "circuits": circuits,
    "waste": waste,
    "brain-scans": brain_scans,
}
HELD_BACK = ("waste", "brain-scans")  # no choice in the gate was made with these in view
