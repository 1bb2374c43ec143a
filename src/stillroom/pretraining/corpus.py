"""A corpus tokenised once, into a file that is mapped and not loaded."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.hashing import text_hashes
from stillroom.core.progress import progress
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.documents import Document, Tally, documents, tokenised

TOKENS, INDEX, FACTS = "tokens.u32", "index.npy", "facts.json"
CHUNK_CHARACTERS = 1 << 20
MOST_HELD_OUT = 0.05


@dataclass(frozen=True)
class Spans:
    """Stretches of a corpus's tokens. One of `length` n has n + 1 tokens, of which the last n are predicted."""

    starts: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Spans":
        return Spans(self.starts[chosen], self.lengths[chosen])

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum())


class Corpus:
    def __init__(self, folder: Path) -> None:
        facts = json.loads((folder / FACTS).read_bytes())
        self.digest, self.tally = facts["digest"], Tally(**facts["tally"])
        self.sizes, self.hashes = np.load(folder / INDEX)
        self.tokens = np.memmap(folder / TOKENS, "<u4", "r")

    def read(self, spans: Spans) -> list[np.ndarray]:
        return [self.tokens[start : start + size + 1] for start, size in zip(spans.starts, spans.lengths, strict=True)]

    def divided(self, length: int, held_out: int, name: str) -> tuple[Spans, Spans]:
        """The spans to train on and those held out, each of at most `length` targets.

        Documents are held out whole and in the order of their hashes, so only the last may have spans on both sides.
        Those that occur once come first, and copies of a span always stay together.
        """
        counts = -(-(self.sizes - 1) // length)
        owners = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        starts = (self.sizes.cumsum() - self.sizes)[owners] + places * length
        spans = Spans(starts, np.minimum(length, self.sizes[owners] - 1 - places * length))

        _, kinds, copies = np.unique(self.hashes, return_inverse=True, return_counts=True)
        order = np.lexsort((places, kinds[owners], copies[kinds][owners] > 1))
        last = order[np.searchsorted(spans.lengths[order].cumsum(), min(held_out, MOST_HELD_OUT * spans.tokens))]
        end = np.flatnonzero(((kinds[owners] == kinds[owners[last]]) & (places == places[last]))[order])[-1] + 1
        if end == len(spans):
            raise StillroomError(f"{name} has too little text to hold some out and train on the rest. Give more.")
        return spans[np.sort(order[end:])], spans[order[:end]]


def store(source: Source, options: TableOptions, model: Pretrained, seed: int, folder: Path) -> None:
    tally, digest, index = Tally(), hashlib.sha256(), []
    with atomic_file(folder / TOKENS) as draft, draft.open("wb") as file, progress("Tokenising", None) as advance:
        for chunk, keys in _chunks(documents(source, options, tally)):
            digest.update("".join(keys).encode())
            rows = tokenised(model, chunk, closed=True)
            file.write(np.concatenate(rows).astype("<u4").tobytes())
            index.append(np.array([list(map(len, rows)), text_hashes(keys, seed).view(np.int64)]))
            advance(len(rows))
    with atomic_file(folder / INDEX) as draft:
        np.save(draft, np.hstack(index))
    with atomic_file(folder / FACTS) as draft:
        draft.write_text(json.dumps({"digest": digest.hexdigest(), "tally": vars(tally)}))


def digest_of(source: Source, options: TableOptions) -> str:
    """What `Corpus.digest` would be, without the work of tokenising."""
    digest = hashlib.sha256()
    for _, keys in _chunks(documents(source, options, Tally())):
        digest.update("".join(keys).encode())
    return digest.hexdigest()


def _chunks(stream: Iterable[Document]) -> Iterator[tuple[list[Document], list[str]]]:
    chunk, keys, size = [], [], 0
    for document in stream:
        chunk.append(document)
        keys.append(f"{document}\0" if isinstance(document, str) else json.dumps(document, sort_keys=True) + "\0")
        size += len(keys[-1])
        if size > CHUNK_CHARACTERS:
            yield chunk, keys
            chunk, keys, size = [], [], 0
    if chunk:
        yield chunk, keys
