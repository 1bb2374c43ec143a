"""What a chat model's reply says about the labels."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from stillroom.core.labels import LabelSet

# Quotes, Markdown and a cue such as "Answer:" may come first. After the label, its clause must end.
_MARKS = r"(?:[\"'`*“”‘’«»])"
_OPENING = re.compile(rf"(?:\s|{_MARKS})*(?:(?:answer|label|category|class)[*\s]*:(?:\s|{_MARKS})*)?")
_CLOSING = re.compile(rf"{_MARKS}*[ \t]*(?:[\n\r!;。(]|[.,:](?!\w)|[–—-] )")
_DENIAL = re.compile(
    r"\b(?:not|no|none|never|neither|nor|hardly|unlikely|wrong|cannot|rather than|instead of)\b|n['’]t\b"
)
_FENCE = re.compile(r"\A```\w*|```\Z")
_LABEL_KEYS = ("label", "category", "class", "answer", "intent", "topic", "sentiment", "prediction", "result")
_MOST_WORDS_IN_LABEL = 4
_END_TOKEN = re.compile(rb"<.+>|")
UNRANKED = -9000.0  # OpenAI and vLLM write -9999 for a token that is not among the likeliest.
_UNSEEN_ENDING = 0.05
_ROUNDING = 1e-7  # Servers work in float32, so less mass than this cannot be told from none.

Found = TypeVar("Found")


@dataclass(frozen=True)
class Step:
    """One token of a reply, and the likeliest tokens at its place."""

    token: bytes
    log_prob: float
    alternatives: Sequence[tuple[bytes, float]]


@dataclass(frozen=True)
class Reply:
    text: str
    steps: Sequence[Step] = ()
    cut_off: bool = False
    tokens_in: int = 0
    """As the server counts them, or 0 if it does not."""
    tokens_out: int = 0


class LabelReader:
    def __init__(self, names: Sequence[str], values: Sequence[str] = ()) -> None:
        """`values` are other spellings, which count only where one is the whole answer."""
        self.names = [_folded(name) for name in names]
        self._exact = {_folded(word): label for words in (values, names) for label, word in enumerate(words)}
        longest_first = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
        self._mentions = re.compile(rf"(?<![\w-])(?:{longest_first})(?![\w-]|['’]s)")

    @classmethod
    def of(cls, labels: LabelSet) -> "LabelReader":
        return cls(labels.names, labels.values)

    def named(self, reply: Reply) -> int | None:
        """Give the one label that the reply is, opens with, holds as JSON, or names in a sentence."""
        text = after_thinking(reply.text).strip()
        if (values := _json_values(text)) is not None:
            return _only({self._exact[key] for key in map(_folded, values) if key in self._exact})
        if not reply.cut_off and (label := self._exact.get(_folded(text))) is not None:
            return label
        if (label := self.opening(reply)) is not None or reply.cut_off:
            return label

        return _only(self.mentioned(text))

    def exact(self, word: str) -> int | None:
        return self._exact.get(_folded(word))

    def mentioned(self, text: str) -> set[int]:
        """Give the labels that a text names. Give none if one stands beside a denial, since it may be ruled out."""
        sentences = [each for each in re.split(r"(?<=[.!?])\s+|\n", _folded(text)) if self._mentions.search(each)]
        if any(_DENIAL.search(self._mentions.sub(" ", sentence)) for sentence in sentences):
            return set()
        return {self._exact[name] for name in self._mentions.findall(_folded(text))}

    def opening(self, reply: Reply) -> int | None:
        """The label that the reply opens with, alone in its clause. "Not spam" and "spam or ham" name none."""
        text = _bare(reply.text) + ("" if reply.cut_off else "\n")
        fitting = [i for i, name in enumerate(self.names) if _opens(text, name)]
        if not fitting:
            return None
        label = max(fitting, key=self._length)

        # A list of labels, or a score for each, is no answer.
        for clause in re.split(r"[,;\n]", text[len(self.names[label]) :])[1:]:
            clause = _bare(re.sub(r"^\s*(?:or|and|-) ", "", clause)) + "\n"
            if any(_opens(clause, name) for name in self.names if name != self.names[label]):
                return None
        return label

    def log_probs(self, reply: Reply, label: int) -> np.ndarray:
        """Follow the reply's tokens, and give each label the mass that turns off towards it.

        Labels that share an alternative token split its mass. A label that no alternative leads to cannot be likelier
        than the last alternative, nor than its share of the unlisted mass, and gets half of that bound.
        """
        mass = np.zeros(len(self.names))
        written = b""
        path = 1.0
        open_labels = list(range(len(self.names)))
        for step in _visible(reply):
            ranked = [(token, math.exp(log_prob)) for token, log_prob in step.alternatives if log_prob > UNRANKED]
            for token, probability in ranked:
                if token != step.token and (towards := self._towards(written, token, open_labels)):
                    mass[towards] += path * probability / len(towards)

            staying = self._towards(written, step.token, open_labels)
            if unlisted := [i for i in open_labels if i not in staying and i != label and not mass[i]]:
                left = max(1 - sum(probability for _, probability in ranked), _ROUNDING)
                mass[unlisted] = path * min([left / len(unlisted), *(p for _, p in ranked)]) / 2

            written = written + step.token
            open_labels = staying
            path *= math.exp(step.log_prob) if step.log_prob > UNRANKED else min([1.0, *(p for _, p in ranked)])
            if open_labels == [label]:
                break

        # Some servers list no step for the end of a reply, so all that is known of a longer label is that it lost.
        longer = [i for i in open_labels if i != label]
        mass[longer] += path * _UNSEEN_ENDING / max(len(longer), 1)
        mass[label] += path * (1 - _UNSEEN_ENDING * bool(longer))
        mass = np.where(mass > 0, mass, path * _ROUNDING).clip(min=1e-300)
        return np.log(mass / mass.sum())

    def _towards(self, written: bytes, token: bytes, among: list[int]) -> list[int]:
        """The labels that `token` would lead to. An empty token, or one such as `<|im_end|>`, ends the reply."""
        if _END_TOKEN.fullmatch(token):
            token = b"\n"
        if not (text := _bare(_text(written + token))):
            return []
        start = text.encode(errors="surrogateescape")
        going_on = [i for i in among if self.names[i].encode().startswith(start)]
        return going_on or sorted((i for i in among if _opens(text + "\n", self.names[i])), key=self._length)[-1:]

    def _length(self, label: int) -> int:
        return len(self.names[label])


def bare_label(text: str) -> str | None:
    """Give a reply's own spelling of its label, if it is a few words or JSON with one value. No label need be known."""
    text = after_thinking(text).strip()
    values = _json_values(text)
    if values is not None:
        return _only(set(values)) or None
    opening = _OPENING.match(text.lower())
    bare = text[opening.end() if opening else 0 :].rstrip("\"'`*“”‘’«»。.! \n")
    return bare if 0 < len(bare.split()) <= _MOST_WORDS_IN_LABEL and "\n" not in bare else None


