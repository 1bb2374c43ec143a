"""The texts that a diffusion model trains on, cut between sentences into passages that it can read whole."""

import re
from collections.abc import Iterator, Sequence

from tokenizers import Tokenizer

_SENTENCE_START = re.compile(r"(?<=[.!?])(?=\s)")
_CHUNK = 1024


def passage_tokens(texts: Sequence[str], tokenizer: Tokenizer, length: int) -> Iterator[list[int]]:
    """Yield as many whole sentences of one text as fit in `length` tokens. A longer sentence comes in parts."""
    for start in range(0, len(texts), _CHUNK):
        passages = [passage for text in texts[start : start + _CHUNK] for passage in _passages(text, tokenizer, length)]
        for encoded in tokenizer.encode_batch_fast(passages, add_special_tokens=False):
            tokens = encoded.ids
            yield from (tokens[at : at + length] for at in range(0, len(tokens), length))


def _passages(text: str, tokenizer: Tokenizer, length: int) -> Iterator[str]:
    sentences = _SENTENCE_START.split(text)
    sizes = map(len, tokenizer.encode_batch_fast(sentences, add_special_tokens=False))
    passage = ""
    used = 0
    for sentence, size in zip(sentences, sizes, strict=True):
        if passage and used + size >= length:
            yield passage.strip()
            passage = ""
            used = 0
        passage += sentence
        used += size
    yield passage.strip()
