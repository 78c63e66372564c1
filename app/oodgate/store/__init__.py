"""Calibrations, and the places where they are kept."""

from pathlib import Path

from oodgate.errors import UsageError
from oodgate.store.base import Store
from oodgate.store.folder import FolderStore
from oodgate.store.format import Calibration, Manifest

__all__ = ["Calibration", "Manifest", "Store", "open_store"]


def open_store(location: str | Path) -> Store:
    """The store in a folder, which need not exist yet."""
    scheme, is_url, _ = str(location).partition("://")
    if is_url:
        raise UsageError(f"a store is a folder, not a {scheme}:// URL")
    return FolderStore(Path(location).expanduser())
