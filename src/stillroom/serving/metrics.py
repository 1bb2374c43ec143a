"""What the server tells Prometheus. No series holds a text."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import polars as pl
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

if TYPE_CHECKING:  # The openai package is slow to import.
    from stillroom.inference.fallback import Audit

RECENT_ROWS = 1000
OUTCOMES = ("answered", "unsure", "unfamiliar", "empty")


class Metrics:
    def __init__(self, labels: Sequence[str]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict = {"namespace": "stillroom", "registry": self.registry}

        self.requests = Counter("requests", "Requests to classify, by status.", ["status"], **own)
        self.seconds = Histogram("request_seconds", "From an answered request's arrival to its answer.", **own)
        self.waiting = Gauge("waiting_texts", "Texts accepted and not yet answered.", **own)
        self._rows = Counter("rows", "Texts, by whether they were answered or why not.", ["outcome"], **own)
        self._labels = Counter("predictions", "Answered texts, by label.", ["label"], **own)
        self._cut = Counter("cut_texts", "Texts of which the model read only the start.", **own)
        self._batches = Histogram("batch_rows", "Texts in a batch.", buckets=[2**power for power in range(10)], **own)
        self._novelty = Histogram("novelty", "Even over 0 to 1 on familiar texts.", buckets=[0.5, 0.9, 0.99], **own)
        for outcome in OUTCOMES:
            self._rows.labels(outcome)
        for label in labels:
            self._labels.labels(label)

        self._recent: deque[str] = deque(maxlen=RECENT_ROWS)
        for name, verb, counted in ("abstention", "set aside", OUTCOMES[1:]), ("novelty", "unfamiliar", ["unfamiliar"]):
            rate = Gauge(f"{name}_rate", f"The share of the last {RECENT_ROWS} texts that were {verb}.", **own)
            rate.set_function(lambda counted=counted: self._share(counted))  # type: ignore[misc]

    def watch_fallback(self, audit: "Audit | None") -> Callable[[str], None]:
        """Add the series of `--fallback`. Give a function that counts a call or a text by who answered it."""
        own: dict = {"namespace": "stillroom", "registry": self.registry}
        answers = Counter("answers", "Chat calls and texts, by who gave the final answer.", ["by"], **own)
        if audit:
            rate = Gauge("agreement", "The share of the audited rows whose final answer is the LLM's.", **own)
            rate.set_function(lambda: math.nan if audit.agreement is None else audit.agreement)
            Gauge("audited_rows", "The rows that the audit has counted.", **own).set_function(lambda: audit.watch.rows)
            alarm = Gauge("agreement_alarm", "1 once agreement has fallen, and every row is passed on.", **own)
            alarm.set_function(lambda: audit.watch.alarmed)
        return lambda who: answers.labels(who).inc()

    def answered(self, batch: pl.DataFrame, cut: int) -> None:
        self._batches.observe(len(batch))
        self._cut.inc(cut)
        for prediction, novelty, reason in zip(batch["prediction"], batch["novelty"], batch["reason"], strict=True):
            self._recent.append(reason or "answered")
            self._rows.labels(reason or "answered").inc()
            if reason is None:
                for label in [prediction] if isinstance(prediction, str) else prediction:
                    self._labels.labels(label).inc()
            if novelty is not None:
                self._novelty.observe(novelty)

    def _share(self, outcomes: Sequence[str]) -> float:
        recent = list(self._recent)
        return sum(map(recent.count, outcomes)) / len(recent) if recent else math.nan
