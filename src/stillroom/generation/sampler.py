"""What the three kinds of sampler share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import torch
from jinja2 import TemplateError

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.guide import Guide
from stillroom.constraints.schema.narrowed import Style
from stillroom.constraints.vocabulary import Vocabulary
from stillroom.core.errors import StillroomError
from stillroom.generation.briefing import Briefing, in_words
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.chats import answer_prompt
from stillroom.modeling.pretrained import Pretrained

Tokens = list[int]
EMPTY_TEXT = "the text is empty"
NOTHING_TO_QUOTE = "the text has nothing to quote for a required field"
COLDEST = 1e-6  # Dividing logits by less would overflow, and differs from the likeliest choice in nothing.


@dataclass(frozen=True, kw_only=True)
class Sample:
    text: str
    value: Any = None
    """The parsed text, under a schema."""
    forced: bool
    """The budget closed it, so it may be cut short although it is valid."""
    matched_unaided: bool | None = None
    """For a continuous model: it matched before the last, constrained step."""
    spans: dict[str, tuple[int, int]] | None = None
    """If it is grounded: the start and the end in the text of each quoted value, under its JSON Pointer."""
    confidence: dict[str, float] | None = field(default=None, compare=False)
    """Under a schema, how sure a left-to-right model was of each top-level field, from 0 to 1."""
    reason: str | None = None
    """Why there is no output. The text is then empty, and the value is None."""


def failed(reason: str) -> Sample:
    return Sample(text="", forced=False, reason=reason)


class Sampler(ABC):
    kind: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    """Which of the settings that suit only some kinds of model suit this one."""
    pads_prompts: ClassVar[bool] = False

    def __init__(
        self, tokenizer: Any, rule: Constraint, settings: GenerateSettings, budget: int, end_tokens: Sequence[int]
    ) -> None:
        refuse_settings(settings, self.options, f"a {self.kind} model")
        self.tokenizer = tokenizer
        self.settings = settings
        self.end_tokens = list(end_tokens)
        self.vocabulary = Vocabulary.of(tokenizer)
        self.schema = rule._schema
        self.briefing = Briefing.of(settings.system, rule._schema, settings.grounded)
        self.rule = Constraint(rule._grammar(Style(fixed=False)).automaton, rule._description, rule._schema)
        self.budget = settings.max_tokens or budget
        asked = settings.samples > 1 if settings.temperature is None else settings.temperature
        self.temperature = float(asked) if asked > COLDEST else 0.0
        if not settings.grounded and self.budget < self.guide.min_tokens:
            raise StillroomError(
                f"No match fits in a budget of {self.budget:,}: the shortest takes {self.guide.min_tokens:,} tokens."
                " Raise --max-tokens."
            )

    @cached_property
    def guide(self) -> Guide:
        return self.rule.for_tokenizer(self.tokenizer, end_tokens=self.end_tokens)

    @property
    @abstractmethod
    def room(self) -> int:
        """The most tokens that a prompt may have, beside the budget."""

    @abstractmethod
    def encode(self, prompt: str) -> Tokens: ...

    @abstractmethod
    def draw(self, prompts: list[Tokens]) -> list[Sample]:
        """One sample for each prompt, with torch's own random state. They have one length, unless `pads_prompts`."""

    def quote(self, prompts: list[Tokens], texts: list[str]) -> list[Sample]:
        """As `draw`, with each sample grounded in its text. Only a kind that has the option `grounded` does it."""
        raise NotImplementedError

    def sample_of(self, tokens: Sequence[int], forced: bool, matched_unaided: bool | None = None) -> Sample:
        spelled = self.spelled(tokens)
        if spelled is None or not self.rule.accepts(spelled):
            raise RuntimeError(f"The tokens {list(tokens)} break the constraint. This is a bug in stillroom.")
        return Sample(text=spelled.decode(), forced=forced, matched_unaided=matched_unaided)

    def spelled(self, tokens: Sequence[int]) -> bytes | None:
        """The text up to the first end token, or None if a token on the way spells nothing."""
        words = []
        for position, token in enumerate(tokens):
            if token in self.end_tokens:
                break
            spellings = self.vocabulary.spellings if position else self.vocabulary.opening_spellings
            if token >= len(spellings) or (word := spellings[token]) is None:
                return None
            words.append(word)
        return b"".join(words)

    def fills_budget(self, tokens: Sequence[int]) -> bool:
        """A diffusion model's `forced`: every position holds text, and a longer match exists."""
        return tokens[-1] not in self.end_tokens and len(self.spelled(tokens) or b"") < self._longest_match

    @cached_property
    def _longest_match(self) -> float:
        return self.rule._automaton.lengths()[1] or math.inf


def refuse_settings(settings: GenerateSettings, options: tuple[str, ...], model: str) -> None:
    """Refuse each setting that suits only some kinds of model, unless it is among `options`."""
    for name in ("temperature", "beams", "steps", "guidance", "fill", "grounded", "system"):
        if name not in options and getattr(settings, name) != getattr(GenerateSettings(), name):
            raise StillroomError(f"The setting {name} does not apply to {model}. Leave it out.")


def with_schema(prompt: str, rule: Constraint) -> str:
    return prompt if rule._schema is None else f"{prompt}\n\n{in_words(rule._schema)}".lstrip()


def chat_tokens(model: Pretrained, prompt: str, briefing: Briefing | None = None) -> Tokens:
    """Where a template refuses a system turn or drops it, that text opens the first turn of the user."""

    def rendered(system_role: bool) -> str:
        turns = (briefing or Briefing()).turns(prompt, system_role)
        return answer_prompt(model.tokenizer, [turn | {"content": model.defused(turn["content"])} for turn in turns])

    text = ""
    with suppress(TemplateError):
        text = rendered(system_role=True)
    if not text or (briefing and model.defused(briefing.system).strip() not in text):
        text = rendered(system_role=False)
    return model.tokenizer.encode(text, add_special_tokens=False)


def declared_ends(*holders: Any) -> list[int]:
    """Every end-of-text token that these configurations and tokenizers name."""
    named = [ids for holder in holders if (ids := getattr(holder, "eos_token_id", None)) is not None]
    return list(dict.fromkeys(token for ids in named for token in torch.tensor(ids).flatten().tolist()))
