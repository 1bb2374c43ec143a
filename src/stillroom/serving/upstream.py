"""A call, passed on to the LLM's server as it is. Its address comes from the command line alone."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from stillroom.core.extras import installed
from stillroom.llm.chat import CONNECT_SECONDS, environment_key, shown_address

with installed():
    import openai

WHO_ANSWERED = "x-stillroom-answered-by"
PREFIX = "/v1"
READ_SECONDS = 600.0  # That is the official client's own limit.
MOST_KEPT_BYTES = 1_000_000  # A longer reply is no label.

# These describe one connection, or are written anew by the server or the client that sends the message on.
OWN_HEADERS = frozenset(
    """connection keep-alive proxy-authorization te trailer transfer-encoding upgrade host content-length
    accept-encoding expect date server""".split()  # noqa: SIM905
)


class Upstream:
    def __init__(self, url: str, uses_own_key: bool) -> None:
        """If callers must send this server's key, it `uses_own_key` upstream. Otherwise theirs goes on."""
        self.shown = shown_address(url, "--fallback")
        self._parts = urlsplit(url.strip())
        self._key = environment_key() if uses_own_key else None
        self._client = openai.DefaultAsyncHttpxClient(
            timeout=openai.Timeout(READ_SECONDS, connect=CONNECT_SECONDS), follow_redirects=False
        )

    async def pass_on(self, request: Request, body: bytes, on_reply: Callable[[str], None] | None = None) -> Response:
        """`on_reply` gets the text of a chat completion that arrived whole."""
        path = request.scope["raw_path"].decode("latin-1").partition(PREFIX)[2]
        if ".." in request.url.path.split("/"):
            return refusal(404, "There is no such route.")
        query = "&".join(dict.fromkeys(filter(None, f"{self._parts.query}&{request.url.query}".split("&"))))
        url = urlunsplit(self._parts._replace(path=self._parts.path.rstrip("/") + path, query=query))

        dropped = OWN_HEADERS | ({"authorization"} if self._key is not None else set())
        headers = [(name, value) for name, value in request.headers.raw if name.decode() not in dropped]
        headers.append((b"accept-encoding", b"identity"))
        if self._key:
            headers.append((b"authorization", f"Bearer {self._key}".encode()))

        self._client.cookies.clear()  # One caller's cookies are not another's.
        try:
            sent = self._client.build_request(request.method, url, headers=headers, content=body)
            reply = await self._client.send(sent, stream=True)
        except Exception as error:  # Which HTTP library raises it is the client's own affair.
            return refusal(502, f"The LLM at {self.shown} did not answer ({type(error).__name__}).")

        response = StreamingResponse(_relayed(reply, on_reply if reply.status_code == 200 else None), reply.status_code)
        response.raw_headers = [
            (name.lower(), value) for name, value in reply.headers.raw if name.decode().lower() not in OWN_HEADERS
        ]
        response.headers[WHO_ANSWERED] = "fallback"
        return response


def refusal(status: int, message: str) -> Response:
    """Give an error in the form that an LLM's client reads."""
    return JSONResponse({"error": {"message": message, "type": "stillroom_error", "code": status}}, status)


async def _relayed(reply: Any, on_reply: Callable[[str], None] | None) -> AsyncIterator[bytes]:
    kept = b""
    try:
        async for chunk in reply.aiter_raw():
            if on_reply and len(kept) < MOST_KEPT_BYTES:
                kept += chunk
                if b"[DONE]" in kept[-len(chunk) - 8 :]:  # A client may hang up as soon as it has read that.
                    _tell(on_reply, kept)
                    on_reply = None
            yield chunk
    finally:
        await reply.aclose()
    if on_reply:
        _tell(on_reply, kept)


def _tell(on_reply: Callable[[str], None], content: bytes) -> None:
    if (text := reply_text(content)) is not None:
        on_reply(text)


def reply_text(content: bytes) -> str | None:
    """Give the text of a finished chat completion, streamed or not, or None if the bytes hold none."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if content.lstrip().startswith(b"{"):
            return (json.loads(content)["choices"][0].get("message") or {}).get("content") or ""
        events = [line[5:].strip() for line in content.splitlines() if line.startswith(b"data:")]
        choices = [choice for event in events if event != b"[DONE]" for choice in json.loads(event)["choices"]]
        if any(choice.get("finish_reason") for choice in choices):
            return "".join((choice.get("delta") or {}).get("content") or "" for choice in choices)
    return None
