"""`serve --fallback`: the model in front of an LLM, or the LLM alone while its calls are logged."""

import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from fastapi import FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stillroom.core.progress import notice, warn
from stillroom.inference.classifier import Engine
from stillroom.inference.fallback import ANSWERED_BY, STUDENT, Fallback
from stillroom.inference.settings import ServeSettings
from stillroom.llm.log import CallLog
from stillroom.serving.batcher import Batcher
from stillroom.serving.chat import ChatRoutes, Row
from stillroom.serving.gate import METRICS, Gate, Queue
from stillroom.serving.metrics import Metrics
from stillroom.serving.upstream import Upstream

WAITING_REQUESTS = 256  # They wait for the LLM in threads of their own, and never in those that run the model.


class Takeover:
    def __init__(
        self, engine: Engine, settings: ServeSettings, batcher: Batcher, queue: Queue, metrics: Metrics
    ) -> None:
        log = CallLog(settings.log, essential=False) if settings.log else None
        self.fallback = Fallback(engine, settings, log, patient=False)
        self.batcher = batcher
        self.queue = queue
        self.count = metrics.watch_fallback(self.fallback.audit)
        self._threads = ThreadPoolExecutor(WAITING_REQUESTS)

        certified = engine.policy.certificate.certified
        self.routes = ChatRoutes(
            _upstream(settings), log, self.count, self.fallback if certified else None, self._classify
        )
        if not certified:
            warn("The model is uncertified, so every chat call is passed on. Distil again on a longer log.")
        elif not self.fallback.conversation.replies:
            notice(
                "Every chat call is passed on, since the model knows no prompt, or the LLM's replies to it vary beyond"
                " their label."
            )

    async def complete(self, texts: list[str], answers: list[str]) -> list[str]:
        """Give the answers of /v1/classify with the final ones in place."""
        alarmed = self.fallback.audit.watch.alarmed
        rows = [json.loads(answer) for answer in answers]
        drawn = [alarmed or random.random() < self.fallback.share for _ in rows]
        sent = [place for place, row in enumerate(rows) if texts[place] and (drawn[place] or row["abstain"])]
        for row in rows:
            row[ANSWERED_BY] = None if row["abstain"] else STUDENT

        def settle() -> None:
            audited = {texts[place] for place in sent if drawn[place]}  # The cache would hide a change in the LLM.
            for place, said in zip(sent, self.fallback.ask([texts[place] for place in sent], audited), strict=True):
                self.fallback.settle(rows[place], texts[place], said, drawn[place], drawn[place] and said.paid, alarmed)

        if sent:
            with self.queue.elsewhere():
                await asyncio.get_running_loop().run_in_executor(self._threads, settle)
        for row in rows:
            self.count(row[ANSWERED_BY] or "nobody")
        return [json.dumps(row, ensure_ascii=False) for row in rows]

    async def _classify(self, text: str) -> Row | None:
        with suppress(HTTPException), self.queue.place(1):
            return json.loads((await self.batcher.answers([text], probabilities=False))[0])
        return None


def passing_application(settings: ServeSettings) -> FastAPI:
    """Give the server that has no model yet."""
    metrics = Metrics(())
    app = FastAPI(openapi_url=None)
    app.add_middleware(Gate, settings=settings, queue=Queue(settings.max_waiting), metrics=metrics)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get(METRICS)
    async def series() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if not settings.log:
        warn("With no model and no --log, the server only passes calls on.")
    log = CallLog(settings.log, essential=False) if settings.log else None
    ChatRoutes(_upstream(settings), log, metrics.watch_fallback(None)).add_to(app)
    return app


def _upstream(settings: ServeSettings) -> Upstream:
    assert settings.fallback is not None
    return Upstream(settings.fallback, uses_own_key=bool(settings.api_key))
