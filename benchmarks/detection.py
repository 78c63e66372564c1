"""The detection figures of docs/detection.md, as Markdown tables.

Features are cached, so only a task's first seed runs the models on most images. Each task's figures
are also written to --results, where --resume finds them. The peers need the `benchmarks` extra.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
from pytorch_ood.detector import KNN

from oodgate import Gate, Runtime
from oodgate.calibrate import calibrate
from oodgate.evaluation import evaluate
from oodgate.features.extraction import extract
from oodgate.imaging.image_set import ImageSet
from oodgate.stats.metrics import fpr95
from tasks import HELD_BACK, TASKS, deal

CORRUPTED = 30
LOADED = {}  # the last gate's models, which the next can usually share
COLUMNS = {
    "false alarms": "false alarms",
    "gate": "**the gate**",
    "best": "its best detector",
    "knn 50": "KNN, k = 50",
    "knn 1": "KNN, k = 1",
    "patchcore": "PatchCore",
    "blur": "blur",
    "noise": "noise",
}
KNOWN_COLUMNS = {
    "known false alarms": "false alarms",
    "gate": "none known",
    "known": "**20 known**",
    "other": "another kind, none known",
    "known other": "the same, 20 known",
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--zoo", default="default")
    parser.add_argument("--precision")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=Path("detection-results"))
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--no-known", action="store_true", help="skip the runs with --ood")
    parser.add_argument("--no-patchcore", action="store_true")
    return parser.parse_args()


def gate_for(dealt, options, seed, known=False):
    made = calibrate(
        ImageSet("given", list(dealt.given), classes=dealt.given),
        options.zoo,
        runtime=Runtime(precision=options.precision),
        calibration_images=ImageSet("traffic", dealt.calibration) if dealt.calibration else None,
        ood=[ImageSet("known", dealt.known)] if known else [],
        seed=seed,
    )
    key = repr(made.calibration.manifest.backbones)
    gate = Gate(made.calibration, LOADED.get(key))
    LOADED.clear()
    LOADED[key] = gate.models
    return gate


def measure(gate, dealt, corruptions=()):
    normal = ImageSet("normal", dealt.normal)
    sets = [ImageSet("gate", dealt.outliers), ImageSet("other", dealt.other)]
    sets += [normal.only(dealt.normal[:CORRUPTED]).corrupted(kind) for kind in corruptions]
    summary = evaluate(gate, normal, [x for x in sets if x]).summary
    found = {name: x.rules[gate.rule].fpr95 for name, x in summary.outliers.items()}
    return summary, found | {"false alarms": summary.false_alarms.overall.rate}


def peer_knn(gate, dealt):
    """pytorch-ood's KNN on the gate's first backbone. It needs no split, so it fits on all."""
    key = f"{next(iter(gate.models.zoo.models))}/features"
    given, *tested = (
        torch.tensor(extract(gate.models, list(paths))[0].outputs[key])
        for paths in (dealt.given, dealt.normal, dealt.outliers)
    )
    peers = {k: KNN(None, k=k).fit_features(given, torch.zeros(len(given))) for k in (50, 1)}
    return {
        f"knn {k}": fpr95(*(peer.predict_features(x).numpy() for x in tested))
        for k, peer in peers.items()
    }


def one_seed(pool, options, seed):
    dealt = deal(pool, seed)
    gate = gate_for(dealt, options, seed)
    summary, found = measure(gate, dealt, ("blur", "noise"))
    found |= peer_knn(gate, dealt)
    for name, x in summary.outliers["gate"].detectors.items():
        if not gate.calibration.manifest.zoo.members(name):
            found[f"detector {name}"] = x.fpr95
    for rule, x in summary.outliers["gate"].rules.items():
        found |= {f"rule {rule}": x.missed, f"alarms {rule}": summary.false_alarms.rules[rule].rate}
    if not options.no_known:
        _, taught = measure(gate_for(dealt, options, seed, known=True), dealt)
        found |= {f"known {name}".removesuffix(" gate"): x for name, x in taught.items()}
    return found


def patchcore(pool, seeds):
    from baselines.patchcore import PatchCore

    peer, deals = PatchCore(), [deal(pool, seed) for seed in range(seeds)]
    return [
        fpr95(*peer.scores(list(x.given), [x.normal, x.outliers], seed))
        for seed, x in enumerate(deals)
    ]


def one_task(name, options):
    """Its figures, as means over the seeds."""

    def kept(method, work):
        file = options.results / f"{method}-{name}.json"
        if not (options.resume and file.exists()):
            file.write_text(json.dumps(work()))
        return json.loads(file.read_text())

    pool, seeds = TASKS[name](options.data), range(options.seeds)
    method = "-".join(filter(None, [Path(options.zoo).stem, options.precision]))
    runs = kept(method, lambda: [one_seed(pool, options, x) for x in seeds])
    means = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
    if not (options.no_patchcore or any(pool.normal.values())):
        means["patchcore"] = np.mean(kept("patchcore", lambda: patchcore(pool, options.seeds)))
    means["best"], best = min((x, key) for key, x in means.items() if key.startswith("detector "))
    print(f"{name}: {100 * means['gate']:.1f}; the best {best}", file=sys.stderr)
    return means


def cell(rows, key):
    """A mean is given only if every task has the figure."""
    return f"{100 * np.mean([x[key] for x in rows]):.1f}" if all(key in x for x in rows) else ""


def print_table(columns, rows):
    print("| task |", " | ".join(columns.values()), "|")
    print("| --- " * (1 + len(columns)) + "|")
    for name, tasks in rows.items():
        if tasks:
            print(f"| {name} |", " | ".join(cell(tasks, key) for key in columns), "|")
    print()


def main():
    options = parse_arguments()
    options.results.mkdir(parents=True, exist_ok=True)
    found = {name: one_task(name, options) for name in options.tasks}
    seen = {name: x for name, x in found.items() if name not in HELD_BACK}
    rows = {name: [x] for name, x in seen.items()} | {"**mean**": list(seen.values())}
    rows |= {f"{name}, held back": [found[name]] for name in HELD_BACK if name in found}
    rows["**mean of all**"] = everything = list(found.values())
    print_table(COLUMNS, rows)
    if not options.no_known:
        print_table(KNOWN_COLUMNS, rows)
    print("| rule | false alarms | missed |\n| --- | --- | --- |")
    for rule in (key.removeprefix("rule ") for key in everything[0] if key.startswith("rule ")):
        alarms, missed = (cell(everything, f"{kind} {rule}") for kind in ("alarms", "rule"))
        print(f"| `{rule}` | {alarms} | {missed} |")


if __name__ == "__main__":
    main()
