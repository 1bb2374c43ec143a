"""An elastic student, trained from nothing on bytes or tokens. Its control is a regression on n-grams."""

from collections.abc import Iterator, Sequence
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
from stillroom.core.progress import counted, notice
from stillroom.core.tokens import byte_tokenizer, limited, tokenize
from stillroom.data.rows import Rows
from stillroom.data.task import Task
from stillroom.elastic.config import ElasticConfig
from stillroom.inference.policy import Stage
from stillroom.modeling.devices import Hardware, choose_hardware
from stillroom.students.elastic import ElasticStudent
from stillroom.students.export.elastic import export_budgets
from stillroom.students.export.network import save_weights
from stillroom.students.learners.base import Exported, Learner
from stillroom.students.settings import ELASTIC, ElasticSettings, Recipe, TrainingSettings

# The limits of the model's length, if the table is left to set it.
SHORTEST = 256
LONGEST = 4096
SAMPLED_ROWS = 5000
LONGEST_ROWS_SAMPLED = 100

BYTE_NGRAMS = 4
TOKEN_NGRAMS = 2
LEARNING_RATE = 4e-3
TRAINING_TOKENS = 2e7
EPOCH_RANGE = (2, 8)
PASSES_PER_STEP = 3  # The backward pass costs two forward ones.

CONTROL_WEIGHTS = 1_000_000
CONTROL_FEATURES = 100_000
CONTROL_CHARACTERS = 50_000


class ElasticLearner(Learner):
    student: ElasticStudent

    def __init__(
        self,
        task: Task,
        development: Rows,
        settings: ElasticSettings,
        recipe: Recipe,
        hardware: Hardware,
        trust_remote_code: bool = False,
    ) -> None:
        """The texts of `development` set the model's length and the control's n-grams."""
        if hardware.device.type == "mps":  # It has no float64, which the layer's state needs.
            hardware = choose_hardware("cpu")
        super().__init__(ELASTIC, task, recipe, hardware)
        self.objective = settings.objective
        self._sample = development.texts[:SAMPLED_ROWS]
        self._wordless = development.wordless

        tokenizer = _tokenizer(settings.tokenizer, trust_remote_code)
        longest_rows = sorted(development.texts, key=len)[-LONGEST_ROWS_SAMPLED:]
        tokens, cut = tokenize(limited(tokenizer, recipe.training.max_tokens or LONGEST), self._sample + longest_rows)
        lengths = np.array([len(row) for row in tokens])
        length = recipe.training.max_tokens or max(SHORTEST, 1 << int(lengths.max() - 1).bit_length())
        self.tokenizer = limited(tokenizer, length)
        self._mean_length = float(lengths[: len(self._sample)].clip(max=length).mean())

        self.config = ElasticConfig.preset(
            settings.preset,
            length=length,
            vocabulary=max(tokenizer.get_vocab().values()) + 1,
            classes=len(task.labels),
            channels=settings.channels,
            gate=settings.gate,
            ngrams=settings.ngrams or (TOKEN_NGRAMS if settings.tokenizer else BYTE_NGRAMS),
            positions=not any(cut) and not np.ptp(lengths),  # In rows of one length, a position has a meaning.
        )
        self.budgets = (settings.channels,) if self.objective == "fixed" else self.config.budgets
        whole = self.config.flops(settings.channels)
        self.stage_costs = {
            Stage.at(budget, settings.channels): self.config.flops(budget) / whole for budget in self.budgets
        }
        anchored = self.objective in ("distilled", "anchored")
        self.step_cost = PASSES_PER_STEP * (anchored + sum(self.stage_costs.values()) / len(self.budgets))

    def training(self, rows: int) -> TrainingSettings:
        given = self.recipe.training
        epochs = np.clip(TRAINING_TOKENS // (rows * self._mean_length), *EPOCH_RANGE)
        return replace(given, epochs=given.epochs or float(epochs), learning_rate=given.learning_rate or LEARNING_RATE)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._ngrams.transform([text[:CONTROL_CHARACTERS] for text in texts]).tocsr()

    def flops_per_row(self, like: Sequence[str]) -> float:
        return self._mean_length * self.config.flops(self.config.channels)

    def reading_passes(self, embedded: int, exported: int) -> float:
        return exported * sum(self.stage_costs.values())

    def download_bytes(self) -> int | None:
        return 0

    def commit(self) -> str | None:
        return None

    def export(self, folder: Path) -> Iterator[Exported]:
        notice(f"Writing the student as ONNX, at {counted(len(self.budgets), 'budget')}.")
        return map(Exported, self.stage_costs, export_budgets(self.student.cpu(), self.budgets, folder))

    def save(self, folder: Path) -> None:
        save_weights(self.student, folder)

    def _untrained_student(self) -> ElasticStudent:
        return ElasticStudent(self.config, self.objective, self.recipe.seed)

    def _origin(self) -> object:
        return self.config, self.objective

    @cached_property
    def _ngrams(self) -> FeatureUnion:
        """The features are words and their pairs or, where there are no words, runs of up to six characters.

        Where the student knows the position of each n-gram, so does its control.
        """
        kinds: list[dict[str, Any]] = [{"token_pattern": r"\w+|\S", "ngram_range": (1, 2)}]
        if self._wordless:
            kinds = [{"analyzer": "char", "ngram_range": (1, 6)}]
        if self.config.positions:
            size = self.config.ngrams
            kinds.append({"analyzer": lambda text: [f"{at} {text[at : at + size]}" for at in range(len(text))]})
        most = min(CONTROL_FEATURES, CONTROL_WEIGHTS // len(self.task.labels))
        parts = (TfidfVectorizer(max_features=most, sublinear_tf=True, dtype=np.float32, **kind) for kind in kinds)
        return make_union(*parts).fit([text[:CONTROL_CHARACTERS] for text in self._sample])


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
