"""Passing a gRPC call on to the classifier, and its reply back, as they are."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import grpc

from oodgate.server.logs import request_id

Context: TypeAlias = grpc.aio.ServicerContext
Metadata = list[tuple[str, str | bytes]]


@dataclass(frozen=True)
class Ending:
    code: grpc.StatusCode
    details: str
    trailers: Metadata


def open_channel(url: str) -> grpc.aio.Channel:
    address = urlsplit(url)
    options = [
        ("grpc.max_receive_message_length", -1),
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_reconnect_backoff_ms", 2000),  # by default it grows to two minutes
    ]
    if address.scheme == "https":
        credentials = grpc.ssl_channel_credentials()
        return grpc.aio.secure_channel(f"dns:{address.netloc}", credentials, options)
    return grpc.aio.insecure_channel(f"dns:{address.netloc}", options)


def marked(metadata: Any, marks: dict[str, str]) -> Metadata:
    """Without the entries of this hop, and with our own marks in place of any others."""
    kept = [
        (key, value)
        for key, value in metadata or ()
        if key != "user-agent" and not key.replace("_", "-").startswith("x-ood-")
    ]
    if not any(key == "x-request-id" for key, _ in kept):
        kept.append(("x-request-id", str(request_id.get())))
    return kept + [(name.lower(), value) for name, value in marks.items()]


async def relay(
    channel: grpc.aio.Channel,
    method: str,
    messages: bytes | AsyncIterator[bytes],
    context: Context,
    marks: dict[str, str],
    seconds: float | None = None,
) -> Ending:
    """On the wire any method can be a stream both ways. The client's deadline holds too.

    Give a lone message as bytes: if the upstream ends a stream while it is being written to, grpcio
    may report INTERNAL in place of the upstream's own status.
    """
    timeout = min((x for x in (seconds, context.time_remaining()) if x is not None), default=None)
    metadata = marked(context.invocation_metadata(), marks)
    kind = channel.unary_stream if isinstance(messages, bytes) else channel.stream_stream
    call = kind(method)(messages, timeout=timeout, metadata=metadata)
    try:
        await context.send_initial_metadata(marked(await call.initial_metadata(), marks))
        async for reply in call:
            await context.write(reply)
    except grpc.aio.AioRpcError:
        pass  # its status is passed on below
    except asyncio.CancelledError:
        call.cancel()
        raise
    return Ending(
        await call.code(), await call.details(), list(await call.trailing_metadata() or ())
    )
