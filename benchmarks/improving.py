"""What labels gain, on real images: the first table of docs/improving.md.

Each seed calibrates, records some traffic as `serve --record` would, labels it, and learns. Both
versions are then tested on images that were never in that traffic.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from oodgate import Gate
from oodgate.calibrate import calibrate
from oodgate.calibrate.learning import learn
from oodgate.evaluation import evaluate
from oodgate.features.extraction import extract
from oodgate.imaging.image_set import ImageSet
from oodgate.records import ImageRecord, Records
from oodgate.records.entries import NewRecord, new_id, time_of
from pools import deal, shuffled
from tasks import TASKS

LABELLED = {"fruit": (200, 30), "flowers": (0, 20), "tiles": (0, 20)}  # normal images, and outliers


def record(records, gate, labels):
    images, _ = extract(gate.models, shuffled(labels))  # through the cache
    for path, scores in zip(images.paths, gate.detectors(images.outputs), strict=True):
        identity, verdict = new_id(time.time()), gate.judge.decide(scores, gate.alpha, gate.rule)
        fields = {"source": "detect", "request_id": None, "sampled": True, "reason": ""}
        new = ImageRecord(
            id=identity, time=time_of(identity), label=labels[path], verdict=verdict, **fields
        )
        records.add([NewRecord(new, path.read_bytes())])


def rates(gate, normal, outliers):
    summary = evaluate(gate, ImageSet("normal", normal), [ImageSet("x", outliers)]).summary
    return summary.false_alarms.overall.rate, summary.outliers["x"].rules[gate.rule].missed


def one_seed(pool, labelled, seed):
    dealt = deal(pool, seed)
    normal, outliers = dealt.calibration + dealt.normal, dealt.known + dealt.outliers
    given = ImageSet("given", list(dealt.given), classes=dealt.given)
    before = Gate(calibrate(given, seed=seed).calibration)
    labels = dict.fromkeys(normal[: labelled[0]], "normal") | dict.fromkeys(
        outliers[: labelled[1]], "outlier"
    )
    with tempfile.TemporaryDirectory() as scratch, Records(Path(scratch, "r"), True) as records:
        record(records, before, labels)
        after = Gate(learn(before, records).calibration, before.models)
    return [
        x
        for gate in (before, after)
        for x in rates(gate, normal[labelled[0] :], outliers[labelled[1] :])
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(LABELLED))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| task | false alarms, before | misses, before | false alarms, after | misses, after |")
    for name in options.tasks:
        pool, labelled = TASKS[name](options.data), LABELLED.get(name, (0, 20))
        found = 100 * np.array([one_seed(pool, labelled, seed) for seed in range(options.seeds)])
        cells = (f"{x.mean():.1f} ({x.min():.1f} to {x.max():.1f})" for x in found.T)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
