"""Reading a request within limits, and noticing when its client has gone."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from oodgate.errors import RequestTooLargeError, SlowClientError
from oodgate.limits import MIB, Limits

T = TypeVar("T")


async def read_body(request: Request, limits: Limits) -> bytes:
    too_large = RequestTooLargeError(
        f"the request is over the limit of {limits.max_body_bytes / MIB:g} MiB"
    )
    if int(request.headers.get("content-length", 0)) > limits.max_body_bytes:
        raise too_large
    chunks, size = [], 0
    try:
        async with asyncio.timeout(limits.timeout):
            async for chunk in request.stream():
                chunks.append(chunk)
                if (size := size + len(chunk)) > limits.max_body_bytes:
                    raise too_large
    except TimeoutError:
        raise SlowClientError(f"the body did not arrive in {limits.timeout:g} seconds") from None
    return b"".join(chunks)


async def unless_abandoned(request: Request, work: Awaitable[T]) -> T:
    """Await `work`, but cancel it if the client leaves. The body must have been read."""
    task = asyncio.ensure_future(work)
    departure = asyncio.ensure_future(request.receive())  # no other message can follow the body
    try:
        await asyncio.wait([task, departure], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnect
        return task.result()
    finally:
        task.cancel()
        departure.cancel()
