"""What a server takes on: requests and tiles by count, bodies by bytes, decoding by memory."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from oodgate.errors import OverloadedError
from oodgate.replica.limits import MIB, Limits

T = TypeVar("T")

LIGHT = 32 * MIB
"""Work that takes no more memory than this is bounded well enough by the number of threads."""


class Admission:
    """Everything here refuses at once, or not at all. Use it from one event loop."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.requests = 0
        """How many hold a place."""
        self.held = 0
        """The bytes of all requests in memory."""
        self._backlog = 0
        self._tiles = Counter[str]()

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        """Hold a place in the queue. Take it before any work, reading the body included."""
        if self.requests >= self._limits.max_requests:
            raise OverloadedError(f"all {self.requests} places in the queue are taken")
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    @contextlib.contextmanager
    def room_for(self, images: int) -> Iterator[None]:
        """Bound the backlog of batch requests, so that they leave places for single images."""
        extra = max(images - 1, 0)
        if self._backlog + extra > 2 * self._limits.max_images:
            raise OverloadedError(f"{self._backlog:,} images of other batches are waiting")
        self._backlog += extra
        try:
            yield
        finally:
            self._backlog -= extra

    @contextlib.contextmanager
    def room_for_tiles(self, frames: int, each: int) -> Iterator[int]:
        """How many of its frames a request may have under way.

        Batches share half of the limit, and single frames are sure of the other half. The last to
        come may pass its part, so that a frame of any size has its turn.
        """
        held, half = self._tiles, self._limits.max_tiles / 2
        kind = "batches" if frames > 1 else "singles"
        if each and held[kind] >= half and (frames > 1 or held.total() >= 2 * half):
            raise OverloadedError(f"{held.total():,} tiles of other frames are waiting")
        if each:
            frames = min(frames, max(1, int(half - held[kind]) // 2 // each))
        held[kind] += frames * each
        try:
            yield frames
        finally:
            held[kind] -= frames * each

    @contextlib.contextmanager
    def memory(self) -> Iterator["MemoryAccount"]:
        """An account for one request's bytes."""
        hold = MemoryAccount(self, self._limits.max_held_bytes)
        try:
            yield hold
        finally:
            hold.release()


class MemoryAccount:
    """Bytes count once they have arrived, so that announcing a large body reserves nothing."""

    def __init__(self, admission: Admission, limit: int) -> None:
        self._admission, self._limit, self.size = admission, limit, 0

    def check(self, more: int) -> None:
        # The last eighth is kept for small requests. A request that is alone always fits.
        limit = self._limit if self.size + more <= MIB else self._limit * 7 // 8
        others = self._admission.held - self.size
        if others and others + self.size + more > limit:
            raise OverloadedError(f"{others / MIB:.0f} MiB of other requests are in memory")

    def add(self, more: int) -> None:
        self.check(more)
        self.size += more
        self._admission.held += more

    def release(self) -> None:
        self._admission.held -= self.size
        self.size = 0


class Decoders:
    """Threads for unpacking and decoding. Heavy work waits, in order, until its memory is free."""

    def __init__(self, threads: int, capacity: int) -> None:
        self._light = ThreadPoolExecutor(threads, "oodgate-decode")
        self._heavy = ThreadPoolExecutor(threads, "oodgate-decode-heavy")
        self._capacity = self._free = capacity
        self._line, self._freed = asyncio.Lock(), asyncio.Event()

    async def run(self, work: Callable[[], T], memory: int = 0) -> T:
        loop = asyncio.get_running_loop()
        if memory <= LIGHT:
            return await loop.run_in_executor(self._light, work)

        release = await self._reserve(memory)
        # A thread cannot be stopped, so its memory is free when it ends, not on cancellation.
        running = self._heavy.submit(work)
        running.add_done_callback(lambda _: loop.call_soon_threadsafe(release))
        return await asyncio.wrap_future(running)

    @contextlib.contextmanager
    def reserved(self, memory: int, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """The same wait, for a thread that is not one of these."""
        if memory <= LIGHT:
            yield
            return
        release = asyncio.run_coroutine_threadsafe(self._reserve(memory), loop).result()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(release)

    async def _reserve(self, memory: int) -> Callable[[], None]:
        memory = min(memory, self._capacity)
        async with self._line:
            while memory > self._free:
                self._freed.clear()
                await self._freed.wait()
            self._free -= memory

        def release() -> None:
            self._free += memory
            self._freed.set()

        return release
