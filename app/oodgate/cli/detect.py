"""`oodgate detect`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from oodgate import defaults
from oodgate.cli import options
from oodgate.cli.summary import describe_explanation
from oodgate.cli.terminal import say, tell
from oodgate.errors import ImageError, NotAnImageError, UsageError
from oodgate.text import count


def detect(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files and folders.")],
    as_json: options.Json = False,
    alpha: options.Alpha = defaults.ALPHA,
    rule: options.Rule = defaults.RULE,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add thresholds and the nearest reference images.")
    ] = False,
    select: Annotated[
        Literal["silhouette"] | None,
        typer.Option(help="Judge by the nested dimension that best splits these images."),
    ] = None,
    score: Annotated[str, typer.Option(help="For --select: energy, msp or maxlogit.")] = "energy",
    calibration: options.Version = None,
    store: options.Store = defaults.STORE,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    cache: options.Cache = None,
) -> None:
    """Print a verdict for each image, one a line, without a server.

    The exit status is 1 if an image could not be read. Other files in a folder are passed over.

    \b
    Examples:
      oodgate detect photo.jpg
      oodgate detect uploads/ --json --alpha 0.01
      oodgate detect uploads/ --select silhouette
    """
    from oodgate.gate import Gate
    from oodgate.imaging.folders import expand
    from oodgate.verdict import Verdict

    if select and explain:
        raise UsageError("--select judges by one detector, so it takes no --explain")
    files, named = expand(paths), set(paths)
    runtime = options.runtime(device, engine, precision, threads, cache)
    gate = Gate.load(store, calibration, alpha=alpha, rule=rule, runtime=runtime)
    results: Iterable[Verdict | ImageError]
    shared = {}
    if select:
        results, selection = gate.select(files, score=score)
        shared = {"selection": selection.model_dump(mode="json", exclude={"scores"})}
        each = ", ".join(f"{m}: {x:.3f}" for m, x in selection.silhouettes.items())
        tell(f"Chose {selection.dimension} dimensions. Silhouettes: {each}.", *selection.warnings)
    else:
        results = gate.detect_each(files, explain=explain)
        for warning in gate.warnings():
            tell(warning)

    judged = flagged = failed = 0
    for path, result in zip(files, results, strict=True):
        if isinstance(result, NotAnImageError) and path not in named:
            tell(f"Skipped {path}: {result}")
        elif isinstance(result, ImageError):
            failed += 1
            if as_json:
                print(json.dumps({"path": str(path), "error": str(result)}))
            else:
                say(f"error  {path}: {result}")
        else:
            judged, flagged = judged + 1, flagged + result.is_ood
            if as_json:
                print(json.dumps({"path": str(path)} | result.model_dump() | shared))
            else:
                raised = f"  ({', '.join(result.active_models)})" if result.is_ood else ""
                say(f"{result.verdict:5}  p={result.p_value:.4f}  {path}{raised}")
                if result.explanation:
                    say(*describe_explanation(result.detectors, result.explanation))
    if not judged + failed:
        raise UsageError(f"there are no images in {', '.join(map(str, paths))}")
    if judged > 1:
        tell(f"Flagged {flagged:,} of {count(judged, 'image')} ({flagged / judged:.1%}).")
    if failed:
        raise typer.Exit(1)
