"""One reply from an OpenAI-compatible server, through its failures and its dialect. The key reaches no message."""

import os
import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urlsplit

from stillroom.core.errors import StillroomError
from stillroom.core.extras import installed
from stillroom.core.progress import duration, notice
from stillroom.llm.replies import Reply, Step

with installed():
    import openai

KEY = "OPENAI_API_KEY"
ATTEMPTS = 12
ATTEMPTS_AT_FIRST_CONTACT = 3
UNSCORED_REPLIES = 3  # In a row, before a server is taken to give no log-probabilities.
CONNECT_SECONDS = 10.0
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 20.0
LONGEST_RETRY_AFTER = 900.0
KEPT = "The answers so far are kept: run the same command to go on."

Messages = list[dict[str, str]]
_FAILURES = (openai.OpenAIError, ValueError, AttributeError, TypeError, IndexError)


class Refused(Exception):
    """The server will not answer this question, as when its content filter objects."""


class NoLogProbs(Exception):
    """The server gives no log-probabilities."""


class Stopped(Exception):
    """Another call has failed for good, or the user has interrupted."""


@dataclass(frozen=True)
class Dialect:
    """What a request may hold. Servers name the field that they object to, and it is then changed or dropped."""

    top_logprobs: int = 20
    length_field: str = "max_tokens"
    dropped: frozenset[str] = frozenset()

    def fields(self, max_tokens: int, seed: int | None) -> dict[str, Any]:
        greedy = {"temperature": 0, "logprobs": True, "top_logprobs": self.top_logprobs}
        wanted = (greedy if seed is None else {"temperature": 1, "seed": seed}) | {self.length_field: max_tokens}
        return {name: value for name, value in wanted.items() if name not in self.dropped}

    def after(self, complaint: str, sent: dict[str, Any]) -> "Dialect | None":
        if "max_completion_tokens" in complaint and "max_tokens" in sent:
            return replace(self, length_field="max_completion_tokens")
        if "logprobs" in complaint and "logprobs" in sent:
            if self.top_logprobs <= 5:
                raise NoLogProbs
            return replace(self, top_logprobs=5)
        named = {name for name in ("temperature", "seed") if name in complaint and name in sent}
        return replace(self, dropped=self.dropped | named) if named else None


