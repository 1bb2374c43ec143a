"""Notices and progress, on standard error.

Notices go through the `stillroom` logger, so a program can silence or redirect them in the usual way.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_EVERY_SECONDS = 20


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up at each message, because a progress bar replaces it while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


_logger = logging.getLogger("stillroom")
_logger.addHandler(_StandardError())
_logger.propagate = False
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.INFO)


def notice(message: str) -> None:
    _logger.info(message)


def warn(message: str) -> None:
    _logger.warning(message)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(text: str, most: int = 100) -> str:
    """Line breaks and a terminal's control characters become spaces."""
    printable = " ".join("".join(c if c.isprintable() else " " for c in text[: 2 * most]).split())
    return printable if len(printable) <= most else printable[:most] + "…"


@contextmanager
def progress(title: str | None, total: float | None) -> Iterator[Callable[[float], None]]:
    """Give a function that records work done: a bar on a terminal, and an occasional line in a log.

    Without a `total`, the work is counted in rows. Without a `title`, nothing is shown.
    """
    if title is None:
        yield lambda amount: None
        return

    if sys.stderr.isatty() and _logger.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        with Progress(console=console, transient=True, redirect_stdout=False, speed_estimate_period=300) as bar:
            task = bar.add_task(title, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    start = shown = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, shown
        done += amount
        now = time.monotonic()
        if now - shown < LOG_EVERY_SECONDS or not done:
            return
        shown = now
        if total:
            notice(f"{title}: {done / total:.0%}, about {duration((now - start) * (total / done - 1))} left")
        else:
            notice(f"{title}: {done:,.0f} rows")

    yield advance
