"""Which calibration a replica serves: it follows the store, and outlives the store's failures."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from oodgate.errors import OodgateError, StoreError
from oodgate.features.models import Models
from oodgate.gate import Gate
from oodgate.replica.drift import DriftWindow
from oodgate.schema import digest
from oodgate.store import Calibration, Store
from oodgate.store.folder import FolderStore
from oodgate.zoo.runtime import Runtime

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5  # a poll cannot be lost in a reconnect, as a published message can
_RETRY_SECONDS = 30


@dataclass(frozen=True)
class LoadedVersion:
    """A request takes this once, so that all of its verdicts come from one version."""

    gate: Gate
    drift: DriftWindow


@dataclass(frozen=True)
class Failure:
    version: str
    cause: str
    retry_at: float


class Versions:
    def __init__(
        self, store: Store, runtime: Runtime, build: Callable[[Calibration, Runtime | Models], Gate]
    ) -> None:
        """Load the active version, or else the last one from a remote store that worked here."""
        self.store, self._runtime, self._build = store, runtime, build
        self.store_error: str | None = None
        self.failure: Failure | None = None
        self._swapping = threading.Lock()
        self._last_good = FolderStore(runtime.cache / "last-good" / digest(str(store))[:16])
        try:
            data = store.read()
            self._serve(build(Calibration.from_bytes(data), runtime), data)
        except OodgateError as error:
            if not store.remote or self._last_good.active() is None:
                raise
            log.warning("Starting from the last good calibration on disk: %s", error)
            self._serve(build(self._last_good.load(), runtime))
            self.poll()

    async def follow(self) -> None:
        alarm = False
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.to_thread(self.poll)
            await asyncio.to_thread(self.live.drift.share, self.store)
            drift = await asyncio.to_thread(self.live.drift.report)
            if drift.alarm and not alarm:
                log.warning("Drift: %d of the last %d images flagged.", drift.flagged, drift.images)
            alarm = drift.alarm

    def poll(self) -> None:
        """Swap to the store's active version, if that is another one and it loads."""
        with self._swapping:
            try:
                wanted = self.store.resolve(None)
            except OodgateError as error:
                if self.store_error is None:
                    log.error("Still serving %s: %s", self.live.gate.calibration.id, error)
                self.store_error = str(error)
                return
            self.store_error = None
            failed = self.failure
            if wanted == self.live.gate.calibration.id:
                self.failure = None
            elif not failed or failed.version != wanted or time.monotonic() > failed.retry_at:
                try:
                    self._serve(*self._load(wanted))
                except Exception as error:  # whatever it was, the old version goes on
                    log.error("Cannot load calibration %s: %s", wanted, error)
                    wait = 0 if isinstance(error, StoreError) else _RETRY_SECONDS
                    self.failure = Failure(wanted, str(error), time.monotonic() + wait)

    def activate(self, version: str) -> None:
        """Make a version the active one for all replicas, once it has loaded here."""
        with self._swapping:
            loaded = self._load(version)
            self.store.activate(version)
            self._serve(*loaded)

    def _load(self, version: str) -> tuple[Gate, bytes]:
        data = self.store.read(version)
        calibration, current = Calibration.from_bytes(data), self.live.gate
        same_models = calibration.manifest.backbones == current.calibration.manifest.backbones
        return self._build(calibration, current.models if same_models else self._runtime), data

    def _serve(self, gate: Gate, data: bytes | None = None) -> None:
        self.live, self.failure = LoadedVersion(gate, DriftWindow(gate)), None
        log.info("Loaded calibration %s.", gate.calibration.id)
        for warning in gate.warnings():
            log.warning("%s", warning)
        if data and self.store.remote:
            try:
                self._last_good.activate(self._last_good.add(data).id)
                for older in self._last_good.versions().keys() - {gate.calibration.id}:
                    self._last_good.delete(older)
            except OodgateError as error:
                log.warning("Cannot keep a copy to restart from: %s", error)
