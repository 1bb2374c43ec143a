"""The routes."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from stillroom.core.errors import StillroomError
from stillroom.core.tables.json_lines import mended
from stillroom.core.version import VERSION
from stillroom.inference.classifier import Engine
from stillroom.inference.settings import KEY_VARIABLE, ServeSettings
from stillroom.inference.verdict import promise
from stillroom.reports.rendering import render
from stillroom.serving.batcher import Batcher
from stillroom.serving.gate import CLASSIFY, METRICS, Gate, Queue
from stillroom.serving.messages import SHAPE, Answers, Question, Refusal, malformed
from stillroom.serving.metrics import Metrics

REFUSALS = {
    400: "The body is not text",
    401: "The API key is missing or wrong",
    408: "The body came too slowly",
    413: "Too many texts or bytes",
    422: "The body has another shape",
    503: "The queue is full",
}


def application(engine: Engine, settings: ServeSettings) -> FastAPI:
    queue = Queue(settings.max_waiting)
    metrics = Metrics(engine.task.labels.values)
    batcher = Batcher(engine, metrics)
    takeover = None
    if settings.fallback:
        from stillroom.serving.takeover import Takeover  # The openai package is slow to import.

        takeover = Takeover(engine, settings, batcher, queue, metrics)
    columns = engine.manifest.text_columns
    verdict = promise(engine.policy.certificate)
    locked: dict[str, Any] = {"security": [{"key": []}]} if settings.api_key else {}
    page = render(
        "playground.html",
        model=engine.manifest,
        policy=engine.policy,
        verdict=[verdict],
        locked=bool(locked),
        key_variable=KEY_VARIABLE,
    )
    metrics.waiting.set_function(lambda: queue.waiting)

    app = FastAPI(
        title="stillroom",
        description=verdict,
        version=VERSION,
        docs_url=None,  # FastAPI's own page loads its scripts from the internet.
        redoc_url=None,
    )
    app.add_middleware(Gate, settings=settings, queue=queue, metrics=metrics)
    refusals: Any = {status: {"model": Refusal, "description": cause} for status, cause in REFUSALS.items()}

    @app.post(CLASSIFY, response_model=Answers, responses=refusals, openapi_extra=locked)
    async def classify(question: Question, request: Request) -> Response:
        """A result for each text, in order."""
        texts = question.read(columns, settings.max_texts)
        with queue.place(len(texts), held=1):
            answers = await _unless_abandoned(batcher.answers(texts, question.probabilities), request)
        if takeover:
            answers = await takeover.complete(texts, answers)
        return Response(f'{{"results":[{",".join(answers)}]}}', media_type="application/json")

    @app.get("/health")
    async def health() -> dict[str, str]:
        """It answers once the model is loaded, under any load, and needs no key."""
        return {"status": "ok"}

    @app.get(METRICS, name="metrics", response_class=PlainTextResponse, openapi_extra=locked)
    async def series() -> Response:
        """In Prometheus's format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def playground() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/docs", include_in_schema=False)
    async def documentation(request: Request) -> HTMLResponse:
        return HTMLResponse(render("api.html", api=app.openapi(), url=str(request.base_url), locked=bool(locked)))

    # FastAPI's own answers quote the input, which may be huge, or hold half an emoji and so not be UTF-8.
    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return await refused(request, HTTPException(422, malformed(error.errors())))

    @app.exception_handler(HTTPException)
    async def refused(request: Request, error: HTTPException) -> Response:
        detail = (
            f"The body is not UTF-8, or is nested too deeply. {SHAPE}" if error.status_code == 400 else error.detail
        )
        return JSONResponse({"detail": mended(detail)}, error.status_code, error.headers)

    if takeover:
        takeover.routes.add_to(app)
    if locked:
        app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return app


async def _unless_abandoned(answers: Awaitable[list[str]], request: Request) -> list[str]:
    """Clients that time out and try again would otherwise fill the queue with work that nobody waits for."""
    answering = asyncio.ensure_future(answers)
    leaving = asyncio.ensure_future(request.receive())
    await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    if answering.cancel():
        raise HTTPException(499, "The client left.")
    if isinstance(answering.exception(), StillroomError):  # A model of series cannot read every text.
        raise HTTPException(422, str(answering.exception()))
    if answering.exception():
        raise HTTPException(500, "The model failed on this request. The server's log has the cause.")
    return answering.result()
