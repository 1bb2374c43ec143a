"""What every kind of student does alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tokens import token_limit, tokenize
from stillroom.distillation.lesson import Examples, Lesson, examples_for, training_examples
from stillroom.distillation.rows import Rows
from stillroom.distillation.settings import DistillSettings, TrainingSettings
from stillroom.modeling.devices import Hardware
from stillroom.modeling.training import History
from stillroom.students.control import Probe, tuned_probe
from stillroom.students.fitting import fit_student, run_student
from stillroom.students.heads import dirichlet_head
from stillroom.students.networks import Student

WARM_UP_ROWS = 256


@dataclass(frozen=True)
class Trained:
    student: Student
    """On the CPU, with any adapters merged."""
    control: Probe
    history: History


class Learner(ABC):
    tokenizer: Tokenizer
    step_cost: float
    """Of training on a row, in forward passes."""

    def __init__(self, name: str, rows: Rows, settings: DistillSettings, hardware: Hardware) -> None:
        self.name, self.rows, self.settings, self.hardware = name, rows, settings, hardware
        self.control: Probe | None = None

    @abstractmethod
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """The control's features."""

    @abstractmethod
    def flops_per_row(self, like: np.ndarray) -> float: ...

    @abstractmethod
    def reading_passes(self, embedded: int, shipped: int) -> float:
        """The forward passes that a run spends on the control's rows, and on those that the shipped graph reads."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """The trained weights, for use in torch."""

    @abstractmethod
    def _untrained_student(self) -> Student: ...

    @abstractmethod
    def _origin(self) -> object:
        """What the untrained student depends on, besides the seed."""

    @cached_property
    def student(self) -> Student:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            return self._untrained_student().to(self.hardware.device)

    def training(self, rows: int) -> TrainingSettings:
        return self.settings.training

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        return tokenize(self.tokenizer, texts)[0]

    def tokens_at(self, which: np.ndarray) -> list[list[int]]:
        return self.tokens(self.rows.texts_at(which))

    def prepare(self, training: Examples, tuning: Examples, judged: Sequence[str]) -> None:
        """Fit the control. It can later be run on these examples and on `judged`."""
        features = self.embed(training.texts), self.embed(tuning.texts)
        self.control = tuned_probe(features[0], training.targets, features[1], tuning.targets)

    def fit(self, training: Examples, tuning: Examples, checkpoints: Path) -> History:
        settings, schedule = self.settings, self.training(len(training.texts))
        tokens, held_out = self.tokens(training.texts), self.tokens(tuning.texts)
        if settings.head == "dirichlet" and training.targets.disputed.any():
            self._add_dirichlet(tokens, training)

        recipe = (self._origin(), schedule, settings.seed, settings.head, settings.dirichlet)
        targets = (*vars(training.targets).values(), *vars(tuning.targets).values())
        checkpoint = checkpoints / f"{fingerprint(recipe, tokens, held_out, *targets)[:16]}.pt"
        examples = (tokens, training.targets), (held_out, tuning.targets)
        return fit_student(self.student, self.hardware, *examples, schedule, settings.seed, checkpoint)

    def learn(self, lesson: Lesson, checkpoints: Path) -> Trained:
        training, tuning = training_examples(self.rows, lesson), examples_for(lesson.roles.tuning, self.rows, lesson)
        self._announce(lesson, training)

        if self.control is None:
            self.prepare(training, tuning, self.rows.texts_at(lesson.roles.certifying))
        assert self.control is not None
        history = self.fit(training, tuning, checkpoints)
        return Trained(self.student.cpu(), self.control, history)

    def _add_dirichlet(self, tokens: list[list[int]], training: Examples) -> None:
        disputed = np.flatnonzero(training.targets.disputed)
        sample = disputed[:: -(-len(disputed) // WARM_UP_ROWS)]
        outputs = run_student(self.student, self.hardware, [tokens[row] for row in sample])

        width = outputs.pooled.shape[1]
        head = dirichlet_head(self.settings.dirichlet, width)
        head.warm_up(outputs.logits, width, training.targets[sample])
        self.student.head = head.to(self.hardware.device)

    def _announce(self, lesson: Lesson, training: Examples) -> None:
        roles, further = lesson.roles, len(lesson.further_texts)
        notice(
            f"Training {self.name} on {counted(len(roles.training), 'row')}"
            f"{f' and {further:,} further texts' if further else ''};"
            f" {len(roles.tuning):,} more rows tune it and {len(roles.certifying):,} certify it."
        )
        if cut := tokenize(self.tokenizer, training.texts)[1]:
            notice(f"The student reads the first {token_limit(self.tokenizer)} tokens of {counted(cut, 'long text')}.")
        taught = set(training.targets.mean.argmax(1))
        if unseen := [label for index, label in enumerate(self.rows.labels.values) if index not in taught]:
            warn(f"No training row has the label {', '.join(unseen[:10])}, so it cannot be learned. Add such rows.")
