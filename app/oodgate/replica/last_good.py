"""Copies on disk of the versions that a replica has served from a remote store."""

import contextlib
import logging
from pathlib import Path

from oodgate.errors import OodgateError
from oodgate.schema import digest
from oodgate.store import Calibration, Store
from oodgate.store.folder import FolderStore
from oodgate.store.history import Controls

log = logging.getLogger(__name__)

_KEPT = 3  # so that a switch to the wrong version does not cost the right one


class LastGood:
    def __init__(self, store: Store, cache: Path) -> None:
        self._wanted = store.remote
        self._copies = FolderStore(cache / "last-good" / digest(str(store))[:16])

    @property
    def exists(self) -> bool:
        return self._wanted and self._copies.active() is not None

    def load(self) -> Calibration:
        return self._copies.load()

    def keep(self, calibration: Calibration) -> None:
        if not self._wanted:
            return
        try:
            self._copies.save(calibration)
            others = [x for x in self._copies.versions() if x != calibration.id]
            for older in others[: 1 - _KEPT]:
                self._copies.delete(older)
        except OodgateError as error:
            log.warning("Cannot keep a copy to restart from: %s", error)

    def controls(self) -> Controls:
        with contextlib.suppress(OodgateError):
            return self._copies.controls() if self._wanted else Controls()
        return Controls()

    def keep_controls(self, controls: Controls) -> None:
        try:
            if self._wanted:
                self._copies.restore_controls(controls)
        except OodgateError as error:
            log.warning("Cannot keep the switches to restart from: %s", error)
