"""Steps as vectors: tokens with their hashed n-grams, or real values, and their positions."""

import torch
from torch import nn
from torch.nn.functional import embedding_bag, pad

from stillroom.elastic.config import ElasticConfig

# An n-gram's bucket is a polynomial hash. Both numbers are part of a saved model's meaning.
BUCKETS, MULTIPLIER = 65_521, 40_507
SPREAD = 0.02
GAIN = 10.0  # Adam moves every weight about equally far, and a scale has farther to go than an embedding.


class Embedding(nn.Module):
    def __init__(self, config: ElasticConfig) -> None:
        super().__init__()
        self.ngrams, self.vocabulary, width = config.ngrams, config.vocabulary or 0, config.width
        self.project = nn.Linear(config.features, width) if config.features else None
        self.positions = nn.Parameter(torch.zeros(config.length, width)) if config.positions else None
        if self.vocabulary:
            # An n-gram that training never met then adds nothing.
            buckets = torch.zeros(BUCKETS if self.ngrams > 1 else 0, width)
            self.table = nn.Parameter(torch.cat([torch.randn(self.vocabulary, width) * SPREAD, buckets]))

    def forward(self, inputs: torch.Tensor, mask: torch.Tensor | None, start: int = 0) -> torch.Tensor:
        if self.project:
            inputs = inputs.to(self.project.weight.dtype)
            states = self.project(inputs if mask is None else inputs.masked_fill(~mask[..., None], 0))
        else:
            rows = self._rows(inputs.long() if mask is None else inputs.long().masked_fill(~mask, -1))
            states = embedding_bag(rows.flatten(0, 1), self.table, mode="sum").unflatten(0, inputs.shape)
        if self.positions is None:
            return states
        if mask is None:
            return states * (1 + GAIN * self.positions[start : start + inputs.shape[1]])
        return states * (1 + GAIN * nn.functional.embedding((mask.cumsum(1) - 1).clamp(min=0), self.positions))

    def _rows(self, tokens: torch.Tensor) -> torch.Tensor:
        """`[rows, steps, ngrams]`. Padding is -1, and counts as the nothing before a sequence's start."""
        rows, hashed = [tokens.clamp(min=0)], tokens + 1
        earlier = pad(hashed, (self.ngrams, 0))
        for back in range(1, self.ngrams):
            hashed = (hashed * MULTIPLIER + earlier[:, self.ngrams - back : -back]) % BUCKETS
            rows.append(self.vocabulary + hashed)
        return torch.stack(rows, dim=2)
