"""What a request must pass before any work is spent on it: the key, room in the queue, and the size of its body."""

import asyncio
import hmac
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stillroom.inference.settings import ServeSettings
from stillroom.serving.metrics import Metrics

CLASSIFY = "/v1/classify"
METRICS = "/metrics"
BODY_SECONDS = 30.0  # Or a client that stalls would keep its place, and keep a stopping server up.


class Queue:
    """Counts the texts that are accepted and unanswered. A request whose body is unread counts as one."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.waiting = 0

    @contextmanager
    def place(self, texts: int, held: int = 0) -> Iterator[None]:
        """`held` of the texts have a place already. A request that is alone always gets one."""
        texts = max(0, texts - held)
        if texts and self.waiting > held and self.waiting + texts > self.most:
            detail = f"The server is busy: --max-waiting is {self.most:,} texts. Try again shortly, or add servers."
            raise HTTPException(503, detail, {"Retry-After": "1"})
        self.waiting += texts
        try:
            yield
        finally:
            self.waiting -= texts

    @contextmanager
    def elsewhere(self) -> Iterator[None]:
        """Give up a request's place while it waits for the LLM, so that a slow one keeps no other request out."""
        self.waiting -= 1
        try:
            yield
        finally:
            self.waiting += 1


class Gate:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, settings: ServeSettings, queue: Queue, metrics: Metrics) -> None:
        self.app = app
        self.settings = settings
        self.queue = queue
        self.metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] == "http" and self.settings.fallback and path.startswith("/v1/") and path != CLASSIFY:
            return await self._with_key_only(scope, receive, send)
        if scope["type"] != "http" or path not in (CLASSIFY, METRICS):
            return await self.app(scope, receive, send)
        start = time.perf_counter()

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start" and path == CLASSIFY:
                self.metrics.requests.labels(message["status"]).inc()
                if message["status"] == 200:
                    self.metrics.seconds.observe(time.perf_counter() - start)
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._check_key(headers.get("authorization", ""))
            self._check_size(int(headers.get("content-length", 0)))
            with self.queue.place(int(path == CLASSIFY)):
                await self.app(scope, self._limited(receive), counting)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(
                scope, receive, counting
            )
        return None

    async def _with_key_only(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The LLM's own routes have the LLM's own limits."""
        try:
            self._check_key(Headers(scope=scope).get("authorization", ""))
        except HTTPException as refusal:
            return await JSONResponse({"error": {"message": refusal.detail}}, 401, refusal.headers)(
                scope, receive, send
            )
        return await self.app(scope, receive, send)

    def _check_key(self, header: str) -> None:
        scheme, _, given = header.partition(" ")
        key = self.settings.api_key
        if key and not (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), key.encode())):
            detail = "The API key is missing or wrong. Send it as the header Authorization: Bearer KEY."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    def _check_size(self, size: int) -> None:
        if size > (most := self.settings.max_bytes):
            raise HTTPException(413, f"The body is larger than --max-bytes, which is {most:,}. Split the request.")

    def _limited(self, receive: Receive) -> Receive:
        """A chunked body declares no size."""
        size = 0
        deadline: float | None = asyncio.get_running_loop().time() + BODY_SECONDS

        async def limited() -> Message:
            nonlocal size, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"The body took more than {BODY_SECONDS:g} seconds to arrive. Send it again."
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            deadline = deadline if message.get("more_body") else None
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        return limited
