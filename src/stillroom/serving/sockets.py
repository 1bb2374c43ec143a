"""The socket and the signals of a server."""

import signal
import socket
import threading
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from stillroom.core.errors import StillroomError
from stillroom.core.progress import notice

BACKLOG = 2048
STOP_SECONDS = 20  # Kubernetes kills a process 30 seconds after it has asked it to stop.


def listening(family: socket.AddressFamily, address: Any, remedy: str) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise StillroomError(f"Cannot listen on {address[0]}, port {address[1]}: {cause}. {remedy}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does that only to its own sockets.
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def run_until_stopped(app: ASGIApp, listener: socket.socket, announcement: str) -> None:
    """Return after SIGTERM or Ctrl-C, once every accepted request has its answer or STOP_SECONDS have passed.

    `announcement` holds {url}.
    """
    config = uvicorn.Config(app, log_level="warning", backlog=BACKLOG, timeout_graceful_shutdown=STOP_SECONDS)
    server = uvicorn.Server(config)

    # uvicorn takes these over while it runs, and afterwards raises what it caught again, which would kill the process.
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {stop: signal.signal(stop, lambda *_: setattr(server, "should_exit", True)) for stop in stops}
    try:
        notice(announcement.format(url=url_of(listener)))
        server.run([listener])
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    notice("Stopped.")
