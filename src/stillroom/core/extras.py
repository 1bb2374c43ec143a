"""Packages that an install may lack: those of an extra, and those that the small install for predicting leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager

from stillroom.core.errors import StillroomError

EXTRAS = {
    "endpoint": ("openai",),
    "serve": ("fastapi", "httptools", "prometheus_client", "starlette", "uvicorn"),
    "ray": ("pandas", "pyarrow", "ray"),
}


@contextmanager
def installed() -> Iterator[None]:
    """Turn an import that finds no package into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "stillroom").partition(".")[0]
        if package == "stillroom":
            raise
        wanted = next((f"'stillroom[{extra}]'" for extra, names in EXTRAS.items() if package in names), "stillroom")
        raise StillroomError(f"This needs {package}, which is not installed. Run: pip install {wanted}") from error
