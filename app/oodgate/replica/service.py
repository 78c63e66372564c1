"""One request's way through the gate: decoding, a batch, scores, verdicts."""

import asyncio
import dataclasses
import logging
import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

from PIL import Image
from prometheus_client import generate_latest

from oodgate.errors import DeadlineError, EngineError, ImageError, ImageTooLargeError
from oodgate.features.models import ImageOrError, ModelInputs
from oodgate.gate import Gate, slips
from oodgate.gate.detectors import ScoredImage
from oodgate.gate.promotion import Promotion
from oodgate.imaging.decoding import memory_needed
from oodgate.imaging.image_set import ImageSet
from oodgate.imaging.thumbnails import thumbnail
from oodgate.replica.admission import LIGHT, Admission, Decoders, MemoryAccount
from oodgate.replica.batcher import Batcher
from oodgate.replica.candidate import Candidate
from oodgate.replica.drift import Drift
from oodgate.replica.limits import MIB, Limits
from oodgate.replica.metrics import Metrics
from oodgate.replica.recorder import Origin, Recorder, Recording, Sighting
from oodgate.replica.slips import SlipWatch
from oodgate.replica.timeline import Timeline
from oodgate.replica.versions import Failure, LoadedVersion, Versions
from oodgate.store import Calibration, Store
from oodgate.store.history import Controls, Event, Mode
from oodgate.store.listing import StoredVersion, list_versions
from oodgate.verdict import Slip, Verdict

log = logging.getLogger(__name__)

T = TypeVar("T")

_WATCH_SECONDS = 0.5
_FATAL = re.compile(
    r"^(?!.*(out of memory|alloc_failed)).*cu(da|blas|dnn)[ _](error|failure|status)", re.I | re.S
)

Failed = ImageError | EngineError | DeadlineError
"""What stands in the place of one image's result."""


