"""The routes that make a version from labelled records, and try one before it goes live."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query

from oodgate.calibrate.learning import LearntReply, learn
from oodgate.errors import NoCalibrationError
from oodgate.evaluation.comparison import Comparison, compare, recorded_sets
from oodgate.replica.candidate import CandidateReport
from oodgate.replica.service import Service
from oodgate.server.admin import Note, OneJob
from oodgate.server.problems import documented


def learning_routes(service: Service, alone: OneJob) -> APIRouter:
    router = APIRouter(tags=["admin"], responses=documented(400, 401, 409, 500, 503))

    @router.get("/candidate", responses=documented(404))
    def candidate() -> CandidateReport:
        """How the candidate's verdicts on live traffic differ from the active version's."""
        if (report := service.candidate.report()) is None:
            raise NoCalibrationError("no candidate is running: set one with PATCH /switches")
        return report

    if (recorder := service.recorder) is None:
        return router
    records = recorder.recording.records

    @router.post("/learn")
    async def learn_from_labels(
        note: Note = "",
        keep_tables: Annotated[bool, Query(description="Keep the calibration images.")] = False,
    ) -> LearntReply:
        """Build an inactive version from the one in service, and the labelled records."""
        with alone("learning run"):
            gate = service.current.gate
            within = service.budget(gate)
            learnt = await asyncio.to_thread(
                learn, gate, records, keep_tables=keep_tables, within=within, note=note
            )
            await asyncio.to_thread(service.save, learnt.calibration)
        return learnt.reply(gate.alpha)

    @router.post("/calibrations/{version}/compare", responses=documented(404))
    async def compare_on_records(
        version: str,
        limit: Annotated[int, Query(ge=1, le=2000, description="Records of each kind.")] = 200,
    ) -> Comparison:
        """Replay the newest records through the version in service, and through this one."""
        with alone("comparison"):
            gate, other = service.current.gate, await asyncio.to_thread(service.load, version)
            await asyncio.to_thread(recorder.flush)
            found, within = (
                await asyncio.to_thread(recorded_sets, records, limit),
                service.budget(gate),
            )
            return await asyncio.to_thread(
                compare, gate, other, {x: within(found[x]) for x in found}
            )

    return router
