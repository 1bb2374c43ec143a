"""Tokens that were added to a tokenizer, and that its model has not learned."""

from typing import Any

import numpy as np
import torch
from torch.nn.utils import parametrize

from stillroom.pretraining.corpus import Corpus

TOKENS_AT_ONCE = 1 << 24


@torch.no_grad()
def make_room(model: Any, tokens: int) -> None:
    """Give the model's tables at least so many rows. A new row is the mean of the others, so that it starts
    unlikely."""
    known = len(model.get_input_embeddings().weight)
    if tokens > known:
        with torch.random.fork_rng(devices=[]):
            model.resize_token_embeddings(tokens, mean_resizing=False)
        for table in _tables(model):
            table.weight[known:] = table.weight[:known].mean(0)


def unlearned(model: Any, tokenizer: Any, corpora: list[Corpus]) -> list[int]:
    """Give those that occur. A special token that has a row is taken to be the model's own."""
    known = len(model.get_input_embeddings().weight)
    added = [token for token, entry in tokenizer.added_tokens_decoder.items() if token >= known or not entry.special]
    found: set[int] = set()
    for corpus in corpora if added else ():
        for start in range(0, len(corpus.tokens), TOKENS_AT_ONCE):
            part = corpus.tokens[start : start + TOKENS_AT_ONCE]
            found.update(np.unique(part[np.isin(part, added)]).tolist())
    return sorted(found)


def train_rows(model: Any, tokens: list[int]) -> None:
    """Let these rows of the frozen tables be trained."""
    rows = {id(table.weight): _Rows(table.weight, tokens) for table in _tables(model)}  # Tied tables share theirs.
    for table in _tables(model):
        parametrize.register_parametrization(table, "weight", rows[id(table.weight)])


def merge_rows(model: Any) -> None:
    for table in _tables(model):
        if parametrize.is_parametrized(table):
            parametrize.remove_parametrizations(table, "weight")


class _Rows(torch.nn.Module):
    def __init__(self, table: torch.Tensor, tokens: list[int]) -> None:
        super().__init__()
        self.tokens = torch.tensor(tokens, device=table.device)
        self.rows = torch.nn.Parameter(table.detach()[self.tokens])

    def forward(self, table: torch.Tensor) -> torch.Tensor:
        return table.index_copy(0, self.tokens, self.rows.to(table.dtype))


def _tables(model: Any) -> list[Any]:
    return [model.get_input_embeddings(), model.get_output_embeddings()]
