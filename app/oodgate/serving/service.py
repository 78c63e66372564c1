"""One request's way through the gate: a place in the queue, decoding, a batch, scores."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

from oodgate.arrays import Floats
from oodgate.errors import DeadlineError, ImageError, OverloadedError
from oodgate.gate import Gate
from oodgate.limits import Limits
from oodgate.serving.batcher import Batcher
from oodgate.serving.metrics import Metrics
from oodgate.serving.versions import Live, Versions
from oodgate.verdict import Verdict

Upload = bytes | ImageError
"""An image file from a request, or why it could not be taken out of the request."""

Picture = Upload | Image.Image
"""The same, or a tensor turned back into an image."""


class Service:
    """Use it from one event loop."""

    def __init__(self, versions: Versions, limits: Limits) -> None:
        self.versions, self.limits, self.metrics = versions, limits, Metrics()
        self.draining = False
        self.requests = 0
        """How many hold a place."""
        self._backlog = 0
        self._batcher = Batcher(limits.max_batch, self.metrics)
        threads = versions.live.gate.models.runtime.threads
        self._decoders = ThreadPoolExecutor(threads, "oodgate-decode")
        self.metrics.queue_requests.set_function(lambda: self.requests)
        self.metrics.queue_images.set_function(lambda: self._batcher.waiting)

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

    async def score(self, gate: Gate, images: Sequence[Picture]) -> list[Floats | ImageError]:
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

    async def judge(
        self, live: Live, batch: Sequence[Floats | ImageError], alpha: float, rule: str
    ) -> list[Verdict | ImageError]:
        """Decide on each row of scores, and count the verdicts."""
        gate, results = live.gate, list[Verdict | ImageError]()
        for scores in batch:
            if isinstance(scores, ImageError):
                results.append(scores)
                continue
            with self.metrics.stages.labels("decide").time():
                results.append(verdict := gate.judge.decide(scores, alpha, rule))
            self.metrics.count(verdict)
            # Drift is watched under the server's own settings, whatever this request asked for.
            if (alpha, rule) != (gate.alpha, gate.rule):
                verdict = gate.judge.decide(scores, gate.alpha, gate.rule)
            live.drift.add(verdict)
            await asyncio.sleep(0)  # a large batch must not hold the loop
        return results

    async def _score_one(self, gate: Gate, upload: Picture, request: object) -> Floats | ImageError:
        if isinstance(upload, ImageError):
            return upload
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self.limits.timeout):
                with self.metrics.stages.labels("decode").time():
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
