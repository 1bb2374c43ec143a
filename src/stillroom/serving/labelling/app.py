"""The page's routes. They serve the page alone, and are no public interface."""

import threading
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from stillroom.core.errors import StillroomError
from stillroom.core.run_folder import REPORT
from stillroom.core.tables.json_lines import mended
from stillroom.reports.rendering import render
from stillroom.serving.labelling.session import ConflictError, Session, State

OWN_NAMES = ("127.0.0.1", "localhost")
HEADERS = {"Cache-Control": "no-store", "Content-Security-Policy": "frame-ancestors 'none'"}


class Row(BaseModel):
    key: str


class Labelled(Row):
    label: str | list[str] | None
    """It is a list where a text may have several. None stands for "cannot tell"."""


def application(session: Session) -> FastAPI:
    app = FastAPI(openapi_url=None)
    page = render("label.html", source=session.run.loop.kept.source)
    turn = threading.Lock()

    def after(action: Callable[[], State | None]) -> Response:
        """Do one thing at a time, and give the state that follows. A conflict comes with the state as it now is."""
        with turn:
            try:
                try:
                    result = action()
                except ConflictError as conflict:
                    return JSONResponse({"detail": mended(str(conflict)), "state": session.state()}, 409)
                return JSONResponse({"state": session.state(), "result": result})
            except StillroomError as error:
                return JSONResponse({"detail": str(error)}, 503)

    @app.middleware("http")
    async def own_origin_only(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        if _is_foreign(request):
            return JSONResponse(
                {"detail": "This page answers only itself. Open it at the address that was printed."}, 403
            )
        response = await call_next(request)
        response.headers.update(HEADERS)
        return response

    @app.get("/")
    def labelling_page() -> Response:
        return HTMLResponse(page)

    @app.get("/report")
    def report() -> Response:
        path = session.run.path / REPORT
        return HTMLResponse(path.read_bytes()) if path.is_file() else Response(f"{REPORT} has been removed.", 404)

    @app.get("/state")
    def state() -> Response:
        return after(lambda: None)

    @app.post("/answer")
    def answer(row: Labelled) -> Response:
        return after(lambda: session.answer(row.key, row.label))

    @app.post("/undo")
    def undo(row: Row) -> Response:
        return after(lambda: session.undo(mended(row.key)))

    @app.post("/look")
    def look() -> Response:
        return after(session.look)

    @app.post("/retrain")
    def retrain() -> Response:
        return after(session.retrain)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"detail": "The request is not one that the page sends. Reload the page."}, 422)

    return app


def _is_foreign(request: Request) -> bool:
    """Another site's script sends its own origin. If its name points at this machine, it sends that as the host."""
    host = request.headers.get("host", "")
    if host.partition(":")[0] not in OWN_NAMES or request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return True
    follows_a_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_a_link
