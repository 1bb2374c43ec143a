"""A corpus as rows of tokens, under a vocabulary learned from it."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from stillroom.generation.passages import passage_tokens

END, END_ID = "<|end|>", 0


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
    rows = (row + [END_ID] * (length - len(row)) for row in passage_tokens(texts, tokenizer, length))
    return np.fromiter(rows, np.dtype((np.int32, length)))
