"""One reply from an OpenAI-compatible server, through its failures and its dialect. The key reaches no message."""

import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import parse_qsl, urlsplit, urlunsplit

from stillroom.core.errors import StillroomError
from stillroom.core.extras import installed
from stillroom.core.progress import duration, notice, warn
from stillroom.llm.completions import Refused, parsed
from stillroom.llm.pacing import Pace
from stillroom.llm.replies import Reply
from stillroom.llm.settings import PUBLIC_QUERY, RemoteSettings

with installed():
    import openai

KEY = "OPENAI_API_KEY"
ATTEMPTS = 12
ATTEMPTS_AT_FIRST_CONTACT = 3
CONNECT_SECONDS = 10.0
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 20.0
LONGEST_RETRY_AFTER = 900.0
LONGEST_IMPATIENT_PAUSE = 2.0
LIMITED_SECONDS = 180.0  # A server that has answered within this time is only limiting the rate.
USUAL_LEAST_TOKENS = 16
CHARACTERS_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 5

# A prompt was cut if it is counted as far fewer tokens than it has, or as exactly as many as a much shorter one.
FEWEST_TOKENS_OF_CUT = 100
LEAST_SHARE_COUNTED = 0.45
MUCH_LONGER = 1.25
KEPT = "The answers so far are kept: run the same command to go on."

Messages = list[dict[str, str]]
_SPENT = re.compile(r"insufficient_quota|credit|balance is too low|insufficient balance|billing hard limit")
_LEAST = re.compile(r"(?:>=|at least|greater than or equal to|minimum of|minimum is) ?(\d+)|too (?:small|low)")
_FAILURES = (openai.OpenAIError, ValueError, AttributeError, TypeError, IndexError)


class NoLogProbs(Exception):
    """The server gives no log-probabilities."""


class Stopped(Exception):
    """Another call has failed for good, or the user has interrupted."""


@dataclass(frozen=True)
class Dialect:
    """What a request may hold. Servers name the field that they object to, and it is then changed or dropped."""

    top_logprobs: int = 20
    length_field: str = "max_tokens"
    least_tokens: int = 0
    dropped: frozenset[str] = frozenset()

    def fields(self, max_tokens: int, seed: int | None) -> dict[str, Any]:
        greedy = {"temperature": 0, "logprobs": True, "top_logprobs": self.top_logprobs}
        return self.adapted((greedy if seed is None else {"temperature": 1, "seed": seed}) | {"max_tokens": max_tokens})

    def adapted(self, request: Mapping[str, Any]) -> dict[str, Any]:
        fields = {name: value for name, value in request.items() if name not in self.dropped}
        if "max_tokens" in fields:
            fields[self.length_field] = max(fields.pop("max_tokens"), self.least_tokens)
        return fields

    def after(self, complaint: str, sent: dict[str, Any]) -> "Dialect | None":
        if "max_completion_tokens" in complaint and "max_tokens" in sent:
            return replace(self, length_field="max_completion_tokens")
        if re.search(r"max_\w*tokens", complaint) and (least := _LEAST.search(complaint)):
            wanted = int(least[1] or USUAL_LEAST_TOKENS)
            if wanted > sent.get(self.length_field, wanted):
                return replace(self, least_tokens=wanted)
        if "logprobs" in complaint and "logprobs" in sent:
            if self.top_logprobs <= 5:
                raise NoLogProbs
            return replace(self, top_logprobs=5)
        named = {name for name in ("temperature", "seed") if name in complaint and name in sent}
        return replace(self, dropped=self.dropped | named) if named else None


