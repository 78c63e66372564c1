"""The routes that change anything. They exist only when an admin key is set."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from oodgate.calibrate import refresh
from oodgate.errors import ConflictError
from oodgate.imaging.image_set import ImageSet
from oodgate.replica.service import Service
from oodgate.server.bodies import admitted
from oodgate.server.problems import documented
from oodgate.server.queries import ignored_parameters
from oodgate.server.uploads import request_body
from oodgate.text import printable
from oodgate.verdict import Range, Reply


class Activated(Reply):
    calibration: str
    active: bool


class Recalibrated(Activated):
    calibration_images: int
    false_alarm_range: Range
    skipped: dict[int, str]
    """Why images were left out, by their places in the request, from 0."""
    notes: list[str]


def admin_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["admin"], responses=documented(400, 401, 409, 500, 503))
    busy = asyncio.Lock()

    @router.post(
        "/recalibrate", openapi_extra=request_body(many=True), responses=documented(408, 413, 429)
    )
    async def recalibrate(
        request: Request,
        activate: Annotated[bool, Query(description="Whether replicas swap to it.")] = True,
    ) -> Recalibrated:
        """Build a version from fresh normal images. Never send only what the gate accepted."""
        if busy.locked():
            raise ConflictError("another recalibration is in progress")
        async with busy:
            gate, before = service.current.gate, service.active_version
            async with admitted(request, service) as uploads:
                images = service.budgeted(gate, ImageSet.in_memory("the request", uploads))
                outcome = await asyncio.to_thread(refresh.recalibrate, gate, images)
            new = outcome.calibration
            active = await asyncio.to_thread(service.save, new, activate, before)
        return Recalibrated(
            calibration=new.id,
            active=active,
            calibration_images=new.manifest.calibration_images,
            false_alarm_range=new.manifest.false_alarm_range(gate.alpha),
            skipped={int(x.path.name): printable(x.reason) for x in outcome.skipped},
            notes=outcome.notes
            + [refresh.OVERTAKEN] * (active != activate)
            + ignored_parameters(request),
        )

    @router.post("/calibrations/{version}/activate", responses=documented(404))
    def activate(version: str) -> Activated:
        """Swap every replica to a stored version, or back to one. It must first load here."""
        service.activate(version)
        return Activated(calibration=version, active=True)

    @router.delete("/calibrations/{version}", status_code=204, responses=documented(404))
    def delete(version: str) -> None:
        """Delete a version other than the active one."""
        service.delete(version)

    return router
