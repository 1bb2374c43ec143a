"""What every kind of student does alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import torch

from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tokens import AnyTokenizer, token_limit, tokenize
from stillroom.data.supervision import Supervision
from stillroom.data.targets import Examples
from stillroom.data.task import Task
from stillroom.inference.policy import Stage
from stillroom.llm.wording import Prompt
from stillroom.modeling.devices import Hardware
from stillroom.modeling.memory import enough_memory
from stillroom.modeling.training import History
from stillroom.modeling.trial import trying
from stillroom.students.control import Regression, tuned_regression
from stillroom.students.fitting import CHECKS, fit_student, run_student, schedule_for
from stillroom.students.heads import dirichlet_head
from stillroom.students.networks import Student
from stillroom.students.settings import Recipe, TrainingSettings

WARM_UP_ROWS = 256
NAMED_LABELS = 10
CPU_EFFICIENCY = 0.5  # The share of the measured matrix rate that a whole student reaches.
TRIAL_TEXTS = ("the", "so that was the very old match today", "and then the new rain was so very bad " * 30)


@dataclass(frozen=True)
class Trained:
    control: Regression
    """The report's control, before its calibration."""
    history: History


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the cheap stages need to know of an encoder."""

    word_table: torch.Tensor
    depth: int
    width: int
    frozen_blocks: int
    exits: tuple[int, ...]
    """The blocks after which its graph can be cut."""


@dataclass(frozen=True)
class Exported:
    stage: Stage
    graph: onnx.ModelProto
    """Its outputs are the student's own, with no calibration yet."""
    layout: Layout | None = None
    """It is given if cheap stages are to be made of this graph."""


