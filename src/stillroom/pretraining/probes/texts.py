"""Bits per byte, which compare between tokenizers. The end-of-text token is not scored."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.batches import Piece, split
from stillroom.pretraining.layouts import Document
from stillroom.pretraining.probes.measures import Measure
from stillroom.pretraining.probes.reader import Reader
from stillroom.pretraining.rendering import own_words, tokenised

Item = TypeVar("Item")


@dataclass(frozen=True)
class Texts:
    name: str
    documents: dict[int, Document]
    length: int

    def pieces(self, model: Pretrained) -> list[list[Piece]]:
        return [split(row.ids, self.length) for row in tokenised(model, list(self.documents.values()), closed=False)]

    def measure(self, reader: Reader) -> list[Measure]:
        pieces = self.pieces(reader.source)
        owners = np.repeat(range(len(pieces)), list(map(len, pieces)))
        nats = reader.nats([piece for each in pieces for piece in each], f"Reading {self.name}")
        texts = list(map(own_words, self.documents.values()))
        return [Measure.bits(self.name, list(map(str, self.documents)), np.bincount(owners, nats, len(texts)), texts)]


@dataclass(frozen=True)
class HeldOut:
    """Spans of a tokenised corpus, for models with its tokenizer."""

    name: str
    pieces: list[Piece]

    def measure(self, reader: Reader) -> list[Measure]:
        tokenizer = reader.source.tokenizer
        pieces = [_without_end(piece, tokenizer.eos_token_id) for piece in self.pieces]
        texts = tokenizer.backend_tokenizer.decode_batch([piece.tokens[1:][piece.counted].tolist() for piece in pieces])
        nats = reader.nats(pieces, f"Reading {self.name}")
        return [Measure.bits(self.name, [str(number + 1) for number in range(len(pieces))], nats, texts)]


def _without_end(piece: Piece, end: int) -> Piece:
    if piece.tokens[-1] != end or not piece.counted[:-1].any():
        return piece
    return Piece(piece.tokens[:-1], trained=piece.counted[:-1])


def sampled(items: Iterable[Item], limit: int | None, seed: int) -> dict[int, Item]:
    """At most `limit` of a stream, chosen evenly, by their numbers from 1."""
    kept, luck = list[tuple[int, Item]](), random.Random(seed)
    for number, item in enumerate(items, start=1):
        if limit is None or number <= limit:
            kept.append((number, item))
        elif (place := luck.randrange(number)) < limit:
            kept[place] = number, item
    return dict(sorted(kept, key=lambda pair: pair[0]))
