"""What a chat model's reply says about the labels."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Quotes, Markdown and a cue such as "Answer:" may come first. After the label, its clause must end.
_MARKS = r"(?:[\"'`*“”‘’«»])"
_OPENING = re.compile(rf"(?:\s|{_MARKS})*(?:(?:answer|label|category|class)[*\s]*:(?:\s|{_MARKS})*)?")
_CLOSING = re.compile(rf"{_MARKS}*[ \t]*(?:[\n\r!;。(]|[.,:](?!\w)|[–—-] )")
_END_TOKEN = re.compile(rb"<.+>|")
_UNRANKED = -9000.0  # OpenAI and vLLM write -9999 for a token that is not among the likeliest.
_UNSEEN_ENDING = 0.05
_ROUNDING = 1e-7  # Servers work in float32, so less mass than this cannot be told from none.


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


class LabelReader:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = [_folded(name) for name in names]

    def named(self, reply: Reply) -> int | None:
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
            ranked = [(token, math.exp(log_prob)) for token, log_prob in step.alternatives if log_prob > _UNRANKED]
            for token, probability in ranked:
                if token != step.token and (towards := self._towards(written, token, open_labels)):
                    mass[towards] += path * probability / len(towards)

            staying = self._towards(written, step.token, open_labels)
            if unlisted := [i for i in open_labels if i not in staying and i != label and not mass[i]]:
                left = max(1 - sum(probability for _, probability in ranked), _ROUNDING)
                mass[unlisted] = path * min([left / len(unlisted), *(p for _, p in ranked)]) / 2

            written = written + step.token
            open_labels = staying
            path *= math.exp(step.log_prob) if step.log_prob > _UNRANKED else min([1.0, *(p for _, p in ranked)])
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


def _opens(text: str, name: str) -> bool:
    return text.startswith(name) and bool(_CLOSING.match(text, len(name)))


def _visible(reply: Reply) -> Sequence[Step]:
    """The steps from the label on. Servers also list the tokens of the thinking that they leave out of the text."""
    tokens = [step.token for step in reply.steps]
    while len(tokens) > 1 and _END_TOKEN.fullmatch(tokens[-1]):
        tokens.pop()
    answer = _after_thinking(reply.text).strip()
    cue = len(_folded(answer).encode()) - len(_bare(answer).encode())
    start = max(0, b"".join(tokens).rfind(answer.encode())) + cue
    return reply.steps[int(np.searchsorted(np.cumsum(list(map(len, tokens))), start, side="right")) :]


def _text(tokens: bytes) -> str:
    return tokens.decode(errors="surrogateescape")


def _after_thinking(text: str) -> str:
    return text.rpartition("</think>")[2]


def _bare(text: str) -> str:
    folded = _folded(_after_thinking(text))
    return _OPENING.sub("", folded, count=1)


def _folded(text: str) -> str:
    return text.lower().replace("_", " ")
