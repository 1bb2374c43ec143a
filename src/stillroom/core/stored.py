"""Reading the JSON file that describes a saved model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, PositiveInt, ValidationError

from stillroom.core.errors import StillroomError


class Versioned(BaseModel, strict=True, extra="allow"):
    """Every format has this field. Read it first, since a later format may have changed all the others."""

    format: PositiveInt


@contextmanager
def checking(path: Path) -> Iterator[None]:
    """Turn a refusal of the file's contents, by pydantic or by a settings dataclass, into one message."""
    try:
        yield
    except (ValidationError, StillroomError) as error:
        raise StillroomError(f"{path} is damaged ({_cause(error)}). Copy or save the model again.") from error


def _cause(error: ValidationError | StillroomError) -> str:
    if isinstance(error, StillroomError):
        return str(error).partition(". ")[0].rstrip(".")
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
