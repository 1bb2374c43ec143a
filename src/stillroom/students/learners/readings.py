"""How an elastic student reads a table's cells, as texts or as series, and the features of its control."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import transformers
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import FeatureUnion, make_union
from tokenizers import Tokenizer

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice, progress
from stillroom.core.series import SeriesFormat, parsed
from stillroom.core.tokens import byte_tokenizer, limited, tokenize
from stillroom.data.rows import Rows
from stillroom.elastic.config import BUCKETS
from stillroom.students.settings import ElasticSettings

# The limits of the model's length, if the table is left to set it.
SHORTEST = 256
LONGEST = 4096
SAMPLED_ROWS = 5000
LONGEST_ROWS_SAMPLED = 100
SHOWN_STEPS = 3

TOKEN_NGRAMS = 2
BYTE_NGRAMS = 4
# With a stride the layers are cheap, and the time goes to n-grams as long as a word, which need a larger table.
STRIDED_NGRAMS = 8
STRIDED_BUCKETS = 262_139
LONGEST_STRIDE = 16
FEWEST_PATCHES = 64  # In a text of the mean length.

CONTROL_WEIGHTS = 1_000_000
CONTROL_FEATURES = 100_000
CONTROL_CHARACTERS = 50_000
CONTROL_ROWS_AT_ONCE = 1000
CONTROL_POINTS = 32  # Of a channel's values, and of its spectrum.


class TextReading:
    def __init__(self, rows: Rows, settings: ElasticSettings, most_tokens: int | None, trust_remote_code: bool) -> None:
        self._sample = rows.texts[:SAMPLED_ROWS]
        self._wordless = rows.wordless
        self._classes = len(rows.labels)

        tokenizer = _tokenizer(settings.tokenizer, trust_remote_code)
        tokens, cut = tokenize(limited(tokenizer, most_tokens or LONGEST), _with_longest(rows))
        lengths = np.array([len(row) for row in tokens])
        length = most_tokens or _holding(lengths)
        self.tokenizer = limited(tokenizer, length)
        self.mean_length = float(lengths[: len(self._sample)].clip(max=length).mean())

        positions = not any(cut) and not np.ptp(lengths)  # In rows of one length, a position has a meaning.
        prose = not (settings.tokenizer or positions or self._wordless)
        stride = settings.stride or (_stride(self.mean_length) if prose else 1)
        byte_ngrams = BYTE_NGRAMS if stride == 1 else STRIDED_NGRAMS
        self.shape: dict[str, Any] = {
            "length": length,
            "vocabulary": max(tokenizer.get_vocab().values()) + 1,
            "ngrams": settings.ngrams or (TOKEN_NGRAMS if settings.tokenizer else byte_ngrams),
            "positions": positions,
            "stride": stride,
            "buckets": BUCKETS if stride == 1 else STRIDED_BUCKETS,
        }

    def features(self, texts: Sequence[str]) -> Any:
        parts = []
        with progress("Counting n-grams for the control", len(texts)) as advance:
            for start in range(0, len(texts), CONTROL_ROWS_AT_ONCE):
                part = texts[start : start + CONTROL_ROWS_AT_ONCE]
                parts.append(self._ngrams.transform([text[:CONTROL_CHARACTERS] for text in part]))
                advance(len(part))
        return sparse.vstack(parts, "csr")

    @cached_property
    def _ngrams(self) -> FeatureUnion:
        """The features are words and their pairs or, where there are no words, runs of up to six characters.

        Where the student knows the position of each n-gram, so does its control.
        """
        kinds: list[dict[str, Any]] = [{"token_pattern": r"\w+|\S", "ngram_range": (1, 2)}]
        if self._wordless:
            kinds = [{"analyzer": "char", "ngram_range": (1, 6)}]
        if self.shape["positions"]:
            size = self.shape["ngrams"]
            kinds.append({"analyzer": lambda text: [f"{at} {text[at : at + size]}" for at in range(len(text))]})
        most = min(CONTROL_FEATURES, CONTROL_WEIGHTS // self._classes)
        parts = (TfidfVectorizer(max_features=most, sublinear_tf=True, dtype=np.float32, **kind) for kind in kinds)
        return make_union(*parts).fit([text[:CONTROL_CHARACTERS] for text in self._sample])


class SeriesReading:
    def __init__(self, rows: Rows, settings: ElasticSettings, most_steps: int | None) -> None:
        lengths = np.array([len(parsed(text)) for text in _with_longest(rows)])
        length = most_steps or min(LONGEST, _holding(lengths))
        self.tokenizer = SeriesFormat.fitted(rows.texts[:SAMPLED_ROWS], length)
        shape = f"{counted(int(np.median(lengths)), 'step')} of {counted(self.tokenizer.channels, 'channel')}"
        start = ", ".join(f"{value:g}" for value in parsed(rows.texts[0])[:SHOWN_STEPS, 0])
        notice(f"A typical series has {shape}. The first channel of one begins with {start}.")
        self.mean_length = float(lengths[: min(len(rows), SAMPLED_ROWS)].clip(max=length).mean())
        self.shape: dict[str, Any] = {
            "length": length,
            "features": self.tokenizer.channels,
            "positions": bool(lengths.max() <= length and not np.ptp(lengths)),
            "stride": settings.stride or 1,
        }

    def features(self, texts: Sequence[str]) -> Any:
        """Give each channel's course and spectrum at a few points, and its mean, deviation, least and greatest
        value."""
        return np.array([_summary(self.tokenizer.standardised(text)) for text in texts], np.float32)


def _summary(values: np.ndarray) -> np.ndarray:
    spectrum = np.abs(np.fft.rfft(values - values.mean(0), axis=0, norm="ortho"))
    moments = values.mean(0), values.std(0), values.min(0), values.max(0)
    return np.concatenate([_binned(values), np.log1p(_binned(spectrum)), moments]).ravel()


def _binned(values: np.ndarray) -> np.ndarray:
    """Give the means of CONTROL_POINTS equal stretches. A short series repeats its values."""
    starts = np.arange(CONTROL_POINTS) * len(values) // CONTROL_POINTS
    return np.add.reduceat(values, starts) / np.diff(starts, append=len(values)).clip(min=1)[:, None]


def _with_longest(rows: Rows) -> list[str]:
    return rows.texts[:SAMPLED_ROWS] + sorted(rows.texts, key=len)[-LONGEST_ROWS_SAMPLED:]


def _holding(lengths: np.ndarray) -> int:
    """Give the power of two that holds the longest row."""
    return max(SHORTEST, 1 << int(lengths.max() - 1).bit_length())


def _stride(mean_length: float) -> int:
    """Give the largest power of two that leaves a text enough patches."""
    return min(LONGEST_STRIDE, 1 << max(0, int(mean_length / FEWEST_PATCHES).bit_length() - 1))


def _tokenizer(name: str | None, trust_remote_code: bool) -> Tokenizer:
    if name is None:
        return byte_tokenizer()
    source, revision = hub.split(name)
    options = {"revision": revision, "trust_remote_code": trust_remote_code}
    with hub.loading(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    if not tokenizer.is_fast:
        raise StillroomError(f"{name} has no tokenizer.json form of its tokenizer. Choose another --elastic.tokenizer.")
    return tokenizer.backend_tokenizer
