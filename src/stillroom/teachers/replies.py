"""What a chat model's reply says about the labels."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Quotes, Markdown and a cue such as "Answer:" may come first.
_OPENING = re.compile(r"[\s\"'`*“‘«]*(?:(?:answer|label|category|class)[*\s]*:[\s\"'`*“‘«]*)?")
_CLOSING = re.compile(r"[ \t]*(?:[\n\r\"`*”»!;。]|['’.,:](?!\w)|[(–—-] |\()")
_UNRANKED = -9000.0  # OpenAI and vLLM write -9999 for a token that is not among the likeliest.
_ROUNDING = 1e-7  # Servers work in float32, so less mass than this cannot be told from none.


@dataclass(frozen=True)
class Step:
    """One token of a reply, and the likeliest tokens at its place."""

    token: str
    log_prob: float
    alternatives: Sequence[tuple[str, float]]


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
        fitting = [i for i, name in enumerate(self.names) if text.startswith(name) and _CLOSING.match(text, len(name))]
        if not fitting:
            return None
        label = max(fitting, key=lambda i: len(self.names[i]))
        rest = text[len(self.names[label]) :]
        listed = re.match(r"[\"'`*]*[,;] *(?:or |and )?[\"'`*]*(.*)", rest)
        return None if listed and listed[1].startswith(tuple(self.names)) else label

    def log_probs(self, reply: Reply, label: int) -> np.ndarray:
        """Follow the reply's tokens, and give each label the mass that turns off towards it.

        Labels that share an alternative token split its mass. A label that no alternative leads to cannot be likelier
        than the last alternative, nor than its share of the unlisted mass, and gets half of that bound.
        """
        mass = np.zeros(len(self.names))
        written, path, open_labels = "", 1.0, list(range(len(self.names)))
        for step in _visible(reply):
            ranked = [(token, math.exp(log_prob)) for token, log_prob in step.alternatives if log_prob > _UNRANKED]
            for token, probability in ranked:
                if token != step.token and (towards := self._towards(written, token, open_labels)):
                    mass[towards] += path * probability / len(towards)

            if _bare(written + step.token):
                staying = self._possible(_bare(written + step.token), open_labels) if step.token else [label]
                if unlisted := [i for i in open_labels if i not in staying and i != label and not mass[i]]:
                    left = max(1 - sum(probability for _, probability in ranked), _ROUNDING)
                    mass[unlisted] = path * min([left / len(unlisted), *(p for _, p in ranked)]) / 2
                open_labels = staying

            written += step.token
            path *= math.exp(step.log_prob) if step.log_prob > _UNRANKED else min([1.0, *(p for _, p in ranked)])
            if open_labels == [label]:
                break

        # A reply that stops where a longer label would go on leaves that label no more than the server could see.
        mass[label] += path
        mass = np.where(mass > 0, mass, path * _ROUNDING).clip(min=1e-300)
        return np.log(mass / mass.sum())

    def _towards(self, written: str, token: str, among: list[int]) -> list[int]:
        """The labels that `token` would lead to. An empty token, or one such as `<|im_end|>`, ends the reply."""
        if not token or re.fullmatch(r"<.+>", token):
            return [i for i in among if self.names[i] == _bare(written)]
        return self._possible(text, among) if (text := _bare(written + token)) else []

    def _possible(self, text: str, among: list[int]) -> list[int]:
        going_on = [i for i in among if self.names[i].startswith(text)]
        ended = [i for i in among if text.startswith(self.names[i]) and _CLOSING.match(text + "\n", len(self.names[i]))]
        return going_on or sorted(ended, key=lambda i: len(self.names[i]))[-1:]


def _visible(reply: Reply) -> Sequence[Step]:
    """The steps from the answer on. Servers also list the tokens of the thinking that they leave out of the text."""
    spelled = "".join(step.token for step in reply.steps)
    start = max(0, spelled.rfind(_after_thinking(reply.text).strip()))
    ends = np.cumsum([len(step.token) for step in reply.steps])
    steps = reply.steps[int(np.searchsorted(ends, start, side="right")) :]

    # A cue can look like the start of a label, as "Ans" does of "answered", so begin after it.
    folded = _folded("".join(step.token for step in steps))
    cue = len(folded) - len(_bare(folded))
    return steps[int(np.searchsorted(np.cumsum([len(step.token) for step in steps]), cue, side="right")) :]


def _after_thinking(text: str) -> str:
    return text.rpartition("</think>")[2]


def _bare(text: str) -> str:
    folded = _folded(_after_thinking(text))
    return _OPENING.sub("", folded, count=1)


def _folded(text: str) -> str:
    return text.lower().replace("_", " ")
