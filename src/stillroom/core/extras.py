"""Packages that an install may lack: Ray's, and those that the small install leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager

from stillroom.core.errors import StillroomError

# What to install where one package is enough.
ADDITIONS = {"matplotlib": "matplotlib", "openai": "openai"} | dict.fromkeys(
    ("pandas", "pyarrow", "ray"), "'ray[data]'"
)


@contextmanager
def installed() -> Iterator[None]:
    """Turn an import that finds no package into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "stillroom").partition(".")[0]
        if package == "stillroom":
            raise
        if package in ADDITIONS:
            remedy = f"Run: pip install {ADDITIONS[package]}"
        else:
            remedy = "Install the whole of stillroom. In a clone of its repository, run: pip install ."
        raise StillroomError(f"This needs {package}, which is not installed. {remedy}") from error
