"""Bits per byte, which compare between tokenizers. The end-of-text token is not scored."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from stillroom.pretraining.batches import Piece, split
from stillroom.pretraining.documents import Document, tokenised
from stillroom.pretraining.probes.measures import Measure
from stillroom.pretraining.probes.reader import Reader

Item = TypeVar("Item")


@dataclass(frozen=True)
class Texts:
    name: str
    documents: dict[int, Document]
    length: int

    def measure(self, reader: Reader) -> list[Measure]:
        documents = list(self.documents.values())
        pieces = [split(tokens, self.length) for tokens in tokenised(reader.source, documents, closed=False)]
        owners = np.repeat(range(len(pieces)), list(map(len, pieces)))
        nats = reader.nats([piece for each in pieces for piece in each], f"Reading {self.name}")

        # A conversation's bytes are those of its messages, which no model's template changes.
        texts = [
            each if isinstance(each, str) else "".join(str(said["content"]) for said in each) for each in documents
        ]
        return [Measure.bits(self.name, list(map(str, self.documents)), np.bincount(owners, nats, len(texts)), texts)]


@dataclass(frozen=True)
class HeldOut:
    """Spans of a tokenised corpus, for models with its tokenizer."""

    name: str
    spans: list[np.ndarray]

    def measure(self, reader: Reader) -> list[Measure]:
        tokenizer = reader.source.tokenizer
        spans = [span[:-1] if span[-1] == tokenizer.eos_token_id and len(span) > 2 else span for span in self.spans]
        texts = tokenizer.backend_tokenizer.decode_batch([span[1:].tolist() for span in spans])
        nats = reader.nats([Piece(span) for span in spans], f"Reading {self.name}")
        return [Measure.bits(self.name, [str(number + 1) for number in range(len(spans))], nats, texts)]


def sampled(items: Iterable[Item], limit: int | None, seed: int) -> dict[int, Item]:
    """At most `limit` of a stream, chosen evenly, by their numbers from 1."""
    kept, luck = list[tuple[int, Item]](), random.Random(seed)
    for number, item in enumerate(items, start=1):
        if limit is None or number <= limit:
            kept.append((number, item))
        elif (place := luck.randrange(number)) < limit:
            kept[place] = number, item
    return dict(sorted(kept, key=lambda pair: pair[0]))
