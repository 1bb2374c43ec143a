"""The command line. Each command parses, calls one function and prints; heavy imports wait until it runs."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from stillroom.cli.certify import certify
from stillroom.cli.count import count
from stillroom.cli.distill import distill
from stillroom.cli.evaluate import evaluate
from stillroom.cli.export import export
from stillroom.cli.generate import generate
from stillroom.cli.label import label
from stillroom.cli.predict import predict
from stillroom.cli.pretrain import pretrain
from stillroom.cli.probe import probe
from stillroom.cli.serve import serve
from stillroom.cli.shared import read_config
from stillroom.cli.train_diffusion import train_diffusion
from stillroom.core.errors import StillroomError
from stillroom.core.extras import installed
from stillroom.core.version import VERSION

app = App(
    name="stillroom",
    help="Distil a slow LLM ensemble into a one-pass text classifier that knows when to abstain.",
    version=VERSION,
    default_parameter=Parameter(
        negative=(), show_default=lambda value: str(value) if value not in (None, ()) and value is not False else None
    ),
    config=read_config,
    help_format="plaintext",
    result_action="return_value",
)
for place, command in enumerate(
    (distill, label, certify, predict, evaluate, count, export, serve, pretrain, probe, generate, train_diffusion)
):
    app.command(command, sort_key=place)  # type: ignore[call-overload]


def main(arguments: Sequence[str] | None = None) -> None:
    # torch's threads otherwise spin for milliseconds between operations, and starve each other on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        with installed():
            app(arguments, exit_on_error=False, print_error=False)
    except StillroomError as error:
        _fail(f"Error: {error}", 2)
    except CycloptsError as error:
        cause = error.__cause__
        error.verbose = False
        _fail(f"Error: {cause}" if isinstance(cause, StillroomError) else f"Error: {error} See --help.", 2)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)
