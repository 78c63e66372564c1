"""The tables of docs/detection.md, from what `detection.py` wrote."""

import argparse
from pathlib import Path

import numpy as np

from oodgate.stats.rules import RULES
from results import chosen_without, is_labelled, paired, read
from tasks import DEVELOPMENT, FIRST_TEN, PUT_ASIDE

PLAIN = "KNN, k = 1"
ALARMS, AT_ALPHA = "alarms calibrated-bh", "missed calibrated-bh"


def column(runs, run, key="missed"):
    """Cuts by task."""
    return {
        task: [x[key] for x in cuts] for task, cuts in runs.get(run, {}).items() if key in cuts[0]
    }


def best_settings(runs, kinds):
    """pytorch-ood in the setting that is best on the other development sets of the task's kind."""
    found = {}
    for own in kinds.values():
        tried = {x: y for x, y in runs["pytorch-ood"].items() if x in own}
        for task, cuts in tried.items():
            seen = {"run": {x: y for x, y in tried.items() if x in DEVELOPMENT}}
            best = chosen_without(task, {key: column(seen, "run", key) for key in cuts[0]})
            found[task] = [x[best] for x in cuts]
    return found


def print_table(columns, groups):
    """Each task of each group, and then its mean where every one of them has the figure."""

    def row(name, tasks):
        cells = (
            f"{100 * np.mean([np.mean(x[task]) for task in tasks]):.1f}"
            if set(tasks) <= x.keys()
            else ""
            for x in columns.values()
        )
        print(f"| {name} |", " | ".join(cells), "|")

    print("\n| task |", " | ".join(columns), "|\n" + "| --- " * (1 + len(columns)) + "|")
    for name, tasks in groups.items():
        for task in tasks if not name.startswith("all") else ():
            row(task, [task])
        if tasks:
            row(f"**{name}**", tasks)


def print_regions(tasks):
    counts = ("boxed", "touching", "touching by chance")
    print("\n| task | flagged |", " | ".join(counts), "| box area | pixel AUROC |")
    print("| --- " * 7 + "|")
    for task, cuts in tasks.items():
        flagged = sum(x["flagged"] for x in cuts)
        shares = [sum(x[key] for x in cuts) / flagged for key in counts]
        shares += [np.median([area for x in cuts for area in x["box areas"]])]
        shares += [np.mean([x["pixel AUROC"] for x in cuts])]
        print(f"| {task} | {flagged} |", " | ".join(f"{100 * x:.0f}" for x in shares), "|")


def print_exits(runs):
    """Each calibration with the exit that it chose, and as if it had been given another."""
    cuts = {task: x for task, x in runs["gate"].items() if "exits" in x[0]}
    groups = {"put aside": PUT_ASIDE, "development": DEVELOPMENT, "all": cuts}
    for key in ("missed", AT_ALPHA, ALARMS, "exited"):
        columns = {
            f"{key}, exit {share or 'as chosen'}": {
                task: [x["exits"][share or x["exit"]][key] for x in own]
                for task, own in cuts.items()
            }
            for share in ("0", None, "0.8", "0.85")
        }
        print_table(columns, {name: [x for x in own if x in cuts] for name, own in groups.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("detection-results/default"))
    runs = read(parser.parse_args().results)
    gate = column(runs, "gate")
    for tasks in runs.values():  # a peer's further cuts would not be the gate's
        tasks |= {task: cuts[: len(gate[task])] for task, cuts in tasks.items() if task in gate}
    labelled = {task for task, cuts in runs["gate"].items() if is_labelled(cuts[0])}
    kinds = {"with labels": labelled, "without labels": gate.keys() - labelled}
    peers = {
        "1-NN": column(runs, "pytorch-ood", PLAIN),
        "pytorch-ood's best": best_settings(runs, kinds),
        "PatchCore": column(runs, "patchcore"),
        "PatchCore on DINOv2": column(runs, "patchcore-ours"),
    }
    ours = {
        "false alarms": column(runs, "gate", ALARMS),
        "missed at alpha": column(runs, "gate", AT_ALPHA),
    }
    for tasks in (PUT_ASIDE, DEVELOPMENT):
        groups = {name: [x for x in tasks if x in own] for name, own in kinds.items()}
        groups["all"] = [x for x in tasks if x in gate]
        if tasks is DEVELOPMENT:
            groups["all of the first ten"] = [x for x in FIRST_TEN if x in gate]
        print_table(
            ours | {"**the gate**": gate} | peers | {"20 known": column(runs, "known")}, groups
        )
        for name, peer in peers.items():
            if len(both := {x: gate[x] for x in tasks if x in gate and x in peer}) > 2:
                print(f"The gate less {name}, on {len(both)} tasks: {paired(both, peer)}")

    print("\n| run | tasks | false alarms | FPR95 | to the gate |\n| --- | --- | --- | --- | --- |")
    for run in sorted(runs.keys() & {"gate", "known", "twenty", "dirty", "split"}):
        found, tested = column(runs, run), [x for cuts in runs[run].values() for x in cuts]
        pooled = np.average([x[ALARMS] for x in tested], weights=[x["normal"] for x in tested])
        mean = np.mean([np.mean(x) for x in found.values()])
        print(f"| {run} | {len(found)} | {100 * pooled:.1f} | {100 * mean:.1f} |", end=" ")
        print("" if run == "gate" else paired(found, gate), "|")
    extra = {
        **{key: column(runs, "dirty", key) for key in ("missed", "found", "wrongly marked")},
        **{key: column(runs, "corrupted", key) for key in ("blur", "noise")},
        **{f"another kind, {run}": column(runs, run, "other") for run in ("gate", "known")},
    }
    for name, found in extra.items():
        if found:
            print_table({name: found}, {"mean": list(found)})
    print_exits(runs)
    print_regions(column(runs, "gate", "regions"))
    print("\n| rule | false alarms | missed |\n| --- | --- | --- |")
    for rule in RULES:
        means = (column(runs, "gate", f"{kind} {rule}").values() for kind in ("alarms", "missed"))
        print(
            f"| `{rule}` |",
            " | ".join(f"{100 * np.mean(list(map(np.mean, x))):.1f}" for x in means),
            "|",
        )


if __name__ == "__main__":
    main()
