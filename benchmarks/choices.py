"""What each detector of a zoo earns, from what `detection.py` wrote for the development tasks.

The last row drops whichever detector the other sets say to, which leaves one set out at a time.
"""

import argparse
from pathlib import Path

from results import AT_ALPHA, chosen_without, mean, paired, read
from tasks import DEVELOPMENT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("detection-results/default"))
    tasks = {x: y for x, y in read(parser.parse_args().results)["gate"].items() if x in DEVELOPMENT}
    whole = {task: [x[AT_ALPHA] for x in cuts] for task, cuts in tasks.items()}
    rows = {"nothing": whole}
    for name in sorted({name for cuts in tasks.values() for name in cuts[0]["without"]}):
        rows[name] = {
            task: [x["without"].get(name, x[AT_ALPHA]) for x in cuts]
            for task, cuts in tasks.items()
        }
    rows["as the other sets choose"] = {x: rows[chosen_without(x, rows)][x] for x in tasks}
    print("| without | missed at alpha | change |\n| --- | --- | --- |")
    for name, row in rows.items():
        print(f"| {name} | {mean(row):.1f} | {'' if row == whole else paired(row, whole)} |")


if __name__ == "__main__":
    main()
