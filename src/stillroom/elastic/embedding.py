"""Steps as vectors: tokens with their hashed n-grams, or real values. A patch of steps adds up to one vector."""

import torch
from torch import nn
from torch.nn.functional import embedding_bag, pad

from stillroom.elastic.config import ElasticConfig

MULTIPLIER = 40_507  # An n-gram's bucket is a polynomial hash, so this is part of a saved model's meaning.
SPREAD = 0.02
GAIN = 10.0  # Adam moves every weight about equally far, and a scale has farther to go than an embedding.


class Embedding(nn.Module):
    def __init__(self, config: ElasticConfig) -> None:
        super().__init__()
        self.ngrams = config.ngrams
        self.vocabulary = config.vocabulary or 0
        self.buckets = config.buckets
        self.stride = config.stride
        self.project = nn.Linear(config.features * config.stride, config.width) if config.features else None
        self.positions = nn.Parameter(torch.zeros(config.patches, config.width)) if config.positions else None
        if self.vocabulary:
            # An n-gram that training never met then adds nothing.
            buckets = torch.zeros(self.buckets if self.ngrams > 1 else 0, config.width)
            self.table = nn.Parameter(torch.cat([torch.randn(self.vocabulary, config.width) * SPREAD, buckets]))

    def forward(
        self, inputs: torch.Tensor, mask: torch.Tensor | None, start: int = 0, context: int = 0
    ) -> torch.Tensor:
        """Give `[rows, patches, width]`. With a stride, any padding must follow the rows.

        The first `context` inputs only begin n-grams. The others begin at the patch `start` of their sequence.
        """
        states = self._of_values(inputs[:, context:], mask) if self.project else self._of_tokens(inputs, mask, context)
        if self.positions is None:
            return states
        if mask is None or self.stride > 1:
            return states * (1 + GAIN * self.positions[start : start + states.shape[1]])
        return states * (1 + GAIN * nn.functional.embedding((mask.cumsum(1) - 1).clamp(min=0), self.positions))

    def _of_values(self, values: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        assert self.project
        values = values.to(self.project.weight.dtype)
        if mask is not None:
            values = values.masked_fill(~mask[..., None], 0)
        whole = pad(values, (0, 0, 0, -values.shape[1] % self.stride))
        return self.project(whole.reshape(len(values), -1, self.project.in_features))

    def _of_tokens(self, tokens: torch.Tensor, mask: torch.Tensor | None, context: int) -> torch.Tensor:
        rows = self._rows(tokens.long() if mask is None else tokens.long().masked_fill(~mask, -1))[:, context:]
        if self.stride == 1:
            return embedding_bag(rows.flatten(0, 1), self.table, mode="sum").unflatten(0, rows.shape[:2])

        real = torch.ones_like(rows[..., 0], dtype=torch.bool) if mask is None else mask
        sizes = pad(real, (0, -real.shape[1] % self.stride)).view(-1, self.stride).sum(1) * self.ngrams
        sums = embedding_bag(rows[real].flatten(), self.table, sizes.cumsum(0) - sizes, mode="sum")
        return sums.unflatten(0, (len(rows), -1))

    def _rows(self, tokens: torch.Tensor) -> torch.Tensor:
        """`[rows, steps, ngrams]`. Padding is -1, and counts as the nothing before a sequence's start."""
        rows, hashed = [tokens.clamp(min=0)], tokens + 1
        earlier = pad(hashed, (self.ngrams, 0))
        for back in range(1, self.ngrams):
            hashed = (hashed * MULTIPLIER + earlier[:, self.ngrams - back : -back]) % self.buckets
            rows.append(self.vocabulary + hashed)
        return torch.stack(rows, dim=2)
