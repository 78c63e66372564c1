"""Milliseconds an image for a stored calibration, and the time that silhouette selection takes."""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

from oodgate import Gate
from oodgate.folders import find_files
from oodgate.stats.silhouette import silhouette


def median_ms(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of eight images or more")
    parser.add_argument("--store", default="calibration_store")
    options = parser.parse_args()

    gate = Gate.load(options.store)
    images = [path.read_bytes() for path in find_files(options.images)[:8]]
    models = gate.models
    print(
        f"{models.zoo.name} on {models.engine} {models.precision}, {models.runtime.threads} threads"
    )
    print(f"one image: {median_ms(lambda: gate.detect(images[0]), 21):.0f} ms")
    print(f"in a batch of 8: {median_ms(lambda: gate.detect_many(images), 3) / 8:.0f} ms an image")

    scores = np.random.default_rng(0).normal(size=(6, 100_000))
    spent = median_ms(lambda: max(map(silhouette, scores)), 5)
    print(f"selecting among 6 dimensions for 100,000 scores: {spent:.0f} ms")


if __name__ == "__main__":
    main()
