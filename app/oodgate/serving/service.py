"""One request's way through the gate: a place in the queue, decoding, a batch, scores."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from oodgate.arrays import Floats
from oodgate.errors import DeadlineError, ImageError, OverloadedError
from oodgate.gate import Gate
from oodgate.limits import Limits
from oodgate.serving.batcher import Batcher

Upload = bytes | ImageError
"""An image file from a request, or why it could not be taken out of the request."""


class Service:
    """Use it from one event loop."""

    def __init__(self, gate: Gate, limits: Limits) -> None:
        self.gate, self.limits = gate, limits
        self.requests = 0
        """How many hold a place."""
        self._backlog = 0
        self._batcher = Batcher(limits.max_batch)
        self._decoders = ThreadPoolExecutor(gate.models.runtime.threads, "oodgate-decode")

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        """Hold a place in the queue. Take it before any work, reading the body included."""
        if self.requests >= self.limits.max_requests:
            raise OverloadedError(f"all {self.requests} places in the queue are taken")
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    async def score(self, gate: Gate, images: Sequence[Upload]) -> list[Floats | ImageError]:
        """Each image's scores, in order."""
        results: dict[int, Floats | ImageError] = {}
        todo = enumerate(images)

        async def lane() -> None:
            for i, image in todo:
                results[i] = await self._score_one(gate, image, request=todo)

        # Two batches' worth in flight keeps the models busy, and bounds what is held decoded.
        with self._room_for(len(images)):
            count = min(len(images), 2 * self.limits.max_batch)
            lanes = [asyncio.create_task(lane()) for _ in range(count)]
            try:
                await asyncio.gather(*lanes)
            finally:
                for task in lanes:
                    task.cancel()
        return [results[i] for i in range(len(images))]

    async def _score_one(self, gate: Gate, upload: Upload, request: object) -> Floats | ImageError:
        if isinstance(upload, ImageError):
            return upload
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self.limits.timeout):
                image = await loop.run_in_executor(self._decoders, gate.prepare, upload)
                if isinstance(image, ImageError):
                    return image
                return await self._batcher.score(gate, image, request)
        except TimeoutError:
            raise DeadlineError(f"no verdict within {self.limits.timeout:g} seconds") from None

    @contextlib.contextmanager
    def _room_for(self, images: int) -> Iterator[None]:
        """Bound the backlog of batch requests, so that they leave places for single images."""
        extra = max(images - 1, 0)
        if self._backlog + extra > 2 * self.limits.max_images:
            raise OverloadedError(f"{self._backlog:,} images of other batches are waiting")
        self._backlog += extra
        try:
            yield
        finally:
            self._backlog -= extra
