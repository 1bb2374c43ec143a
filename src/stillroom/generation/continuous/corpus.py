"""A corpus as rows of tokens, under a vocabulary learned from it."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

END, END_ID = "<|end|>", 0
_SENTENCE_START = re.compile(r"(?<=[.!?])(?=\s)")
_CHUNK = 1024


def learn_tokenizer(texts: Sequence[str], size: int) -> Tokenizer:
    """Byte-level BPE, so that it can spell whatever a constraint asks for."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, special_tokens=[END], show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.encode_special_tokens = True
    return tokenizer


def token_rows(texts: Sequence[str], tokenizer: Tokenizer, length: int) -> np.ndarray:
    """Each row holds as many whole sentences of one text as fit, and then end tokens. So the model learns to stop."""
    parts = []
    for start in range(0, len(texts), _CHUNK):
        passages = [passage for text in texts[start : start + _CHUNK] for passage in _passages(text, tokenizer, length)]
        encoded = [each.ids for each in tokenizer.encode_batch_fast(passages)]
        rows = [ids[at : at + length] for ids in encoded for at in range(0, len(ids), length)]
        parts.append(np.array([row + [END_ID] * (length - len(row)) for row in rows], np.int32))
    return np.concatenate(parts)


def _passages(text: str, tokenizer: Tokenizer, length: int) -> Iterator[str]:
    sentences, passage, used = _SENTENCE_START.split(text), "", 0
    for sentence, tokens in zip(sentences, map(len, tokenizer.encode_batch_fast(sentences)), strict=True):
        if passage and used + tokens >= length:
            yield passage.strip()
            passage, used = "", 0
        passage, used = passage + sentence, used + tokens
    yield passage.strip()