def json_value(text: str) -> object:
    """Give the object or the list that a reply is, or None."""
    text = _FENCE.sub("", text.strip()).strip()
    if not text.startswith(("{", "[")):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _json_values(text: str) -> list[str] | None:
    value = json_value(text)
    return None if value is None else leaves(value)


def leaves(value: object) -> list[str]:
    """Give the values in some JSON. Where an object has a key such as "label", only that one counts."""
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key.lower() in _LABEL_KEYS] or list(value.values())
    if isinstance(value, list):
        return [leaf for each in value for leaf in leaves(each)]
    if value is None or isinstance(value, float):  # A fraction is a confidence.
        return []
    return [value.strip() if isinstance(value, str) else json.dumps(value)]


def _only(found: set[Found]) -> Found | None:
    return next(iter(found)) if len(found) == 1 else None


def _opens(text: str, name: str) -> bool:
    return text.startswith(name) and bool(_CLOSING.match(text, len(name)))


def _visible(reply: Reply) -> Sequence[Step]:
    """The steps from the label on. Servers also list the tokens of the thinking that they leave out of the text."""
    tokens = [step.token for step in reply.steps]
    while len(tokens) > 1 and _END_TOKEN.fullmatch(tokens[-1]):
        tokens.pop()
    answer = after_thinking(reply.text).strip()
    cue = len(_folded(answer).encode()) - len(_bare(answer).encode())
    start = max(0, b"".join(tokens).rfind(answer.encode())) + cue
    return reply.steps[int(np.searchsorted(np.cumsum(list(map(len, tokens))), start, side="right")) :]


def _text(tokens: bytes) -> str:
    return tokens.decode(errors="surrogateescape")


def after_thinking(text: str) -> str:
    return text.rpartition("</think>")[2]


def _bare(text: str) -> str:
    folded = _folded(after_thinking(text))
    return _OPENING.sub("", folded, count=1)


def _folded(text: str) -> str:
    return text.lower().replace("_", " ")
