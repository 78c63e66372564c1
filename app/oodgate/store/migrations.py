"""The steps from each older format to the next. A stored file is never rewritten by them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from oodgate.arrays import Array

Keys = dict[str, Any]
Arrays = dict[str, Array]


@dataclass(frozen=True)
class Migration:
    """In two parts, since a listing reads the manifest alone."""

    manifest: Callable[[Keys], Keys] = dict
    arrays: Callable[[Arrays], Arrays] = dict


MIGRATIONS: dict[int, Migration] = {}
"""By the format that each starts from."""
