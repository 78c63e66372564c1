"""`oodgate detect`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from oodgate import defaults
from oodgate.cli import options
from oodgate.cli.terminal import say, tell
from oodgate.errors import ImageError, NotAnImageError, UsageError
from oodgate.text import count


def detect(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files and folders.")],
    as_json: options.Json = False,
    alpha: options.Alpha = defaults.ALPHA,
    rule: options.Rule = defaults.RULE,
    store: options.Store = defaults.STORE,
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
    """
    from oodgate.folders import expand
    from oodgate.gate import Gate

    files, named = expand(paths), set(paths)
    runtime = options.runtime(engine, precision, threads, cache)
    gate = Gate.load(store, alpha=alpha, rule=rule, runtime=runtime)
    for warning in gate.judge.warnings(alpha):
        tell(warning)

    judged = flagged = failed = 0
    for path, scores in zip(files, gate.score_many(files), strict=True):
        if isinstance(scores, NotAnImageError) and path not in named:
            tell(f"Skipped {path}: {scores}")
        elif isinstance(scores, ImageError):
            failed += 1
            if as_json:
                print(json.dumps({"path": str(path), "error": str(scores)}))
            else:
                say(f"error  {path}: {scores}")
        else:
            verdict = gate.judge.decide(scores, alpha, rule)
            judged, flagged = judged + 1, flagged + verdict.is_ood
            if as_json:
                print(json.dumps({"path": str(path)} | verdict.model_dump()))
            else:
                raised = f"  ({', '.join(verdict.active_models)})" if verdict.is_ood else ""
                say(f"{verdict.verdict:5}  p={verdict.p_value:.4f}  {path}{raised}")
    if not judged + failed:
        raise UsageError(f"there are no images in {', '.join(map(str, paths))}")
    if judged > 1:
        tell(f"Flagged {flagged:,} of {count(judged, 'image')} ({flagged / judged:.1%}).")
    if failed:
        raise typer.Exit(1)
