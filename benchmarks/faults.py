"""Two replicas under steady load, while their Redis, their clients and their upstream misbehave.

`stress.py` runs this. It needs redis-server and prlimit, and starts everything on loopback.
"""

import asyncio
import contextlib
import itertools
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import redis

from harness import OODGATE, free_port, serving
from oodgate import open_store

# It reads what is sent to /predict, never reads /deaf, and answers /floods without end.
UPSTREAM = """
import asyncio, sys
from aiohttp import web

async def answer(request):
    if request.path == "/deaf":
        await asyncio.sleep(600)
    if request.path == "/floods":
        await (reply := web.StreamResponse()).prepare(request)
        while True:
            await reply.write(bytes(2**16))
    await request.read()
    return web.Response(text="ok")

app = web.Application(client_max_size=2**30)
app.router.add_route("*", "/{path:.*}", answer)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[-1]), handler_cancellation=True, print=None)
"""
STREAMED = b"POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: 100000000\r\n\r\n" + bytes(2**16)


class Redis:
    def __init__(self, folder):
        port = free_port()
        self.url, self.client = f"redis://127.0.0.1:{port}", redis.Redis("127.0.0.1", port)
        self._command = f"redis-server --bind 127.0.0.1 --port {port} --appendonly yes".split()
        self._folder = folder

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self._folder, stdout=subprocess.DEVNULL)
        time.sleep(1)
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill


def descriptors(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def redis_faults(shared):
    """Each one's name, once it has begun. It ends when the next is asked for."""
    shared.client.flushall()
    yield "Redis flushed", 5
    shared.client.config_set("maxmemory", 1)
    yield "Redis full", 5
    shared.client.config_set("maxmemory", 0)
    shared.client.replicaof("127.0.0.1", free_port())
    yield "Redis read-only", 5
    shared.client.replicaof("NO", "ONE")
    shared.process.send_signal(signal.SIGSTOP)
    yield "Redis paused", 12
    shared.kill()
    yield "Redis killed", 3
    shared.start()
    yield "Redis back", 3


def connection_faults(api, proxy):
    with contextlib.ExitStack() as stack:

        def open_many(count, port, data):
            for _ in range(count):
                connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                connection.sendall(data)
                yield connection

        list(open_many(150, api, b""))
        list(open_many(150, proxy, b"POST /predict HTTP/1.1\r\nHo"))
        yield "300 connections without a request", 5
        for connection in list(open_many(40, proxy, STREAMED % b"/predict")):
            connection.close()
        yield "40 clients gone in mid-upload", 3
        list(open_many(15, proxy, b"GET /floods HTTP/1.1\r\nHost: x\r\n\r\n"))
        list(open_many(15, proxy, STREAMED % b"/predict"))
        list(open_many(15, proxy, STREAMED % b"/deaf"))
        yield "45 clients that stop reading or sending", 15
        yield "the same, still connected", 15


async def under_load(urls, image, seconds):
    """The statuses and the versions that four clients get, and the statuses of the probes."""
    replies, probes, end = Counter(), Counter(), time.monotonic() + seconds

    async def client(session):
        for url in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(urls)):
            try:
                async with session.post(f"{url}/detect", data=image) as reply:
                    replies[reply.status, (await reply.json()).get("calibration")] += 1
                async with session.get(f"{url}/healthz", headers={"Connection": "close"}) as reply:
                    probes[reply.status] += 1
            except aiohttp.ClientError as error:
                replies[type(error).__name__, None] += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(4)))
    return replies, probes


def stage_faults(store, image):
    """Exits with an error if a request is lost, the version changes, or anything leaks."""
    calibration, proxy = open_store(store).load(), free_port()
    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(Redis(stack.enter_context(tempfile.TemporaryDirectory())))
        open_store(shared.url).save(calibration)
        upstream = stack.enter_context(serving([sys.executable, "-c", UPSTREAM]))
        serve = ["prlimit", "--nofile=256", *OODGATE, "serve", "--store", shared.url]
        sidecar = f"--upstream {upstream.url} --proxy-port {proxy} --mode shadow".split()
        sidecar += ["--timeout", 10, "--upstream-timeout", 10]
        servers = [stack.enter_context(serving(x)) for x in (serve + sidecar, serve)]
        urls, first = [x.url for x in servers], servers[0]

        asyncio.run(under_load(urls, image, 10))
        time.sleep(1)
        idle, lost = (descriptors(first), first.mib("VmRSS")), 0
        api = int(first.url.rpartition(":")[2])
        for name, seconds in itertools.chain(redis_faults(shared), connection_faults(api, proxy)):
            replies, probes = asyncio.run(under_load(urls, image, seconds))
            good = replies.pop((200, calibration.id), 0)
            del probes[200]
            lost += replies.total() + probes.total()
            time.sleep(0.2)
            after = descriptors(first), first.mib("VmRSS")
            print(f"{name}: {good} verdicts, {after[0]} descriptors", dict(replies + probes) or "")

        active = open_store(shared.url).load().id
        print(f"Lost {lost}. The active calibration was {calibration.id}, and is {active}.")
        print(f"Descriptors: {idle[0]}, then {after[0]}. MiB: {idle[1]:.0f}, then {after[1]:.0f}.")
        # The store's second client may have connected meanwhile.
        if lost or active != calibration.id or after[0] > idle[0] + 2 or after[1] > 1.1 * idle[1]:
            sys.exit("The gate did not come through as it was.")
