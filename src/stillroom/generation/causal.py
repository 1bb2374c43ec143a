"""Left-to-right models, through transformers' own `generate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import GenerationConfig

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.processor import BudgetedProcessor
from stillroom.core.batching import padded
from stillroom.core.errors import StillroomError
from stillroom.generation.sampler import Sample, Sampler, Tokens, chat_tokens, declared_ends, with_schema
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.pretrained import Pretrained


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
    kind, options, pads_prompts = "left-to-right", ("temperature", "beams"), True

    def __init__(self, model: Pretrained, network: Any, rule: Constraint, settings: GenerateSettings) -> None:
        ends = declared_ends(network.generation_config, model.config.get_text_config(), model.tokenizer)
        super().__init__(model.tokenizer, rule, settings, 256, ends)
        self.model, self.network, self.reads_apart = model, network, model.kind == "seq2seq"
        if settings.beams > 1 and self.temperature:
            raise StillroomError("Beam search finds one likeliest output. Leave out --samples and --temperature.")

    @property
    def room(self) -> int:
        if self.reads_apart and self.budget < self.model.context:
            return self.model.context
        return self.model.context - self.budget

    def encode(self, prompt: str) -> Tokens:
        shown = with_schema(prompt, self.rule)
        if self.tokenizer.chat_template and not self.reads_apart:
            return chat_tokens(self.model, shown)
        tokens = self.tokenizer.encode(self.model.defused(shown + "\n" * (shown != prompt)))
        return tokens or [self.end_tokens[0] if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id]

    def draw(self, prompts: list[Tokens]) -> list[Sample]:
        processor = BudgetedProcessor(self.guide._alignment, self.budget, self.settings.beams)
        rows = enumerate(self.continuations(prompts, [processor]))
        return [self.sample_of(row, processor.forced(prompt, row)) for prompt, row in rows]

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
