"""`label`: the page's process."""

import socket
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Any

from stillroom.core.settings import build
from stillroom.labelling.settings import LabelSettings
from stillroom.serving.labelling.app import application
from stillroom.serving.labelling.session import Session
from stillroom.serving.sockets import listening, run_until_stopped, url_of

LOOPBACK = "127.0.0.1"


def label(run: str | Path, **settings: Any) -> None:
    """Serve the labelling page of the run folder `run` on this machine, until Ctrl-C.

    `settings` are the flags of `stillroom label`.
    """
    serve_page(Path(run), build(LabelSettings, settings))


def serve_page(run: Path, settings: LabelSettings) -> None:
    session = Session(run, settings)
    with listening(socket.AF_INET, (LOOPBACK, settings.port), "Give another --port.") as listener:
        if sys.stderr.isatty():
            threading.Thread(target=webbrowser.open, args=[url_of(listener)], daemon=True).start()
        try:
            run_until_stopped(application(session), listener, "Label at {url} and stop with Ctrl-C.")
        finally:
            session.retraining.stop()
