"""Masked diffusion. Each step draws all the open positions jointly from the automaton, and keeps the surest.

What is kept is part of a draw that matched, so a completion always exists. Each draw is exact for that step's
distributions; the whole trajectory is not an exact sample of the model given the constraint.
"""

import re
from functools import cached_property, partial
from typing import Any

import torch

from stillroom.constraints.constraint import Constraint
from stillroom.constraints.decoding import FREE
from stillroom.core.errors import StillroomError
from stillroom.generation.sampler import Sample, Sampler, Tokens, chat_tokens, declared_ends, with_schema
from stillroom.generation.settings import GenerateSettings
from stillroom.modeling.pretrained import Pretrained

MASK = "<mask>"
GAP = "<gap>"
BUDGET = 32
LENGTH_COUNTS = "stillroom_length_counts"  # In a trained model's configuration: how many passages had each length.
UNSEEN_LENGTH = 0.01  # The count of a length that no passage had.
# Models trained to generate, which end a text with end tokens. Dream's output at a position is about the next one.
DIFFUSION_MODELS, SHIFTED_MODELS = ("llada", "dream"), ("dream",)


def is_diffusion_model(config: Any) -> bool:
    return config.model_type.lower().startswith(DIFFUSION_MODELS)


class MaskedSampler(Sampler):
    kind, options = "masked", ("temperature", "steps", "fill")

    def __init__(self, model: Pretrained, network: Any, rule: Constraint, settings: GenerateSettings) -> None:
        tokenizer, self.pads = model.tokenizer, is_diffusion_model(model.config)
        masks = getattr(model.config, "mask_token_id", None), tokenizer.mask_token_id
        if masks == (None, None):
            raise StillroomError(f"{model.name} declares no mask token. Choose a masked language model.")
        self.model, self.network, self.mask = model, network, next(token for token in masks if token is not None)
        self.shift = int(model.config.model_type.lower().startswith(SHIFTED_MODELS))

        separated = not self.pads and tokenizer.sep_token_id is not None
        ends = [tokenizer.sep_token_id] if separated else declared_ends(model.config, tokenizer)
        self.closing = [] if self.pads else ends[:1]
        self.length_counts: list[int] = getattr(model.config, LENGTH_COUNTS, [])
        fill = settings.fill
        if fill is not None and GAP in fill and MASK not in fill:
            rule = _around_gaps(rule, fill)
            fill = None
        self.given, self.spaced = ([], []) if fill is None else _with_masks(tokenizer, fill)

        budget = max(BUDGET, len(self.length_counts) - 1)
        if self.given:
            budget = model.context
        elif settings.fill:
            budget += len(tokenizer.encode(settings.fill.replace(GAP, ""), add_special_tokens=False))
        super().__init__(tokenizer, rule, settings, budget, ends)
        if self.given:
            self._check_gaps(self.given)

    @property
    def room(self) -> int:
        return self.model.context - len(self.given or range(self.budget)) - len(self.closing)

    def encode(self, prompt: str) -> Tokens:
        if self.pads and self.tokenizer.chat_template:
            return chat_tokens(self.model, with_schema(prompt, self.rule))
        starts = self.tokenizer.cls_token_id, self.tokenizer.bos_token_id, *self.end_tokens[: self.shift]
        opening = [token for token in starts if token is not None][:1]
        return opening + self.tokenizer.encode(self.model.defused(prompt), add_special_tokens=False)

    @torch.no_grad()
    def draw(self, prompts: list[Tokens]) -> list[Sample]:
        before = torch.tensor(prompts, device=self.network.device, dtype=torch.long)
        settled = torch.tensor([self.given or [FREE] * self.budget] * len(prompts), device=before.device)

        steps = min(self.settings.steps or self.budget, int((settled[0] == FREE).sum()))
        for left in range(steps, 0, -1):
            if not (settled == FREE).any():
                break
            logits = self._logits(before, settled)
            if not self.pads:
                if left == steps and not self.given:
                    settled = self._with_length(logits, before.shape[1] - 1)
                    settled = settled[:, : int((settled == FREE).sum(1).max()) + 1]  # The rest is never read.
                    logits = self._logits(before, settled)
                logits[..., self.end_tokens[0]] = -torch.inf

            drawn, unsettled = self._drawn(logits, settled), settled == FREE
            sureness = logits.gather(2, drawn[..., None])[..., 0] - logits.logsumexp(2)
            rank = sureness.where(unsettled, -torch.inf).argsort(dim=1, descending=True).argsort(1)
            settled = drawn.where(unsettled & (rank < unsettled.sum(1, keepdim=True) / left), settled)
        return [self.sample_of(row, not self.given and self.fills_budget(row)) for row in settled.tolist()]

    def _with_length(self, logits: torch.Tensor, prompted: int) -> torch.Tensor:
        """Give end tokens after a drawn length, for a model that hardly ever predicts its separator.

        A length's prior is its share of the passages that the model trained on, or else the same for all. It is drawn
        at any temperature, or the shortest match would always win.
        """
        counts = logits.new_full([logits.shape[1] + 1], UNSEEN_LENGTH)
        seen = self.length_counts[prompted : prompted + len(counts)]
        counts[: len(seen)] += counts.new_tensor(seen)
        # The odds of an end token at a position are the ratio between stopping there and stopping one later.
        logits[..., self.end_tokens[0]] = logits.logsumexp(2) - counts.log().diff()
        drawn = self.guide.sample(logits=logits)
        return drawn.where(drawn == self.end_tokens[0], FREE)

    def _drawn(self, logits: torch.Tensor, settled: torch.Tensor) -> torch.Tensor:
        if not self.temperature:
            return self.guide.best(logits=logits, fixed=settled)
        return self.guide.sample(logits=logits if self.temperature == 1 else logits / self.temperature, fixed=settled)

    def _logits(self, before: torch.Tensor, settled: torch.Tensor) -> torch.Tensor:
        closing = before.new_tensor(self.closing).expand(len(before), -1)
        written = torch.cat([settled.where(settled != FREE, self.mask), closing], 1)
        inputs = {"input_ids": torch.cat([before, written], 1)}
        if not self.pads:  # It sees one separator, and nothing after that.
            seen = (written == self.end_tokens[0]).cumsum(1) <= 1
            inputs["attention_mask"] = torch.cat([torch.ones_like(before), seen.long()], 1)
        start = before.shape[1] - self.shift
        return self._keeping_spaces(
            self.network(**inputs).logits[:, start : start + settled.shape[1]].float().contiguous()
        )

    def _keeping_spaces(self, logits: torch.Tensor) -> torch.Tensor:
        for position in self.spaced:
            logits[:, position, self._unspaced[self._unspaced < logits.shape[2]]] = -torch.inf
        return logits

    @cached_property
    def _unspaced(self) -> torch.Tensor:
        return torch.tensor(
            [token for token, word in enumerate(self.vocabulary.spellings) if (word or b"")[:1] != b" "]
        )

    def _check_gaps(self, given: Tokens) -> None:
        if len(given) > self.budget:
            raise StillroomError(f"The text to fill has {len(given):,} tokens, over the budget. Raise --max-tokens.")
        logits = self._keeping_spaces(torch.zeros(1, len(given), len(self.vocabulary)))
        logits[..., self.end_tokens] = 0 if self.pads else -torch.inf
        try:
            self.guide.best(logits=logits, fixed=torch.tensor([given]))
        except StillroomError:
            raise StillroomError(
                f"No way of filling the gaps makes the whole text match. Each {MASK} is one token: change their number,"
                f" the text or the constraint, or write {GAP} for any number of tokens."
            ) from None


def _around_gaps(rule: Constraint, text: str) -> Constraint:
    """Give the texts of `rule` that equal `text` outside its gaps. A gap holds at least one character, on one line."""
    filled = Constraint.from_regex(r"\S(?:.*\S)?".join(map(re.escape, text.split(GAP))))
    return rule & Constraint(filled._automaton, "the text to fill")


def _with_masks(tokenizer: Any, text: str) -> tuple[Tokens, list[int]]:
    """The tokens, and the gaps that follow a space. A token carries its own leading space, so those must supply it."""
    if MASK not in text:
        raise StillroomError(f"The text to fill has no gap. Write {GAP} for a missing stretch, or {MASK} for a token.")
    encode = partial(tokenizer.encode, add_special_tokens=False, split_special_tokens=True)
    first, *rest = re.split(f"( ?){MASK}", text)
    tokens, spaced = encode(first), []
    for space, part in zip(rest[::2], rest[1::2], strict=True):
        spaced += [len(tokens)] * len(space)
        # After a word, so that SentencePiece does not take the part for the start of a text and add a space.
        lead, both = encode("a"), encode("a" + part)
        tokens += [FREE, *(both[len(lead) :] if both[: len(lead)] == lead else encode(part))]
    return tokens, spaced
