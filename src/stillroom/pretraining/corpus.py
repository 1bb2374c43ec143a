"""A corpus tokenised once, into a file that is mapped and not loaded."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.hashing import text_hashes
from stillroom.core.progress import counted, notice, progress
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, source_name
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.batches import Piece
from stillroom.pretraining.documents import Tally, documents
from stillroom.pretraining.layouts import Conversation, Document, Pair
from stillroom.pretraining.rendering import own_words, special_words, tokenised
from stillroom.pretraining.settings import PretrainSettings

TOKENS = "tokens.u32"
TRAINED = "trained.u8"
INDEX = "index.npy"
FACTS = "facts.json"
CHUNK_CHARACTERS = 1 << 20
MOST_HELD_OUT = 0.05


@dataclass(frozen=True)
class Spans:
    """Stretches of a corpus's tokens. One of `length` n has n + 1 tokens, of which the last n are predicted."""

    starts: np.ndarray
    lengths: np.ndarray
    targets: np.ndarray
    """How many of each one's predicted tokens the loss counts."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Spans":
        return Spans(self.starts[chosen], self.lengths[chosen], self.targets[chosen])

    @property
    def tokens(self) -> int:
        return int(self.targets.sum())


class Corpus:
    def __init__(self, folder: Path) -> None:
        facts = json.loads((folder / FACTS).read_bytes())
        self.digest, self.tally = facts["digest"], Tally(**facts["tally"])
        self.sizes, self.hashes = np.load(folder / INDEX)
        self.tokens = np.memmap(folder / TOKENS, "<u4", "r")
        self.trained = np.memmap(folder / TRAINED, bool, "r") if facts["replies"] else None

    def read(self, spans: Spans) -> list[Piece]:
        return [
            Piece(
                self.tokens[start : end + 1],
                trained=None if self.trained is None else self.trained[start + 1 : end + 1],
            )
            for start, end in zip(spans.starts, spans.starts + spans.lengths, strict=True)
        ]

    def divided(self, length: int, held_out: int, name: str) -> tuple[Spans, Spans]:
        """The spans to train on and those held out, each of at most `length` targets.

        Documents are held out whole and in the order of their hashes, so only the last may have spans on both sides.
        Those that occur once come first, and copies of a span always stay together.
        """
        counts = -(-(self.sizes - 1) // length)
        owners = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        starts = (self.sizes.cumsum() - self.sizes)[owners] + places * length
        targets = lengths = np.minimum(length, self.sizes[owners] - 1 - places * length)
        if self.trained is not None:
            ends = zip(starts + 1, starts + lengths + 1, strict=True)
            targets = np.array([np.count_nonzero(self.trained[start:end]) for start, end in ends])
        spans = Spans(starts, lengths, targets)[targets > 0]
        owners, places = owners[targets > 0], places[targets > 0]
        if not len(spans):
            raise StillroomError(f"{name} has no assistant's turn to train on. Check its roles, or drop --train-on.")

        _, kinds, copies = np.unique(self.hashes, return_inverse=True, return_counts=True)
        order = np.lexsort((places, kinds[owners], copies[kinds][owners] > 1))
        last = order[np.searchsorted(spans.targets[order].cumsum(), min(held_out, MOST_HELD_OUT * spans.tokens))]
        end = np.flatnonzero(((kinds[owners] == kinds[owners[last]]) & (places == places[last]))[order])[-1] + 1
        if end == len(spans):
            raise StillroomError(f"{name} has too little text to hold some out and train on the rest. Give more.")
        return spans[np.sort(order[end:])], spans[order[:end]]


def store(
    source: Source,
    options: TableOptions,
    model: Pretrained,
    settings: PretrainSettings,
    folder: Path,
    is_replay: bool = False,
) -> None:
    tally = Tally()
    digest = hashlib.sha256()
    index = []
    replies = settings.train_on == "replies"
    special = re.compile("|".join(map(re.escape, special_words(model.tokenizer))) or "(?!)")
    texts = with_special = 0
    with (
        atomic_file(folder / TOKENS) as tokens_draft,
        atomic_file(folder / TRAINED) as trained_draft,
        tokens_draft.open("wb") as tokens,
        trained_draft.open("wb") as trained,
        progress("Tokenising", None) as advance,
    ):
        for chunk, keys in _chunks(documents(source, options, tally)):
            digest.update("".join(keys).encode())
            rows = tokenised(model, chunk, closed=True, replies=replies, rendered=settings.special_tokens)
            tokens.write(np.concatenate([row.ids for row in rows]).astype("<u4").tobytes())
            if replies:
                trained.write(np.concatenate([row.trained for row in rows]).tobytes())
            index.append(np.array([[len(row.ids) for row in rows], text_hashes(keys, settings.seed).view(np.int64)]))
            texts += sum(isinstance(each, str) for each in chunk)
            with_special += sum(
                bool(special.search(own_words(each))) for each in chunk if not isinstance(each, Conversation)
            )
            advance(len(rows))

    name = source_name(source)
    if replies and texts == tally.documents and not is_replay:
        raise StillroomError(
            f"{name} has only plain texts, so it has no replies. Give conversations, or the columns prompt and"
            " completion, or drop --train-on replies."
        )
    if with_special and not settings.special_tokens:
        notice(
            f"{name}: the model's special tokens stand in {counted(with_special, 'text')}, and are read as plain text."
            " If a chat template wrote them, add --special-tokens."
        )
    with atomic_file(folder / INDEX) as draft:
        np.save(draft, np.hstack(index))
    with atomic_file(folder / FACTS) as draft:
        draft.write_text(json.dumps({"digest": digest.hexdigest(), "tally": vars(tally), "replies": replies}))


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
        keys.append(f"{document}\0" if isinstance(document, str) else _key(document) + "\0")
        size += len(keys[-1])
        if size > CHUNK_CHARACTERS:
            yield chunk, keys
            chunk, keys, size = [], [], 0
    if chunk:
        yield chunk, keys


def _key(document: Conversation | Pair) -> str:
    is_bare = isinstance(document, Conversation) and document == Conversation(document.messages)
    return json.dumps(vars(document)["messages"] if is_bare else vars(document), sort_keys=True)
