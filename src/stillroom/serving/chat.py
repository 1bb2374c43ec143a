"""`POST /v1/chat/completions`, answered by the model where it can be, and every other route of the LLM's."""

import json
import random
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from stillroom.core.tables.cells import joined
from stillroom.core.tables.json_lines import mended
from stillroom.inference.fallback import FALLBACK, STUDENT, Fallback
from stillroom.llm.asking import NAMED_NONE
from stillroom.llm.conversation import Body, split_call
from stillroom.llm.listed_replies import reader_of
from stillroom.llm.log import SHORTEST_KEY, CallLog
from stillroom.llm.replies import Reply
from stillroom.serving.upstream import PREFIX, WHO_ANSWERED, Upstream

CHAT = f"{PREFIX}/chat/completions"
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]

Row = dict[str, Any]
Classify = Callable[[str], Awaitable[Row | None]]


class ChatRoutes:
    def __init__(
        self,
        upstream: Upstream,
        log: CallLog | None,
        count: Callable[[str], None],
        fallback: Fallback | None = None,
        classify: Classify | None = None,
    ) -> None:
        """Without a model there is no `fallback`. `classify` gives a text's predictions, or None if it is too busy."""
        self.upstream = upstream
        self.log = log
        self.count = count
        self.fallback = fallback
        self.classify = classify
        self.reader = reader_of(fallback.labels) if fallback else None

    def add_to(self, app: FastAPI) -> None:
        """It must come after the server's own routes, since it takes all that is left under /v1."""
        app.add_route(CHAT, self.chat, ["POST"], include_in_schema=False)
        app.add_route(PREFIX + "/{path:path}", self.other, METHODS, include_in_schema=False)

    async def other(self, request: Request) -> Response:
        return await self.upstream.pass_on(request, await request.body())

    async def chat(self, request: Request) -> Response:
        content = await request.body()
        body = call = None
        with suppress(ValueError, RecursionError):
            call = split_call(body := json.loads(content))
        if call is None or body is None:
            self.count(FALLBACK)
            return await self.upstream.pass_on(request, content)

        fallback = self.fallback
        row = await self._predictions(*call)
        own = None
        random_sample = True
        if fallback and row:
            reply = None if row["abstain"] else fallback.conversation.reply(row["prediction"], fallback.labels)
            own = None if reply is None else fallback.labels.code(row["prediction"])
            random_sample = fallback.audit.watch.alarmed or random.random() < fallback.share
            if reply is not None and not random_sample:
                self.count(STUDENT)
                return _local_reply(body, reply)

        def on_reply(text: str) -> None:
            if fallback and self.reader and row and random_sample:
                named = self.reader.named(Reply(text))
                fallback.audit.add(own, NAMED_NONE if named is None else named)
            key = request.headers.get("authorization", "").partition(" ")[2].strip()
            if self.log:
                self.log.add(*call, text.replace(key, "[the key]") if len(key) >= SHORTEST_KEY else text, random_sample)

        self.count(FALLBACK)
        return await self.upstream.pass_on(request, content, on_reply)

    async def _predictions(self, request: str, message: str) -> Row | None:
        if self.fallback is None or self.classify is None:
            return None
        text = self.fallback.conversation.text_of(request, message)
        return None if text is None else await self.classify(joined([mended(text)]))


def _local_reply(body: Body, text: str) -> Response:
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": mended(body.get("model") or "")}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    message = {"role": "assistant", "content": text}
    headers = {WHO_ANSWERED: STUDENT}
    if not body.get("stream"):
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        return JSONResponse(head | {"object": "chat.completion", "choices": [choice], "usage": usage}, headers=headers)

    chunks: list[Body] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    ]
    if isinstance(options := body.get("stream_options"), dict) and options.get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [*(json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
    return Response("".join(f"data: {event}\n\n" for event in events), media_type="text/event-stream", headers=headers)
