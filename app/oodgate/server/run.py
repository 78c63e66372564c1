"""Listening, with uvicorn."""

import socket

import uvicorn

from oodgate.errors import UsageError
from oodgate.server.app import create_app
from oodgate.serving.service import Service


def reserve(host: str, port: int) -> socket.socket:
    """Claim an address before the slow start, so that a taken port is reported at once."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # uvicorn's accepted connections inherit the protocol, and get TCP_NODELAY only with it.
        listener = socket.socket(family, kind, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(service: Service, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, then finish the requests in flight."""
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=round(service.limits.timeout),
    )
    uvicorn.Server(config).run([listener])