class Chat:
    """May be shared between threads. A pause that the server asks of one holds for all."""

    def __init__(
        self,
        url: str,
        timeout: float,
        extra_body: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        flags: tuple[str, str] = ("--endpoint", "--teacher-model"),
        patient: bool = True,
    ) -> None:
        """Messages call the address and the model by `flags`. One that is not `patient` gives up within seconds."""
        self.url = url.strip().rstrip("/")
        self.extra_body = dict(extra_body or {})
        self.url_flag, self.model_flag = flags
        self.shown = shown_address(url, self.url_flag)
        self.patient = patient
        self._key = environment_key()
        parts = urlsplit(self.url)
        query = dict(parse_qsl(parts.query))
        given = [*(headers or {}).values(), *(value for name, value in query.items() if name != PUBLIC_QUERY)]
        self._secrets = [each for each in (self._key, parts.password, *given) if each and len(each) > 3]

        # The client's own retries would not pause the other threads, and give up on a long Retry-After.
        self.client = openai.OpenAI(
            base_url=urlunsplit(parts._replace(query="")),
            api_key=self._key or "none",
            timeout=openai.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
            max_retries=0,
            default_query=query,
            default_headers=headers,
        )
        self.dialect = Dialect()
        self.stop = threading.Event()
        self._pace = Pace()
        self._reached = False
        self._most_counted = (0, 0)
        self._noticed_cut = False

    @classmethod
    def of(cls, url: str, settings: RemoteSettings, **options: Any) -> "Chat":
        pairs = (os.path.expandvars(header).partition(":") for header in settings.header)
        headers = {name.strip(): value.strip() for name, _, value in pairs}
        if not all(f"{name}{value}".isascii() and f"{name}{value}".isprintable() for name, value in headers.items()):
            raise StillroomError("A --remote.header holds characters that no header has. Give plain ASCII.")
        return cls(url, settings.timeout, settings.fields(), headers, **options)

    def only_model(self) -> str:
        try:
            names = [model.id for model in self.client.models.list()]
        except _FAILURES as error:
            self._raise_if_final(error)
            raise self._error(f"did not list its models ({error})", f"Check it, or give {self.model_flag}.") from None
        if len(names) != 1:
            raise self._error(f"has {len(names)} models ({', '.join(names[:8])})", f"Name one with {self.model_flag}.")
        return names[0]

    def reply(self, model: str, messages: Messages, max_tokens: int, seed: int | None) -> Reply:
        """Give the greedy reply, with its log-probabilities if the server has any, or else one drawn with `seed`."""
        return self._retried(lambda dialect: {"model": model, "messages": messages, **dialect.fields(max_tokens, seed)})

    def complete(self, body: Mapping[str, Any]) -> Reply:
        """Give the reply to a whole request."""
        return self._retried(lambda dialect: dialect.adapted(body))

    def _retried(self, request_in: Callable[[Dialect], dict[str, Any]]) -> Reply:
        failures = 0
        while (started := self._pace.wait_for_turn(self.stop)) is not None:
            dialect = self.dialect
            request = request_in(dialect)
            try:
                reply = self._send(request)
            except Refused as refusal:
                raise Refused(self.redacted(str(refusal))) from None
            except _FAILURES as error:
                status = getattr(error, "status_code", None)
                if status in (400, 403, 422) and (adapted := dialect.after(str(error).lower(), request)):
                    self.dialect = adapted
                    continue
                failures += 1
                self._raise_if_hopeless(error, request, failures)
                if status == 429:
                    self._pace.limited(started)
                self._pause(error, failures)
            else:
                self._reached = True
                self._pace.succeeded()
                self._notice_cut(request["messages"], reply.tokens_in)
                return reply
        raise Stopped

    def _send(self, request: Mapping[str, Any]) -> Reply:
        fields = {**request, **self.extra_body}
        create = self.client.chat.completions.create
        return parsed(create(model=fields.pop("model"), messages=fields.pop("messages"), extra_body=fields))

    def _raise_if_hopeless(self, error: Exception, request: dict[str, Any], failures: int) -> None:
        """A server that rejects a question, and answers a harmless one, objects to the text and not to the account."""
        status = getattr(error, "status_code", None)
        rejected = status in (400, 403, 413, 422)
        if (rejected or (failures >= ATTEMPTS and status != 429)) and self._answers_others(request):
            raise Refused(self.redacted(_said(error)), lasting=rejected) from None
        self._raise_if_final(error)
        if rejected:
            remedy = f"Check {KEY}, {self.model_flag} and the account. {KEPT}"
            raise self._error(f"rejects every call ({_said(error)})", remedy) from None

    def _answers_others(self, request: dict[str, Any]) -> bool:
        """Tells a question that always fails, as invalid UTF-8 in a reply does on llama.cpp, from a failing server."""
        harmless = request | {"messages": [{"role": "user", "content": "Say yes, in JSON or not."}]}
        for attempt in range(ATTEMPTS):
            try:
                return bool(self._send(harmless))
            except (*_FAILURES, Refused) as error:
                status = getattr(error, "status_code", 500)
                if status != 429 and (status < 500 or attempt + 1 >= ATTEMPTS_AT_FIRST_CONTACT):
                    return False
                self.stop.wait(min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE))
        return False

    def _notice_cut(self, messages: Messages, counted: int) -> None:
        size = estimated_tokens(messages)
        most_counted, its_size = self._most_counted
        same_as_shorter = counted == most_counted and max(size, its_size) > MUCH_LONGER * min(size, its_size)
        if counted > most_counted:
            self._most_counted = (counted, size)
        is_cut = (counted >= FEWEST_TOKENS_OF_CUT and same_as_shorter) or 0 < counted < LEAST_SHARE_COUNTED * size
        if is_cut and size >= FEWEST_TOKENS_OF_CUT and not self._noticed_cut:
            self._noticed_cut = True
            warn(
                f"The server at {self.shown} counted {counted:,} tokens in a prompt of about {max(size, its_size):,},"
                " so it probably cuts prompts to a short context. Raise its context length, or shorten the prompt."
            )

    def _raise_if_final(self, error: Exception) -> None:
        status = getattr(error, "status_code", None)
        said = _said(error)
        if status == 402 or (
            status and _SPENT.search(str(error).lower()) and (status < 429 or "insufficient" in str(error))
        ):
            raise self._error(f"says that the account is out of credit ({said})", f"Add some. {KEPT}") from None
        if status in (401, 403):
            state = "refused the key" if self._key else "wants a key"
            raise self._error(f"{state} ({said})", f"Set {KEY} to one that may use this model.") from None
        if status in (404, 405):
            remedy = (
                f"Check {self.model_flag}, and that {self.url_flag} is the base address, which usually ends in /v1."
            )
            raise self._error(f"has no such model or route ({said})", remedy) from None

    def _pause(self, error: Exception, failures: int) -> None:
        unreachable = type(error) is openai.APIConnectionError
        self._reached |= not isinstance(error, openai.APIConnectionError)  # Which a time-out is too.
        limited = getattr(error, "status_code", None) == 429
        last_success = self._pace.last_success
        only_slow = limited and last_success is not None and time.monotonic() - last_success < LIMITED_SECONDS
        attempts = ATTEMPTS if self._reached and self.patient else ATTEMPTS_AT_FIRST_CONTACT
        if failures >= attempts and not (only_slow and self.patient):
            if unreachable:
                fault = f"cannot be reached ({error.__cause__})"
                remedy = "Check the address, and that it is running."
            elif isinstance(error, openai.APITimeoutError):
                fault = "keeps timing out"
                remedy = "Check that it runs. Raise --remote.timeout, or lower the concurrency."
            elif limited:
                fault = f"keeps limiting the rate ({_said(error)})"
                remedy = "Lower --remote.concurrency."
            elif hasattr(error, "status_code"):
                fault = f"keeps failing ({_said(error)})"
                remedy = "Look at its log, or try later."
            else:
                fault = f"keeps sending malformed replies ({error})"
                remedy = "Check that it speaks OpenAI's protocol."
            raise self._error(fault, f"{remedy} {KEPT}") from None

        asked = _retry_after(error.response.headers) if isinstance(error, openai.APIStatusError) else None
        if asked is not None:
            if asked > (LONGEST_RETRY_AFTER if self.patient else LONGEST_IMPATIENT_PAUSE):
                raise self._error(f"asks for a pause of {duration(asked)}", KEPT) from None
            if time.monotonic() + asked > max(self._pace.resume_at, time.monotonic()) + LONGEST_PAUSE:
                notice(f"The server asks for a pause of {duration(asked)}.")
            self._pace.pause(asked)
        elif isinstance(error, openai.APITimeoutError) and failures == 1:
            notice("A call timed out, and is tried again.")
        self.stop.wait(min(FIRST_PAUSE * 2 ** min(failures - 1, ATTEMPTS), LONGEST_PAUSE) * random.uniform(0.7, 1))

    def _error(self, fault: str, remedy: str) -> StillroomError:
        return StillroomError(f"The server at {self.shown} {self.redacted(fault)}. {remedy}")

    def redacted(self, text: str) -> str:
        return " ".join(self.without_keys(text).split())[:400]

    def without_keys(self, text: str, shortest: int = 0) -> str:
        for secret in self._secrets:
            if len(secret) >= shortest:
                text = text.replace(secret, "[the key]")
        return text


def environment_key() -> str:
    key = os.environ.get(KEY, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise StillroomError(f"{KEY} holds characters that no key has. Set it again.")
    return key


def estimated_tokens(messages: Messages) -> int:
    """The server's tokenizer is unknown, so this goes by the bytes."""
    return round(
        sum(
            len(str(each.get("content")).encode(errors="replace")) / CHARACTERS_PER_TOKEN + TOKENS_PER_MESSAGE
            for each in messages
        )
    )


def shown_address(url: str, flag: str) -> str:
    """Give the address without any password or query in it."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise StillroomError(f"{flag} is not a web address. Give one such as http://localhost:8080/v1.")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _said(error: Exception) -> str:
    body = getattr(error, "body", None)
    return str(body.get("message", body) if isinstance(body, dict) else body or error).rstrip(".")


def _retry_after(headers: Any) -> float | None:
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1.0)):
        value = headers.get(name, "").strip()
        if value.replace(".", "", 1).isdecimal():
            return float(value) * unit
        if date := parsedate_tz(value):
            return mktime_tz(date) - time.time()
    return None
