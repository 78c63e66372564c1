"""Where the sets' own authors say that the flaws are, and how well the gate's regions agree."""

import json

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from sklearn.metrics import roc_auc_score

_SIDE = 256  # at which heatmaps and masks are compared
_UP_TO = 0.3


def _drawn(path, polygons):
    with Image.open(path) as image:
        pen = ImageDraw.Draw(mask := Image.new("L", image.size))
    for points in polygons(*mask.size):
        pen.polygon([tuple(x) for x in points], 255, 255)
    return mask


def tiles(path):
    return Image.open(path.with_suffix(".png")).convert("L")


def circuits(path):
    name = path.name.replace("_test.jpg", ".txt")
    boxes = np.loadtxt(path.parent.with_name(f"{path.parent.name}_not") / name, ndmin=2)
    return _drawn(path, lambda *_: boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2))


def commutators(path):
    lines = (path.parents[2] / "labels" / path.parent.name / f"{path.stem}.txt").read_text()
    shares = [np.array(x.split()[1:], float).reshape(-1, 2) for x in lines.splitlines()]
    return _drawn(path, lambda *size: [x * size for x in shares if len(x) > 1])


def ball_screws(path):
    shapes = json.loads((path.parents[1] / "label" / f"{path.stem}.json").read_text())["shapes"]
    return _drawn(path, lambda *_: [x["points"] for x in shapes])


MASKS = {x.__name__.replace("_", "-"): x for x in (tiles, circuits, commutators, ball_screws)}


def marks_of(mask):
    """A box around each flaw, as a reviewer would drag one."""
    flaws = ndimage.find_objects(ndimage.label(np.asarray(mask) > 127, np.ones((3, 3)))[0])
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in flaws[:50]]
    return [np.divide(box, mask.size * 2).tolist() for box in boxes]


def agreement(verdicts, masks):
    """Of flawed images. The baseline is each first box laid on the next flagged image instead."""
    flagged = [(x.explanation, y) for x, y in zip(verdicts, masks, strict=True) if x.is_ood]
    boxes = [np.divide(x.regions[0].box, x.size * 2) if x.regions else None for x, _ in flagged]
    marks = [mask for _, mask in flagged]

    def touching(marks):
        return sum(
            box is not None and np.max(mask.crop(tuple(box * (mask.size * 2)))) > 127
            for box, mask in zip(boxes, marks, strict=True)
        )

    return {
        "flagged": len(flagged),
        "boxed": sum(x is not None for x in boxes),
        "touching": int(touching(marks)),
        "touching by chance": int(touching(marks[1:] + marks[:1])),
        "box areas": [np.prod(x[2:] - x[:2]) for x in boxes if x is not None],
    } | by_pixel([x.explanation.heatmap.values for x in verdicts], masks)


def by_pixel(maps, masks):
    """AUPRO is the area under the ROC curve up to 30%, with every flaw of the same weight."""
    heat, truth = (
        np.array([x.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR) for x in pictures])
        for pictures in ([Image.fromarray(np.float32(x)) for x in maps], masks)
    )
    within_an_image = np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)])
    flaws = ndimage.label(truth > 127, within_an_image)[0].ravel()
    heat, weights = heat.ravel(), 1 / np.bincount(flaws)[flaws]
    standardised = roc_auc_score(flaws > 0, heat, sample_weight=weights, max_fpr=_UP_TO)
    by_chance = _UP_TO / 2  # scikit-learn scales the area so that this is a half
    return {
        "pixel AUROC": roc_auc_score(flaws > 0, heat),
        "AUPRO": by_chance + (2 * standardised - 1) * (1 - by_chance),
    }
