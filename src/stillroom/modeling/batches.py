"""Rows of token ids as a torch model's inputs, in batches of similar length."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from stillroom.core.batching import length_batches, padded
from stillroom.core.progress import progress
from stillroom.modeling.devices import Hardware

SORTED_BATCHES = 32  # Rows are sorted by length within runs of this many batches: little padding, and still random.

Tokens = Sequence[Sequence[int]]
Inputs = tuple[torch.Tensor, torch.Tensor]


def model_inputs(tokens: Tokens, pad_id: int, device: torch.device) -> Inputs:
    """Give the token ids, padded on the right, and their attention mask."""
    ids, mask = padded(tokens, pad_id)
    return torch.as_tensor(ids, device=device), torch.as_tensor(mask, device=device)


def sorted_batches(
    tokens: Tokens, pad_id: int, hardware: Hardware, title: str | None
) -> Iterator[tuple[np.ndarray, Inputs]]:
    """Yield each batch's row numbers and its inputs, and show the progress under `title`."""
    lengths = np.array([len(row) for row in tokens])
    with progress(title, int(lengths.sum())) as advance:
        for rows in length_batches(lengths, hardware.batch_tokens):
            yield rows, model_inputs([tokens[row] for row in rows], pad_id, hardware.device)
            advance(int(lengths[rows].sum()))


def shuffled_batches(lengths: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Give the row numbers of each batch of one training epoch."""
    order = random.permutation(len(lengths))
    runs = np.arange(len(order)) // (SORTED_BATCHES * size)
    batches = np.split(order[np.lexsort((lengths[order], runs))], range(size, len(order), size))
    return [batches[index] for index in random.permutation(len(batches))]
