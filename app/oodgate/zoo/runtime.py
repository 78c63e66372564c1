"""The choices about how models run that belong to a machine, not to a zoo."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from platformdirs import user_cache_path


def default_cache() -> Path:
    return Path(os.environ.get("OODGATE_CACHE") or user_cache_path("oodgate"))


def available_cpus() -> int:
    """The cores that this process may use. Libraries count the host's, and ignore a quota."""
    from joblib import cpu_count

    return int(cpu_count())


@dataclass(frozen=True)
class Runtime:
    engine: str | None = None
    """By default OpenVINO, or the engine that a loaded calibration was made with."""
    precision: str | None = None
    """By default the engine's fastest, or that of a loaded calibration."""
    threads: int = field(default_factory=available_cpus)
    cache: Path = field(default_factory=default_cache)
    """Holds exported graphs and cached features."""
