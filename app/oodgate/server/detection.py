"""The routes that give verdicts."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from oodgate.errors import ImageError, UsageError
from oodgate.server.bodies import read_body, unless_abandoned
from oodgate.server.problems import Problem, documented, problem_for
from oodgate.server.uploads import find_uploads
from oodgate.serving.service import Service, Upload
from oodgate.stats.rules import RULES
from oodgate.verdict import Reply, Verdict

Alpha = Annotated[
    float | None,
    Query(
        description="The share of normal images that may be flagged. By default the server's.",
        json_schema_extra={"exclusiveMinimum": 0, "exclusiveMaximum": 1},
    ),
]
RuleName = Annotated[
    str | None,
    Query(
        description="How the detectors' p-values combine. By default the server's.",
        json_schema_extra={"enum": list(RULES)},
    ),
]


class Failure(Reply):
    error: Problem


class BatchReply(Reply):
    results: list[Verdict | Failure]
    """One for each image, in order."""


def _request_body(many: bool) -> dict[str, Any]:
    """The OpenAPI description of a body that the route parses by itself."""
    file = {"type": "string", "format": "binary"}
    text = {"type": "string", "description": "Base64, or a data URL."}

    def holding(image: dict[str, str]) -> dict[str, Any]:
        key, value = ("images", {"type": "array", "items": image}) if many else ("image", image)
        return {"schema": {"type": "object", "properties": {key: value}, "required": [key]}}

    content = {"multipart/form-data": holding(file), "application/json": holding(text)}
    if not many:
        content["application/octet-stream"] = {"schema": file}
    description = "JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC. A file may have any field name."
    return {"requestBody": {"required": True, "description": description, "content": content}}


def detection_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["detection"], responses=documented(400, 408, 413, 429, 500, 503))

    async def uploads(request: Request) -> list[Upload]:
        body = await read_body(request, service.limits)
        content_type = request.headers.get("content-type", "")
        return await asyncio.to_thread(find_uploads, body, content_type, service.limits.max_images)

    @router.post("/detect", openapi_extra=_request_body(many=False), responses=documented(415))
    async def detect(request: Request, alpha: Alpha = None, rule: RuleName = None) -> Verdict:
        """Say whether one image is out of distribution. Both verdicts have status 200."""
        gate = service.gate
        settings = gate.settings(alpha, rule)
        with service.place():
            images = await uploads(request)
            if len(images) != 1:
                raise UsageError(f"expected one image, not {len(images)}: use /detect/batch")
            [result] = await unless_abandoned(request, service.detect(gate, images, *settings))
        if isinstance(result, ImageError):
            raise result
        return result

    @router.post("/detect/batch", openapi_extra=_request_body(many=True))
    async def detect_batch(
        request: Request, alpha: Alpha = None, rule: RuleName = None
    ) -> BatchReply:
        """Judge each image on its own. One that cannot be read gets an error in its place."""
        gate = service.gate
        settings = gate.settings(alpha, rule)
        with service.place():
            images = await uploads(request)
            results = await unless_abandoned(request, service.detect(gate, images, *settings))
        return BatchReply(
            results=[
                x if isinstance(x, Verdict) else Failure(error=problem_for(x)) for x in results
            ]
        )

    return router
