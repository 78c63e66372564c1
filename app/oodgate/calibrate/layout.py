"""Noticing a whole data set, with its tests and masks, where normal images were meant."""

import re
import shlex
from collections import defaultdict
from pathlib import Path

from oodgate.calibrate.stray_masks import mask_warnings
from oodgate.imaging.image_set import ImageSet
from oodgate.text import printable

_TRAINING = {"train", "training"}
_TESTING = {"test", "testing", "val", "valid", "validation", "test_public", "test_private"}
_MARKINGS = {"ground_truth", "groundtruth", "ground-truth", "gt", "masks", "annotations"}
_OUTLIERS = {"ood", "outliers", "anomalies"}
_SOUND = {"good", "normal", "ok"}
_TEXT = {".json", ".jsonl", ".xml", ".txt", ".csv", ".yaml", ".yml", ".md"}
_DEPTH = 3


def layout_warnings(images: ImageSet) -> list[str]:
    return _data_set_warnings(images) + mask_warnings(images)


def _role(name: str) -> str:
    """COCO's folders end in a year."""
    return re.sub(r"[_-]?\d{4}$", "", name.lower())


def _data_set_warnings(images: ImageSet) -> list[str]:
    root = images.root
    if root is None or images.classes is not None:
        return []
    inside: dict[Path, set[str]] = defaultdict(set)
    for folder in {path.parent for path in images.paths if path.suffix.lower() not in _TEXT}:
        parts = folder.relative_to(root).parts[:_DEPTH]
        for depth, part in enumerate(parts):
            inside[root.joinpath(*parts[:depth])].add(part)

    for folder in sorted(inside, key=lambda path: (len(path.parts), path)):
        names = sorted(inside[folder])
        training = [x for x in names if _role(x) in _TRAINING]
        suspect = _MARKINGS | _TESTING | _OUTLIERS if training else _MARKINGS - {"masks", "gt"}
        if others := [x for x in names if _role(x) in suspect]:
            warning = (
                f"{folder} looks like the root of a data set. The images in {' and '.join(others)} "
                "are learnt as normal too, with any outliers and masks among them."
            )
            if training:
                warning += f" You probably meant: {_command(folder, training[0], others, inside)}"
            return [printable(warning)]
    return []


def _command(folder: Path, training: str, others: list[str], inside: dict[Path, set[str]]) -> str:
    """Where a test folder has sound images beside others, those others are outliers."""
    outliers = [folder / name for name in others if name.lower() in _OUTLIERS]
    for test in (folder / name for name in others if name.lower() in _TESTING):
        if any(name.lower() in _SOUND for name in inside[test]):
            new = inside[test] - inside[folder / training]
            outliers += [test / name for name in sorted(new) if name.lower() not in _SOUND]
    words = ["oodgate", "calibrate", folder / training, *(["--ood", *outliers] if outliers else [])]
    return shlex.join(map(str, words))
