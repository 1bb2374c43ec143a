"""An elastic student, trained from nothing on bytes, tokens or series. Its control is a regression."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from stillroom.core.progress import counted, notice
from stillroom.core.series import parsed
from stillroom.data.rows import Rows
from stillroom.data.task import Task
from stillroom.elastic.config import ElasticConfig
from stillroom.inference.policy import Stage
from stillroom.modeling.devices import Hardware, choose_hardware
from stillroom.students.elastic import ElasticStudent
from stillroom.students.export.elastic import export_budgets
from stillroom.students.export.network import save_weights
from stillroom.students.learners.base import Exported, Learner
from stillroom.students.learners.readings import SeriesReading, TextReading
from stillroom.students.settings import ELASTIC, ElasticSettings, Recipe, TrainingSettings

LEARNING_RATE = 4e-3
TRAINING_TOKENS = 2e7
EPOCH_RANGE = (2, 8)
PASSES_PER_STEP = 3  # The backward pass costs two forward ones.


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
        most_steps = recipe.training.max_tokens
        self._reading = (
            SeriesReading(development, settings, most_steps)
            if settings.series
            else TextReading(development, settings, most_steps, trust_remote_code)
        )
        self.tokenizer = self._reading.tokenizer
        if settings.series:
            self.trial_texts = development.texts[: len(self.trial_texts)]

        self.config = ElasticConfig.preset(
            settings.preset,
            classes=len(task.labels),
            channels=settings.channels,
            gate=settings.gate,
            **self._reading.shape,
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
        epochs = np.clip(TRAINING_TOKENS // (rows * self._reading.mean_length), *EPOCH_RANGE)
        return replace(given, epochs=given.epochs or float(epochs), learning_rate=given.learning_rate or LEARNING_RATE)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._reading.features(texts)

    def require_readable(self, texts: Sequence[str]) -> None:
        if self.config.features:
            for text in texts:
                parsed(text, self.config.features)

    def flops_per_row(self, like: Sequence[str]) -> float:
        return self._reading.mean_length * self.config.flops(self.config.channels)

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
