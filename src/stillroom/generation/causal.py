"""Left-to-right models, through transformers' own `generate`."""

from typing import Any

import torch

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.processor import BudgetedProcessor
from stillroom.core.batching import padded
from stillroom.core.errors import StillroomError
from stillroom.generation.sampler import Sample, Sampler, Tokens, chat_tokens, declared_ends, with_schema
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.pretrained import Pretrained

# A model's saved preferences would bar tokens that a match needs, stop it early, or bend the distribution unasked.
NEUTRAL: dict[str, Any] = {
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "num_return_sequences": 1,
}
NEUTRAL |= dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "stop_strings", "max_time", "min_new_tokens"])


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
        processor = BudgetedProcessor(self.guide._alignment, self.budget)
        return [self.sample_of(row, processor.forced(row)) for row in self.continuations(prompts, [processor])]

    def continuations(self, prompts: list[Tokens], processors: list[Any]) -> list[Tokens]:
        ids, mask = padded(prompts, self.end_tokens[0], left=not self.reads_apart)
        sampling = {"temperature": self.temperature, "top_k": 0, "top_p": 1.0} if self.temperature else {}
        found = self.network.generate(
            torch.as_tensor(ids, device=self.network.device),
            attention_mask=torch.as_tensor(mask, device=self.network.device),
            logits_processor=processors,
            max_new_tokens=self.budget,
            eos_token_id=self.end_tokens,
            pad_token_id=self.end_tokens[0],
            num_beams=self.settings.beams,
            do_sample=bool(sampling),
            return_dict_in_generate=False,
            **sampling | NEUTRAL,
        )
        return found[:, 1 if self.reads_apart else ids.shape[1] :].tolist()
