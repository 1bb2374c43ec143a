"""Requests batched on the fly: whatever arrives while the model is busy goes into its next batch.

No timer is involved, so a lone request is answered at once, and batches grow with the load.
"""

import asyncio
from collections import deque
from dataclasses import dataclass

from stillroom.core.progress import warn
from stillroom.inference.classifier import Engine
from stillroom.inference.runtime import usable_cores
from stillroom.serving.metrics import Metrics

ROWS_PER_CORE = 32


@dataclass(frozen=True)
class _Job:
    texts: list[str]
    probabilities: bool
    answers: asyncio.Future[list[str]]


class Batcher:
    """All but `_answered` runs on the event loop."""

    def __init__(self, engine: Engine, metrics: Metrics) -> None:
        self._engine = engine
        self._metrics = metrics
        self._size = ROWS_PER_CORE * usable_cores()
        self._jobs: deque[_Job] = deque()
        self._working: asyncio.Task[None] | None = None

    async def answers(self, texts: list[str], probabilities: bool) -> list[str]:
        """A JSON object for each text. A long request queues a slice at a time, so that it holds up no short one."""
        answers = []
        for start in range(0, len(texts), self._size):
            job = _Job(texts[start : start + self._size], probabilities, asyncio.get_running_loop().create_future())
            self._jobs.append(job)
            if self._working is None or self._working.done():
                self._working = asyncio.create_task(self._work())
            try:
                answers += await job.answers
            except asyncio.CancelledError:
                self._jobs = deque(other for other in self._jobs if other is not job)
                raise
        return answers

    async def _work(self) -> None:
        while self._jobs:
            batch = []
            rows = 0
            while self._jobs and rows < self._size:
                batch.append(self._jobs.popleft())
                rows += len(batch[-1].texts)
            await self._settle(batch)

    async def _settle(self, batch: list[_Job]) -> None:
        try:
            answered = await asyncio.to_thread(self._answered, batch)
        except Exception as error:
            if len(batch) > 1:  # Each is tried alone, so that only the one at fault fails.
                for job in batch:
                    await self._settle([job])
                return
            warn(f"The model failed on a request: {error!r}")
            if not batch[0].answers.done():
                batch[0].answers.set_exception(error)
            return
        for job, answers in zip(batch, answered, strict=True):
            if not job.answers.done():
                job.answers.set_result(answers)

    def _answered(self, batch: list[_Job]) -> list[list[str]]:
        scores, cut = self._engine.score([text for job in batch for text in job.texts])
        frames = {wanted: self._engine.columns(scores, wanted) for wanted in {job.probabilities for job in batch}}
        lines = {wanted: frame.write_ndjson().split("\n") for wanted, frame in frames.items()}
        for row in scores.cut.nonzero()[0]:
            for each in lines.values():
                each[row] = each[row].removesuffix("}") + ',"truncated":true}'
        self._metrics.answered(next(iter(frames.values())), cut)

        answered = []
        start = 0
        for job in batch:
            answered.append(lines[job.probabilities][start : start + len(job.texts)])
            start += len(job.texts)
        return answered
