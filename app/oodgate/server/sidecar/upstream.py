"""Passing a request on to the classifier, and its reply back, as they are."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterable

import aiohttp
from starlette.requests import Request
from starlette.types import Send
from yarl import URL

from oodgate.errors import UpstreamError, UpstreamTimeoutError, UsageError
from oodgate.server.bodies import Body
from oodgate.server.logs import request_id
from oodgate.server.sidecar.settings import SidecarSettings

log = logging.getLogger(__name__)

RawHeaders = list[tuple[bytes, bytes]]

# RFC 9110, 7.6.1. Expect goes too, as we have answered it by reading the body.
_HOP_BY_HOP = {
    b"connection",
    b"expect",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], marks: dict[str, str]) -> RawHeaders:
    """Drop the headers of this hop, and replace any X-OOD headers by our own."""
    headers = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in headers if name == b"connection").lower()
    dropped = _HOP_BY_HOP | {name.strip() for name in listed.split(b",")}
    # WSGI servers read an underscore as a hyphen.
    kept = [x for x in headers if x[0] not in dropped and x[0].replace(b"_", b"-")[:6] != b"x-ood-"]
    return kept + [(name.lower().encode(), value.encode()) for name, value in marks.items()]


@contextlib.asynccontextmanager
async def connect(settings: SidecarSettings) -> AsyncIterator["Upstream"]:
    seconds = settings.upstream_timeout
    async with aiohttp.ClientSession(
        # Idle connections close before a server's usual 2 to 5 seconds, or a POST could meet that.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=seconds, sock_read=seconds),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
        max_field_size=2**16,
    ) as session:
        yield Upstream(session, URL(settings.upstream), seconds)


class Upstream:
    def __init__(self, session: aiohttp.ClientSession, base: URL, seconds: float) -> None:
        self._session, self._base, self._seconds = session, base, seconds

    async def forward(
        self, request: Request, body: Body, marks: dict[str, str], send: Send
    ) -> None:
        """Raises only before the reply has begun. After that, a failure cuts the reply short."""
        try:
            # An upload that is still arriving takes as long as its client does.
            async with asyncio.timeout(self._seconds if body.complete else None):
                reply = await self._session.request(
                    request.method,
                    self._url(request),
                    headers=self._headers(request, marks),
                    data=(body.so_far() or None) if body.complete else body.stream(),
                    allow_redirects=False,
                )
        except TimeoutError:
            raise UpstreamTimeoutError(f"no reply from upstream in {self._seconds:g} s") from None
        except aiohttp.ClientError as error:
            # The error's own words can hold the URL, and with it the client's query string.
            raise UpstreamError(f"the upstream failed: {type(error).__name__}") from None

        body.discard()
        async with reply:
            headers = _end_to_end(reply.raw_headers, marks)
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            try:
                async for chunk in reply.content.iter_any():
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            except (aiohttp.ClientError, TimeoutError) as error:
                log.error("The upstream's reply broke off: %s", type(error).__name__)
            else:
                await send({"type": "http.response.body"})

    def _url(self, request: Request) -> URL:
        """The path and query exactly as the client wrote them, at our one upstream."""
        path = request.scope["raw_path"].decode("latin-1")
        if not path.startswith("/"):
            raise UsageError("the request's target must be a path")
        return URL.build(
            scheme=self._base.scheme,
            authority=self._base.raw_authority,
            path=self._base.raw_path.rstrip("/") + path,
            query_string=request.scope["query_string"].decode(errors="replace"),
            encoded=True,
        )

    def _headers(self, request: Request, marks: dict[str, str]) -> list[tuple[str, str]]:
        hops = request.headers.getlist("x-forwarded-for")
        hops += [request.client.host] if request.client else []
        headers = [
            (name.decode(), value.decode(errors="replace"))
            for name, value in _end_to_end(request.headers.raw, marks)
            if name != b"x-forwarded-for"
        ]
        if "x-request-id" not in request.headers:
            headers.append(("x-request-id", str(request_id.get())))
        return [*headers, ("x-forwarded-for", ", ".join(hops))]