class Learner(ABC):
    tokenizer: AnyTokenizer
    step_cost: float
    """The cost of training on a row, in forward passes."""
    stage_costs: dict[Stage, float]
    """The stages that it exports, from the cheapest to the whole model, each with its relative cost."""
    gets_cheap_stages = False
    trial_texts: Sequence[str] = TRIAL_TEXTS

    def __init__(self, name: str, task: Task, recipe: Recipe, hardware: Hardware) -> None:
        self.name = name
        self.task = task
        self.recipe = recipe
        self.hardware = hardware
        self.control: Regression | None = None

    @abstractmethod
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Give the control's features, which training does not change."""

    @abstractmethod
    def flops_per_row(self, like: Sequence[str]) -> float:
        """Give the cost of a forward pass over a text like these."""

    @abstractmethod
    def reading_passes(self, embedded: int, exported: int) -> float:
        """Give the forward passes that a run spends on the control's rows, and on those that the stages read."""

    @abstractmethod
    def export(self, folder: Path) -> Iterator[Exported]:
        """Yield the graph of each stage, in the order of `stage_costs`. They must be saved in `folder`."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the trained weights, for use in torch."""

    @abstractmethod
    def download_bytes(self) -> int | None:
        """Give the size of the weights still to be downloaded, or None if it is unknown."""

    @abstractmethod
    def commit(self) -> str | None:
        """Give the Hub's commit of the weights that it starts from, if they come from there."""

    @abstractmethod
    def _untrained_student(self) -> Student: ...

    @abstractmethod
    def _origin(self) -> object:
        """Give what the untrained student depends on, besides the seed."""

    @cached_property
    def student(self) -> Student:
        return self._seeded_student()

    def try_out(self, int8: bool = False) -> int:
        """Load the student and run it, so that one that cannot serve is refused before any long work. Give its bytes.

        Neither its weights nor the random state change.
        """
        with trying(f"{self.name} cannot be run as a student", "Choose another --student."):
            student = self.student
            run_student(student, self.hardware, self.tokens(self.trial_texts), title=None)
        return sum(weight.nbytes for weight in student.parameters())

    def require_readable(self, texts: Sequence[str]) -> None:  # noqa: B027  Most students read any text.
        """Refuse a table with a cell that the student cannot read."""

    def cut_warnings(self, texts: Sequence[str]) -> list[str]:
        """Give a sentence if it reads only the beginning of many of `texts`, and a flag would change that."""
        return []

    def training(self, rows: int) -> TrainingSettings:
        return self.recipe.training

    def training_passes(self, training_rows: int, tuning_rows: int) -> float:
        """Give the cost of `fit`, in forward passes over one row."""
        settings = self.training(training_rows)
        seen = schedule_for(training_rows, settings).steps * settings.batch_size
        return seen * self.step_cost + CHECKS * tuning_rows

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        return tokenize(self.tokenizer, texts)[0]

    def prepare(self, training: Examples, tuning: Examples) -> None:
        """Fit the control."""
        features = self.embed([*training.texts, *tuning.texts])
        count = len(training.texts)
        self.control = tuned_regression(features[:count], training.targets, features[count:], tuning.targets)

    def fit(self, training: Examples, tuning: Examples, checkpoints: Path) -> History:
        """Train the student from where it stands. A killed run resumes from its checkpoint."""
        recipe = self.recipe
        settings = self.training(len(training.texts))
        tokens, cut = tokenize(self.tokenizer, training.texts)
        held_out = self.tokens(tuning.texts)
        if any(cut):
            long_texts = counted(sum(cut), "long text")
            notice(f"{self.name} reads the first {token_limit(self.tokenizer)} tokens of {long_texts}.")
        if recipe.head == "dirichlet" and training.targets.disputed.any():
            self._add_dirichlet(tokens, training)

        origin = (self._origin(), settings, recipe.seed, recipe.head, recipe.dirichlet)
        targets = (*training.targets.arrays().values(), *tuning.targets.arrays().values())
        checkpoint = checkpoints / f"{fingerprint(origin, tokens, held_out, *targets)[:16]}.pt"
        examples = (tokens, training.targets), (held_out, tuning.targets)
        return fit_student(self.student, self.hardware, *examples, settings, recipe.seed, checkpoint)

    def learn(self, supervision: Supervision, prompt: Prompt | None, checkpoints: Path) -> Trained:
        """Fit the control and the student. `prompt` is the teacher's heaviest, if it has prompts."""
        training = supervision.training()
        tuning = supervision.tuning()
        self._announce(supervision, training)

        if self.control is None:
            # A teacher that learned from the labels is no part of the control, which shows what they give without it.
            simple = Supervision.of_labels(supervision.rows) if supervision.learned_from_labels else supervision
            self.prepare(simple.training(), simple.tuning())
        assert self.control is not None
        return Trained(self.control, self.fit(training, tuning, checkpoints))

    def _seeded_student(self) -> Student:
        with torch.random.fork_rng(devices=[]), enough_memory(self.name, "choose a smaller model"):
            torch.default_generator.manual_seed(self.recipe.seed)
            return self._untrained_student().to(self.hardware.device)

    def _add_dirichlet(self, tokens: list[list[int]], training: Examples) -> None:
        disputed = np.flatnonzero(training.targets.disputed)
        sample = disputed[:: -(-len(disputed) // WARM_UP_ROWS)]
        outputs = run_student(self.student, self.hardware, [tokens[row] for row in sample])

        width = outputs.pooled.shape[1]
        head = dirichlet_head(self.recipe.dirichlet, width)
        head.warm_up(outputs.logits, width, training.targets[sample])
        self.student.head = head.to(self.hardware.device)

    def _announce(self, supervision: Supervision, training: Examples) -> None:
        roles = supervision.roles
        further = len(supervision.answers.further_texts)
        notice(
            f"Training {self.name} on {counted(len(roles.training), 'row')}"
            f"{f' and {further:,} further texts' if further else ''}; {len(roles.tuning):,} more rows tune it."
        )
        taught = self.task.labels.indicators(self.task.meant(training.targets.mean)).sum(0)
        if unseen := [label for index, label in enumerate(self.task.labels.values) if not taught[index]]:
            named = ", ".join(unseen[:NAMED_LABELS])
            warn(f"No training row has the label {named}, so it cannot be learned. Add such rows.")
