"""Documents laid out as rows of tokens, each token with its target and its weight in the loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stillroom.core.batching import length_batches
from stillroom.pretraining.packing import pack
from stillroom.pretraining.settings import Packing

NARROWEST, WIDTHS_TRIED = 64, 16


@dataclass(frozen=True)
class Piece:
    """A document, or as much of one as fits a row. Each token but the last predicts the next."""

    tokens: np.ndarray
    weight: float = 1.0
    """Of each target."""
    given: int = 0
    """How many targets, at the start, are only context."""
    trained: np.ndarray | None = None
    """Which targets have any weight, if not all do."""

    def __len__(self) -> int:
        return len(self.tokens) - 1

    @property
    def counted(self) -> np.ndarray:
        """Mark the targets that have weight."""
        return (np.arange(len(self)) >= self.given) & (True if self.trained is None else self.trained)


@dataclass(frozen=True)
class Batch:
    """All `[rows, width]`. Padding is on the right, where a causal model needs no mask to ignore it."""

    inputs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    owners: np.ndarray
    """Which piece each token is from."""
    positions: np.ndarray | None
    """They start again at each document, which is how transformers tells documents apart. None for whole rows."""


def split(tokens: Sequence[int] | np.ndarray, length: int) -> list[Piece]:
    """Pieces overlap by a token, so every token but the first is a target exactly once."""
    return [Piece(np.asarray(tokens[start : start + length + 1])) for start in range(0, len(tokens) - 1, length)]


def batches(pieces: Sequence[Piece], packing: Packing, length: int, most: int, multiple: int = 1) -> list[Batch]:
    """Each has at most `most` tokens, or one row. Their number is a multiple of `multiple`."""
    if packing == "concatenate":
        whole = laid_out(pieces, [range(len(pieces))], apart=False)
        made = _concatenated(whole, length, max(1, most // length))
    elif packing == "none":
        groups = length_batches([len(piece) for piece in pieces], most)
        made = [laid_out(pieces, group[:, None].tolist(), apart=False) for group in groups]
    else:
        rows, width = packed_rows(np.array([len(piece) for piece in pieces]), length)
        count = -(-len(rows) // max(1, most // width) // multiple) * multiple
        shares = np.array_split(range(len(rows)), min(count, len(rows)))
        made = [laid_out(pieces, [rows[row] for row in share], apart=True) for share in shares]
    idle = laid_out([Piece(pieces[0].tokens[:2], weight=0.0)], [[0]], apart=False)
    return made + [idle] * (-len(made) % multiple)


def packed_rows(lengths: np.ndarray, length: int) -> tuple[list[list[int]], int]:
    """The pieces in each row, and the rows' width.

    Attention costs the square of the width, even between documents that it keeps apart. So rows are only about as wide
    as the longest piece, and among such widths the one that pads least is taken.
    """
    least = min(length, max(NARROWEST, int(lengths.max())))
    tried = {width: pack(lengths, width) for width in range(least, min(length + 1, least + WIDTHS_TRIED))}
    width = min(tried, key=lambda width: width * (tried[width].max() + 1))
    return by_row(tried[width]), width


def by_row(rows: np.ndarray) -> list[list[int]]:
    return [row.tolist() for row in np.split(np.argsort(rows, kind="stable"), np.bincount(rows).cumsum()[:-1])]


def laid_out(pieces: Sequence[Piece], rows: Sequence[Sequence[int]], apart: bool) -> Batch:
    shape = len(rows), max(sum(len(pieces[index]) for index in row) for row in rows)
    inputs, targets, owners, positions = np.zeros((4, *shape), np.int64)
    weights = np.zeros(shape, np.float32)
    for number, row in enumerate(rows):
        start = 0
        for index in row:
            piece = pieces[index]
            place = number, slice(start, start + len(piece))
            inputs[place], targets[place] = piece.tokens[:-1], piece.tokens[1:]
            owners[place], positions[place] = index, range(len(piece))
            weights[place] = piece.weight * piece.counted
            start += len(piece)
    return Batch(inputs, targets, weights, owners, positions if apart else None)


def _concatenated(whole: Batch, length: int, rows: int) -> list[Batch]:
    """Full rows, and then the short one that is left, with no padding."""
    size, flat = whole.inputs.size, (whole.inputs, whole.targets, whole.weights, whole.owners)
    full, made = size - size % length, []
    for start, end in pairwise(sorted({*range(0, full, rows * length), full, size})):
        inputs, targets, weights, owners = (part[0, start:end].reshape(-1, min(length, end - start)) for part in flat)
        made.append(Batch(inputs, targets, weights, owners, None))
    return made
