"""Left-to-right models.

A schema, or a pattern with few texts, is decoded by `search`. Beams, sequence-to-sequence models and other patterns go
through transformers' own `generate`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.grammar import RowGrammar
from stillroom.constraints.processor import BudgetedProcessor
from stillroom.constraints.schema.narrowed import Style
from stillroom.constraints.tokens import TokenGrammar
from stillroom.core.batching import padded
from stillroom.core.errors import StillroomError
from stillroom.generation.annotation import confidence_of, spans_of
from stillroom.generation.sampler import NOTHING_TO_QUOTE, Sample, Sampler, Tokens, chat_tokens, declared_ends, failed
from stillroom.generation.search import Decoder, Draft, Steps
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.branches import PlainReader, TreeReader
from stillroom.modeling.pretrained import Pretrained

USUAL_BUDGET = 256
MOST_CHOICES = 1000
OWN_TOKENS_AT_ONCE = 1024


@contextmanager
def _without_preferences(network: Any) -> Iterator[None]:
    """Those saved with a model would bar tokens that a match needs, stop it early, or bend the distribution unasked."""
    saved = network.generation_config
    starts = {name: getattr(saved, name, None) for name in ("bos_token_id", "decoder_start_token_id")}
    network.generation_config = GenerationConfig(**starts)
    try:
        yield
    finally:
        network.generation_config = saved


class CausalSampler(Sampler):
    kind = "left-to-right"
    options = ("temperature", "beams", "grounded", "system")
    pads_prompts = True

    def __init__(self, model: Pretrained, network: Any, rule: Constraint, settings: GenerateSettings) -> None:
        ends = declared_ends(network.generation_config, model.config.get_text_config(), model.tokenizer)
        super().__init__(model.tokenizer, rule, settings, USUAL_BUDGET, ends)
        self.model = model
        self.network = network
        self.reads_apart = model.kind == "seq2seq"
        if settings.beams > 1 and self.temperature:
            raise StillroomError("Beam search finds one likeliest output. Leave out --samples and --temperature.")

        self.grammar = rule._grammar(Style(fixed=True, grounded=settings.grounded))
        if not settings.grounded:  # The narrowest form has more tokens, which a tight budget may not hold.
            narrowest = Constraint(self.grammar.automaton, rule._description, rule._schema)
            guide = None
            with suppress(StillroomError):
                guide = narrowest.for_tokenizer(self.tokenizer, end_tokens=ends)
            if guide and guide.min_tokens <= self.budget:
                self.rule, self.guide = narrowest, guide
            else:
                self.grammar = rule._grammar(Style(fixed=False))

        searchable = not self.reads_apart and settings.beams == 1
        if settings.grounded and not searchable:
            raise StillroomError(
                "--grounded needs a causal model, and does its own search. Leave out --beams, or choose another model."
            )
        in_a_tree = searchable and TreeReader.suits(network)
        self.reader = TreeReader(network) if in_a_tree else PlainReader(network)
        if self.schema is None:
            self.searches = searchable and self.grammar.automaton.words(MOST_CHOICES) is not None
        else:  # Without a tree, each step reads the whole prompt again, so that is done only where it is needed.
            self.searches = in_a_tree or settings.grounded

    @property
    def room(self) -> int:
        if self.reads_apart and self.budget < self.model.context:
            return self.model.context
        return self.model.context - self.budget

    def encode(self, prompt: str) -> Tokens:
        if self.tokenizer.chat_template and not self.reads_apart:
            return chat_tokens(self.model, prompt, self.briefing)
        tokens = self.tokenizer.encode(self.model.defused(self.briefing.plain(prompt)))
        return tokens or [self.end_tokens[0] if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id]

    def draw(self, prompts: list[Tokens]) -> list[Sample]:
        if self.searches:
            return self.quote(prompts, [""] * len(prompts))
        processor = BudgetedProcessor(self.guide._alignment, self.budget, self.settings.beams)
        rows = enumerate(self.continuations(prompts, [processor]))
        return [self.sample_of(row, processor.forced(prompt, row)) for prompt, row in rows]

    def quote(self, prompts: list[Tokens], texts: list[str]) -> list[Sample]:
        """Rows are read together until their own tokens are so many that attending to them would cost too much."""
        shared = shared_length(prompts)
        numbers = np.cumsum([len(prompt) - shared for prompt in prompts]) // OWN_TOKENS_AT_ONCE
        samples = []
        for number in np.unique(numbers):
            rows = np.flatnonzero(numbers == number)
            samples += self._decode([prompts[row] for row in rows], [texts[row] for row in rows])
        return samples

    def _decode(self, prompts: list[Tokens], texts: list[str]) -> list[Sample]:
        shared = shared_length(prompts)
        trunk = self.reader.start(prompts[0][:shared])
        decoders = [
            Decoder(
                tokens=self._token_grammar,
                row=RowGrammar(self.grammar, text),
                draft=Draft(tip=trunk, unread=tuple(prompt[shared:])),
                budget=self.budget,
                remaining=self._remaining,
                end_tokens=[token for token in self.end_tokens if token < self._width],
                temperature=self.temperature,
                is_json=self.schema is not None,
            )
            for prompt, text in zip(prompts, texts, strict=True)
        ]
        run_together([each.steps() for each in decoders if each.row.is_possible], self.reader)
        return [self._sample(decoder) for decoder in decoders]

    def _sample(self, decoder: Decoder) -> Sample:
        if not decoder.row.is_possible:
            return failed(NOTHING_TO_QUOTE)
        document = decoder.draft.text
        spans = None
        if self.settings.grounded:
            quoted = decoder.row.parse(document)[0]
            spans = None if quoted is None else spans_of(document, quoted)
        if spans is None if self.settings.grounded else not self.rule.accepts(document):
            raise RuntimeError(f"The output {document!r} breaks the constraint. This is a bug in stillroom.")
        confidence = None if self.schema is None else confidence_of(document, decoder.choices)
        return Sample(text=document.decode(), forced=decoder.draft.hurried, spans=spans, confidence=confidence)

    @cached_property
    def _width(self) -> int:
        return self.model.config.get_text_config().vocab_size

    @cached_property
    def _remaining(self) -> np.ndarray | None:
        if self.settings.grounded:
            return None
        alignment = self.guide._alignment.fitted(self._width)
        alignment.require_length(self.budget)
        return alignment.remaining

    @cached_property
    def _token_grammar(self) -> TokenGrammar:
        numbers = np.arange(len(self.vocabulary))
        usable = (numbers < self._width) & ~np.isin(numbers, self.end_tokens)
        return TokenGrammar(
            self.grammar, self.vocabulary, usable, partial(self.tokenizer.encode, add_special_tokens=False)
        )

    def continuations(self, prompts: list[Tokens], processors: list[Any]) -> list[Tokens]:
        ids, mask = padded(prompts, self.end_tokens[0], left=not self.reads_apart)
        sampling = {"temperature": self.temperature, "top_k": 0} if self.temperature else {}
        with _without_preferences(self.network):
            found = self.network.generate(
                torch.as_tensor(ids, device=self.network.device),
                attention_mask=torch.as_tensor(mask, device=self.network.device),
                logits_processor=processors,
                max_new_tokens=self.budget,
                eos_token_id=self.end_tokens,
                pad_token_id=self.end_tokens[0],
                num_beams=self.settings.beams,
                do_sample=bool(sampling),
                **sampling,
            )
        return found[:, 1 if self.reads_apart else ids.shape[1] :].tolist()


def shared_length(prompts: list[Tokens]) -> int:
    """Each prompt keeps at least its last token, after which its output's first is predicted."""
    return min(len(os.path.commonprefix(prompts)), *(len(prompt) - 1 for prompt in prompts))  # noqa: RUF071


def run_together(rows: list[Steps], reader: PlainReader) -> None:
    """Read what all the rows ask for in one pass, until none asks for more."""
    asked = {row: branches for row in rows if (branches := next(row, None))}
    while asked:
        results = iter(reader.read([branch for branches in asked.values() for branch in branches]))
        for row, branches in list(asked.items()):
            try:
                asked[row] = row.send([next(results) for _ in branches])
            except StopIteration:
                del asked[row]
