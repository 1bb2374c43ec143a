"""What the cheap stages compute, in torch. `students/export/exits.py` writes the same as ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch.nn.functional import dropout, embedding_bag

HIDDEN = 256
VECTOR_WIDTH = 128
NGRAM_WIDTH = 64
DROPOUT = 0.3
INPUT_DROPOUT = 0.1
TINY = 1e-6

PAIR_MULTIPLIER = 1_000_003  # It exceeds any vocabulary, so every pair of tokens has a number of its own.
BUCKETS_PER_PAIR = 32
FEWEST_ROWS_OF_PAIR = 2
SAMPLED_VECTORS = 8000
UNSEEN_COUNT = 0.1


class Readout(torch.nn.Module):
    """From a text's features to its logits, by a linear layer and a small hidden one beside it."""

    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, centre: torch.Tensor, scale: torch.Tensor, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("scale", scale.clamp(min=TINY))
        self.hidden = torch.nn.Linear(len(centre), HIDDEN)
        self.from_hidden = torch.nn.Linear(HIDDEN, classes)
        self.direct = torch.nn.Linear(len(centre), classes)

    @classmethod
    def of(cls, features: torch.Tensor, classes: int) -> "Readout":
        return cls(features.mean(0), features.std(0, correction=0), classes)

    def hidden_layer(self, features: torch.Tensor) -> torch.Tensor:
        """Give it before its activation. Novelty reads it as the specific view."""
        return self.hidden((features - self.centre) / self.scale)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        standard = dropout((features - self.centre) / self.scale, INPUT_DROPOUT, self.training)
        hidden = dropout(self.hidden(standard).relu(), DROPOUT, self.training)
        return self.from_hidden(hidden) + self.direct(standard)


@dataclass(frozen=True)
class Bigrams:
    """A model of each token given the one before it, with Witten and Bell's smoothing. It measures surprise."""

    of_pair: np.ndarray
    """For each slot, the share of its pair among all that begin with the same token, less what is left for others."""
    left_for_others: np.ndarray
    """For each token."""
    of_token: np.ndarray
    framing: int
    """The number of tokens that every row begins with. They surprise nobody, so they are not counted."""

    @classmethod
    def of(cls, tokens: Sequence[Sequence[int]], pair_slots: np.ndarray, vocabulary: int, slots: int) -> "Bigrams":
        counts = np.bincount(np.fromiter(chain.from_iterable(tokens), int), minlength=vocabulary)
        pairs, times = np.unique(np.concatenate([pair_numbers(row) for row in tokens]), return_counts=True)
        firsts = pairs // PAIR_MULTIPLIER
        kinds = np.bincount(firsts, minlength=vocabulary) + 1
        left_for_others = kinds / (counts + kinds)

        of_pair = np.zeros(slots)
        common = times >= FEWEST_ROWS_OF_PAIR
        np.maximum.at(of_pair, pair_slots[pairs[common] % len(pair_slots)], (times / (counts + kinds)[firsts])[common])
        of_pair[0] = 0
        of_token = (counts + UNSEEN_COUNT) / (counts.sum() + UNSEEN_COUNT * vocabulary)
        framing = next((place for place, column in enumerate(zip(*tokens, strict=False)) if len(set(column)) > 1), 1)
        return cls(of_pair, left_for_others, of_token, max(framing, 1))


