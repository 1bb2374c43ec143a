"""Texts as a student's token ids, by the same code in training and in predicting."""

import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from stillroom.core.series import SeriesFormat

AnyTokenizer = Tokenizer | SeriesFormat
CHARACTERS_PER_TOKEN = 24  # Far above any real text, so that a huge cell can be cut before it is tokenised.


def open_tokenizer(path: Path) -> AnyTokenizer:
    text = path.read_text(encoding="utf-8")
    return SeriesFormat(**json.loads(text)["series"]) if text.startswith('{"series"') else Tokenizer.from_str(text)


def byte_tokenizer() -> Tokenizer:
    """A token for each byte of UTF-8, whose id is the byte."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    stand_ins = iter(letter for letter in letters if ord(letter) > 255)  # For the bytes that do not print.
    vocabulary = {chr(byte) if chr(byte) in letters else next(stand_ins): byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def limited(tokenizer: Tokenizer, max_tokens: int) -> Tokenizer:
    """A copy that cuts long texts and pads nothing."""
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_padding()
    copy.enable_truncation(max_tokens)
    return copy


def token_limit(tokenizer: AnyTokenizer) -> int:
    """Of the text's own tokens, without those that the tokenizer puts around it."""
    if isinstance(tokenizer, SeriesFormat):
        return tokenizer.most_steps
    assert tokenizer.truncation is not None
    return tokenizer.truncation["max_length"] - tokenizer.num_special_tokens_to_add(False)


def tokenize(tokenizer: AnyTokenizer, texts: Sequence[str]) -> tuple[list[list[int]], list[bool]]:
    """Token ids from a `limited` tokenizer, and whether each text was cut."""
    if isinstance(tokenizer, SeriesFormat):
        return tokenizer.encode(texts)
    if tokenizer.get_vocab_size() == 256 and tokenizer.encode("A é").ids == list("A é".encode()):
        most = token_limit(tokenizer)  # The library would take as long over bytes as a small model does.
        encoded = [text[: most + 1].encode() for text in texts]
        return [list(row[:most]) or [0] for row in encoded], [len(row) > most for row in encoded]

    tokenizer.encode_special_tokens = True  # A text that says "[SEP]" is only text.
    longest = token_limit(tokenizer) * CHARACTERS_PER_TOKEN
    encodings = tokenizer.encode_batch_fast([text[:longest] for text in texts])
    cut = [bool(encoding.overflowing) or len(text) > longest for encoding, text in zip(encodings, texts, strict=True)]
    return [encoding.ids or [0] for encoding in encodings], cut
