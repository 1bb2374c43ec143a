"""A regular expression as an automaton over characters.

Python's own parser reads the pattern, so the syntax is exactly that of `re`.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import numpy as np

from stillroom.constraints import lookaround
from stillroom.constraints.automata import fragments
from stillroom.constraints.automata.automaton import Automaton
from stillroom.constraints.automata.fragments import Fragment, choice, one_of, repeated, sequence
from stillroom.constraints.automata.ranges import CHARACTERS, LAST_CHARACTER, Ranges, among, merged, other_than, shared
from stillroom.constraints.lookaround import ANY, HERE, Conditions
from stillroom.core.errors import StillroomError

LONGEST_PATTERN, DEEPEST_NESTING = 100_000, 100

ASCII_CLASSES = {
    "DIGIT": ((48, 57),),
    "WORD": ((48, 57), (65, 90), (95, 95), (97, 122)),
    "SPACE": among(" \t\n\r\f\v"),
}
ECMA_SPACES = merged([(0x2000, 0x200A), *among(" \t\n\r\f\v\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff")])
REFUSED = {
    "GROUPREF": "a back-reference, which no finite automaton can check. Write the repeated part out as alternatives",
    "GROUPREF_EXISTS": "a conditional group, which refers back to another. Write its two cases as alternatives",
    "ATOMIC_GROUP": "an atomic group, which depends on the order of backtracking. Use a plain group, (?:…)",
    "POSSESSIVE_REPEAT": "a possessive repeat, which depends on the order of backtracking. Remove its last +",
}


@lru_cache(512)
def matching(pattern: str) -> Automaton:
    """The texts for which `re.fullmatch(pattern, text, re.ASCII)` holds."""
    return _compiled(pattern, re.ASCII, ecma=False, margin=fragments.EMPTY)


@lru_cache(256)
def searching(pattern: str, ecma: bool) -> Automaton:
    """The texts in which `re.search` finds the pattern or, with `ecma`, in which JavaScript does."""
    return _compiled(pattern, re.ASCII if ecma else re.UNICODE, ecma, margin=ANY)


def shown(pattern: str) -> str:
    return pattern if len(pattern) <= 80 else pattern[:77] + "..."


def _compiled(pattern: str, flags: int, ecma: bool, margin: Fragment) -> Automaton:
    if len(pattern) > LONGEST_PATTERN:
        raise StillroomError(f"The pattern has {len(pattern):,} characters. Shorten it to {LONGEST_PATTERN:,}.")
    try:
        tree = _parser.parse(pattern, int(flags))
        scope = _Scope(pattern, tree.state.flags, ecma)
        body = scope.sequence(tree)
        re.compile(pattern, flags)  # Only this step refuses a look-behind of varying width.
    except RecursionError:
        raise _too_deep(pattern) from None
    except (re.error, ValueError, OverflowError) as error:
        remedy = "Write it as Python's re module takes it, with (?u:…) around any Unicode classes"
        raise StillroomError(f"Cannot read the pattern {shown(pattern)}: {error}. {remedy}.") from None
    return scope.conditions.enforced(sequence(margin, body, margin))


def _too_deep(pattern: str) -> StillroomError:
    return StillroomError(
        f"The pattern {shown(pattern)} nests groups, repeats and choices more than {DEEPEST_NESTING} deep. Flatten it."
    )


@dataclass(frozen=True)
class _Scope:
    pattern: str
    flags: int
    ecma: bool
    conditions: Conditions = field(default_factory=Conditions)
    depth: int = 0

    def sequence(self, nodes: Any) -> Fragment:
        if self.depth > DEEPEST_NESTING:
            raise _too_deep(self.pattern)
        inner = replace(self, depth=self.depth + 1)
        return sequence(*(inner._node(operator, argument) for operator, argument in nodes))

    def _node(self, operator: Any, argument: Any) -> Fragment:
        match operator.name, argument:
            case "LITERAL" | "NOT_LITERAL" | "IN", _:
                return one_of(self._characters(operator, argument))
            case "ANY", _:
                newlines = among("\n\r\u2028\u2029" if self.ecma else "\n")
                return one_of(CHARACTERS if self.flags & re.DOTALL else other_than(newlines))
            case "BRANCH", (_, branches):
                return choice(*map(self.sequence, branches))
            case "SUBPATTERN", (_, added, removed, nodes):
                flags = self.flags & ~(re.ASCII | re.UNICODE) if added & (re.ASCII | re.UNICODE) else self.flags
                return replace(self, flags=(flags | added) & ~removed).sequence(nodes)
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, nodes):
                return repeated(self.sequence(nodes), least, None if most == _parser.MAXREPEAT else most)
            case "AT", _:
                return self.conditions.marker(self._anchor(argument.name))
            case "ASSERT" | "ASSERT_NOT", (direction, nodes):
                inner = replace(self, conditions=Conditions())
                body = (HERE, inner.sequence(nodes))[::direction]
                found = inner.conditions.enforced(sequence(ANY, *body, ANY))
                negative = operator.name == "ASSERT_NOT"
                return self.conditions.marker(found if negative else lookaround.failures_of(found.fragment))
            case "FAILURE", _:
                return fragments.NOTHING
        raise StillroomError(f"The pattern {shown(self.pattern)} has {REFUSED[operator.name]}.")

    def _anchor(self, name: str) -> Automaton:
        multiline = bool(self.flags & re.MULTILINE) and not name.endswith("STRING")
        if name.startswith("AT_BEGINNING"):
            return lookaround.line_start(multiline)
        if name.startswith("AT_END"):
            return lookaround.line_end(multiline, before_last_newline=name == "AT_END" and not self.ecma)
        return lookaround.boundary(self._category("WORD"), wanted=name == "AT_BOUNDARY")

    def _category(self, name: str) -> Ranges:
        if self.flags & re.UNICODE:
            return _unicode_class(name)
        return ECMA_SPACES if self.ecma and name == "SPACE" else ASCII_CLASSES[name]

    def _characters(self, operator: Any, argument: Any) -> Ranges:
        items = argument if operator.name == "IN" else [(_parser.LITERAL, argument)]
        if self.flags & re.IGNORECASE and self.flags & re.UNICODE:
            return _asked_of_re((operator, tuple(argument) if operator.name == "IN" else argument), re.IGNORECASE)

        found: list[tuple[int, int]] = []
        for kind, value in items:
            if kind.name == "CATEGORY":
                members = self._category(value.name.rsplit("_", 1)[1])
                found += other_than(members) if "NOT" in value.name else members
            elif kind.name != "NEGATE":
                found.append(value if kind.name == "RANGE" else (value, value))
        if self.flags & re.IGNORECASE:
            found += [(low ^ 32, high ^ 32) for low, high in shared(merged(found), ((65, 90), (97, 122)))]
        negated = operator.name == "NOT_LITERAL" or items[0][0].name == "NEGATE"
        return other_than(merged(found)) if negated else merged(found)


def _unicode_class(name: str) -> Ranges:
    return _asked_of_re((_parser.IN, ((_parser.CATEGORY, getattr(_parser, f"CATEGORY_{name}")),)), 0)


@lru_cache(1024)
def _asked_of_re(node: tuple[Any, Any], flags: int) -> Ranges:
    """The characters that a node matches under Unicode's rules, found by running it over all of them."""
    state = _parser.State()
    run = _parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, _parser.SubPattern(state, [node])))])
    runs = _compiler.compile(run, int(flags | re.UNICODE)).finditer(_every_character())
    return tuple((run.start(), run.end() - 1) for run in runs)


@cache
def _every_character() -> str:
    return np.arange(LAST_CHARACTER + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
