"""What a label's name says about a text.

Most names state something that a text can resemble or entail. `not spam`, `other` and `neutral` do not: they are what
remains when no other label holds, and a model that is asked about them by name all but never chooses them.
"""

import re
from dataclasses import dataclass, replace

from stillroom.core.labels import LabelSet

_NEGATION = re.compile(r"(?:not|non|no)[ -](?:an? )?(.+)", re.IGNORECASE)
_OTHER = re.compile(
    r"others?|(?:some|any)thing else|everything else|none|none of (?:the above|these)|neither|misc|miscellaneous"
    r"|unknown|n/?a|oos|out of scope|off[ -]topic|unrelated|irrelevant|uncategori[sz]ed",
    re.IGNORECASE,
)
_NEUTRAL = re.compile(r"neutral|no (?:opinion|emotion|sentiment|stance)", re.IGNORECASE)
_YES_AND_NO = ({"yes", "no"}, {"true", "false"})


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
    negated = negation(labels)

    meanings = []
    for position, (name, label) in enumerate(zip(names, labels.labels, strict=True)):
        if position == negated or _OTHER.fullmatch(name) or _denies_another(name, folded):
            meaning = Meaning("", (), residual=True)
        elif negated is None:
            meaning = Meaning(name, (f"This example is about {name}.",), residual=bool(_NEUTRAL.fullmatch(name)))
        elif set(folded) in _YES_AND_NO:
            meaning = Meaning(question or name, (question or name,))
        else:
            meaning = Meaning(name, (f"This example is {name}.",))

        if label.description:
            phrase = f"{meaning.phrase}: {label.description}" if meaning.phrase else label.description
            meaning = replace(meaning, phrase=phrase, hypotheses=(*meaning.hypotheses, label.description))
        meanings.append(meaning)

    if not any(meaning.phrase for meaning in meanings):  # Labels such as "other" and "unknown" have only their names.
        return [Meaning(name, (f"This example is about {name}.",)) for name in names]
    return meanings


def negation(labels: LabelSet) -> int | None:
    """Give the position of the label that denies the other, if the labels are such a pair."""
    names = [readable(name).casefold() for name in labels.names]
    if len(names) != 2:
        return None
    if set(names) in _YES_AND_NO:
        return 0 if names[0] in ("no", "false") else 1
    denying = [position for position, name in enumerate(names) if _NEGATION.fullmatch(name)]
    return denying[0] if len(denying) == 1 else None


def readable(name: str) -> str:
    """Turn `card_arrival` and `CardArrival` into separate words."""
    return " ".join(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", name).split()) or name


def _denies_another(name: str, folded_names: list[str]) -> bool:
    denied = _NEGATION.fullmatch(name)
    return denied is not None and denied[1].casefold() in folded_names
