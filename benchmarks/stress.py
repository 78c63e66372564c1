"""Servers against faults, and against requests that try to fill their memory or their queue.

The server is killed if its resident memory passes the cap, as a container's would be. Linux only.
"""

import argparse
import asyncio
import contextlib
import gzip
import io
import sys
import time
from collections import Counter
from pathlib import Path

import aiohttp
import numpy as np
from PIL import Image

from faults import stage_faults
from harness import OODGATE, free_port, per_second, sample, serving
from throughput import UPSTREAM

MIB = 2**20


def huge(mode, kind, side=10_000, **options):
    """A valid image of `side` squared pixels, in few bytes."""
    file = io.BytesIO()
    Image.new(mode, (side, side), 90).save(file, kind, **options)
    return file.getvalue()


async def endless():
    for _ in range(4096):
        yield bytes(MIB)


async def pieces(body):
    """aiohttp would copy a whole body for each request, while the clock runs."""
    for start in range(0, len(body), MIB):
        yield body[start : start + MIB]


def attacks(api, proxy):
    """Each one's name, URL, body, headers, and how many are sent at once."""
    turned = Image.Exif()
    turned[0x0112] = 6
    yield "4 GiB, chunked", api, endless, {}, 32
    yield "60 MiB of zeros", api, bytes(60 * MIB), {}, 32
    yield "a small PNG of 900 MP", api, huge("1", "PNG", 30_000), {}, 32
    yield (
        "gzip of 1 GiB",
        proxy,
        gzip.compress(bytes(64 * MIB)) * 16,
        {"Content-Encoding": "gzip"},
        32,
    )
    yield "JSON 100,000 deep", proxy, b"[" * 100_000, {}, 32
    yield "JSON 30 million deep", proxy, b"[" * 30_000_000, {}, 32
    yield "JSON of 7.9 million numbers", proxy, b"[" + b"0.5," * 7_900_000 + b"0]", {}, 8
    yield "100 MP JPEG", api, huge("RGB", "JPEG"), {}, 32
    yield "100 MP PNG", api, huge("RGBA", "PNG", exif=turned), {}, 32
    yield "100 MP progressive JPEG", api, huge("CMYK", "JPEG", progressive=True), {}, 4
    yield "100 MP TIFF", api, huge("F", "TIFF", compression="tiff_deflate", exif=turned), {}, 4
    yield "81 MP AVIF", api, huge("RGBA", "AVIF", 9000, speed=10, subsampling="4:4:4"), {}, 4
    yield "70 MP WebP", api, huge("RGBA", "WEBP", 8400, lossless=True, method=0), {}, 4
    yield "100 MP WebP", api, huge("RGB", "WEBP", lossless=True, method=0), {}, 32


async def timed(session, method, url, **options):
    start = time.perf_counter()
    try:
        async with session.request(method, url, **options) as reply:
            await reply.read()
            status = reply.status
    except aiohttp.ClientError:
        status = "closed"
    return status, time.perf_counter() - start


async def watch(server, cap, peaks):
    while True:
        peaks.append(server.mib("VmRSS"))
        if server.mib("VmHWM") > cap:
            server.process.kill()
            sys.exit(f"The server passed {cap} MiB.")
        await asyncio.sleep(0.01)


def describe(replies):
    return ", ".join(
        f"{count} x {status} in {np.median(seconds):.3f} s (slowest {max(seconds):.2f})"
        for status, count in Counter(status for status, _ in replies).items()
        if (seconds := [time for found, time in replies if found == status])
    )


async def attack(server, proxy, image, cap):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        api = f"{server.url}/detect"
        for name, url, body, headers, count in attacks(api, proxy):
            watcher = asyncio.create_task(watch(server, cap, peaks := []))
            bodies = (body() if callable(body) else pieces(body) for _ in range(count))
            length = {} if callable(body) else {"Content-Length": str(len(body))}
            sent = asyncio.gather(
                *(timed(session, "POST", url, data=x, headers=headers | length) for x in bodies)
            )
            await asyncio.sleep(0.2)
            meanwhile = await timed(session, "POST", api, data=image)
            print(f"{name}: {describe(await sent)}. Peak {max(peaks):.0f} MiB.", end=" ")
            print(f"A normal image meanwhile: {meanwhile[0]} in {meanwhile[1]:.2f} s", flush=True)
            watcher.cancel()
    print(f"Peak {server.mib('VmHWM'):.0f} MiB, and {server.mib('VmRSS'):.0f} MiB afterwards.")


async def overload(server, image, rate, seconds=15):
    """Requests arrive on schedule, whether or not earlier ones have been answered."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        api, posts, probes, start = f"{server.url}/detect", [], [], time.perf_counter()
        for i in range(round(rate * seconds)):
            await asyncio.sleep(start + i / rate - time.perf_counter())
            posts.append(asyncio.create_task(timed(session, "POST", api, data=image)))
            if i % 50 == 0:
                probes.append(asyncio.create_task(timed(session, "GET", f"{server.url}/healthz")))
        print(f"{rate:.0f} requests a second: {describe(await asyncio.gather(*posts))}")
        print(f"/healthz meanwhile: {describe(await asyncio.gather(*probes))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--store", default="calibration_store")
    parser.add_argument("--cap-mib", type=int, default=2048)
    parser.add_argument("--faults-only", action="store_true")
    options = parser.parse_args()
    image, port = sample(options.images, 1)[0].read_bytes(), free_port()
    stage_faults(options.store, image)
    if options.faults_only:
        return
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(serving([sys.executable, "-c", UPSTREAM]))
        flags = ["--store", options.store, "--upstream", upstream.url, "--proxy-port", port]
        server = stack.enter_context(serving([*OODGATE, "serve", *flags]))
        capacity = per_second(f"{server.url}/detect", [image], 96)
        asyncio.run(overload(server, image, 10 * capacity))
        after = per_second(f"{server.url}/detect", [image], 96)
        print(f"Served a second: {capacity:.1f} before, {after:.1f} after")
        asyncio.run(attack(server, f"http://127.0.0.1:{port}/predict", image, options.cap_mib))


if __name__ == "__main__":
    main()
