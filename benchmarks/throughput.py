"""Throughput and latency over HTTP, against two baselines. It needs the `benchmarks` extra.

The servers take turns in short rounds. Ratios are taken within each
round, so a machine whose speed wanders treats all sides alike.
"""

import argparse
import base64
import contextlib
import io
import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import aiohttp
import numpy as np
import torch
from PIL import Image

from harness import OODGATE, free_port, latency_ms, per_second, sample, serving
from oodgate import Gate, open_store
from oodgate.calibrate import calibrate

HERE = Path(__file__).parent
UPSTREAM = """
import sys
from aiohttp import web
async def answer(request):
    return web.Response(text=str(len(await request.read())))
app = web.Application()
app.router.add_route("*", "/{path:.*}", answer)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]))
"""


def twelve_megapixels(files):
    """A mosaic of the photographs, so that it has their detail in every pixel, and more bytes."""
    mosaic, file = Image.new("RGB", (4000, 3000)), io.BytesIO()
    for i, (x, y) in enumerate(np.ndindex(18, 14)):
        mosaic.paste(Image.open(files[i % len(files)]).resize((224, 224)), (224 * x, 224 * y))
    mosaic.save(file, "JPEG", quality=90)
    return file.getvalue()


def as_json(data):
    text = json.dumps({"image": base64.b64encode(data).decode()})
    return aiohttp.BytesPayload(text.encode(), content_type="application/json")


def bare_per_second(gate, images, requests):
    """The engines alone, on full batches of decoded pixels."""
    batch = [gate.models.prepare(x) for x in images[: gate.models.batch_size]]
    start, runs = time.perf_counter(), requests // len(batch)
    for _ in range(runs):
        gate.models.run(batch)
    return runs * len(batch) / (time.perf_counter() - start)


def tuned_litserve(features, bodies, cores, bf16):
    """The command of the fastest of a few settings."""
    found = {}
    for workers, batch in [(1, 8), (cores, 2), (cores, 8)]:
        flags = f"--workers {workers} --threads {cores // workers} --batch {batch}".split()
        flags += [] if bf16 else ["--fp32"]
        command = (sys.executable, HERE / "baselines/batched.py", features, *flags)
        with serving(command, "/health") as server:
            found[command] = max(per_second(f"{server.url}/detect", bodies, 32) for _ in range(3))
        print(f"B with {' '.join(flags)}: {found[command]:.1f} a second")
    return max(found, key=found.get)


def start_everything(stack, options, files, scratch):
    """Returns what to measure in each round, by name."""
    images, count = [file.read_bytes() for file in files], options.requests
    encoded, large = [as_json(x) for x in images], twelve_megapixels(files)
    gates = {}
    for name, zoo in (("pair", HERE / "baselines/pair.toml"), ("default", "default")):
        gates[name] = Gate(calibrate(options.data / "train", zoo).calibration)
        open_store(scratch / name).save(gates[name].calibration)
    models, states = gates["pair"].models, gates["pair"].calibration.states
    torch.save([torch.tensor(x["vectors"]) for x in states.values()], features := scratch / "f.pt")
    threads = models.runtime.threads
    print(f"{models.precision}, {threads} threads. The large JPEG has {len(large):,} bytes.")

    def url(command):
        return stack.enter_context(serving(command)).url

    def paused(command):
        (server := stack.enter_context(serving(command, "/health"))).pause()
        return server

    b = paused(tuned_litserve(features, encoded, threads, models.precision == "bf16"))
    a = paused([sys.executable, HERE / "baselines/usual.py", features])
    upstream, proxy = url([sys.executable, "-c", UPSTREAM]), free_port()
    pair = url([*OODGATE, "serve", "--store", scratch / "pair"])
    flags = ["--upstream", upstream, "--proxy-port", proxy, "--mode", "shadow"]
    default = url([*OODGATE, "serve", "--store", scratch / "default", *flags])

    def turns(*cases):
        """Latencies that are compared closely take turns request by request."""
        times = [[latency_ms(x, [body or image], 1) for x, body in cases] for image in images[:20]]
        return np.median(times, axis=0)

    return {
        ("A a second",): lambda: a.woken(per_second, images, count // 2),
        ("pair a second",): lambda: [per_second(f"{pair}/detect", images, count)],
        ("B a second",): lambda: b.woken(per_second, encoded, count),
        ("default a second",): lambda: [per_second(f"{default}/detect", images, count)],
        ("bare a second",): lambda: [bare_per_second(gates["default"], images, count)],
        ("A ms",): lambda: a.woken(latency_ms, images, 12),
        ("pair ms",): lambda: [latency_ms(f"{pair}/detect", images, 20)],
        ("B ms",): lambda: b.woken(latency_ms, encoded, 12),
        ("default ms", "sidecar ms", "upstream ms", "12 MP ms"): lambda: turns(
            (f"{default}/detect", None),
            (f"http://127.0.0.1:{proxy}/predict", None),
            (f"{upstream}/predict", None),
            (f"{default}/detect", large),
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train/ and test/, of 224 px photographs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=64, help="for each server in a round")
    options = parser.parse_args()

    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        files = sample(options.data / "test", 252)
        measures = start_everything(stack, options, files, Path(scratch))
        for _ in range(1 + options.rounds):
            for names, measure in measures.items():
                for name, value in zip(names, measure(), strict=True):
                    found[name].append(value)

    x = {name: np.array(values[1:]) for name, values in found.items()}  # the first warms up
    for ours in ("pair", "default"):
        x[f"{ours} / A, throughput"] = x[f"{ours} a second"] / x["A a second"]
        x[f"{ours} / B, throughput"] = x[f"{ours} a second"] / x["B a second"]
        x[f"{ours} / A, latency"] = x[f"{ours} ms"] / x["A ms"]
    x["HTTP / bare engines"] = x["default a second"] / x["bare a second"]
    x["sidecar's share"] = (x["sidecar ms"] - x["upstream ms"]) / x["default ms"] - 1
    x["12 MP / 224 px"] = x["12 MP ms"] / x["default ms"]
    for name, values in x.items():
        print(f"{name:26}{np.median(values):8.2f}   {values.min():.2f} to {values.max():.2f}")


if __name__ == "__main__":
    main()
