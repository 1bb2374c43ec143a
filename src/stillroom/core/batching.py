"""Batches of similar length, so that little of the work is padding."""

from collections.abc import Sequence
from itertools import chain

import numpy as np


def length_batches(lengths: Sequence[int] | np.ndarray, tokens: int, padding: float = 0.25) -> list[np.ndarray]:
    """Group row numbers, shortest first, into batches of at most `tokens` padded tokens (or one longer row).

    A batch's longest row exceeds its shortest by at most the share `padding`; at 0, nothing is ever padded.
    """
    lengths = np.asarray(lengths)
    order = np.argsort(lengths, kind="stable")
    ordered = lengths[order].tolist()

    batches, start = [], 0
    for end, length in enumerate(ordered):
        if end > start and ((end - start + 1) * length > tokens or length > ordered[start] * (1 + padding)):
            batches.append(order[start:end])
            start = end
    return [*batches, order[start:]] if ordered else []


def padded(rows: Sequence[Sequence[int]], fill: int, left: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Token ids `[rows, longest]` and the attention mask that goes with them."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    if left:
        mask = mask[:, ::-1]

    ids = np.full(mask.shape, fill, dtype=np.int64)
    ids[mask] = np.fromiter(chain.from_iterable(rows), np.int64)
    return ids, mask.astype(np.int64)
