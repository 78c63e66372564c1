"""One request's way through the gate: decoding, a batch, scores, verdicts."""

import asyncio
import functools
import logging
from collections.abc import Sequence

from oodgate import images
from oodgate.errors import DeadlineError, EngineError, ImageError, ImageTooLargeError
from oodgate.gate import Gate
from oodgate.limits import MIB, Limits
from oodgate.scoring import Examined
from oodgate.serving.admission import LIGHT, Admission, Decoders
from oodgate.serving.batcher import Batcher
from oodgate.serving.metrics import Metrics
from oodgate.serving.versions import Live, Versions
from oodgate.verdict import Verdict
from oodgate.zoo.models import Picture, Prepared

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.5


class Service:
    """Use it from one event loop."""

    def __init__(self, versions: Versions, limits: Limits) -> None:
        models = versions.live.gate.models
        self.versions, self.limits, self.metrics = versions, limits, Metrics()
        self.admission = Admission(limits)
        self.decoders = Decoders(models.runtime.threads, limits.max_decode_bytes)
        self.draining = False
        self.failure: str | None = None
        """Why the models cannot judge a probe image."""
        self.max_batch = limits.max_batch or models.batch_size
        self._batcher = Batcher(self.max_batch, self.metrics)
        self.metrics.queue_requests.set_function(lambda: self.admission.requests)
        self.metrics.queue_bytes.set_function(lambda: self.admission.held)
        self.metrics.queue_images.set_function(lambda: self._batcher.waiting)
        self.metrics.models_up.set_function(lambda: not (self.failure or self.stuck))

    @property
    def stuck(self) -> str | None:
        """A run cannot be stopped from outside. If it never ends, only a restart helps."""
        if (seconds := self._batcher.running_for) > self.limits.timeout:
            return f"a run of the models has not ended after {seconds:.0f} seconds"
        return None

    async def watch(self) -> None:
        """After a run has failed, try a probe image: was it that image, or is it the models?"""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._batcher.suspect:
                self._batcher.suspect, gate = False, self.versions.live.gate
                try:
                    probe = gate.models.prepare(gate.calibration.probes[0])
                    await self._batcher.examine(gate, probe, request=self)
                except Exception as error:
                    if self.failure is None:
                        log.error("Not ready, since the models fail: %s", error)
                    self.failure = str(error)
                else:
                    self.failure = None

    async def examine(self, gate: Gate, pictures: Sequence[Picture]) -> list[Examined | ImageError]:
        """Each image's scores, in order."""
        if self.stuck:
            raise EngineError(self.stuck)
        results: dict[int, Examined | ImageError] = {}
        todo = enumerate(pictures)

        async def lane() -> None:
            for i, picture in todo:
                results[i] = await self._examine_one(gate, picture, request=todo)

        # Two batches' worth in flight keeps the models busy, and bounds what is held decoded.
        with self.admission.room_for(len(pictures)):
            count = min(len(pictures), 2 * self.max_batch)
            lanes = [asyncio.create_task(lane()) for _ in range(count)]
            try:
                await asyncio.gather(*lanes)
            finally:
                for task in lanes:
                    task.cancel()
        return [results[i] for i in range(len(pictures))]

    async def judge(
        self,
        live: Live,
        pictures: Sequence[Picture],
        alpha: float,
        rule: str,
        explain: bool = False,
    ) -> tuple[list[Examined | ImageError], list[Verdict | ImageError]]:
        """Each image's scores and its verdict, which is counted."""
        gate, results = live.gate, list[Verdict | ImageError]()
        batch = await self.examine(gate, pictures)
        for image in batch:
            if isinstance(image, ImageError):
                results.append(image)
                continue
            with self.metrics.stages.labels("decide").time():
                if explain:  # which searches the index again
                    verdict = await asyncio.to_thread(gate.decide, image, alpha, rule, explain)
                else:
                    verdict = gate.decide(image, alpha, rule)
            results.append(verdict)
            self.metrics.count(verdict)
            # Drift is watched under the server's own settings, whatever this request asked for.
            if (alpha, rule) != (gate.alpha, gate.rule):
                verdict = gate.decide(image, gate.alpha, gate.rule)
            live.drift.add(verdict)
            await asyncio.sleep(0)  # a large batch must not hold the loop
        return batch, results

    async def _examine_one(
        self, gate: Gate, picture: Picture, request: object
    ) -> Examined | ImageError:
        try:
            async with asyncio.timeout(self.limits.timeout):
                with self.metrics.stages.labels("decode").time():
                    image = await self._decode(gate, picture)
                if isinstance(image, ImageError):
                    return image
                return await self._batcher.examine(gate, image, request)
        except TimeoutError:
            raise DeadlineError(f"no verdict within {self.limits.timeout:g} seconds") from None

    async def _decode(self, gate: Gate, picture: Picture) -> Prepared | ImageError:
        prepare = functools.partial(gate.models.try_to_prepare, picture, gate.max_pixels)

        def prepare_if_light() -> Prepared | ImageError | int:
            if not isinstance(picture, bytes):
                return prepare()
            memory = images.memory_needed(picture, gate.max_pixels, max(gate.models.working_sides))
            return prepare() if memory <= LIGHT else memory

        result = await self.decoders.run(prepare_if_light)
        if not isinstance(result, int):
            return result
        if result > self.limits.max_decode_bytes:
            return ImageTooLargeError(
                f"in its format, the image takes about {result // MIB:,} MiB to decode, "
                f"over the limit of {self.limits.max_decode_bytes / MIB:g} MiB"
            )
        return await self.decoders.run(prepare, result)
