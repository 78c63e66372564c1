"""What recording costs, how fast a million records are paged, and what faults under load lose.

It starts its own PostgreSQL on loopback, as the tests do, so it needs the `dev` and `postgres`
extras. The full disk is a limit on the size of the server's files.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import resource
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path

import aiohttp
import numpy as np

from harness import OODGATE, per_second, sample, serving
from oodgate.records import Filter, Records
from oodgate.records.entries import NewRecord, new_id

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import Postgres

KEY = {"X-API-Key": "secret"}


def serve(store, *flags):
    return serving([*OODGATE, "serve", "--store", store, "--admin-key", "secret", *flags])


def throughput(store, images, places):
    """Servers take turns, and a ratio is to the mean of the plain one before and after."""
    flags = {"1%": 0.01, "all": 1}
    with contextlib.ExitStack() as stack:
        plain = stack.enter_context(serve(store))
        others = {
            f"{name}, {share}": stack.enter_context(
                serve(store, "--record", place, "--record-sample", flags[share])
            )
            for name, share, place in [
                ("SQLite", "1%", places[0]),
                ("SQLite", "all", places[0]),
                ("PostgreSQL", "all", places[1]),
            ]
        }
        ratios = {name: [] for name in others}
        for _ in range(8):
            first, *rates, last = (
                per_second(f"{x.url}/detect", images, 64) for x in (plain, *others.values(), plain)
            )
            for name, rate in zip(others, rates, strict=True):
                ratios[name].append(2 * rate / (first + last))
    print(f"Without recording: {last:.1f} a second")
    for name, (_, *values) in ratios.items():  # the first round warms up
        print(f"{name}: {np.median(values):.2f} ({min(values):.2f} to {max(values):.2f})")


def paging(store, images, place, count):
    """The records are copies of a real one, with its verdict and heatmap, and a short image."""

    def get(path):
        with urllib.request.urlopen(
            urllib.request.Request(server.url + path, headers=KEY)
        ) as reply:
            return json.load(reply)

    with serve(store, "--record", place, "--record-sample", 1, "--record-mib", 10**6) as server:
        urllib.request.urlopen(f"{server.url}/detect", images[0]).close()
        get("/records")
        random, start, ids = np.random.default_rng(0), time.time() - count, []
        with Records(place) as records:
            [model] = records.page(Filter(), 1)
            verdicts = [model.verdict.model_copy(update={"verdict": x}) for x in ("id", "ood")]
            for first in range(0, count, 5000):
                batch = []
                for number, (a, b, c) in enumerate(random.random((5000, 3)).tolist(), first):
                    label = "outlier" if c < 0.0002 else "normal" if c < 0.002 else None
                    fields = {
                        "verdict": verdicts[a < 0.8],
                        "sampled": a >= 0.8 or b < 0.01,
                        "label": label,
                    }
                    fields |= {"id": new_id(start + number), "request_id": f"r{number}"}
                    batch.append(
                        NewRecord(model.model_copy(update=fields), b"image", random.bytes(384))
                    )
                records.add(batch)
                ids.append(batch[0].record.id)
        queries = [
            "",
            "verdict=ood&label=none",
            "verdict=id&label=outlier",
            "sampled=true",
            "request_id=r7",
        ]
        queries += [f"before={ids[len(ids) // 10]}", f"calibration={'0' * 12}"]
        for path in [*(f"/records?{x}" for x in queries), "/records/summary"]:
            times = []
            for _ in range(9):
                begun = time.perf_counter()
                get(path)
                times.append(1000 * (time.perf_counter() - begun))
            print(f"{path}: {np.median(times):.0f} ms, and {max(times):.0f} at most", flush=True)


async def under_load(url, images, faults, counts, labelled):
    """Eight clients label what they send. Each fault begins when asked for, and lasts 8 seconds."""

    async def client(session, bodies):
        for image in bodies:
            try:
                async with session.post(f"{url}/detect", data=image) as reply:
                    counts[f"verdict {reply.status}"] += 1
                    record = (await reply.json()).get("record")
                if record:
                    async with session.put(
                        f"{url}/records/{record}/label", json={"label": "normal"}
                    ) as reply:
                        counts[f"label {reply.status}"] += 1
                        labelled.update([record] * reply.ok)
            except aiohttp.ClientError:
                counts["cut off"] += 1
                return

    async with aiohttp.ClientSession(headers=KEY) as session:
        bodies = itertools.cycle(images)
        clients = asyncio.gather(*(client(session, bodies) for _ in range(8)))
        for fault in faults:
            await asyncio.sleep(8)
            assert not counts["cut off"]
            await asyncio.to_thread(fault)
        await clients


def faults(store, images, place, postgres):
    def file_size(limit):
        return lambda: resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (limit, -1))

    counts, labelled = Counter(), set()
    with serve(store, "--record", place, "--record-sample", 1) as server:
        steps = (
            [file_size(2**19), file_size(-1)]
            if isinstance(place, Path)
            else [postgres.kill, postgres.start]
        )
        asyncio.run(under_load(server.url, images, [*steps, server.process.kill], counts, labelled))
    with Records(place) as records:
        lost = labelled - set(records.ids(Filter(label="normal"), 10**6))
    print(dict(counts), f"Of {len(labelled)} acknowledged labels, {len(lost)} were lost.")
    if lost or any(x.startswith("verdict") and x != "verdict 200" for x in counts):
        sys.exit("The gate did not come through.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--store", required=True)
    parser.add_argument("--records", type=int, default=10**6)
    parser.add_argument("--only", choices=["throughput", "paging", "faults"])
    options = parser.parse_args()
    images = [file.read_bytes() for file in sample(options.images, 64)]
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:

        def places():
            return Path(tempfile.mkdtemp(dir=scratch), "records.sqlite"), postgres.fresh()

        if options.only in (None, "throughput"):
            throughput(options.store, images, places())
        for place in places() if options.only in (None, "faults") else ():
            faults(options.store, images, place, postgres)
        for place in places() if options.only in (None, "paging") else ():
            paging(options.store, images, place, options.records)


if __name__ == "__main__":
    main()
