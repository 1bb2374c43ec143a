"""The numbers that a text holds, in digits of any script or in English words."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen"""
_ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth
fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = {word: value for value, word in enumerate(_SMALL.split())}
WORDS |= {word: value for value, word in enumerate(_ORDINALS.split(), start=1)} | {"thirtieth": 30}
WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), start=2)}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
ALONE = {"half": 0.5, "once": 1, "twice": 2, "couple": 2, "pair": 2, "both": 2, "single": 1}

_DIGITS = re.compile(r"(?:(?<![\w.,:/)-])[-−][$€£]?)?(?:(?<![\w.,])\.(?=\d))?\d+(?:[.,'’\u00a0\u202f]\d+)*")
_SPACED = re.compile(r"(?<![\w.,])[1-9][0-9]{0,2}(?: [0-9]{3}){1,5}(?!\w)")
_WORD = re.compile(rf"\b(?ai:{'|'.join([*WORDS, *SCALES, *ALONE])})\b")
_SCALE_AFTER = re.compile(rf"(?ai: ({'|'.join(SCALES)})|k)\b")
_JOINT = re.compile(r"[ -]|(,? and )", re.IGNORECASE)
MINUS = "minus "

# English numbers are parsed from a letter for each word: u for a unit, t for the tens, e for another number below
# twenty,
# a for "and", x for a word that stands alone, and these for the scales. A full stop parts words that do not touch.
_SCALE_LETTERS = dict(zip(SCALES, "dhKMB", strict=True))
_BELOW_100 = "(?:tu?|[ue])"
_BELOW_1000 = f"(?:{_BELOW_100}?h(?:a?{_BELOW_100})?|{_BELOW_100})"
_LARGE = "".join(f"(?:a?{_BELOW_1000}?{scale})?" for scale in "BMK")
_PHRASE = re.compile(f"x|{_BELOW_100}?d|(?!a){_LARGE}(?:a?{_BELOW_1000})?(?![dhKMB])")
LONGEST_NUMBER = 40


class Amount(NamedTuple):
    value: Decimal
    start: int
    end: int

    @property
    def spelled(self) -> str:
        """Give it as JSON, with no needless zero and no exponent."""
        plain = format(self.value, "f")
        return (plain.rstrip("0").rstrip(".") if "." in plain else plain) if self.value else "0"


def amounts_in(text: str) -> list[Amount]:
    """Where a number can be read in two ways, as 1.200 can, both are given."""
    spaced = (Amount(Decimal(match[0].replace(" ", "")), *match.span()) for match in _SPACED.finditer(text))
    amounts = [*_in_digits(text), *spaced, *_in_words(text)]
    negated = [
        Amount(-value, start - len(MINUS), end)
        for value, start, end in amounts
        if text[max(start - len(MINUS), 0) : start].lower() == MINUS
    ]
    return sorted([*amounts, *negated], key=lambda amount: amount.start)


def _in_digits(text: str) -> Iterator[Amount]:
    for match in _DIGITS.finditer(text):
        sign = "-" if match[0][0] in "-−" else ""
        digits = re.sub(r"\d", lambda digit: str(int(digit[0])), match[0].lstrip("-−$€£"))
        readings = [Decimal(sign + each) for each in _readings(digits)] if len(digits) <= LONGEST_NUMBER else []
        yield from (Amount(value, *match.span()) for value in readings)
        if scale := _SCALE_AFTER.match(text, match.end()):
            factor = SCALES[(scale[1] or "thousand").lower()]
            yield from (Amount(value * factor, match.start(), scale.end()) for value in readings)
        if not readings:  # A date such as 3.4.2026, or a list such as 1,2,3, holds each of its parts.
            parts = re.compile(rf"(?<!\d)\d{{1,{LONGEST_NUMBER}}}(?!\d)").finditer(text, *match.span())
            yield from (Amount(Decimal(int(part[0])), *part.span()) for part in parts)


def _readings(digits: str) -> list[str]:
    found = []
    for point, groups in ((".", ",'’\u00a0\u202f"), (",", ".'’\u00a0\u202f")):
        whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}}"
        if match := re.fullmatch(rf"({whole})(?:[{point}]([0-9]+))?", digits):
            found.append(f"0{re.sub('[^0-9]', '', match[1])}.{match[2] or 0}")
    return list(dict.fromkeys(found))


def _in_words(text: str) -> Iterator[Amount]:
    """Words join into one number as far as English lets them: "twenty-five" does, and "seven thirty" does not."""
    letters = []
    words: list[re.Match[str] | None] = []
    end = 0
    for match in _WORD.finditer(text):
        joint = _JOINT.fullmatch(text, end, match.start())
        if not joint or joint[1]:
            letters.append("a" if joint else ".")
            words.append(None)
        letters.append(_letter(match[0].lower()))
        words.append(match)
        end = match.end()

    for phrase in _PHRASE.finditer("".join(letters)):
        if own := [word for word in words[phrase.start() : phrase.end()] if word]:
            yield Amount(_value([word[0].lower() for word in own]), own[0].start(), own[-1].end())


def _letter(word: str) -> str:
    if word not in WORDS:
        return _SCALE_LETTERS.get(word, "x")
    return "t" if WORDS[word] >= WORDS["twenty"] else "u" if 0 < WORDS[word] < WORDS["ten"] else "e"


def _value(words: list[str]) -> Decimal:
    total = group = 0  # These are the thousands and above, and what stands below those.
    for word in words:
        if word in ALONE:
            return Decimal(ALONE[word])
        if word in WORDS:
            group += WORDS[word]
        elif SCALES[word] < SCALES["thousand"]:
            group = (group or 1) * SCALES[word]
        else:
            total, group = total + (group or 1) * SCALES[word], 0
    return Decimal(total + group)
