"""The errors that a user can cause."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class StillroomError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


@contextmanager
def writing(target: object) -> Iterator[None]:
    """Turn the operating system's refusal to write `target` into a message with a remedy."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space and run the same command again." if full else "Check the path and its permissions."
        raise StillroomError(f"Cannot write {target}: {error.strerror or error}. {remedy}") from error
