"""`oodgate serve`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from oodgate import defaults
from oodgate.cli import options
from oodgate.cli.options import setting
from oodgate.cli.summary import describe_outcome
from oodgate.cli.terminal import progress_bars, say, tell
from oodgate.errors import UsageError
from oodgate.limits import MIB, Limits
from oodgate.zoo.runtime import Runtime

if TYPE_CHECKING:
    from oodgate.store import Store

DEMO_FOLDER = Path("demo")


def serve(
    host: Annotated[str, setting("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, setting("port", "0 picks a free one.", min=0, max=65535)] = 8000,
    alpha: options.Alpha = defaults.ALPHA,
    rule: options.Rule = defaults.RULE,
    store: options.Store = defaults.STORE,
    reference: Annotated[
        Path | None, setting("reference", "If the store is empty, calibrate on this folder first.")
    ] = None,
    demo: Annotated[
        bool, setting("demo", "If the store is empty, calibrate on handwritten digits first.")
    ] = False,
    zoo: options.Zoo = defaults.ZOO,
    engine: options.Engine = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    cache: options.Cache = None,
    max_body_mib: Annotated[
        float, setting("max-body-mib", "The largest request.", min=0.001, max=2**20)
    ] = Limits.max_body_bytes / MIB,
    max_megapixels: Annotated[
        float, setting("max-megapixels", "The largest image.", min=0.001, max=2**20)
    ] = Limits.max_pixels / 1e6,
    max_images: Annotated[
        int, setting("max-images", "The most images in a request.", min=1)
    ] = Limits.max_images,
    max_requests: Annotated[
        int, setting("max-requests", "Places in the queue. Further requests get 429.", min=1)
    ] = Limits.max_requests,
    max_batch: Annotated[
        int, setting("max-batch", "The most images in one run of the models.", min=1)
    ] = Limits.max_batch,
    timeout: Annotated[
        float, setting("timeout", "Seconds for a body to arrive, and for each verdict.", min=0.001)
    ] = Limits.timeout,
) -> None:
    """Serve the active calibration over HTTP.

    \b
    Examples:
      oodgate serve --demo
      oodgate serve --host 0.0.0.0 --alpha 0.01 --reference photos/
    """
    from oodgate.gate import Gate
    from oodgate.judge import check_alpha, check_rule
    from oodgate.server.run import reserve, run, url_of
    from oodgate.serving.service import Service
    from oodgate.store import open_store

    check_alpha(alpha)
    check_rule(rule)
    if demo and reference:
        raise UsageError("give either --demo or --reference")
    limits = Limits(
        max_body_bytes=round(max_body_mib * MIB),
        max_pixels=round(max_megapixels * 1e6),
        max_images=max_images,
        max_requests=max_requests,
        max_batch=max_batch,
        timeout=timeout,
    )
    runtime = options.runtime(engine, precision, threads, cache)
    source = open_store(store)
    listener = reserve(host, port)

    samples = None
    if demo:
        from oodgate.demo import write_demo

        reference, samples = write_demo(DEMO_FOLDER)
    if reference:
        _calibrate_if_empty(source, reference, zoo, alpha, runtime)
    gate = Gate(source.load(), runtime, alpha=alpha, rule=rule, max_pixels=limits.max_pixels)
    for warning in gate.judge.warnings(alpha):
        tell(warning)

    listener.listen()
    url = url_of(listener)
    say(f"Serving calibration {gate.calibration.id} at {url}, with the API's docs at {url}/docs")
    if samples:
        say("Try:", *(f"  curl --data-binary @{x} {url}/detect" for x in sorted(samples.iterdir())))
    run(Service(gate, limits), listener)


def _calibrate_if_empty(
    store: Store, folder: Path, zoo: str, alpha: float, runtime: Runtime
) -> None:
    if store.active() is None:
        from oodgate.calibrate import calibrate

        with store.exclusive():
            if store.active() is None:  # unless another server did it meanwhile
                with progress_bars() as progress:
                    outcome = calibrate(
                        folder, zoo, alpha=alpha, runtime=runtime, progress=progress
                    )
                store.save(outcome.calibration)
                say(*describe_outcome(outcome, store, active=True))
                return
    tell(f"Not calibrating on {folder}, since {store} has an active calibration.")
