"""What the three kinds of sampler share."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.vocabulary import Vocabulary
from stillroom.core.errors import StillroomError
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.chats import close_thinking
from stillroom.modeling.pretrained import Pretrained

Tokens = list[int]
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


class Sampler(ABC):
    kind: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    """Which of the settings that suit only some kinds of model suit this one."""
    pads_prompts: ClassVar[bool] = False

    def __init__(
        self, tokenizer: Any, rule: Constraint, settings: GenerateSettings, budget: int, end_tokens: Sequence[int]
    ) -> None:
        for name in ("temperature", "beams", "steps", "guidance", "fill"):
            if name not in self.options and getattr(settings, name) != getattr(GenerateSettings(), name):
                raise StillroomError(f"The setting {name} does not apply to a {self.kind} model. Leave it out.")

        self.tokenizer, self.rule, self.settings, self.end_tokens = tokenizer, rule, settings, list(end_tokens)
        self.vocabulary, self.guide = Vocabulary.of(tokenizer), rule.for_tokenizer(tokenizer, end_tokens=end_tokens)
        self.budget = settings.max_tokens or budget
        asked = settings.samples > 1 if settings.temperature is None else settings.temperature
        self.temperature = float(asked) if asked > COLDEST else 0.0
        if self.budget < self.guide.min_tokens:
            raise StillroomError(
                f"No match fits in a budget of {self.budget:,}: the shortest takes {self.guide.min_tokens:,} tokens."
                " Raise --max-tokens."
            )

    @property
    @abstractmethod
    def room(self) -> int:
        """The most tokens that a prompt may have, beside the budget."""

    @abstractmethod
    def encode(self, prompt: str) -> Tokens: ...

    @abstractmethod
    def draw(self, prompts: list[Tokens]) -> list[Sample]:
        """One sample for each prompt, with torch's own random state. They have one length, unless `pads_prompts`."""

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


def with_schema(prompt: str, rule: Constraint) -> str:
    if rule._schema is None:
        return prompt
    return (
        f"{prompt}\n\nAnswer in JSON that follows this schema:\n{json.dumps(rule._schema, ensure_ascii=False)}".lstrip()
    )


def chat_tokens(model: Pretrained, prompt: str) -> Tokens:
    turn = [{"role": "user", "content": model.defused(prompt)}]
    text = model.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    return model.tokenizer.encode(close_thinking(text), add_special_tokens=False)


def declared_ends(*holders: Any) -> list[int]:
    """Every end-of-text token that these configurations and tokenizers name."""
    named = [ids for holder in holders if (ids := getattr(holder, "eos_token_id", None)) is not None]
    return list(dict.fromkeys(token for ids in named for token in torch.tensor(ids).flatten().tolist()))
