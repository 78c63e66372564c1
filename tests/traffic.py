"""Endless made-up traffic, as records. As a script, it runs docs/improving.md's ten rounds."""

import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from oodgate import Gate, Verdict
from oodgate.calibrate import calibrate, recalibrate
from oodgate.calibrate.learning import learn
from oodgate.errors import CalibrationError
from oodgate.imaging.image_set import ImageSet
from oodgate.records import ImageRecord, Records
from oodgate.records.entries import NewRecord, new_id, time_of
from support import SMALL_FUSED_ZOO, encode, write_zoo

_ticks = itertools.count()


def cloud(seed, kind="normal"):
    """Smooth random colour. An outlier is a little redder, and the `new` kind has finer detail."""
    side, tint = 7 if kind == "new" else 4, (32, -16, -16) if kind == "outlier" else 0
    pixels = np.random.default_rng(seed).normal(128, 36, (side, side, 3)) + tint
    return encode(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((32, 32)), "BMP")


def clouds(seeds, kind="normal"):
    return ImageSet.in_memory(kind, [cloud(seed, kind) for seed in seeds])


def first_gate(folder, seed=0, models=None, zoo=SMALL_FUSED_ZOO):
    images = clouds((seed, 0, number) for number in range(450))
    return Gate(
        calibrate(images, write_zoo(folder, zoo), split=True, keep_suspects=True).calibration,
        models,
    )


def entry(verdict=False, label=None, sampled=True, image=b"image", age=0, signature=b"", **fields):
    """A record, each later than the last. `verdict` may simply say whether it is flagged."""
    if not isinstance(verdict, Verdict):
        verdict = Verdict.of([], 0.01 if verdict else 0.5, 0.05, "bh", fields.pop("by", "0" * 12))
    identity = new_id(time.time() - age + next(_ticks) * 2e-6)
    fields = {"source": "detect", "request_id": None, "reason": ""} | fields
    record = ImageRecord(
        id=identity, time=time_of(identity), sampled=sampled, label=label, verdict=verdict, **fields
    )
    return NewRecord(record, image, signature)


def record(records, gate, images, label, sampled=True):
    """`label` may be a function of the verdict. Returns the ids."""
    new = [
        entry(verdict, label(verdict) if callable(label) else label, sampled, image)
        for image, verdict in zip(images, gate.detect_many(images), strict=True)
    ]
    records.add(new)
    return [x.record.id for x in new]


def flagged(gate, images):
    return np.mean([x.is_ood for x in gate.detect_each(images)])


HABITS = {
    "only the flagged": lambda turn, verdict: verdict.is_ood,
    "only the passed": lambda turn, verdict: not verdict.is_ood,
    "the flagged, and every third round all": lambda turn, verdict: verdict.is_ood or turn % 3 == 0,
}
CONTROL = "control: recalibrating on the passed"


def ten_rounds(gate, habit, location, seed=0, each=200):
    """The gate after ten rounds of traffic, labelling and learning, and how many made a version."""
    versions = 0
    with Records(location, create=True) as records:
        for turn in range(1, 11):
            kinds = ["outlier" if number % 25 == 0 else "normal" for number in range(each)]
            images = [cloud((seed, turn, number), kind) for number, kind in enumerate(kinds)]
            traffic = list(zip(images, kinds, gate.detect_many(images), strict=True))
            if habit == CONTROL:
                passed = [x for x, kind, y in traffic if kind == "normal" and not y.is_ood]
                new = recalibrate(gate, ImageSet.in_memory("passed", passed))
            else:
                records.add(
                    [
                        entry(y, kind if HABITS[habit](turn, y) else None, image=x)
                        for x, kind, y in traffic
                    ]
                )
                try:
                    new = learn(gate, records)
                except CalibrationError:  # too few labels
                    continue
            gate, versions = Gate(new.calibration, gate.models), versions + 1
    return gate, versions


def main(seeds=range(5)):
    results, models = {}, None
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            start = first_gate(Path(scratch), seed, models)
            models, ends = start.models, {"the first version": start}
            for number, habit in enumerate([*HABITS, CONTROL]):
                ends[habit], _ = ten_rounds(start, habit, Path(scratch, f"{number}.sqlite"), seed)
            normal, outliers = (
                clouds((seed, 11, x) for x in range(1000)),
                clouds(((seed, 12, x) for x in range(100)), "outlier"),
            )
            for name, gate in ends.items():
                results.setdefault(name, []).append(
                    (flagged(gate, normal), 1 - flagged(gate, outliers))
                )
    for name, rates in results.items():
        alarms, misses = 100 * np.array(rates).T
        spread = f"{alarms.min():.1f} to {alarms.max():.1f}"
        print(f"| {name} | {alarms.mean():.1f} ({spread}) | {misses.mean():.0f} |")


if __name__ == "__main__":
    main()
