"""Speed over HTTP against misses, for each setting and 1-NN. It writes a table and a plot.

Speeds are ratios to a released server's within each round, on traffic that is 98% normal.
`--released` is the Python of an environment that has release f92c86a. The misses are what
`detection.py` wrote. It needs the `benchmarks` extra.
"""

import argparse
import contextlib
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from harness import OODGATE, latency_ms, per_second, serving
from pools import deal
from results import column, mean, read
from tasks import PUT_ASIDE, TASKS

SETTINGS = {
    "default": "",
    "default --exit 0.7": "--exit 0.7",
    "int8": "--precision int8",
    "fast": "--zoo fast",
    "tiny": "--zoo tiny",
    "fine": "--zoo fine",
    "large": "--zoo large",
}
SLOW, FEW = ("fine", "large"), 45  # their speed does not depend on how many images they know
NORMAL, OUTLIERS = 147, 3


def peers(files):
    """For each, a function that scores eight images. They pay nothing for HTTP."""
    import torch
    import transformers
    from pytorch_ood.detector import KNN

    from baselines.stack import preprocess

    dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    knn = KNN(None).fit_features(torch.randn(1000, 384), torch.zeros(1000))

    @torch.no_grad()
    def by_knn():
        batch = torch.stack([preprocess(file.read_bytes()) for file in files[:8]])
        knn.predict_features(dino(batch).pooler_output)

    return {"1-NN": by_knn}


def misses(results):
    """On the put-aside tasks, for each setting that has been run on all of them."""
    found = {x: column(read(results / x), "gate") for x in ("released", *SETTINGS)}
    found["1-NN"] = column(read(results / "dinov2"), "pytorch-ood", "KNN, k = 1")
    return {
        name: mean({x: cuts[x] for x in PUT_ASIDE})
        for name, cuts in found.items()
        if cuts.keys() >= PUT_ASIDE.keys()
    }


def plot(rates, missed, file):
    from matplotlib import pyplot, ticker

    figure, axes = pyplot.subplots(figsize=(7.5, 4), layout="constrained")
    for name, marker in zip(filter(missed.get, rates), "v*^>Dsoph+x", strict=False):
        colour = None if name in SETTINGS else "black"
        place = np.median(rates[name]), missed[name]
        axes.plot(*place, marker, color=colour, ms=10, fillstyle="none", label=name)
    figure.legend(loc="outside right center", frameon=False)
    axes.set(xscale="log", xlabel="images a second", ylabel="outliers missed (FPR95), percent")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.margins(0.12)
    figure.savefig(file, dpi=110)


def linked(given, folder):
    for path, label in given:
        (link := folder / label / path.name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.resolve())
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--released", required=True, metavar="PYTHON")
    parser.add_argument("--task", choices=TASKS, default="flowers")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--stores", type=Path, help="keeps the calibrations between runs")
    parser.add_argument("--results", type=Path, default=Path("detection-results"))
    parser.add_argument("--plot", type=Path, default=Path("docs/speed.png"))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    dealt = deal(TASKS[options.task](options.data), 0)
    files = [*dealt.outliers[:OUTLIERS], *dealt.normal[:NORMAL]]
    traffic, flood = ([x.read_bytes() for x in y] for y in (files, dealt.outliers[:48]))
    commands = {"released": ([options.released, "-m", "oodgate"], "")}
    commands |= {name: (OODGATE, SETTINGS[name]) for name in options.settings}

    rates, floods, times = (defaultdict(list) for _ in range(3))
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        servers, given = {}, list(dealt.given.items())
        every, few = linked(given, Path(scratch, "all")), linked(given[:FEW], Path(scratch, "few"))
        for name, (command, flags) in commands.items():
            store = (options.stores or Path(scratch)) / name
            if not (store / "active").exists():
                calibrate = ["calibrate", few if name in SLOW else every, "--store", store]
                subprocess.run([*command, *calibrate, *flags.split()], check=True)
            servers[name] = stack.enter_context(serving([*command, "serve", "--store", store]))
        others = peers(files)
        for _ in range(options.rounds):
            for name, server in servers.items():
                url, count = f"{server.url}/detect", 16 if name in SLOW else len(traffic)
                per_second(url, [*flood[:8], *traffic], count)  # an idle server may be paged out
                rates[name].append(per_second(url, traffic, count))
                floods[name].append(per_second(url, flood, min(count, len(flood))))
                times[name].append(latency_ms(url, traffic[OUTLIERS:], min(count // 4, 15)))
            for name, run in others.items():
                run()
                start = time.perf_counter()
                run()
                rates[name].append(8 / (time.perf_counter() - start))

        def ratio(figures, name):
            each = np.divide(figures[name], figures["released"])
            return f"{np.median(each):.2f} ({each.min():.2f} to {each.max():.2f})"

        missed = misses(options.results)
        print("| | images a second | ratio | on outliers | ms | ready, s | peak MiB | missed |")
        for name, server in ((x, servers.get(x)) for x in rates):
            cells = [name, f"{np.median(rates[name]):.1f}", ratio(rates, name)]
            if server:
                cells += [ratio(floods, name), f"{np.median(times[name]):.0f}"]
                cells += [f"{server.ready_seconds:.1f}", f"{server.mib('VmHWM'):.0f}"]
            cells += [""] * (7 - len(cells)) + [f"{missed[name]:.1f}" if missed.get(name) else ""]
            print("|", " | ".join(cells), "|")
    plot(rates, missed, options.plot)


if __name__ == "__main__":
    main()
