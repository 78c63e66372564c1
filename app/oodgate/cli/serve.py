"""`oodgate serve`. Its flags are the fields of `Settings`."""

from oodgate.cli import options
from oodgate.cli.settings import Settings
from oodgate.cli.terminal import exit_on_sigterm
from oodgate.errors import UsageError


@options.with_all_settings
def serve(settings: Settings) -> None:
    """Serve the active calibration over HTTP, and follow the store to new ones.

    \b
    Examples:
      oodgate serve --demo
      oodgate serve --host 0.0.0.0 --store redis://redis:6379 --reference photos/
      oodgate serve --upstream http://localhost:8501 --proxy-port 8080 --mode shadow
      oodgate serve --grpc-upstream localhost:8001 --grpc-port 8081
    """
    exit_on_sigterm(0)
    from oodgate.cli import startup
    from oodgate.gate.judge import check_alpha, check_rule
    from oodgate.imaging.archives import close_archives
    from oodgate.replica.service import Service
    from oodgate.server.keys import Keys
    from oodgate.server.run import reserve, run
    from oodgate.store import open_store

    check_alpha(settings.alpha)
    check_rule(settings.rule)
    if settings.demo and settings.reference:
        raise UsageError("give either --demo or --reference")
    port, proxy_port = settings.port, settings.proxy_port
    if (settings.upstream is None) != (proxy_port is None) or (port and proxy_port == port):
        raise UsageError("a sidecar needs both --upstream and a --proxy-port of its own")
    grpc_port, grpc_sidecar = settings.grpc_port, None
    if (settings.grpc_upstream is None) != (grpc_port is None) or (
        grpc_port and grpc_port in (port, proxy_port)
    ):
        raise UsageError("a gRPC sidecar needs both --grpc-upstream and a --grpc-port of its own")
    keys, limits = Keys(settings.api_key, settings.admin_key), settings.limits
    api, sidecar = reserve(settings.host, port), None
    if proxy_port is not None:
        behaviour = startup.sidecar_settings(settings)
        sidecar = reserve(settings.host, proxy_port), behaviour
    if grpc_port is not None:
        behaviour = startup.grpc_settings(settings)
        grpc_sidecar = reserve(settings.host, grpc_port), behaviour

    recording = startup.recording(settings)
    if settings.demo and recording and not keys.admin:
        keys = Keys(keys.api, startup.demo_key())

    runtime = options.runtime(
        settings.device, settings.engine, settings.precision, settings.threads, settings.cache
    )
    reference = settings.reference and options.excluding(settings.reference, settings.exclude)
    first = startup.FirstCalibration(reference, settings.demo, settings.zoo, settings.thumbnails)
    versions, samples = startup.load(
        open_store(settings.store), runtime, first, settings.alpha, settings.rule, limits.max_pixels
    )
    close_archives()
    if recording:
        startup.announce_recording(recording, settings)
    startup.announce(versions, api, sidecar, samples, grpc_sidecar)
    service = Service(versions, limits, settings.mode, recording)
    run(service, keys, api, sidecar, settings.drain_seconds, samples, grpc_sidecar)
