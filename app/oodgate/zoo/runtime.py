"""The choices about how models run that belong to a machine, not to a zoo."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from oodgate.errors import UsageError

INT8 = "int8"  # the one precision that needs the reference images, and is stored with them


def default_cache() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("OODGATE_CACHE") or user_cache_path("oodgate"))


def default_cache_bytes() -> int:
    text = os.environ.get("OODGATE_MAX_CACHE_GIB") or "10"
    try:
        if (size := round(float(text) * 2**30)) > 0:
            return size
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"OODGATE_MAX_CACHE_GIB is {text!r}, and must be a number above 0, such as 10")


def available_cpus() -> int:
    """The cores that this process may use. Libraries count the host's, and ignore a quota."""
    from joblib import cpu_count

    return int(cpu_count())


def limit_thread_pools(threads: int) -> None:
    """Size the numeric libraries' pools, loaded or not. This is for a program that owns them."""
    from threadpoolctl import threadpool_limits

    os.environ.update(OMP_NUM_THREADS=str(threads), OPENBLAS_NUM_THREADS=str(threads))
    threadpool_limits(threads)


@dataclass(frozen=True)
class Runtime:
    engine: str | None = None
    """By default that of a loaded calibration, or OpenVINO on a CPU and torch on a GPU."""
    precision: str | None = None
    """By default the engine's fastest, or that of a loaded calibration."""
    threads: int = field(default_factory=available_cpus)
    cache: Path = field(default_factory=default_cache)
    """Holds exported graphs and cached features."""
    device: str = "auto"
    """`cpu`, `cuda`, or `auto` for a GPU where one works."""
    max_cache_bytes: int = field(default_factory=default_cache_bytes)
    """For the cached features. Past it, the oldest go."""
    in_bulk: bool = False
    """No lone image is in a hurry, which spares an engine the memory of a second way to run."""
