"""The languages of strings' lengths, patterns and formats."""

import re
from functools import lru_cache

from stillroom.constraints.automata.automaton import Automaton, any_text
from stillroom.constraints.automata.fragments import CHARACTER, repeated
from stillroom.constraints.regex import searching

_YEAR = r"(?!0000)\d{4}"
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{CLOCK}:[0-5]\d(\.\d+)?(Z|[+-]{CLOCK})"
_PERIOD = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_DURATION = rf"P(\d+W|{_PERIOD}|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_PERIOD})?)"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_GROUP = "[0-9a-fA-F]{1,4}"
_IPV6 = "|".join(
    [f"({_GROUP}:){{7}}{_GROUP}", f"::({_GROUP}(:{_GROUP}){{0,6}})?", f"({_GROUP}:){{7}}:"]
    + [f"({_GROUP}:){{{before}}}(:|(:{_GROUP}){{1,{7 - before}}})" for before in range(1, 7)]
)
_LABEL = "[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
_SHORT_LABEL = rf"(?![^.]{{41}}){_LABEL}"  # Six labels of 40 keep within a name's 253 characters.
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_EMAIL = rf"{_ATOM}(\.{_ATOM})*@({_LABEL}\.)+[A-Za-z]{{2,}}"

_ENCODED = "%[0-9a-fA-F]{2}"
_SEGMENT = rf"([\w.~!$&'()*+,;=:@-]|{_ENCODED})"
_ENDING = rf"(\?({_SEGMENT}|[/?])*)?(#({_SEGMENT}|[/?])*)?"
_AUTHORITY = rf"//([\w.~:-]+@)?[\w.~-]*(:\d+)?(/{_SEGMENT}*)*"
_URI = rf"[A-Za-z][A-Za-z0-9+.-]*:({_AUTHORITY}|/?{_SEGMENT}+(/{_SEGMENT}*)*){_ENDING}"
_REFERENCE = rf"{_URI}|({_AUTHORITY}|(/?([\w.~-]|{_ENCODED})+(/{_SEGMENT}*)*|/)?){_ENDING}"
_POINTER = "(/([^~/]|~[01])*)*"

_UUID = "-".join(f"[0-9a-fA-F]{{{digits}}}" for digits in (8, 4, 4, 4, 12))

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": _DURATION,
    "email": _EMAIL,
    "hostname": rf"{_SHORT_LABEL}(\.{_SHORT_LABEL}){{0,5}}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": _IPV6,
    "uri": _URI,
    "uri-reference": _REFERENCE,
    "uri-template": r"([\w.~:/?#=&-]|\{[A-Za-z]\w*\})*",
    "uuid": _UUID,
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"\d(#|{_POINTER})",
}
# Pydantic's names for a UUID of one version.
FORMATS |= {f"uuid{n}": f"(?=.{{14}}{n}.{{4}}[89abAB]){_UUID}" for n in range(1, 9)}
FORMATS |= {f"idn-{name}": FORMATS[name] for name in ("email", "hostname")}
FORMATS |= {"iri": FORMATS["uri"], "iri-reference": FORMATS["uri-reference"]}


@lru_cache(256)
def of_length(least: int, most: int | None) -> Automaton:
    return Automaton.of(repeated(CHARACTER, least, most))


@lru_cache(256)
def with_pattern(pattern: str, surely: bool) -> Automaton:
    r"""JavaScript and Python differ on `\d`, `\w`, `\s`, `\b`, `.` and `$`. A text passes surely if it does in both."""
    pattern = re.sub(r"(?<!\\)\(\?<(?=[A-Za-z_]\w*>)", "(?P<", pattern)
    javascript, python = searching(pattern, ecma=True), searching(pattern, ecma=False)
    return javascript & python if surely else javascript | python


def without_pattern(pattern: str) -> Automaton:
    return any_text() - with_pattern(pattern, surely=False)
