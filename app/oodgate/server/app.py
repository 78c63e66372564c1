"""The gate's own API, as a FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.telemetry import TelemetryConfig

from oodgate.server.detection import detection_routes
from oodgate.server.problems import handle_errors
from oodgate.server.status import status_routes
from oodgate.serving.service import Service

NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="oodgate",
        summary="Says whether an image is out of distribution, within a false-alarm budget.",
        version=version("oodgate"),
        redoc_url=None,
        telemetry=NO_TELEMETRY,
        generate_unique_id_function=lambda route: route.name,
    )
    handle_errors(app)
    app.include_router(detection_routes(service))
    app.include_router(status_routes(service))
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
