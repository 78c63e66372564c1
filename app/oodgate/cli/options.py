"""Flags that several commands share. Each is also an environment variable."""

from pathlib import Path
from typing import Annotated, Any

import typer

from oodgate.zoo.runtime import Runtime, available_cpus, default_cache, limit_thread_pools


def setting(name: str, help: str, **more: Any) -> Any:
    """The flag `--some-name`, which is also the variable `OODGATE_SOME_NAME`."""
    variable = f"OODGATE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=help, **more)


Store = Annotated[str, setting("store", "A folder, or a redis:// URL.", metavar="DIR|URL")]
Zoo = Annotated[
    str, setting("zoo", "A preset (default, large, tiny) or a zoo file.", metavar="NAME|FILE")
]
Alpha = Annotated[float, setting("alpha", "The share of normal images that may be flagged.")]
Rule = Annotated[
    str, setting("rule", "How detectors combine: calibrated-bh, bh, by, naive, average or voting.")
]
Device = Annotated[str, setting("device", "cpu, cuda, or auto for a GPU where one works.")]
Engine = Annotated[
    str | None,
    setting(
        "engine",
        "openvino, onnxruntime or torch. By default the calibration's, or openvino on a CPU and "
        "torch on a GPU.",
    ),
]
Precision = Annotated[
    str | None,
    setting(
        "precision",
        "fp32, bf16, fp16 or int8. By default the calibration's, or the fastest but for int8.",
    ),
]
Thumbnails = Annotated[
    bool, setting("thumbnails", "Store small copies of the reference images, for explanations.")
]
Threads = Annotated[
    int | None, setting("threads", "By default, the cores that the process may use.", min=1)
]
Cache = Annotated[
    Path | None,
    setting("cache", "The folder for exported graphs and features. By default the user's cache."),
]
Version = Annotated[
    str | None, typer.Option(metavar="ID", help="A stored calibration. By default the active one.")
]
NoActivate = Annotated[
    bool, typer.Option("--no-activate", help="Store it, but keep serving the active one.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def runtime(
    device: str, engine: str | None, precision: str | None, threads: int | None, cache: Path | None
) -> Runtime:
    chosen = Runtime(
        engine, precision, threads or available_cpus(), cache or default_cache(), device
    )
    limit_thread_pools(chosen.threads)
    return chosen
