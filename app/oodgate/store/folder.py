"""Calibrations as files in a folder, beside a file named `active` that holds one id."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from oodgate.errors import StoreError
from oodgate.store.base import ID, Store

_SUFFIX = ".safetensors"


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash or a full disk, `path` holds its old content or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __str__(self) -> str:
        return f"the store {self._folder}"

    def versions(self) -> dict[str, float]:
        with self._errors():
            files = [x for x in self._folder.glob(f"*{_SUFFIX}") if ID.fullmatch(x.stem)]
            return dict(sorted(((x.stem, x.stat().st_mtime) for x in files), key=lambda x: x[1]))

    def active(self) -> str | None:
        with self._errors(), contextlib.suppress(FileNotFoundError):
            return (self._folder / "active").read_text("utf-8-sig", "replace").strip() or None
        return None

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        lock = FileLock(self._folder / ".lock")
        with self._errors():
            self._folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _write(self, version: str, data: bytes) -> None:
        with self._errors():
            write_atomically(self._folder / f"{version}{_SUFFIX}", data)

    def _read(self, version: str) -> bytes:
        with self._errors():
            return (self._folder / f"{version}{_SUFFIX}").read_bytes()

    def _point_to(self, version: str) -> None:
        with self._errors():
            write_atomically(self._folder / "active", f"{version}\n".encode())

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"cannot use {self}: {error.strerror or error}") from error
