"""The gate's own API, as a FastAPI application."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.telemetry import TelemetryConfig
from fastapi_offline import FastAPIOffline

from oodgate import __version__
from oodgate.replica.service import Service
from oodgate.server.admin import OneJob, admin_routes
from oodgate.server.console import console_routes
from oodgate.server.detection import detection_routes
from oodgate.server.keys import Keys, requiring
from oodgate.server.learning import learning_routes
from oodgate.server.problems import documented, handle_errors
from oodgate.server.records import record_routes
from oodgate.server.status import status_routes

_NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)


def create_app(service: Service, keys: Keys, samples: list[Path]) -> FastAPI:
    app = FastAPIOffline(  # whose /docs loads nothing from other hosts
        title="oodgate",
        summary="Says whether an image is out of distribution, within a false-alarm budget.",
        version=__version__,
        redoc_url=None,
        telemetry=_NO_TELEMETRY,
        generate_unique_id_function=lambda route: route.name,
    )
    handle_errors(app)
    app.include_router(
        detection_routes(service),
        dependencies=[requiring(keys.api, keys.admin)] if keys.api else [],
        responses=documented(401) if keys.api else {},
    )
    app.include_router(status_routes(service))
    app.include_router(console_routes(samples))
    if keys.admin:
        alone = OneJob()
        routers = [admin_routes(service, alone), learning_routes(service, alone)]
        routers += [record_routes(service, service.recorder)] if service.recorder else []
        for router in routers:
            app.include_router(router, dependencies=[requiring(keys.admin)])
    _drop_default_errors(app)
    return app


def _drop_default_errors(app: FastAPI) -> None:
    """FastAPI documents a 422 of its own for every route with parameters. Ours is a 400."""
    document = app.openapi()
    for path in document["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)
    for name in ("HTTPValidationError", "ValidationError"):
        document["components"]["schemas"].pop(name, None)
