"""What the commands print. Results go to standard output, and the rest to standard error."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from oodgate.text import printable

log = logging.getLogger(__name__)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def tell(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Align columns: the first `left` of them to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i < left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


@contextlib.contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each task with the time left, or in a log, a line every ten seconds."""
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
    )
    tasks: dict[str, progress.TaskID] = {}
    last_line = time.monotonic()

    def report(task: str, done: int, total: int) -> None:
        nonlocal last_line
        if task not in tasks:
            bars.start()
            last_line = time.monotonic()
            tasks[task] = bars.add_task(printable(task), total=total)
        bars.update(tasks[task], completed=done, total=total)
        if bars.disable and done < total and time.monotonic() - last_line > 10:
            last_line, left = time.monotonic(), bars.tasks[tasks[task]].time_remaining
            log.info(
                "%s: %d of %d%s",
                printable(task),
                done,
                total,
                f", {left:.0f} s left" if left else "",
            )

    try:
        yield report
    finally:
        if tasks and not bars.disable:
            bars.stop()
