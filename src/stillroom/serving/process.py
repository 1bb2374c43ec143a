"""`serve`: where the server may listen, and its process."""

import socket
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from stillroom.core.errors import StillroomError
from stillroom.core.progress import warn
from stillroom.inference.classifier import Engine
from stillroom.inference.settings import KEY_VARIABLE, ServeSettings
from stillroom.serving.app import application
from stillroom.serving.sockets import listening, run_until_stopped


def serve(folder: Path | None, settings: ServeSettings) -> None:
    """Return after SIGTERM or Ctrl-C."""
    family, address = permitted_address(settings)
    if folder:
        engine = Engine(folder, settings.budget)
        engine.warm_up()
        app = application(engine, settings)
    elif settings.fallback and not (settings.budget or settings.audit):
        from stillroom.serving.takeover import passing_application  # The openai package is slow to import.

        app = passing_application(settings)
    else:
        raise StillroomError("Give a model to serve. Without one, only --fallback URL and --log FILE have a meaning.")
    with listening(family, address, "Give another --port or --host.") as listener:
        run_until_stopped(app, listener, "Serving at {url}")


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
