"""Reading a request within limits, and noticing when its client has gone."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from oodgate.errors import RequestTooLargeError, SlowClientError
from oodgate.limits import MIB, Limits

T = TypeVar("T")


class Body:
    """A request's body. What has been read of it is kept, so it can still be passed on whole."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._chunks: list[bytes] = []
        self.complete = False

    async def read(self, limits: Limits) -> bytes:
        size = 0
        declared = int(self._request.headers.get("content-length", 0))
        try:
            async with asyncio.timeout(limits.timeout):
                while not self.complete and max(size, declared) <= limits.max_body_bytes:
                    self._chunks.append(await self._next())
                    size += len(self._chunks[-1])
        except TimeoutError:
            raise SlowClientError(
                f"the body did not arrive in {limits.timeout:g} seconds"
            ) from None
        if max(size, declared) > limits.max_body_bytes:
            raise RequestTooLargeError(
                f"the request is over the limit of {limits.max_body_bytes / MIB:g} MiB"
            )
        return self.so_far()

    def so_far(self) -> bytes:
        self._chunks = [b"".join(self._chunks)]
        return self._chunks[0]

    async def stream(self) -> AsyncIterator[bytes]:
        """What has been read, and then the rest as it arrives."""
        while self._chunks:
            yield self._chunks.pop(0)
        while not self.complete:
            yield await self._next()

    async def _next(self) -> bytes:
        message = await self._request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self.complete = not message.get("more_body")
        return bytes(message.get("body", b""))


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
