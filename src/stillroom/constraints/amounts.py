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
_WORD = re.compile(rf"\b(?:{'|'.join([*WORDS, *SCALES, *ALONE])})\b", re.IGNORECASE | re.ASCII)
_SCALE_AFTER = re.compile(rf" ({'|'.join(SCALES)})\b|(k)\b", re.IGNORECASE | re.ASCII)
_JOINT = re.compile(r"[ -]|,? and ", re.IGNORECASE)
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
    return sorted([*_in_digits(text), *_in_words(text)], key=lambda amount: amount.start)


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
        whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+"
        if match := re.fullmatch(rf"({whole})(?:[{point}]([0-9]+))?", digits):
            found.append(f"0{re.sub('[^0-9]', '', match[1])}.{match[2] or 0}")
    return list(dict.fromkeys(found))


def _in_words(text: str) -> Iterator[Amount]:
    """Words join into one number as far as English lets them: "twenty-five" does, and "seven thirty" does not."""
    total = group = 0  # The thousands and above, and what stands below those.
    start = end = -1
    for match in _WORD.finditer(text):
        word = match[0].lower()
        joint = text[end : match.start()] if end >= 0 and match.start() - end < len(", and  ") else ""
        joined = (
            bool(_JOINT.fullmatch(joint))
            and word not in ALONE
            and _continues(word, total, group, "and" in joint.lower())
        )
        if not joined:
            if end >= 0:
                yield Amount(Decimal(total + group), start, end)
            total, group, start = 0, 0, match.start()
        end = match.end()

        if word in ALONE:
            yield Amount(Decimal(ALONE[word]), start, end)
            end = -1
        elif word in WORDS:
            group += WORDS[word]
        elif SCALES[word] < SCALES["thousand"]:
            group = (group or 1) * SCALES[word]
        else:
            total, group = total + (group or 1) * SCALES[word], 0
    if end >= 0:
        yield Amount(Decimal(total + group), start, end)


def _continues(word: str, total: int, group: int, after_and: bool) -> bool:
    if word in SCALES:
        return not after_and and group > 0 and (SCALES[word] >= SCALES["thousand"] or group < SCALES["hundred"])
    if group % 100 == 0:
        return total + group > 0
    return not after_and and group % 100 >= WORDS["twenty"] and group % 10 == 0 and 0 < WORDS[word] < WORDS["ten"]
