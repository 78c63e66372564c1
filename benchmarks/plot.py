"""Speed against detection, from what presets.py --peers measured and docs/detection.md's tables."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
# For each point: its name in speed.json, the heading above its table, and its column.
POINTS = {
    "oodgate default": ("default", "The default preset", "**the gate**"),
    "oodgate fast": ("fast", "The `fast` preset", "**`fast`**"),
    "pytorch-ood KNN, k = 50": ("KNN", "The default preset", "KNN, k = 50"),
    "pytorch-ood KNN, k = 1": ("KNN", "The default preset", "KNN, k = 1"),
    "anomalib PatchCore": ("PatchCore", "The default preset", "PatchCore"),
}


def missed(heading, column):
    """By task, from the first table under the heading."""
    section = (DOCS / "detection.md").read_text().partition(f"## {heading}\n")[2]
    table = next(block for block in section.split("\n\n") if block.strip().startswith("|"))
    header, _, *rows = ([x.strip() for x in line.split("|")] for line in table.strip().splitlines())
    place = header.index(column)
    return {row[1]: float(row[place]) for row in rows if row[place] and "mean" not in row[1]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=Path("detection-results"))
    speeds = json.loads((parser.parse_args().results / "speed.json").read_text())
    found = {name: missed(*where) for name, (_, *where) in POINTS.items()}
    panels = {
        "all ten tasks": found["oodgate default"].keys(),
        "the five without labels": found["anomalib PatchCore"].keys(),
    }
    figure, axes = plt.subplots(
        1, 2, figsize=(9, 4), sharex=True, sharey=True, layout="constrained"
    )
    for plot, (title, tasks) in zip(axes, panels.items(), strict=True):
        for number, (name, own) in enumerate(found.items()):
            if tasks <= own.keys():
                point = speeds[POINTS[name][0]], np.mean([own[task] for task in tasks])
                marker = "o" if name.startswith("oodgate") else "s"
                plot.scatter(*point, s=60, c=f"C{number}", marker=marker, label=name)
        plot.set(title=title, xlabel="images a second, on two cores", ylim=(0, 80))
        plot.set_xlim(0, 1.2 * speeds["fast"])
        plot.grid(alpha=0.3)
    axes[0].set_ylabel("outliers missed (FPR95), in percent")
    axes[1].legend(loc="lower right")
    figure.savefig(DOCS / "speed-and-detection.png", dpi=110)


if __name__ == "__main__":
    main()
