"""The errors that a user can cause."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


class StillroomError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """What another library's error says, to quote within a message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


@contextmanager
def writing(target: object) -> Iterator[None]:
    """Turn the operating system's refusal to write `target` into a message with a remedy."""
    try:
        yield
    except (BrokenPipeError, StillroomError):
        raise
    except Exception as error:
        # Writers in Rust raise types of their own, with the system's words inside.
        numbers = (errno.ENOSPC, errno.EDQUOT)
        full = [os.strerror(n) for n in numbers if n == getattr(error, "errno", 0) or os.strerror(n) in str(error)]
        if not full and not isinstance(error, OSError):
            raise
        cause = full[0] if full else getattr(error, "strerror", None) or error
        remedy = "Free some space and run the same command again." if full else "Check the path and its permissions."
        raise StillroomError(f"Cannot write {target}: {cause}. {remedy}") from error
