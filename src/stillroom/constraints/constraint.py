"""The set of texts that output must come from."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from stillroom.constraints import regex
from stillroom.constraints.automata.automaton import Automaton, any_text
from stillroom.constraints.automata.spelling import in_utf8
from stillroom.constraints.grammar import Grammar
from stillroom.constraints.schema.documents import as_json, documents
from stillroom.constraints.schema.narrowed import Style
from stillroom.constraints.vocabulary import Vocabulary
from stillroom.core.errors import StillroomError

if TYPE_CHECKING:
    from stillroom.constraints.guide import Guide

# What may not touch a required word: digits, and Latin, Greek and Cyrillic letters. Other scripts may lack spaces.
_LETTER = r"[\w\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f\u1e00-\u1fff]"
_INLINE_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


class Constraint:
    """Make one with `from_regex`, `from_json_schema` or `containing`, and combine them with `&`, `|` and `~`."""

    def __init__(self, automaton: Automaton, description: str, schema: Any = None) -> None:
        if not automaton:
            raise StillroomError(
                f"No text satisfies {description}. Look for parts that contradict each other, and loosen one."
            )
        self._automaton, self._description = automaton, description
        self._schema = schema
        """Kept while every accepted text is valid under it, so that a model can be shown it."""
        self._whitespace = 1
        self._is_whole_schema = False
        self._narrowed: dict[Style, Grammar] = {}

    @classmethod
    def from_regex(cls, pattern: str | re.Pattern[str]) -> "Constraint":
        """The texts for which `re.fullmatch(pattern, text, re.ASCII)` holds."""
        if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
            flags = "".join(letter for flag, letter in _INLINE_FLAGS.items() if pattern.flags & flag)
            pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        if not isinstance(pattern, str):
            raise StillroomError(f'The pattern is a {type(pattern).__name__}. Give a string, such as r"[0-9]+".')
        return cls(Automaton.of(in_utf8(regex.matching(pattern))), f"the pattern {regex.shown(pattern)}")

    @classmethod
    def from_json_schema(cls, schema: Any, *, whitespace: int = 1) -> "Constraint":
        """JSON texts that are valid under a schema: a dict, its JSON text, or any type that Pydantic knows.

        Up to `whitespace` characters may stand between two parts of the text. If that is one, it is a space.
        """
        if not isinstance(whitespace, int) or not 0 <= whitespace <= 64:
            raise StillroomError(f"whitespace is {whitespace!r}. Give a number of characters from 0 to 64.")
        schema = as_json(schema)
        rule = cls(documents(schema, whitespace)[0], "the schema", schema)
        rule._whitespace = whitespace
        rule._is_whole_schema = True
        return rule

    @classmethod
    def containing(cls, words: str | Iterable[str]) -> "Constraint":
        """The texts that hold each of these words or phrases whole, in any order and in this letter case."""
        words = list(words) if isinstance(words, Iterable) and not isinstance(words, str) else [words]
        if not words or not all(isinstance(word, str) and word for word in words):
            raise StillroomError(
                f'Cannot require the words {words!r}. Give a list of strings, such as ["tea", "milk"].'
            )
        texts = reduce(Automaton.__and__, (regex.matching(f"(?s).*{_whole(word)}.*") for word in words))
        return cls(Automaton.of(in_utf8(texts)), f"the words {regex.shown(', '.join(words))}")

    def accepts(self, text: str | bytes) -> bool:
        if not isinstance(text, str | bytes):
            raise StillroomError(
                f"accepts takes a text, not a {type(text).__name__}. For a value, use json.dumps first."
            )
        return self._automaton.accepts(text if isinstance(text, bytes) else text.encode(errors="surrogatepass"))

    def for_tokenizer(self, tokenizer: Any, *, end_tokens: int | Sequence[int] | None = None) -> "Guide":
        """The same constraint on a Hugging Face tokenizer's tokens.

        `end_tokens` are the ids that fill the positions after a match. The default is the tokenizer's end-of-text
        token, or failing that its separator or its padding.
        """
        vocabulary = Vocabulary.of(tokenizer)
        if end_tokens is None:
            declared = (getattr(tokenizer, f"{role}_token_id", None) for role in ("eos", "sep", "pad"))
            end_tokens = [token for token in declared if token is not None][:1]
        ends = tuple(np.ravel(end_tokens).tolist())
        if not ends or not all(isinstance(token, int) and 0 <= token < 2 * len(vocabulary) for token in ends):
            raise StillroomError(
                f"The end tokens are {list(ends)}. Give the id of a token that ends a text: end_tokens=[...]."
            )
        return _guide(self._automaton, vocabulary, ends)

    def _grammar(self, style: Style) -> Grammar:
        """Give the part of it that is generated. If nothing would be left, that is all of it."""
        if style.grounded and not self._is_whole_schema:
            raise StillroomError(
                "Grounding needs a schema, by itself. Give one with --schema, and no other constraint."
            )
        if style not in self._narrowed:
            automaton, slots = (
                (self._automaton, []) if self._schema is None else documents(self._schema, self._whitespace, style)
            )
            if not self._is_whole_schema:
                automaton &= self._automaton
            self._narrowed[style] = Grammar(automaton if automaton or style.grounded else self._automaton, slots)
        return self._narrowed[style]

    def __and__(self, other: "Constraint") -> "Constraint":
        if not isinstance(other, Constraint):
            return NotImplemented
        schema = other._schema if self._schema is None else self._schema
        return Constraint(
            self._automaton & other._automaton, f"both {self._description} and {other._description}", schema
        )

    def __or__(self, other: "Constraint") -> "Constraint":
        if not isinstance(other, Constraint):
            return NotImplemented
        return Constraint(self._automaton | other._automaton, f"either {self._description} or {other._description}")

    def __invert__(self) -> "Constraint":
        others = Automaton.of(in_utf8(any_text()), without=self._automaton.fragment)
        return Constraint(others, f"the opposite of {self._description}")

    def __repr__(self) -> str:
        return f"<Constraint: {self._description}, {len(self._automaton):,} states>"


def _whole(word: str) -> str:
    opens, closes = (re.fullmatch(_LETTER, end, re.ASCII) is not None for end in (word[0], word[-1]))
    return f"(?<!{_LETTER})" * opens + re.escape(word) + f"(?!{_LETTER})" * closes


@lru_cache(16)
def _guide(automaton: Automaton, vocabulary: Vocabulary, end_tokens: tuple[int, ...]) -> "Guide":
    from stillroom.constraints.guide import Guide  # Checking a text needs no torch.

    return Guide(automaton, vocabulary, end_tokens)
