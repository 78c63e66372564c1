"""`oodgate calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from oodgate import defaults
from oodgate.cli import options
from oodgate.cli.summary import describe_outcome
from oodgate.cli.terminal import progress_bars, say

NoActivate = Annotated[
    bool, typer.Option("--no-activate", help="Store it, but keep serving the active one.")
]


def calibrate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Normal images.")],
    zoo: options.Zoo = defaults.ZOO,
    calibration_images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Calibrate on these, and use all of DIR for reference."),
    ] = None,
    alpha: options.Alpha = defaults.ALPHA,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the split.")] = 0,
    no_labels: Annotated[
        bool, typer.Option("--no-labels", help="Do not take sub-folders for classes.")
    ] = False,
    no_activate: NoActivate = False,
    store: options.Store = defaults.STORE,
    engine: options.Engine = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    cache: options.Cache = None,
) -> None:
    """Build, store and activate a calibration from a folder of normal images.

    A third of the images are held out to calibrate p-values, with near-duplicates kept on one
    side. An interrupted run resumes where it stopped.

    \b
    Examples:
      oodgate calibrate photos/
      oodgate calibrate train/ --calibration-images recent-traffic/ --alpha 0.01
    """
    from oodgate.calibrate import calibrate
    from oodgate.store import open_store

    destination = open_store(store)
    with destination.exclusive():  # find out now, not after the work, if it cannot be written
        pass
    with progress_bars() as progress:
        outcome = calibrate(
            folder,
            zoo,
            calibration_images=calibration_images,
            alpha=alpha,
            seed=seed,
            labels=not no_labels,
            runtime=options.runtime(engine, precision, threads, cache),
            progress=progress,
        )
    destination.save(outcome.calibration, activate=not no_activate)
    say(*describe_outcome(outcome, destination, active=not no_activate))
