"""What a chat model's reply says where a row may have several labels, and how the model words such a list."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from stillroom.core.label_sets import EMPTY_LIST, NONE, SEPARATORS, code_of, list_items, readings, split
from stillroom.core.labels import LabelSet, label_key
from stillroom.llm.replies import LabelReader, Reply, after_thinking, bare_label, json_value, leaves

_CUE = re.compile(r"\A[\s*]*(?:answers?|labels?|categor(?:y|ies)|tags?|topics?|intents?)[\s*]*:", re.IGNORECASE)
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+", re.MULTILINE)
_NO_LABEL = re.compile(r"none(?: of (?:them|these|the above|the labels))?(?: appl(?:y|ies)| fits?)?|no labels?|n/a")
_LIST_KEYS = ("labels", "categories", "classes", "tags", "topics", "intents")
MOST_REPLIES = 0.9  # The wording is known if it gives this share of the replies, but for their labels' order.


class ListReader(LabelReader):
    def __init__(self, labels: LabelSet) -> None:
        super().__init__(labels.names, labels.values)
        self._positions = labels.positions()

    def named(self, reply: Reply) -> int | None:
        """Give the code of the labels that the reply lists or names. One that was cut off may have meant more."""
        if reply.cut_off:
            return None
        if (items := _json_items(reply.text)) is not None:
            known = [label for item in items if (label := self.exact(item)) is not None]
            return code_of(known) if known or all(label_key(item) == NONE for item in items) else None

        text = _plain_list(reply.text)
        if text and len(found := readings(text, self._positions)) == 1:
            return found.pop()
        if _NO_LABEL.fullmatch(text.lower()):
            return 0
        mentioned = self.mentioned(after_thinking(reply.text))
        return code_of(mentioned) if mentioned else None


def reader_of(labels: LabelSet) -> LabelReader:
    return ListReader(labels) if labels.several else LabelReader.of(labels)


def bare_list(reply: str) -> str | None:
    """Give the reply as a table's cell, if it only lists labels. No label need be known."""
    if (items := _json_items(reply)) is not None:
        return json.dumps([item for item in items if label_key(item) != NONE])
    text = _plain_list(reply)
    if _NO_LABEL.fullmatch(text.lower()):
        return EMPTY_LIST
    parts = list_items(text) or split(text, SEPARATORS)
    return text if parts and all(map(bare_label, parts)) else None


def usual_listing(answers: Iterable[tuple[int, str]], labels: LabelSet) -> dict[str, str]:
    """Give the words `before`, `between` and `after` the labels of a reply, and the reply for `none`.

    `answers` are the replies to distinct texts, each with its code. If they say more than their labels, nothing is
    kept.
    """
    names = re.compile("|".join(map(re.escape, sorted(labels.names, key=len, reverse=True))))
    given = list(answers)
    pieces = [names.split(reply) for code, reply in given if code]
    ends = _usual([(each[0], each[-1]) for each in pieces if len(each) > 1], len(pieces))
    if ends is None:
        return {}
    gaps = [(gap,) for each in pieces for gap in each[1:-1]]
    nones = [(reply,) for code, reply in given if not code]
    wording = {
        "before": ends[:1],
        "after": ends[1:],
        "between": _usual(gaps, len(gaps)),
        "none": _usual(nones, len(nones)),
    }
    return {part: words[0] for part, words in wording.items() if words}


def listed_reply(names: Sequence[str], wording: dict[str, str]) -> str | None:
    """Give the reply that lists `names`, if the wording of such a list is known."""
    if not names:
        return wording.get("none")
    if "before" not in wording or (len(names) > 1 and "between" not in wording):
        return None
    return wording["before"] + wording.get("between", "").join(names) + wording["after"]


def _usual(found: Sequence[tuple[str, ...]], among: int) -> tuple[str, ...] | None:
    usual, count = Counter(found).most_common(1)[0] if found else (None, 0)
    return usual if count >= max(MOST_REPLIES * among, 2) else None


def _json_items(reply: str) -> list[str] | None:
    """Give the items of a JSON list, those under a key such as "labels", or the keys whose value is true."""
    value = json_value(after_thinking(reply))
    if isinstance(value, dict):
        if value and all(each in (True, False) for each in value.values()):
            return [key for key, each in value.items() if each]
        if not leaves(value) and [] not in value.values():
            return None
        value = [each for key, each in value.items() if key.lower() in _LIST_KEYS] or value
    return None if value is None else leaves(value)


def _plain_list(reply: str) -> str:
    text = _BULLET.sub("", _CUE.sub("", after_thinking(reply))).strip("`*.。 \n")
    return re.sub(r"\s*\n\s*", ";", text)
