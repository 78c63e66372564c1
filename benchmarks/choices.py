"""Judges fusions of a zoo's detectors, leaving out one set at a time. It takes seconds.

It reads the scores that `detection.py` wrote for the development tasks, so to try a new score, add
it to a copy of the preset and run that with --zoo. Normal test images set the scale.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

from oodgate.scores.fused import Fused
from oodgate.stats.metrics import fpr95
from results import chosen_without, is_labelled, paired, read
from tasks import DEVELOPMENT


def members(cut):
    """The first model's detectors by their short names: their normal scores, and the outliers'."""
    model = next(iter(cut["scores"])).partition("/")[0] + "/"
    return {x.removeprefix(model): y for x, y in cut["scores"].items() if x.startswith(model)}


def missed(cut, names, consensus=()):
    found, fused = members(cut), Fused(consensus=consensus, consensus_weight=3 * len(names))
    normal, outliers = (np.column_stack([found[x][side] for x in names]) for side in (0, 1))
    score = fused.load(fused.fit_weighted(normal, np.ones(len(names)), names))
    return fpr95(score(normal), score(outliers))


def judge(tasks):
    def on_all(*choice):
        return {task: [missed(cut, *choice) for cut in cuts] for task, cuts in tasks.items()}

    names = tuple(x for x in members(next(iter(tasks.values()))[0]) if x != "fused")
    subsets = [x for size in range(len(names)) for x in itertools.combinations(names, size + 1)]
    candidates = {f"soft maximum of {', '.join(x)}": on_all(x) for x in subsets}
    candidates |= {f"all, and the consensus of {', '.join(x)}": on_all(names, x) for x in subsets}
    preset = {
        task: [fpr95(*map(np.array, members(x)["fused"])) for x in cuts]
        for task, cuts in tasks.items()
    }
    rows = {
        "the zoo's fused score": preset,
        "chosen on the other sets": {
            x: candidates[chosen_without(x, candidates)][x] for x in tasks
        },
        "soft maximum of all": on_all(names),
        **{f"{name} alone": on_all((name,)) for name in names},
    }
    for name, row in rows.items():
        mean = 100 * np.mean([np.mean(x) for x in row.values()])
        print(f"| {name} | {mean:.1f} | {'' if row is preset else paired(row, preset)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("detection-results/default"))
    tasks = {x: y for x, y in read(parser.parse_args().results)["gate"].items() if x in DEVELOPMENT}
    for labelled in (True, False):
        own = {task: cuts for task, cuts in tasks.items() if is_labelled(cuts[0]) == labelled}
        print(f"\n| {len(own)} tasks with{'' if labelled else 'out'} labels | FPR95 | to ours |")
        print("| --- | --- | --- |")
        judge(own)


if __name__ == "__main__":
    main()
