"""Gathers images from concurrent requests into batches, for one thread that runs the models."""

import asyncio
import time
from collections import OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from oodgate.features.models import ModelInputs
from oodgate.gate import Gate
from oodgate.gate.detectors import ScoredImage
from oodgate.replica.metrics import Metrics


@dataclass(frozen=True)
class _Job:
    gate: Gate
    image: ModelInputs
    result: asyncio.Future[ScoredImage]
    since: float = field(default_factory=time.perf_counter)


class Batcher:
    """A batch is whatever has gathered while the last one ran: there is no timer.

    Requests take turns to add an image, so a large one cannot keep a small one waiting.
    """

    def __init__(self, max_batch: int, metrics: Metrics) -> None:
        self._max_batch, self._metrics = max_batch, metrics
        self._waiting: OrderedDict[object, deque[_Job]] = OrderedDict()
        self._thread = ThreadPoolExecutor(1, "oodgate-models")
        self._worker: asyncio.Task[None] | None = None
        self._started: float | None = None
        self.suspect = False
        """Set when an image fails by itself."""
        self.tiles = 0
        """In the latest run."""

    @property
    def running_for(self) -> float:
        """Seconds since the run in progress began."""
        return 0 if (started := self._started) is None else time.perf_counter() - started

    @property
    def waiting(self) -> int:
        return sum(map(len, list(self._waiting.values())))  # any thread may ask

    def size_for(self, gate: Gate) -> int:
        """A newcomer waits for the run in progress, so frames of many tiles go few at a time."""
        return min(self._max_batch, gate.batch_size) if gate.tiles else self._max_batch

    async def examine(self, gate: Gate, image: ModelInputs, request: object) -> ScoredImage:
        """One image's scores. Cancel the call, and the image is skipped."""
        job = _Job(gate, image, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(request, deque()).append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.result

    async def _work(self) -> None:
        while batch := self._gather():
            self._metrics.batch_size.observe(len(batch))
            for job in batch:
                self._metrics.stages.labels("queue").observe(time.perf_counter() - job.since)
            with self._metrics.stages.labels("models").time():
                await self._run(batch)

    def _gather(self) -> list[_Job]:
        batch: list[_Job] = []
        while self._waiting and not (batch and len(batch) >= self.size_for(batch[0].gate)):
            request, jobs = next(iter(self._waiting.items()))
            if batch and jobs[0].gate is not batch[0].gate:
                break
            if not (job := jobs.popleft()).result.done():
                batch.append(job)
            if jobs:
                self._waiting.move_to_end(request)
            else:
                del self._waiting[request]
        return batch

    async def _run(self, batch: list[_Job]) -> None:
        try:
            results = await self._in_thread(batch[0].gate, [job.image for job in batch])
        except Exception as error:
            if len(batch) > 1:  # one image may be the cause, and must not fail the others
                for job in batch:
                    await self._run([job])
                return
            self.suspect = True
            if not batch[0].result.done():
                batch[0].result.set_exception(error)
        else:
            for job, result in zip(batch, results, strict=True):
                if not job.result.done():
                    job.result.set_result(result)

    async def _in_thread(self, gate: Gate, images: list[ModelInputs]) -> list[ScoredImage]:
        self.tiles, self._started = gate.tiles * len(images), time.perf_counter()
        try:
            return await asyncio.wrap_future(self._thread.submit(gate.examine, images))
        finally:
            self._started = None
