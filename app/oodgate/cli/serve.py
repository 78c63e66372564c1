"""`oodgate serve`: its flags."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from oodgate import defaults
from oodgate.cli import options
from oodgate.cli.options import setting
from oodgate.errors import UsageError
from oodgate.limits import MIB, Limits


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
        bool,
        typer.Option(envvar="OODGATE_DEMO", help="The same, with handwritten digits."),
    ] = False,
    zoo: options.Zoo = defaults.ZOO,
    thumbnails: options.Thumbnails = False,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = None,
    threads: options.Threads = None,
    cache: options.Cache = None,
    api_key: Annotated[str | None, setting("api-key", "Require this key for detection.")] = None,
    admin_key: Annotated[
        str | None, setting("admin-key", "Add the routes that change things, behind this key.")
    ] = None,
    upstream: Annotated[
        str | None, setting("upstream", "Also be a sidecar for this classifier.", metavar="URL")
    ] = None,
    proxy_port: Annotated[
        int | None, setting("proxy-port", "The sidecar's port.", min=0, max=65535)
    ] = None,
    mode: Annotated[
        Literal["enforce", "shadow"], setting("mode", "Block outliers, or only mark and count.")
    ] = "enforce",
    policy: Annotated[
        Literal["bh", "any"], setting("policy", "How a request of several images is judged.")
    ] = "bh",
    on_failure: Annotated[
        Literal["closed", "open"], setting("on-failure", "If the gate fails or is overloaded.")
    ] = "closed",
    pass_path: Annotated[
        list[str] | None,
        setting("pass-path", "Let bodies with no image go here. Repeatable.", metavar="GLOB"),
    ] = None,
    upstream_timeout: Annotated[
        float, setting("upstream-timeout", "Seconds of silence from the classifier.", min=0.001)
    ] = 60.0,
    tensor_layout: Annotated[
        Literal["nchw", "nhwc"] | None, setting("tensor-layout", "Read tensors as images.")
    ] = None,
    tensor_scale: Annotated[
        float, setting("tensor-scale", "Tensors hold (pixel / scale - mean) / std.")
    ] = 1.0,
    tensor_mean: Annotated[str, setting("tensor-mean", "One number, or three with commas.")] = "0",
    tensor_std: Annotated[str, setting("tensor-std", "One number, or three with commas.")] = "1",
    tensor_channels: Annotated[
        Literal["rgb", "bgr"], setting("tensor-channels", "The order of a tensor's channels.")
    ] = "rgb",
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
    max_held_mib: Annotated[
        float, setting("max-held-mib", "All requests in memory together.", min=0.001, max=2**30)
    ] = Limits.max_held_bytes / MIB,
    max_decode_mib: Annotated[
        float, setting("max-decode-mib", "Memory for decoding large images.", min=1, max=2**30)
    ] = Limits.max_decode_bytes / MIB,
    max_batch: Annotated[
        int | None,
        setting("max-batch", "Images in one run. By default 8 on a CPU and 64 on a GPU.", min=1),
    ] = None,
    timeout: Annotated[
        float, setting("timeout", "Seconds for a body to arrive, and for each verdict.", min=0.001)
    ] = Limits.timeout,
    drain_seconds: Annotated[
        int, setting("drain-seconds", "After SIGTERM, serve this long while unready.", min=0)
    ] = 0,
) -> None:
    """Serve the active calibration over HTTP, and follow the store to new ones.

    \b
    Examples:
      oodgate serve --demo
      oodgate serve --host 0.0.0.0 --store redis://redis:6379 --reference photos/
      oodgate serve --upstream http://localhost:8501 --proxy-port 8080 --mode shadow
    """
    from oodgate.cli import startup
    from oodgate.judge import check_alpha, check_rule
    from oodgate.server.keys import Keys
    from oodgate.server.run import reserve, run
    from oodgate.server.sidecar.settings import SidecarSettings, tensor_format
    from oodgate.serving.service import Service
    from oodgate.store import open_store

    check_alpha(alpha)
    check_rule(rule)
    numbers = timeout, upstream_timeout, max_body_mib, max_megapixels, max_held_mib, max_decode_mib
    if not all(map(math.isfinite, numbers)):
        raise UsageError("limits and timeouts must be finite numbers")
    if demo and reference:
        raise UsageError("give either --demo or --reference")
    if (upstream is None) != (proxy_port is None) or (port and proxy_port == port):
        raise UsageError("a sidecar needs both --upstream and a --proxy-port of its own")
    keys = Keys(api_key, admin_key)
    limits = Limits(
        max_body_bytes=round(max_body_mib * MIB),
        max_pixels=round(max_megapixels * 1e6),
        max_images=max_images,
        max_requests=max_requests,
        max_held_bytes=round(max_held_mib * MIB),
        max_decode_bytes=round(max_decode_mib * MIB),
        max_batch=max_batch,
        timeout=timeout,
    )
    api, sidecar = reserve(host, port), None
    if upstream is not None and proxy_port is not None:
        tensors = tensor_layout and tensor_format(
            tensor_layout, tensor_scale, tensor_mean, tensor_std, tensor_channels
        )
        paths = tuple(pass_path or ())
        settings = SidecarSettings(
            upstream, mode, policy, on_failure, paths, upstream_timeout, tensors
        )
        sidecar = reserve(host, proxy_port), settings

    runtime = options.runtime(device, engine, precision, threads, cache)
    first = startup.FirstCalibration(reference, demo, zoo, thumbnails)
    versions, samples = startup.load(
        open_store(store), runtime, first, alpha, rule, limits.max_pixels
    )
    startup.announce(versions, api, sidecar, samples)
    run(Service(versions, limits), keys, api, sidecar, drain_seconds, samples)
