"""Gathers images from concurrent requests into batches, for one thread that runs the models."""

import asyncio
import time
from collections import OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from oodgate.arrays import Floats
from oodgate.gate import Gate
from oodgate.serving.metrics import Metrics
from oodgate.zoo.models import Prepared


@dataclass(frozen=True)
class _Job:
    gate: Gate
    image: Prepared
    result: asyncio.Future[Floats]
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

    @property
    def waiting(self) -> int:
        return sum(map(len, self._waiting.values()))

    async def score(self, gate: Gate, image: Prepared, request: object) -> Floats:
        """One image's row of scores. Cancel the call, and the image is skipped."""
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
        while self._waiting and len(batch) < self._max_batch:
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
        loop, images = asyncio.get_running_loop(), [job.image for job in batch]
        try:
            rows = await loop.run_in_executor(self._thread, batch[0].gate.score, images)
        except Exception as error:
            if len(batch) > 1:  # one image may be the cause, and must not fail the others
                for job in batch:
                    await self._run([job])
            elif not batch[0].result.done():
                batch[0].result.set_exception(error)
        else:
            for job, scores in zip(batch, rows, strict=True):
                if not job.result.done():
                    job.result.set_result(scores)
