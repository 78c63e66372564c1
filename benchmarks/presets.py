"""The presets' speed over HTTP, as ratios to a released server's within each round.

`--released` is the Python of an environment that has release c6b6a5d. Every server calibrates on
the same images. With `--peers`, which needs the `benchmarks` extra, the peers take turns too.
"""

import argparse
import contextlib
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from harness import OODGATE, latency_ms, per_second, sample, serving

PRESETS = {
    "default": "--zoo default",
    "fast": "--zoo fast",
    "fast, int8": "--zoo fast --precision int8",
}


def peers(files):
    """For each, a function that scores eight images. They pay nothing for HTTP."""
    import torch
    import transformers
    from pytorch_ood.detector import KNN

    from baselines.patchcore import PatchCore
    from baselines.stack import preprocess

    dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    knn = KNN(None).fit_features(torch.randn(1000, 384), torch.zeros(1000))
    (patchcore := PatchCore()).fill(files[8:16])

    @torch.no_grad()
    def by_knn():
        batch = torch.stack([preprocess(file.read_bytes()) for file in files[:8]])
        knn.predict_features(dino(batch).pooler_output)

    return {"KNN": by_knn, "PatchCore": lambda: patchcore.afresh(files[:8])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train/ and test/")
    parser.add_argument("--released", required=True, metavar="PYTHON")
    parser.add_argument("--stores", type=Path, help="keeps the calibrations between runs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    files = sample(options.data / "test", 64)
    images = [file.read_bytes() for file in files]
    commands = {"released": ([options.released, "-m", "oodgate"], "")}
    commands |= {name: (OODGATE, flags) for name, flags in PRESETS.items()}

    rates, times = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        servers = {}
        for name, (command, flags) in commands.items():
            store = (options.stores or Path(scratch)) / name
            if not (store / "active").exists():
                calibrate = ["calibrate", options.data / "train", "--store", store, *flags.split()]
                subprocess.run([*command, *calibrate], check=True, stdout=subprocess.DEVNULL)
            servers[name] = stack.enter_context(serving([*command, "serve", "--store", store]))
        others = peers(files) if options.peers else {}
        for _ in range(1 + options.rounds):
            for name, server in servers.items():
                rates[name].append(per_second(f"{server.url}/detect", images, 64))
                times[name].append(latency_ms(f"{server.url}/detect", images, 10))
            for name, run in others.items():
                start = time.perf_counter()
                run()
                rates[name].append(8 / (time.perf_counter() - start))

        def cell(figures, name):
            own, released = (np.array(figures[x][1:]) for x in (name, "released"))  # one warms up
            ratio = own / released
            spread = f"{ratio.min():.2f} to {ratio.max():.2f}"
            return f"{np.median(own):.1f} | {np.median(ratio):.2f} ({spread})"

        for name, server in servers.items():
            start = f"{server.ready_seconds:.1f} | {server.mib('VmHWM'):.0f}"
            print(f"| {name} | {cell(rates, name)} | {cell(times, name)} | {start} |")
        for name in others:
            print(f"| {name} | {cell(rates, name)} |")


if __name__ == "__main__":
    main()
