"""A causal model as the probes use it: in float32, since a difference between two checkpoints can be small."""

import inspect
from collections.abc import Sequence

import numpy as np
import torch
import transformers

from stillroom.core.batching import length_batches, padded
from stillroom.core.progress import progress
from stillroom.modeling.acceleration import accelerate
from stillroom.modeling.devices import Hardware
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.added_tokens import make_room
from stillroom.pretraining.batches import Piece, laid_out
from stillroom.pretraining.loss import Loss

PADDING = 0.1
WRITTEN_AT_ONCE = 8192  # Tokens of prompts.


class Reader:
    def __init__(self, source: Pretrained, device: torch.device) -> None:
        self.source, self.hardware, self.model = source, Hardware(device, torch.float32), source.load().to(device)
        self.loss = Loss(self.model.requires_grad_(False), self.hardware)
        accelerate(self.model, torch.float32)
        self.model.generation_config = transformers.GenerationConfig()  # Its own may sample, or penalise repeats.

    @torch.no_grad()
    def nats(self, pieces: Sequence[Piece], title: str | None) -> np.ndarray:
        """Of each piece's targets together, but for those that are given."""
        make_room(self.model, max((int(piece.tokens.max()) + 1 for piece in pieces), default=0))
        totals, lengths = np.zeros(len(pieces)), np.array([len(piece) for piece in pieces])
        with progress(title, lengths.sum()) as advance:
            for group in length_batches(lengths, self.hardware.batch_tokens, PADDING):
                batch = laid_out(pieces, group[:, None].tolist(), apart=False)
                np.add.at(totals, batch.owners[batch.weights > 0], self.loss(batch)[1].cpu().numpy())
                advance(lengths[group].sum())
        return totals

    @torch.no_grad()
    def continuations(self, prompts: Sequence[Sequence[int]], budget: int) -> list[str]:
        """Greedy, up to the end token or the budget."""
        tokenizer, texts = self.source.tokenizer, [""] * len(prompts)
        ends = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.eos_token_id}
        # A recurrent model, or one that takes no positions, would count padding on the left.
        for group in length_batches(list(map(len, prompts)), WRITTEN_AT_ONCE, PADDING if self._pads() else 0.0):
            arrays = padded([prompts[index] for index in group], tokenizer.eos_token_id, left=True)
            ids, mask = (torch.as_tensor(array, device=self.hardware.device) for array in arrays)
            written = self.model.generate(ids, attention_mask=mask, max_new_tokens=budget, **ends)[:, ids.shape[1] :]
            for index, text in zip(group, tokenizer.batch_decode(written, skip_special_tokens=True), strict=True):
                texts[index] = text
        return texts

    def _pads(self) -> bool:
        takes_positions = "position_ids" in inspect.signature(self.model.forward).parameters
        return takes_positions and not getattr(self.model, "_is_stateful", False)
