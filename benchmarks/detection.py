"""Detection figures for docs/detection.md, as Markdown tables: means over seeded calibrations.

DATA holds train/<class>/, test/<class>/ and ood/<name>/. Features are cached, so only the first
seed is slow. The comparison with pytorch-ood needs the `dev` extra.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from pytorch_ood.detector import KNN

from oodgate import Gate, Runtime
from oodgate.calibrate import calibrate
from oodgate.evaluation import evaluate
from oodgate.features.extraction import extract
from oodgate.gate.selection import Selector
from oodgate.imaging.corruptions import corrupt
from oodgate.imaging.folders import find_files
from oodgate.scores.knn import suitable_k
from oodgate.stats.metrics import auroc, fpr95


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--zoo", default="default")
    parser.add_argument("--precision")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--no-labels", action="store_true")
    parser.add_argument(
        "--corrupt", metavar="KIND:N", help="add N corrupted test images as an outlier set"
    )
    parser.add_argument(
        "--calibrate-on-test", type=int, metavar="N", help="draw N calibration images from test/"
    )
    parser.add_argument(
        "--classes", nargs="+", help="only these classes are normal; each other one is outliers"
    )
    return parser.parse_args()


def linked(files, folder):
    for file in files:
        link = folder / file.parent.name / file.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.resolve())
    return folder


def lay_out(options, seed, scratch):
    """The folders of one run: reference, calibration (or None), normal test images, outliers."""
    train, test = (find_files(options.data / name) for name in ("train", "test"))
    if options.classes:
        outliers = sorted({x.parent for x in test if x.parent.name not in options.classes})
        train, test = ([x for x in xs if x.parent.name in options.classes] for xs in (train, test))
    else:
        outliers = sorted(x for x in (options.data / "ood").iterdir() if x.is_dir())

    if options.corrupt:
        kind, count = options.corrupt.split(":")
        (folder := scratch / kind).mkdir()
        for row in np.random.default_rng(0).choice(len(test), int(count), replace=False):
            (folder / f"{row}.png").write_bytes(corrupt(test[row].read_bytes(), kind))
        outliers.append(folder)

    held_out = None
    if count := options.calibrate_on_test:
        test = [test[row] for row in np.random.default_rng(seed).permutation(len(test))]
        held_out, test = linked(test[:count], scratch / "held-out"), test[count:]
    return linked(train, scratch / "train"), held_out, linked(test, scratch / "test"), outliers


def peer_knn(gate, train, normal, outliers):
    """pytorch-ood's KNN at its k and at ours, on the same backbone and reference images."""
    images, _ = extract(gate.models, find_files(train))
    used = [i for i, x in enumerate(images.hashes) if x in gate.calibration.reference_hashes]
    key = f"{next(iter(gate.models.zoo.models))}/features"
    found = {}
    for k in (50, suitable_k(len(used))):
        knn = KNN(None, k=k).fit_features(
            torch.tensor(images.outputs[key][used]), torch.zeros(len(used))
        )
        found[f"pytorch-ood KNN, k = {k}"] = [
            knn.predict_features(torch.tensor(x[key])).numpy() for x in (normal, outliers)
        ]
    return found


def nested_scores(gate, normal, outliers):
    """Energy in the dimension that the silhouette picks for both sets, and in the widest."""
    rows = np.concatenate([gate.scoring(normal), gate.scoring(outliers)])
    _, selection = Selector(gate.calibration, "energy").select(list(rows), gate.alpha)
    names = [name for name, *_ in gate.calibration.manifest.zoo.columns]
    full = rows[:, names.index(f"{selection.model}#energy-{max(selection.silhouettes)}")]
    cut = [len(next(iter(normal.values())))]
    return selection.dimension, np.split(np.array(selection.scores), cut), np.split(full, cut)


def main():
    options = parse_arguments()
    cells, false_alarms = defaultdict(lambda: defaultdict(list)), defaultdict(list)
    shares, missed, dimensions = defaultdict(list), defaultdict(list), defaultdict(list)
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            train, held_out, test, outliers = lay_out(options, seed, Path(scratch))
            built = calibrate(
                train,
                options.zoo,
                calibration_images=held_out,
                seed=seed,
                labels=not options.no_labels,
                runtime=Runtime(precision=options.precision),
            )
            gate = Gate(built.calibration)
            summary = evaluate(gate, test, outliers).summary
            manifest = gate.calibration.manifest
            for name, weight in manifest.weights.items():
                shares[name].append(weight / len(manifest.weights))
            for name, x in (summary.false_alarms.rules | summary.false_alarms.detectors).items():
                false_alarms[name].append(x.rate)

            normal = extract(gate.models, find_files(test))[0].outputs
            for folder, (name, found) in zip(outliers, summary.outliers.items(), strict=True):
                missed[name].append(found.rules[gate.rule].missed)
                for row, x in (found.rules | found.detectors).items():
                    cells[row][name].append((x.auroc, x.fpr95))
                outside = extract(gate.models, find_files(folder))[0].outputs
                others = peer_knn(gate, train, normal, outside)
                if manifest.zoo.nested_model:
                    dimension, chosen, full = nested_scores(gate, normal, outside)
                    dimensions[name].append(dimension)
                    others |= {"energy, by silhouette": chosen, "energy, full vector": full}
                for row, pair in others.items():
                    cells[row][name].append((auroc(*pair), fpr95(*pair)))

    def percent(values):
        return f"{100 * np.mean(values):.1f}" if values else ""

    print("| AUROC / FPR95 | weight | false alarms |", " | ".join(missed), "|")
    print("| --- " * (3 + len(missed)) + "|")
    for row, sets in cells.items():
        pairs = (" / ".join(map(percent, zip(*x, strict=True))) for x in sets.values())
        print(f"| {row} | {percent(shares[row])} | {percent(false_alarms[row])} |", end=" ")
        print(" | ".join(pairs), "|")
    print("\nFalse alarms by seed:", ", ".join(percent([x]) for x in false_alarms[gate.rule]))
    print("Missed at alpha:", ", ".join(f"{name} {percent(x)}" for name, x in missed.items()))
    print("Dimensions chosen:", dict(dimensions))
    print(
        f"{manifest.reference_images} reference, {manifest.calibration_images} calibration images"
    )


if __name__ == "__main__":
    main()
