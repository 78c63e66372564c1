"""What every store provides: immutable versions, and a pointer to the active one."""

import re
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from oodgate.errors import CalibrationError, NoCalibrationError
from oodgate.store.format import Calibration, id_of

ID = re.compile("[0-9a-f]{12}")


class Store(ABC):
    """`str(store)` says where it is, and holds no secret."""

    def save(self, calibration: Calibration, *, activate: bool = True) -> None:
        """A reader finds the whole version or none of it, whenever the writer dies."""
        self._write(calibration.id, calibration.to_bytes())
        if activate:
            self.activate(calibration.id)

    def load(self, version: str | None = None) -> Calibration:
        """A version by its id, or the active one."""
        version = version or self.active()
        if version is None:
            raise NoCalibrationError(
                f"{self} has no active calibration. Build one with `oodgate calibrate DIR`"
            )
        data = self._read(self._known(version))
        if id_of(data) != version:
            raise CalibrationError(
                f"calibration {version} in {self} is damaged: its content no longer has that hash"
            )
        return Calibration.from_bytes(data)

    def activate(self, version: str) -> None:
        self._point_to(self._known(version))

    def _known(self, version: str) -> str:
        if version not in self.versions():
            raise NoCalibrationError(f"{self} has no calibration {version!r}")
        return version

    @abstractmethod
    def versions(self) -> dict[str, float]:
        """When each version was stored, as Unix time, the oldest first."""

    @abstractmethod
    def active(self) -> str | None: ...

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[object]:
        """A lock between processes, which is released if its holder dies."""

    @abstractmethod
    def _write(self, version: str, data: bytes) -> None: ...

    @abstractmethod
    def _read(self, version: str) -> bytes: ...

    @abstractmethod
    def _point_to(self, version: str) -> None: ...
