"""The socket and the signals."""

import signal
import socket
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import uvicorn

from stillroom.core.errors import StillroomError
from stillroom.core.progress import notice, warn
from stillroom.inference.classifier import Engine
from stillroom.inference.settings import KEY_VARIABLE, ServeSettings
from stillroom.serving.app import application

BACKLOG = 2048


def serve(folder: Path, settings: ServeSettings) -> None:
    """Returns after SIGTERM or Ctrl-C, once every accepted request has its answer."""
    family, address = permitted_address(settings)
    engine = Engine(folder, settings.budget)
    engine.score(["The first pass is slow."])
    server = uvicorn.Server(uvicorn.Config(application(engine, settings), log_level="warning", backlog=BACKLOG))

    try:
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise StillroomError(
            f"Cannot listen on {settings.host}, port {settings.port}: {cause}. Give another --port or --host."
        ) from error

    # uvicorn takes these over while it runs, and afterwards raises what it caught again, which would kill the process.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does that only to its own sockets.
        host, port = listener.getsockname()[:2]
        notice(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}")
        server.run([listener])
    notice("Stopped.")


def permitted_address(settings: ServeSettings) -> tuple[socket.AddressFamily, Any]:
    try:
        found = socket.getaddrinfo(settings.host.strip("[]"), settings.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise StillroomError(
            f'--host "{settings.host}" is no address. Give one such as 127.0.0.1, and the port with --port.'
        ) from error

    family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 first, as "localhost" is mostly meant.
    if not ip_address(address[0]).is_loopback and not settings.api_key:
        if not settings.no_auth:
            raise StillroomError(
                f"On {settings.host}, anyone who can reach this machine could use the model. Set {KEY_VARIABLE} to a"
                " secret, or pass --no-auth if something else guards the port."
            )
        warn(f"Anyone who can reach {settings.host} can use the model.")
    return family, address
