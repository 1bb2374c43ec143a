"""What a label's name says about a text.

Most names state something that a text can resemble or entail. `not spam`, `other` and `neutral` do not: they are what
remains when no other label holds, and a model that is asked about them by name all but never chooses them.
"""

import re
from dataclasses import dataclass, replace

from stillroom.core.labels import LabelSet
from stillroom.core.progress import warn

_NEGATION = re.compile(r"(?:(?:not|no|nicht|keine?|pas de|pas|não|не)[ -]|non[ -]?|非)(?:an? )?(.+)", re.IGNORECASE)
_OTHER = re.compile(
    r"others?|(?:some|any)thing else|everything else|none|none of (?:the above|these)|neither|misc|miscellaneous"
    r"|unknown|n/?a|oos|out of scope|off[ -]topic|unrelated|irrelevant|uncategori[sz]ed"
    r"|sonstiges?|anderes?|autres?|otr[oa]s?|outr[oa]s?|altro|overige?|inne|diğer|другое|прочее|其他|其它|その他|기타|أخرى|अन्य",
    re.IGNORECASE,
)
_NEUTRAL = re.compile(
    r"neutral|neutr[eoa]|нейтральн\w+|中性|中立|no (?:opinion|emotion|sentiment|stance)", re.IGNORECASE
)
_YES = ("yes", "y", "true", "ja", "oui", "sí", "si", "sì", "sim", "tak", "evet", "да", "是", "はい", "예", "نعم", "हाँ")
_NO = ("no", "n", "false", "nein", "non", "nee", "não", "nie", "hayır", "нет", "否", "いいえ", "아니요", "لا", "नहीं")
MOST_ANSWERS = 4  # Among more labels, "yes" and "no" are things that a text says, and no answers to the question.
SHARED_STEM = 4  # "not hate" denies "hateful".


@dataclass(frozen=True)
class Meaning:
    phrase: str
    """What a text of this label resembles. It is empty if the name and the description say nothing of that."""
    hypotheses: tuple[str, ...]
    """What a text of this label entails."""
    residual: bool = False
    """Whether the label also holds when no other one does."""


def meanings_of(labels: LabelSet, question: str | None) -> list[Meaning]:
    names = [readable(name) for name in labels.names]
    folded = [name.casefold() for name in names]
    has_both = any(name in _YES for name in folded) and any(name in _NO for name in folded)
    answers_question = has_both and len(names) <= MOST_ANSWERS
    if answers_question and not question and not any(label.description for label in labels.labels):
        warn('The labels are "yes" and "no", which say nothing by themselves. Give the question with --question.')
    denied = [_denied(name, folded) for name in folded]

    meanings = []
    for position, (name, label) in enumerate(zip(names, labels.labels, strict=True)):
        if denied[position] is not None or _OTHER.fullmatch(name) or (answers_question and folded[position] in _NO):
            meaning = Meaning("", (), residual=True)
        elif answers_question and folded[position] in _YES:
            meaning = Meaning(question or name, (question or name,))
        elif position in denied:
            meaning = Meaning(name, (f"This example is {name}.",))
        else:
            meaning = Meaning(name, (f"This example is about {name}.",), residual=bool(_NEUTRAL.fullmatch(name)))

        if label.description:
            phrase = f"{meaning.phrase}: {label.description}" if meaning.phrase else label.description
            meaning = replace(meaning, phrase=phrase, hypotheses=(*meaning.hypotheses, label.description))
        meanings.append(meaning)

    if not any(meaning.phrase for meaning in meanings):  # Labels such as "other" and "unknown" have only their names.
        return [Meaning(name, (f"This example is about {name}.",)) for name in names]
    return meanings


def readable(name: str) -> str:
    """Turn `card_arrival` and `CardArrival` into separate words."""
    return " ".join(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", name).split()) or name


def _denied(name: str, names: list[str]) -> int | None:
    """Give the position of the label that `name` is the negation of, if there is one."""
    negation = _NEGATION.fullmatch(name)
    if negation is None:
        return None
    if negation[1] in names:
        return names.index(negation[1])
    others = [position for position, other in enumerate(names) if other != name]
    same_stem = len(others) == 1 and names[others[0]][:SHARED_STEM] == negation[1][:SHARED_STEM]
    return others[0] if same_stem else None
