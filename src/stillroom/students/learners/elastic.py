"""An elastic student, trained from nothing on bytes or tokens. Its control is a regression on n-grams."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import FeatureUnion, make_union
from tokenizers import Tokenizer

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.tokens import byte_tokenizer, limited, tokenize
from stillroom.distillation.rows import Rows
from stillroom.distillation.settings import ELASTIC, DistillSettings, TrainingSettings
from stillroom.elastic.config import ElasticConfig
from stillroom.modeling.devices import Hardware, choose_hardware
from stillroom.students.elastic import ElasticStudent
from stillroom.students.export.network import save_weights
from stillroom.students.learners.base import Learner

SHORTEST, LONGEST = 256, 4096  # The model's length, if the table is left to set it.
BYTE_NGRAMS, TOKEN_NGRAMS = 4, 2
LEARNING_RATE = 4e-3
TRAINING_TOKENS, EPOCHS = 2e7, (2, 8)
SAMPLED_ROWS = 5000
CONTROL_WEIGHTS, CONTROL_FEATURES, CONTROL_CHARACTERS = 1_000_000, 100_000, 50_000


class ElasticLearner(Learner):
    student: ElasticStudent

    def __init__(self, rows: Rows, settings: DistillSettings, hardware: Hardware) -> None:
        if hardware.device.type == "mps":  # It has no float64, which the layer's state needs.
            hardware = choose_hardware("cpu")
        super().__init__(ELASTIC, rows, settings, hardware)
        own, tokenizer = settings.elastic, _tokenizer(settings)

        sample = rows.texts[:SAMPLED_ROWS] + sorted(rows.texts, key=len)[-100:]
        tokens, cut = tokenize(limited(tokenizer, settings.training.max_tokens or LONGEST), sample)
        lengths = np.array([len(row) for row in tokens])
        length = settings.training.max_tokens or max(SHORTEST, 1 << int(lengths.max() - 1).bit_length())
        self.tokenizer = limited(tokenizer, length)
        self._mean_length = float(lengths[: min(SAMPLED_ROWS, len(rows))].clip(max=length).mean())

        self.config = ElasticConfig.preset(
            own.preset,
            length=length,
            vocabulary=max(tokenizer.get_vocab().values()) + 1,
            classes=len(rows.labels),
            channels=own.channels,
            gate=own.gate,
            ngrams=own.ngrams or (TOKEN_NGRAMS if own.tokenizer else BYTE_NGRAMS),
            positions=not cut and not np.ptp(lengths),  # In rows of one length, a place has a meaning.
        )
        self.budgets = (own.channels,) if own.objective == "fixed" else self.config.budgets
        self._all_budgets = sum(map(self.config.flops, self.budgets)) / self.config.flops(own.channels)
        anchored = own.objective in ("distilled", "anchored")
        self.step_cost = 3 * (anchored + self._all_budgets / len(self.budgets))

    def training(self, rows: int) -> TrainingSettings:
        given, epochs = self.settings.training, np.clip(TRAINING_TOKENS // (rows * self._mean_length), *EPOCHS)
        return replace(given, epochs=given.epochs or float(epochs), learning_rate=given.learning_rate or LEARNING_RATE)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._ngrams.transform([text[:CONTROL_CHARACTERS] for text in texts]).tocsr()

    def flops_per_row(self, like: np.ndarray) -> float:
        return self._mean_length * self.config.flops(self.config.channels)

    def reading_passes(self, embedded: int, shipped: int) -> float:
        return shipped * self._all_budgets

    def save(self, folder: Path) -> None:
        save_weights(self.student, folder)

    def _untrained_student(self) -> ElasticStudent:
        return ElasticStudent(self.config, self.settings.elastic.objective, self.settings.seed)

    def _origin(self) -> object:
        return self.config, self.settings.elastic.objective

    @cached_property
    def _ngrams(self) -> FeatureUnion:
        """Words and their pairs or, where there are no words, runs of up to six characters.

        Where the student knows the place of each n-gram, so does its control.
        """
        kinds: list[dict[str, Any]] = [{"token_pattern": r"\w+|\S", "ngram_range": (1, 2)}]
        if self.rows.wordless:
            kinds = [{"analyzer": "char", "ngram_range": (1, 6)}]
        if self.config.positions:
            size = self.config.ngrams
            kinds.append({"analyzer": lambda text: [f"{at} {text[at : at + size]}" for at in range(len(text))]})
        most = min(CONTROL_FEATURES, CONTROL_WEIGHTS // len(self.rows.labels))
        parts = (TfidfVectorizer(max_features=most, sublinear_tf=True, dtype=np.float32, **kind) for kind in kinds)
        return make_union(*parts).fit([text[:CONTROL_CHARACTERS] for text in self.rows.texts[:SAMPLED_ROWS]])


def _tokenizer(settings: DistillSettings) -> Tokenizer:
    if (name := settings.elastic.tokenizer) is None:
        return byte_tokenizer()
    with hub.loading(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=settings.trust_remote_code)
    if not tokenizer.is_fast:
        raise StillroomError(f"{name} has no tokenizer.json form of its tokenizer. Choose another --elastic.tokenizer.")
    return tokenizer.backend_tokenizer
