"""Which language a text is in. It decides the default models, and groups a report's figures."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

READ_CHARACTERS = 400
SAMPLED_TEXTS = 500
SURE = 0.5
UNCLEAR = "unclear"
ENGLISH = "en"
# The identifier knows some varieties that it often takes their standard language for. zxx is its code for no language.
STANDARD = {"pcm": ENGLISH, "wuu": "zh", "yue": "zh", "arz": "ar", "ary": "ar", "zxx": UNCLEAR}
FOREIGN_SHARE = 0.15  # In English tables of short texts, up to 2% are taken for another language.
OWN_FIGURES_SHARE = 0.04
UNLIKE_ENGLISH = 0.003  # A few words are weak evidence. English label names had a probability of 0.01 or more.
LONGEST_WORD = 30


def languages_of(texts: Sequence[str]) -> list[str]:
    """Give each text's ISO 639 code, or `UNCLEAR`."""
    found = (_identifier().classify(text[:READ_CHARACTERS]) if _has_words(text) else (UNCLEAR, 1) for text in texts)
    return [STANDARD.get(code, code) if probability > SURE else UNCLEAR for code, probability in found]


def main_languages(languages: Sequence[str]) -> list[str]:
    """Give those that are too common to be the identifier's mistakes, from the commonest on."""
    least = max(OWN_FIGURES_SHARE * len(languages), 3)
    return [code for code, count in Counter(languages).most_common() if count >= least and code != UNCLEAR]


def foreign_languages(texts: Sequence[str]) -> list[str]:
    """Give the commonest languages of `texts`, unless nearly all are English. The texts must be in a random order."""
    languages = languages_of(texts[:SAMPLED_TEXTS])
    foreign = [code for code in languages if code not in (ENGLISH, UNCLEAR)]
    if len(foreign) < FOREIGN_SHARE * len(languages):
        return []
    return main_languages(languages) or main_languages(foreign) or foreign[:1]


def plainly_not_english(words: Sequence[str]) -> bool:
    text = ", ".join(words)[: 4 * READ_CHARACTERS].lower()
    if not any(map(str.isalpha, text)):
        return False
    ranked = dict(_identifier().rank(text))
    return ranked[ENGLISH] < UNLIKE_ENGLISH and max(ranked, key=ranked.__getitem__) != "zxx"


def _has_words(text: str) -> bool:
    """DNA and codes have none. Chinese has no spaces either, and is not ASCII."""
    start = text[:READ_CHARACTERS]
    return not start.isascii() or len(start) <= LONGEST_WORD * len(start.split())


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
