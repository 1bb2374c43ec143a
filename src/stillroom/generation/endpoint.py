"""Extraction by a server's structured output. Nothing that it sends is trusted: each reply is checked here."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.grammar import RowGrammar
from stillroom.constraints.schema.narrowed import Style
from stillroom.constraints.schema.pydantic_types import each_object, standard
from stillroom.core.errors import StillroomError
from stillroom.generation.annotation import confidence_of, spans_of
from stillroom.generation.briefing import Briefing, Turn
from stillroom.generation.canonical import canonical
from stillroom.generation.lexemes import leaves, pointer
from stillroom.generation.sampler import NOTHING_TO_QUOTE, Sample, failed, refuse_settings
from stillroom.generation.settings import GenerateSettings
from stillroom.llm.chat import Chat, NoLogProbs
from stillroom.llm.completions import Refused
from stillroom.llm.replies import Reply, after_thinking, json_value

ATTEMPTS = 3
USUAL_BUDGET = 1024
OPTIONS = ("temperature", "grounded", "system")
COMBINING = ("allOf", "oneOf", "not", "if", "dependentSchemas", "dependencies")
SEEDS = 2**31


class EndpointExtractor:
    def __init__(self, model: str, rule: Constraint, settings: GenerateSettings) -> None:
        assert settings.endpoint is not None
        if rule._schema is None:
            raise StillroomError("A server's structured output takes a schema. Give --schema, or drop --endpoint.")
        refuse_settings(settings, OPTIONS, "a model at --endpoint")
        self.model = model
        self.rule = rule
        self.settings = settings
        self.briefing = Briefing.of(settings.system, rule._schema, settings.grounded)
        self.chat = Chat.of(settings.endpoint, settings.remote, flags=("--endpoint", "MODEL"))
        self._valid = RowGrammar(rule._grammar(Style(fixed=False, long_numbers=True)))
        self._grounded = rule._grammar(Style(fixed=False, grounded=True)) if settings.grounded else None
        self._request = {
            "model": model,
            "response_format": _response_format(rule._schema),
            "max_tokens": settings.max_tokens or settings.remote.max_tokens or USUAL_BUDGET,
            "temperature": float(settings.samples > 1) if settings.temperature is None else settings.temperature,
        }
        self._asks_log_probs = True

    @property
    def recipe(self) -> object:
        return (
            self.chat.url,
            self.chat.extra_body,
            self._request,
            self.briefing,
            self.settings.grounded,
            self.settings.seed,
        )

    def extract_all(self, rows: Sequence[tuple[str, str]], keep: Callable[[int, Sample], None]) -> None:
        """Hand on each row's sample as it arrives. The first goes alone, to find a wrong key at the price of one
        call."""
        if rows:
            keep(0, self.extract(*rows[0], 0))
        pool = ThreadPoolExecutor(self.settings.remote.concurrency)
        calls = {pool.submit(self.extract, *rows[place], place): place for place in range(1, len(rows))}
        try:
            for call in as_completed(list(calls)):
                keep(calls.pop(call), call.result())
        finally:  # The calls under way are paid for, so they finish and are kept.
            self.chat.stop.set()
            pool.shutdown(cancel_futures=True)
            for call, place in calls.items():
                if not call.cancelled() and not call.exception():
                    keep(place, call.result())

    def extract(self, prompt: str, text: str, number: int) -> Sample:
        """A faulty reply is shown to the model with its fault, and it is asked again."""
        row = RowGrammar(self._grounded, text) if self._grounded else None
        if row and not row.is_possible:
            return failed(NOTHING_TO_QUOTE)
        turns = self.briefing.turns(prompt)
        for attempt in range(ATTEMPTS):
            try:
                reply = self._ask(turns, (self.settings.seed + ATTEMPTS * number + attempt) % SEEDS)
            except Refused as refusal:
                return failed(f"the server refused it: {refusal}")
            sample = self._checked(reply, row)
            if sample.reason is None:
                return sample
            correction = f"That cannot be used: {sample.reason}. Answer again, in JSON alone."
            turns = [*turns, {"role": "assistant", "content": reply.text}, {"role": "user", "content": correction}]
        return failed(f"after {ATTEMPTS} tries, {self.chat.redacted(sample.reason or '')}")

    def _ask(self, turns: list[Turn], seed: int) -> Reply:
        request = self._request | {"messages": turns, "seed": seed}
        if self._asks_log_probs:
            with suppress(NoLogProbs):
                return self.chat.complete(request | {"logprobs": True, "top_logprobs": 1})
            self._asks_log_probs = False
        return self.chat.complete(request)

    def _checked(self, reply: Reply, row: RowGrammar | None) -> Sample:
        value = json_value(after_thinking(reply.text))
        try:
            value = json.loads(after_thinking(reply.text)) if value is None else value
            document = canonical(value, self.rule).encode()
        except (ValueError, RecursionError):
            return failed("the reply was cut off by --max-tokens" if reply.cut_off else "the reply is not JSON")

        quoted, read = self._valid.parse(document)
        if quoted is None:
            could_end = any(self._valid.parse(document[:read] + bracket)[1] > read for bracket in (b"}", b"]"))
            surplus = could_end and document.startswith(b",", read)  # The fault is then in the next member.
            return failed(f"the reply breaks the schema at {_place(document, read + surplus)}")
        if row:
            quoted, read = row.parse(document)
            if quoted is None:
                return failed(f"the text does not hold the value at {_place(document, read)}")
        sample = Sample(text=document.decode(), forced=False, spans=spans_of(document, quoted) if row else None)
        return replace(sample, confidence=_confidence(reply))


def _place(document: bytes, byte: int) -> str:
    path = next((path for path, _, end in leaves(document) if end >= byte), ())
    return pointer(path) or "its top level"


def _confidence(reply: Reply) -> dict[str, float] | None:
    """Only a value's own tokens count, since a server may report a key that it forced as unlikely."""
    written = b"".join(step.token for step in reply.steps)
    start = written.rfind(document := reply.text.strip().encode(errors="replace"))
    if start < 0 or json_value(reply.text) is None or document.startswith(b"`"):
        return None
    ends = [end - start for end in accumulate(len(step.token) for step in reply.steps)]
    values = [(first, last) for _, first, last in leaves(document) if document[first] not in b"]}"]
    choices = [
        (max(first, end - len(step.token)), step.log_prob)
        for step, end in zip(reply.steps, ends, strict=True)
        for first, last in values
        if end > first and end - len(step.token) < last
    ]
    return confidence_of(document, choices)


def _response_format(schema: Any) -> dict[str, Any]:
    """Further keys are ruled out where that is safe. OpenAI's strict mode also needs every key to be required."""
    objects: list[dict[str, Any]] = []
    spelled = json.dumps(schema)
    combines = any(f'"{keyword}":' in spelled for keyword in COMBINING)

    def closed(each: dict[str, Any]) -> dict[str, Any]:
        if each.get("type") == "object":
            if "properties" in each and "patternProperties" not in each and not combines:
                each = {"additionalProperties": False} | each
            objects.append(each)
        return each

    sent = each_object(standard(schema), closed)
    complete = (
        each.get("additionalProperties") is False and set(each.get("properties", ())) <= set(each.get("required", ()))
        for each in objects
    )
    strict = objects[-1:] == [sent] and all(complete)
    return {"type": "json_schema", "json_schema": {"name": "extraction", "schema": sent, "strict": strict}}
