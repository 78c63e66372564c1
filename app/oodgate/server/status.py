"""The routes that say how the server is, and what it runs."""

from dataclasses import asdict
from importlib.metadata import version

from fastapi import APIRouter

from oodgate.gate import Gate
from oodgate.serving.service import Service
from oodgate.verdict import Reply
from oodgate.zoo.preprocessing import Preprocessing


class Status(Reply):
    status: str


class ModelInfo(Reply):
    name: str
    source: str
    weights: str
    """A SHA-256 of the weights."""
    preprocessing: Preprocessing
    detectors: dict[str, float]
    """Each detector's weight."""


class ZooInfo(Reply):
    name: str
    models: list[ModelInfo]


class CalibrationInfo(Reply):
    id: str
    reference_images: int
    calibration_images: int
    classes: list[str]
    false_alarm_range: tuple[float, float]
    """Where the true rate lies at the server's alpha, for 95 in 100 calibration sets."""
    warnings: list[str]


class Info(Reply):
    version: str
    zoo: ZooInfo
    engine: str
    precision: str
    device: str
    calibration: CalibrationInfo
    alpha: float
    rule: str
    limits: dict[str, int | float]


def _zoo(gate: Gate) -> ZooInfo:
    manifest = gate.calibration.manifest
    models = [
        ModelInfo(
            name=name,
            source=f"{spec.source}:{spec.location}",
            weights=manifest.models[name].weights,
            preprocessing=manifest.models[name].preprocessing,
            detectors={x: w for x, w in manifest.weights.items() if x.startswith(f"{name}/")},
        )
        for name, spec in manifest.zoo.models.items()
    ]
    return ZooInfo(name=manifest.zoo.name, models=models)


def _calibration(gate: Gate) -> CalibrationInfo:
    manifest = gate.calibration.manifest
    return CalibrationInfo(
        id=gate.calibration.id,
        reference_images=manifest.reference_images,
        calibration_images=manifest.calibration_images,
        classes=list(manifest.classes),
        false_alarm_range=manifest.false_alarm_range(gate.alpha),
        warnings=gate.judge.warnings(gate.alpha),
    )


def status_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["status"])
    release = version("oodgate")

    @router.get("/healthz")
    async def healthz() -> Status:
        """The process is alive."""
        return Status(status="alive")

    @router.get("/readyz")
    async def readyz() -> Status:
        """The server can give verdicts. It listens only once its models are loaded and warm."""
        return Status(status="ready")

    @router.get("/info")
    async def info() -> Info:
        """The zoo, engine, device, calibration and settings in use."""
        gate = service.gate
        return Info(
            version=release,
            zoo=_zoo(gate),
            engine=gate.models.engine,
            precision=gate.models.precision,
            device=gate.models.device,
            calibration=_calibration(gate),
            alpha=gate.alpha,
            rule=gate.rule,
            limits=asdict(service.limits),
        )

    return router