class Service:
    """All that a route needs of a replica. Use it from one event loop."""

    def __init__(
        self,
        versions: Versions,
        limits: Limits,
        mode: Mode = "enforce",
        recording: Recording | None = None,
    ) -> None:
        gate = versions.live.gate
        self.versions, self.limits, self.metrics = versions, limits, Metrics()
        self.admission = Admission(limits)
        self.decoders = Decoders(gate.runtime.threads, limits.max_decode_bytes)
        self.draining = False
        self.failure: str | None = None
        """Why the models cannot judge a probe image."""
        self.max_batch = limits.max_batch or gate.models.inputs_at_once
        self._batcher = Batcher(self.max_batch, self.metrics)
        self._mode = mode
        self.recorder = Recorder(recording, self.metrics) if recording else None
        self.candidate = Candidate(
            versions, lambda: self.admission.requests > 0, self._decode, self.recorder, self.metrics
        )
        self.timeline = Timeline(recording.records.periods if recording else None)
        self._slips = SlipWatch(
            lambda gate, picture: self._slip(gate, picture, gate.alpha, gate.rule),
            lambda: self.admission.requests > 0,
        )
        self._scraping, self._restorations = threading.Lock(), 0
        self.metrics.queue_requests.set_function(lambda: self.admission.requests)
        self.metrics.queue_bytes.set_function(lambda: self.admission.held)
        self.metrics.queue_images.set_function(lambda: self._batcher.waiting)
        self.metrics.models_up.set_function(lambda: not (self.failure or self.stuck))

    @property
    def stuck(self) -> str | None:
        """A run cannot be stopped from outside. If it never ends, only a restart helps."""
        if (seconds := self._batcher.running_for) > self.limits.seconds_for(self._batcher.tiles):
            return f"a run of the models has not ended after {seconds:.0f} seconds"
        return None

    @property
    def needs_restart(self) -> str | None:
        """Most CUDA errors spoil the process's context for good."""
        failure = self.failure or ""
        return self.stuck or (failure if _FATAL.search(failure) else None)

    @property
    def not_ready(self) -> str | None:
        """Why the replica should be sent no requests."""
        return "the server is shutting down" if self.draining else self.stuck or self.failure

    @property
    def current(self) -> LoadedVersion:
        return self.versions.live

    @property
    def store(self) -> Store:
        return self.versions.store

    @property
    def controls(self) -> Controls:
        return self.versions.controls

    @property
    def mode(self) -> Mode:
        return self.controls.mode or self._mode

    def place(self) -> AbstractContextManager[None]:
        """Hold a place in the queue, or be refused at once."""
        return self.admission.place()

    def memory(self) -> AbstractContextManager[MemoryAccount]:
        return self.admission.memory()

    async def off_loop(self, work: Callable[[], T], memory: int) -> T:
        """Run `work` in a thread, once that many bytes are free."""
        return await self.decoders.run(work, memory)

    async def thumbnail(self, data: bytes, side: int) -> bytes:
        most = self.limits.max_pixels
        memory = await self.off_loop(lambda: memory_needed(data, most, side), 0)
        if error := self._too_heavy(memory):
            raise error
        return await self.off_loop(lambda: thumbnail(data, side, most), memory)

    def timed(self, stage: str) -> AbstractContextManager[object]:
        return self.metrics.stages.labels(stage).time()

    def count_request(self, route: str, status: str) -> None:
        self.metrics.requests.labels(route, status).inc()

    def count_sidecar(self, action: str, verdict: str, reason: str) -> None:
        self.metrics.sidecar.labels(action, verdict, reason).inc()

    def drift(self) -> Drift:
        """Call it off the loop."""
        report = self.current.drift.report()
        version, rate = report.calibration, report.alarm_rate
        since = self.timeline.above_since(version, rate) if report.alarm and rate else None
        return report.model_copy(update={"slip": self._slips.finding(version), "since": since})

    def scrape(self) -> bytes:
        """The metrics, in Prometheus's text format. Call it off the loop."""
        with self._scraping:
            return self._scrape()

    def _scrape(self) -> bytes:
        metrics, gate, drift = self.metrics, self.current.gate, self.current.drift.report()
        restorations = self.versions.restorations
        metrics.restored.inc(restorations - self._restorations)
        self._restorations = restorations
        metrics.calibration.clear()
        metrics.calibration.labels(gate.calibration.id, gate.calibration.manifest.zoo.name).set(1)
        metrics.load_failed.set(self.versions.failure is not None)
        metrics.store_up.set(self.versions.store_error is None)
        metrics.drift_alarm.set(drift.alarm)
        metrics.drift_rate.set(math.nan if drift.flagged_rate is None else drift.flagged_rate)
        metrics.alpha.set(gate.alpha)
        metrics.enforcing.set(self.mode == "enforce")
        return generate_latest(metrics.registry)

    def store_trouble(self) -> tuple[str | None, Failure | None]:
        """Why the store does not answer, and why its active version does not load."""
        return self.versions.store_error, self.versions.failure

    def stored_versions(self) -> list[StoredVersion]:
        return list_versions(self.versions.store)

    @property
    def active_version(self) -> str:
        return self.versions.wanted

    def history(self) -> list[Event]:
        return self.versions.store.history()

    def load(self, version: str) -> Gate:
        return self.versions.load(version)

    def save(self, calibration: Calibration) -> None:
        self.versions.store.save(calibration, activate=False)

    def activate(
        self,
        version: str,
        *,
        note: str = "",
        force: bool = False,
        after: str | None = None,
        objection: str | None = None,
    ) -> Promotion:
        return self.versions.activate(
            version, note=note, force=force, after=after, objection=objection
        )

    def roll_back(self, note: str, to: str | None = None) -> Promotion:
        return self.versions.roll_back(note, to)

    def switch(self, changes: Mapping[str, Any], note: str) -> None:
        self.versions.switch(changes, note)

    def delete(self, version: str) -> None:
        self.versions.store.delete(version)

    async def look_after(self) -> None:
        """Follow the store and watch the models, until cancelled."""
        await asyncio.gather(
            self.versions.follow(),
            self.watch(),
            self.candidate.follow(),
            self.candidate.work(),
            self._slips.work(),
            self.timeline.keep(),
        )

    async def watch(self) -> None:
        """After a run has failed, try a probe image: was it that image, or is it the models?"""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._batcher.suspect:
                self._batcher.suspect, gate = False, self.versions.live.gate
                try:
                    if isinstance(probe := gate.prepare(gate.calibration.probes[0]), ImageError):
                        raise probe
                    await self._batcher.examine(gate, probe, request=self)
                except Exception as error:
                    if self.failure is None:
                        log.error("Not ready, since the models fail: %s", error)
                    self.failure = str(error)
                else:
                    self.failure = None

    async def examine(
        self, gate: Gate, pictures: Sequence[ImageOrError]
    ) -> list[ScoredImage | Failed]:
        """Each image's scores, in order. It raises if the models or the time fail them all."""
        if self.stuck:
            raise EngineError(self.stuck)
        results: dict[int, ScoredImage | Failed] = {}
        todo = enumerate(pictures)

        async def lane() -> None:
            for i, picture in todo:
                results[i] = await self._examine_one(gate, picture, request=todo)

        # Two batches' worth in flight keeps the models busy, and bounds what is held decoded.
        wanted = min(len(pictures), 2 * self._batcher.size_for(gate))
        with (
            self.admission.room_for(len(pictures)),
            self.admission.room_for_tiles(wanted, gate.tiles) as count,
        ):
            lanes = [asyncio.create_task(lane()) for _ in range(count)]
            try:
                await asyncio.gather(*lanes)
            finally:
                for task in lanes:
                    task.cancel()
        broken = [x for x in results.values() if isinstance(x, EngineError | DeadlineError)]
        if broken and len(broken) == len(pictures):
            raise broken[0]
        return [results[i] for i in range(len(pictures))]

    async def judge(
        self,
        live: LoadedVersion,
        pictures: Sequence[ImageOrError],
        alpha: float,
        rule: str,
        explain: bool = False,
        origin: Origin | None = None,
    ) -> tuple[list[ScoredImage | Failed], list[Verdict | Failed]]:
        """Each image's scores and its verdict, which is counted, and may be recorded."""
        gate, results = live.gate, list[Verdict | Failed]()
        batch = await self.examine(gate, pictures)
        for picture, image in zip(pictures, batch, strict=True):
            if not isinstance(image, ScoredImage):
                results.append(image)
                continue
            with self.timed("decide"):
                if explain:  # which searches the index again
                    verdict = await asyncio.to_thread(gate.decide, image, alpha, rule, explain)
                else:
                    verdict = gate.decide(image, alpha, rule)
            assert not isinstance(picture, ImageError)
            verdict = gate.remarked(verdict, picture)
            if explain and verdict.is_ood:
                verdict = slips.with_slip(verdict, await self._slip(gate, picture, alpha, rule))
            sighting = Sighting(gate, picture, image, verdict, origin or Origin())
            results.append(self._passed_on(sighting))
            self.metrics.count(verdict)
            # Drift is watched under the server's own settings, whatever this request asked for.
            if (alpha, rule) != (gate.alpha, gate.rule):
                verdict = gate.decide(image, gate.alpha, gate.rule)
            live.drift.add(verdict)
            self.timeline.add(verdict)
            self._slips.offer(sighting, verdict.is_ood)
            await asyncio.sleep(0)  # a large batch must not hold the loop
        return batch, results

    def _passed_on(self, sighting: Sighting) -> Verdict:
        record = self.recorder.offer(sighting) if self.recorder else None
        self.candidate.offer(sighting, record)
        return (
            sighting.verdict.model_copy(update={"record": record}) if record else sighting.verdict
        )

    async def _examine_one(
        self, gate: Gate, picture: ImageOrError, request: object
    ) -> ScoredImage | Failed:
        if self.stuck:  # or the rest of a batch would each wait their time out
            return DeadlineError(self.stuck)
        seconds = self.limits.seconds_for(gate.tiles)
        try:
            async with asyncio.timeout(seconds):
                with self.timed("decode"):
                    image = await self._decode(gate, picture)
                if isinstance(image, ImageError):
                    return image
                return await self._batcher.examine(gate, image, request)
        except EngineError as error:
            log.error("%s", error)
            return EngineError(*error.args)  # without the traceback, which holds the images
        except TimeoutError:
            return DeadlineError(f"no verdict within {seconds:g} seconds")

    async def _slip(
        self, gate: Gate, picture: bytes | Image.Image, alpha: float, rule: str
    ) -> Slip | None:
        """A verdict stands without it, so it gives up quietly."""
        with suppress(EngineError, ImageError, TimeoutError):
            async with asyncio.timeout(self.limits.timeout):
                repairs = await self._within_memory(gate, picture, lambda: gate.repairs(picture))
                if isinstance(repairs, Slip | ImageError):
                    return repairs if isinstance(repairs, Slip) else None
                runs = (self._batcher.examine(gate, x, id(repairs)) for x in repairs.values())
                scored = zip(repairs, await asyncio.gather(*runs), strict=True)
                return slips.likeliest({kind: gate.decide(x, alpha, rule) for kind, x in scored})
        return None

    async def _decode(self, gate: Gate, picture: ImageOrError) -> ModelInputs | ImageError:
        return await self._within_memory(gate, picture, lambda: gate.prepare(picture))

    async def _within_memory(
        self, gate: Gate, picture: ImageOrError, decode: Callable[[], T]
    ) -> T | ImageTooLargeError:
        def decode_if_light() -> T | int:
            if not isinstance(picture, bytes):
                return decode()
            memory = gate.memory_to_prepare(picture)
            return decode() if memory <= LIGHT else memory

        result = await self.decoders.run(decode_if_light)
        if not isinstance(result, int):
            return result
        return self._too_heavy(result) or await self.decoders.run(decode, result)

    def _too_heavy(self, memory: int) -> ImageTooLargeError | None:
        if memory <= self.limits.max_decode_bytes:
            return None
        return ImageTooLargeError(
            f"in its format, the image takes about {memory // MIB:,} MiB to decode, "
            f"over the limit of {self.limits.max_decode_bytes / MIB:g} MiB"
        )

    def budget(self, gate: Gate) -> Callable[[ImageSet], ImageSet]:
        """For work in other threads: makes a set decode within the server's memory for decoding."""
        loop = asyncio.get_running_loop()

        @contextmanager
        def room(data: bytes) -> Iterator[None]:
            if error := self._too_heavy(memory := gate.memory_to_prepare(data)):
                raise error
            with self.decoders.reserved(memory, loop):
                yield

        return lambda images: dataclasses.replace(images, decoding=room)