class Static(torch.nn.Module):
    """A text is the sum of its tokens' fixed vectors, and of learned vectors for its tokens and its pairs of tokens.

    The fixed vectors are the encoder's own table, so they also know words that no training row has. A pair is known
    only by its hash. Sums are divided by the root of the text's length.
    """

    vectors: torch.Tensor
    token_slots: torch.Tensor
    pair_slots: torch.Tensor

    def __init__(self, word_table: torch.Tensor, tokens: Sequence[Sequence[int]], classes: int) -> None:
        """`tokens` are the training rows. Slot 0 stands for whatever they lack, and stays zero."""
        super().__init__()
        self.register_buffer("vectors", _principal_components(word_table.float()))

        seen = np.unique(np.fromiter(chain.from_iterable(tokens), int))
        pairs, rows = np.unique(np.concatenate([np.unique(pair_numbers(row)) for row in tokens]), return_counts=True)
        pairs = pairs[rows >= FEWEST_ROWS_OF_PAIR]
        buckets = BUCKETS_PER_PAIR * len(pairs) + 1
        used = np.unique(pairs % buckets)
        self.register_buffer("token_slots", _slots(len(word_table), seen, first=1))
        self.register_buffer("pair_slots", _slots(buckets, used, first=1 + len(seen)))
        self.ngrams = torch.nn.Parameter(torch.zeros(1 + len(seen) + len(used), NGRAM_WIDTH))
        self.bigrams = Bigrams.of(tokens, self.pair_slots.numpy(), len(word_table), len(self.ngrams))

        # The spread of each fixed feature is only half evened out, since the leading components say more.
        fixed = self.fixed_features(tokens)
        scale = fixed.std(0, correction=0).sqrt().clamp(min=TINY)
        scale = scale * ((fixed - fixed.mean(0)) / scale).std()
        centre = torch.cat([fixed.mean(0), torch.zeros(NGRAM_WIDTH)])
        self.readout = Readout(centre, torch.cat([scale, torch.ones(NGRAM_WIDTH)]), classes)

    def fixed_features(self, tokens: Sequence[Sequence[int]]) -> torch.Tensor:
        lengths = torch.tensor([len(row) for row in tokens])
        ids = torch.from_numpy(np.fromiter(chain.from_iterable(tokens), np.int64))
        return embedding_bag(ids, self.vectors, lengths.cumsum(0) - lengths, mode="sum") / lengths[:, None].sqrt()

    def slots(self, row: Sequence[int]) -> torch.Tensor:
        """Give the places in `ngrams` of a row's tokens and pairs."""
        pairs = torch.from_numpy(pair_numbers(row) % len(self.pair_slots))
        return torch.cat([self.token_slots[list(row)], self.pair_slots[pairs]])

    def surprise(self, row: Sequence[int]) -> float:
        """Give the mean surprise of a row's own tokens, in nats."""
        model = self.bigrams
        ids = np.asarray(row)
        chances = (
            model.of_pair[self.slots(row)[len(row) :].numpy()]
            + model.left_for_others[ids[:-1]] * model.of_token[ids[1:]]
        )
        return float(-np.log(chances).sum() / max(len(row) - model.framing, 1))

    def forward(self, fixed: torch.Tensor, slots: Sequence[torch.Tensor]) -> torch.Tensor:
        counts = torch.tensor([len(row) for row in slots])
        flat = torch.cat(list(slots))
        weights = ((counts + 1) / 2).rsqrt().repeat_interleave(counts) * (flat > 0)
        weights = dropout(weights, DROPOUT, self.training)
        learned = embedding_bag(flat, self.ngrams, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights)
        return self.readout(torch.cat([fixed, learned], dim=1))


def pair_numbers(row: Sequence[int]) -> np.ndarray:
    ids = np.asarray(row, np.int64)
    return ids[:-1] * PAIR_MULTIPLIER + ids[1:]


def _principal_components(table: torch.Tensor) -> torch.Tensor:
    centred = table - table.mean(0)
    sample = centred[:: max(len(table) // SAMPLED_VECTORS, 1)]
    axes = torch.linalg.eigh(sample.T @ sample).eigenvectors.flip(1)
    return centred @ axes[:, :VECTOR_WIDTH]


def _slots(size: int, used: np.ndarray, first: int) -> torch.Tensor:
    slots = torch.zeros(size, dtype=torch.int64)
    slots[torch.from_numpy(used)] = first + torch.arange(len(used))
    return slots