class Chat:
    """May be shared between threads. A pause that the server asks of one holds for all."""

    def __init__(self, url: str, timeout: float) -> None:
        self.url = url.strip().rstrip("/")
        self.shown = _shown(url.strip())
        self._key = os.environ.get(KEY, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise StillroomError(f"{KEY} holds characters that no key has. Set it again.")
        # The client's own retries would not pause the other threads, and give up on a long Retry-After.
        limits = openai.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS))
        self.client = openai.OpenAI(base_url=self.url, api_key=self._key or "none", timeout=limits, max_retries=0)
        self.dialect = Dialect()
        self.stop = threading.Event()
        self._reached = False
        self._resume_at = 0.0

    def only_model(self) -> str:
        try:
            names = [model.id for model in self.client.models.list()]
        except _FAILURES as error:
            self._raise_if_final(error)
            raise self._error(f"did not list its models ({error})", "Check it, or give --teacher-model.") from None
        if len(names) != 1:
            raise self._error(f"has {len(names)} models ({', '.join(names[:8])})", "Name one with --teacher-model.")
        return names[0]

    def reply(self, model: str, messages: Messages, max_tokens: int, seed: int | None, scored: bool) -> Reply:
        """The greedy reply with its log-probabilities, or else one drawn with `seed`.

        `scored` says that the server is known to give log-probabilities, so that a reply without them is a fault.
        """
        failures = unscored = 0
        while not self.stop.wait(max(0.0, self._resume_at - time.monotonic())):
            if time.monotonic() < self._resume_at:
                continue
            dialect = self.dialect
            request: dict[str, Any] = {"model": model, "messages": messages, **dialect.fields(max_tokens, seed)}
            try:
                reply = _parsed(self.client.chat.completions.create(**request))
                if seed is None and reply.text.strip() and not reply.steps:
                    unscored += 1
                    if not scored and unscored >= UNSCORED_REPLIES:
                        raise NoLogProbs
                    raise ValueError("it has no log-probabilities")
                self._reached = True
                return reply
            except _FAILURES as error:
                status = getattr(error, "status_code", None)
                if status in (400, 403, 422) and (adapted := dialect.after(str(error).lower(), request)):
                    self.dialect = adapted
                    continue
                self._raise_if_final(error)
                failures += 1
                lasting = failures >= ATTEMPTS and status != 429
                if status in (400, 413, 422) or (lasting and self._answers_others(model, max_tokens)):
                    raise Refused(self.redacted(_said(error))) from None
                self._pause(error, failures)
        raise Stopped

    def _answers_others(self, model: str, max_tokens: int) -> bool:
        """Tells a question that always fails, as invalid UTF-8 in a reply does on llama.cpp, from a failing server."""
        request = self.dialect.fields(max_tokens, seed=0)
        request["messages"] = [{"role": "user", "content": "Say yes."}]
        for _ in range(ATTEMPTS_AT_FIRST_CONTACT):
            with suppress(*_FAILURES):
                return bool(_parsed(self.client.chat.completions.create(model=model, **request)))
        return False

    def _raise_if_final(self, error: Exception) -> None:
        status = getattr(error, "status_code", None)
        said = _said(error)
        if status in (401, 403):
            state = "refused the key" if self._key else "wants a key"
            raise self._error(f"{state} ({said})", f"Set {KEY} to one that may use this model.") from None
        if status == 402 or "insufficient_quota" in str(error):
            raise self._error(f"says that the account is out of credit ({said})", f"Add some. {KEPT}") from None
        if status in (404, 405):
            remedy = "Check --teacher-model, and that --endpoint is the base address, which usually ends in /v1."
            raise self._error(f"has no such model or route ({said})", remedy) from None

    def _pause(self, error: Exception, failures: int) -> None:
        unreachable = type(error) is openai.APIConnectionError
        self._reached |= not isinstance(error, openai.APIConnectionError)  # Which a time-out is too.
        if failures >= (ATTEMPTS if self._reached else ATTEMPTS_AT_FIRST_CONTACT):
            if unreachable:
                fault = f"cannot be reached ({error.__cause__})"
                remedy = "Check the address, and that it is running."
            elif isinstance(error, openai.APITimeoutError):
                fault = "keeps timing out"
                remedy = "Check that it runs. Raise --remote.timeout, or lower the concurrency."
            elif isinstance(error, openai.RateLimitError):
                fault = f"keeps limiting the rate ({_said(error)})"
                remedy = "Lower --remote.concurrency."
            elif isinstance(error, openai.APIStatusError):
                fault = f"keeps failing ({_said(error)})"
                remedy = "Look at its log, or try later."
            else:
                fault = f"keeps sending malformed replies ({error})"
                remedy = "Check that it speaks OpenAI's protocol."
            raise self._error(fault, f"{remedy} {KEPT}") from None

        asked = _retry_after(error.response.headers) if isinstance(error, openai.APIStatusError) else None
        if asked is not None:
            if asked > LONGEST_RETRY_AFTER:
                raise self._error(f"asks for a pause of {duration(asked)}", KEPT) from None
            if time.monotonic() + asked > max(self._resume_at, time.monotonic()) + LONGEST_PAUSE:
                notice(f"The server asks for a pause of {duration(asked)}.")
            self._resume_at = max(self._resume_at, time.monotonic() + asked)
        elif isinstance(error, openai.APITimeoutError) and failures == 1:
            notice("A call timed out, and is tried again.")
        self.stop.wait(min(FIRST_PAUSE * 2 ** (failures - 1), LONGEST_PAUSE) * random.uniform(0.7, 1))

    def _error(self, fault: str, remedy: str) -> StillroomError:
        return StillroomError(f"The server at {self.shown} {self.redacted(fault)}. {remedy}")

    def redacted(self, text: str) -> str:
        text = text.replace(self._key, "[the key]") if self._key else text
        return " ".join(text.split())[:400]


def _shown(url: str) -> str:
    """The address without any password or query in it."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise StillroomError("--endpoint is not a web address. Give one such as http://localhost:8080/v1.")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _said(error: Exception) -> str:
    body = getattr(error, "body", None)
    return str(body.get("message", body) if isinstance(body, dict) else body or error).rstrip(".")


def _parsed(completion: Any) -> Reply:
    """The client validates nothing, so a malformed reply raises here."""
    choice = completion.choices[0]
    steps = [
        Step(_spelled(at), float(at.logprob), [(_spelled(other), _ranked(other)) for other in at.top_logprobs or ()])
        for at in (choice.logprobs and choice.logprobs.content) or ()
    ]
    if not all(step.log_prob <= 1e-3 for step in steps):
        raise ValueError("a log-probability is above zero, or is no number")
    text = choice.message.content or ""
    if not isinstance(text, str):
        raise ValueError("its content is not text")
    if choice.finish_reason in ("error", "abort") or not (text or choice.finish_reason):
        raise ValueError("it was broken off")
    scored = any(step.alternatives for step in steps)
    return Reply(text, steps if scored else (), choice.finish_reason == "length")


def _spelled(entry: Any) -> bytes:
    """A token can be part of a character, which only its bytes show."""
    return bytes(entry.bytes) if getattr(entry, "bytes", None) else entry.token.encode(errors="replace")


def _ranked(alternative: Any) -> float:
    return -float("inf") if alternative.logprob is None else min(float(alternative.logprob), 0.0)


def _retry_after(headers: Any) -> float | None:
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        value = headers.get(name, "").strip()
        if value.replace(".", "", 1).isdecimal():
            return float(value) * unit
        if date := parsedate_tz(value):
            return mktime_tz(date) - time.time()
    return None
