"""How soon the next call to a server may start. One pace holds for all the threads that call it."""

import threading
import time

SLOWING = 1.5
QUICKENING = 0.97
SHORTEST_GAP = 0.02
LONGEST_GAP = 20.0


class Pace:
    def __init__(self) -> None:
        self.resume_at = 0.0
        self.last_success: float | None = None
        self._gap = 0.0
        self._last_start = 0.0
        self._slowed_at = 0.0
        self._lock = threading.Lock()

    def wait_for_turn(self, stop: threading.Event) -> float | None:
        """Give the time at which the call may start, once that has come, or None if `stop` is set first."""
        while not stop.is_set():
            with self._lock:
                now = time.monotonic()
                wait = max(self.resume_at, self._last_start + self._gap) - now
                if wait <= 0:
                    self._last_start = now
                    return now
            stop.wait(wait)
        return None

    def succeeded(self) -> None:
        with self._lock:
            self.last_success = time.monotonic()
            self._gap *= QUICKENING

    def limited(self, started: float) -> None:
        """Calls that were under way together slow it once. Before any success there is no rate to find."""
        with self._lock:
            if self.last_success is not None and started >= self._slowed_at and self.last_success >= self._slowed_at:
                self._gap = min(max(SLOWING * self._gap, SHORTEST_GAP), LONGEST_GAP)
                self._slowed_at = time.monotonic()

    def pause(self, seconds: float) -> None:
        with self._lock:
            self.resume_at = max(self.resume_at, time.monotonic() + seconds)
