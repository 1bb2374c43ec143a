"""A short use of a model before the long work, so that one that cannot serve is refused with one message."""

from collections.abc import Iterator
from contextlib import contextmanager

from stillroom.core.errors import StillroomError, first_line
from stillroom.modeling.memory import is_out_of_memory


@contextmanager
def trying(failure: str, remedy: str) -> Iterator[None]:
    """Turn any error of a model's own code into a message: what failed, then the cause, then the remedy."""
    try:
        yield
    except StillroomError:
        raise
    except Exception as error:  # Each architecture, the exporter and the runtime raise types of their own.
        if is_out_of_memory(error):
            raise
        raise StillroomError(f"{failure}: {first_line(error)}. {remedy}") from error
