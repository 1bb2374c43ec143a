"""Notices and progress, on standard error.

Notices go through the `stillroom` logger, so a program can silence or redirect them in the usual way.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_EVERY_SECONDS = 20
# The time that is left is estimated only once this share of the work has been timed, or so many seconds.
LEAST_SHARE = 0.02
LONGEST_WAIT_SECONDS = 300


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

    pace = _Pace(total)
    if sys.stderr.isatty() and _logger.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import Progress

        columns = Progress.get_default_columns()[:-1]  # The last is its own estimate.
        with Progress(
            *columns, "{task.fields[left]}", console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(title, total=total, left="")
            yield lambda amount: bar.update(task, advance=amount, left=pace.after(amount))
        return

    shown = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal shown
        left = pace.after(amount)
        if time.monotonic() - shown < LOG_EVERY_SECONDS or not pace.done:
            return
        shown = time.monotonic()
        done = f"{pace.done / total:.0%}" if total else f"{pace.done:,.0f} rows"
        notice(f"{title}: {done}, {left}" if left else f"{title}: {done}")

    yield advance


class _Pace:
    """The first stretch of a step holds its loading and its warming up, so the pace is measured after that."""

    def __init__(self, total: float | None) -> None:
        self.total = total
        self.done = 0.0
        self._warm_at = time.monotonic() + LOG_EVERY_SECONDS / 2
        self._first: tuple[float, float] | None = None

    def after(self, amount: float) -> str:
        """Record work done. Give the time that is left in words, or nothing while there is no basis for it."""
        self.done += amount
        now = time.monotonic()
        if self._first is None and now >= self._warm_at:
            self._first = now, self.done
        if self._first is None or not self.total:
            return ""
        seconds = now - self._first[0]
        work = self.done - self._first[1]
        long_enough = work >= LEAST_SHARE * self.total or seconds >= LONGEST_WAIT_SECONDS
        if seconds < LOG_EVERY_SECONDS or not work or not long_enough:
            return ""
        return f"about {duration(seconds * max(0, self.total - self.done) / work)} left"
