"""The call that a user's program makes for each text, and the replies that it expects."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stillroom.core.labels import LabelSet
from stillroom.llm.listed_replies import listed_reply, usual_listing
from stillroom.llm.wording import INSTRUCTION, LIST_INSTRUCTION, LIST_PROMPT, LIST_QUESTION, Prompt, build_prompts

Body = dict[str, Any]

# These fields say how a reply is delivered or accounted for, and never what it is.
DELIVERY = frozenset({"stream", "stream_options", "user", "metadata", "store", "safety_identifier", "prompt_cache_key"})
SAMPLING = frozenset({"model", "temperature", "top_p", "seed", "max_tokens", "max_completion_tokens"})
CREDENTIAL = re.compile(r"api_?key|secret|password|credential|(?:access|session)_(?:key|token)|headers", re.IGNORECASE)
BEYOND_A_LABEL = ("tools", "functions", "logprobs", "audio")

MOST_ROWS = 0.8  # Words that this share of a log's messages begin or end with are a part of the prompt.
SHORTEST_PARTIAL_WRAPPING = 12
FEWEST_REPLIES = 2
MOST_REPLIES = 0.9  # A label's wording is known if this share of its replies have the same words.


@dataclass(frozen=True, kw_only=True)
class Conversation:
    request: str
    """The call's body as JSON, with an empty last message."""
    before: str = ""
    """What stands before the text in that message."""
    after: str = ""
    logged: bool = False
    """Whether it comes from a log. If not, its model and its sampling settings are unknown, and any fit."""
    replies: dict[str, str] = field(default_factory=dict)
    """How the LLM words each label. A label whose wording is not known has no entry.

    Where a row may have several labels, the entries are those of `usual_listing`.
    """

    @classmethod
    def of_prompt(cls, prompt: Prompt, instruction: str | None, model: str | None = None) -> "Conversation":
        """A built-in prompt follows an `instruction`. A prompt of the user's own has none, and is sent as it is."""
        body = {"messages": [{"role": "user", "content": ""}]} | ({"model": model} if model else {})
        before = f"{instruction}\n\n{prompt.parts[0]}" if instruction else prompt.parts[0]
        return cls(request=json.dumps(body, sort_keys=True), before=before, after=prompt.parts[-1])

    @classmethod
    def built_in(cls, labels: LabelSet, question: str | None = None, model: str | None = None) -> "Conversation":
        descriptions = [label.description for label in labels.labels]
        if labels.several:
            prompt = build_prompts(labels.names, descriptions, question or LIST_QUESTION, [LIST_PROMPT])[0]
            return cls.of_prompt(prompt, LIST_INSTRUCTION, model)
        return cls.of_prompt(build_prompts(labels.names, descriptions, question)[0], INSTRUCTION, model)

    def reply(self, prediction: str | list[str], labels: LabelSet) -> str | None:
        """Give a prediction in the LLM's words, if those are known."""
        if isinstance(prediction, str):
            return self.replies.get(prediction)
        return listed_reply([labels.names[labels.values.index(value)] for value in prediction], self.replies)

    def body(self, text: str) -> Body:
        body = json.loads(self.request)
        body["messages"][-1]["content"] = self.before + text + self.after
        return body

    def text_of(self, request: str, message: str) -> str | None:
        """Give the text of a call that `split_call` has split, if the call is this one."""
        if not self.logged:
            ours, theirs = (_without(json.loads(each), SAMPLING) for each in (self.request, request))
            if ours != theirs:
                return None
        elif request != self.request:
            return None
        fits = message.startswith(self.before) and message[len(self.before) :].endswith(self.after)
        return message[len(self.before) : len(message) - len(self.after)] if fits else None


def split_call(body: Any) -> tuple[str, str] | None:
    """Give a call's body with an empty last message, and that message. Give None if a label could not be its reply."""
    if not isinstance(body, dict) or any(body.get(name) for name in BEYOND_A_LABEL) or body.get("n") not in (None, 1):
        return None
    match body.get("messages"):
        case [*earlier, {"role": "user", "content": str(message)} as last]:
            emptied = _without(body, DELIVERY.union(filter(CREDENTIAL.search, body))) | {
                "messages": [*earlier, last | {"content": ""}]
            }
            return json.dumps(emptied, sort_keys=True), message
    return None


def usual_conversation(requests: Sequence[str], messages: Sequence[str]) -> Conversation:
    """Find the prompt of most of a log's calls."""
    ((request, _),) = Counter(requests).most_common(1)
    own = sorted({message for each, message in zip(requests, messages, strict=True) if each == request})
    before = _wrapping(own)
    after = _wrapping(sorted(message[len(before) :][::-1] for message in own if message.startswith(before)))[::-1]
    return Conversation(request=request, before=before, after=after, logged=True)


def usual_replies(answers: Iterable[tuple[str, int, str]], labels: LabelSet) -> dict[str, str]:
    """Give the wording of each label, from texts with the position of their label and their reply.

    Replies that vary from text to text say more than the label, and may quote their row, so none of them is kept. A
    label with too few replies gets the other labels' pattern around its name.
    """
    if labels.several:
        return usual_listing({text: (code, reply) for text, code, reply in answers}.values(), labels)

    given: list[dict[str, str]] = [{} for _ in labels.values]
    for text, label, reply in answers:
        given[label].setdefault(" ".join(text.casefold().split()), reply)

    usual = {}
    for label, replies in enumerate(given):
        if len(replies) >= FEWEST_REPLIES:
            ((words, count),) = Counter(map(_words, replies.values())).most_common(1)
            alike = Counter(reply for reply in replies.values() if _words(reply) == words)
            usual[label] = alike.most_common(1)[0][0] if count >= MOST_REPLIES * len(replies) else ""

    patterns = Counter(tuple(reply.split(labels.names[label])) for label, reply in usual.items())
    pattern, count = patterns.most_common(1)[0] if patterns else ((), 0)
    if len(pattern) > 1 and count > len(usual) / 2:
        usual = {label: name.join(pattern) for label, name in enumerate(labels.names)} | usual
    return {labels.values[label]: reply for label, reply in usual.items() if reply}


def _words(reply: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", reply.casefold()))


def _wrapping(messages: Sequence[str]) -> str:
    """Give the whole words that most of the sorted `messages` begin with."""
    if len(messages) < 2:
        return ""
    span = max(int(MOST_ROWS * len(messages)), 2) - 1
    shared = max(map(os.path.commonprefix, zip(messages, messages[span:], strict=False)), key=len)
    of_all = os.path.commonprefix([messages[0], messages[-1]])  # noqa: RUF071 (These are texts, and no paths.)
    longest = shared if len(shared) >= len(of_all) + SHORTEST_PARTIAL_WRAPPING else of_all
    return re.sub(r"\w+\Z", "", longest)


def _without(body: Body, names: frozenset[str]) -> Body:
    return {name: value for name, value in body.items() if name not in names and value is not None}
