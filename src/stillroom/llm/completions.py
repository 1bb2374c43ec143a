"""A chat completion as a `Reply`. The client validates nothing, so a malformed one raises here."""

from typing import Any

from stillroom.llm.replies import UNRANKED, Reply, Step

UNKNOWN_STATUS = 500


class Refused(Exception):
    """The server will not answer this question, as when its content filter objects."""

    def __init__(self, cause: str, lasting: bool = True) -> None:
        """A `lasting` refusal would be given again. Another may have been a passing fault of the server's."""
        super().__init__(cause)
        self.lasting = lasting


class ErrorInBody(ValueError):
    """An error that came with the status 200. It has the attributes of the client's own errors."""

    def __init__(self, body: Any) -> None:
        super().__init__(str(body))
        self.body = body
        codes = [str(body.get(name)) for name in ("code", "status")] if isinstance(body, dict) else []
        self.status_code = next((int(code) for code in codes if code.isdecimal() and len(code) == 3), _status_of(body))


def parsed(completion: Any) -> Reply:
    if (error := getattr(completion, "error", None)) and not getattr(completion, "choices", None):
        raise ErrorInBody(error)
    choice = completion.choices[0]
    if choice.finish_reason == "content_filter" or (choice.message is None and choice.finish_reason):
        raise Refused(f"it was blocked ({choice.finish_reason})")
    if refusal := getattr(choice.message, "refusal", None):
        raise Refused(str(refusal))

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

    # Some servers fill the list with a number that stands for "unknown".
    others = [log_prob for step in steps for token, log_prob in step.alternatives if token != step.token]
    scored = any(step.alternatives for step in steps) and not (others and max(others) <= UNRANKED)
    tokens = [getattr(completion.usage, name, None) for name in ("prompt_tokens", "completion_tokens")]
    tokens_in, tokens_out = (count if isinstance(count, int) else 0 for count in tokens)
    return Reply(text, steps if scored else (), choice.finish_reason == "length", tokens_in, tokens_out)


def _status_of(body: Any) -> int:
    said = str(body).lower().replace("_", " ")
    signs = {"rate limit": 429, "api key": 401, "content filter": 400, "content policy": 400, "moderation": 400}
    return next((status for sign, status in signs.items() if sign in said), UNKNOWN_STATUS)


def _spelled(entry: Any) -> bytes:
    """A token can be part of a character, which only its bytes show."""
    return bytes(entry.bytes) if getattr(entry, "bytes", None) else entry.token.encode(errors="replace")


def _ranked(alternative: Any) -> float:
    return -float("inf") if alternative.logprob is None else min(float(alternative.logprob), 0.0)
