"""One model's side of a run: its tokens, its frozen embeddings, and its training."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tokens import limited, token_limit, tokenize
from stillroom.distillation.lesson import Examples, Lesson, examples_for, training_examples
from stillroom.distillation.probe import Probe, tuned_probe
from stillroom.distillation.rows import Rows
from stillroom.distillation.settings import DistillSettings
from stillroom.distillation.students.fitting import fit_student, run_student
from stillroom.distillation.students.framing import framed_tokenizer, label_tokens
from stillroom.distillation.students.heads import dirichlet_head
from stillroom.distillation.students.networks import CausalStudent, EncoderStudent, Student
from stillroom.modeling.devices import Hardware
from stillroom.modeling.lora import merge_adapters
from stillroom.modeling.pretrained import Pretrained, flops_per_token
from stillroom.modeling.training import History
from stillroom.teachers.dialogue import Dialogue
from stillroom.teachers.wording import Prompt

# The share of the blocks that get no adapters. A model that has only ever predicted words has more to learn than one
# trained to embed sentences.
FROZEN_IN_EMBEDDERS, FROZEN_IN_LANGUAGE_MODELS = 0.5, 0.2
WARM_UP_ROWS = 256


@dataclass(frozen=True)
class Trained:
    student: Student
    """On the CPU, with its adapters merged."""
    control: Probe
    history: History


class Learner:
    def __init__(self, name: str, rows: Rows, settings: DistillSettings, hardware: Hardware) -> None:
        self.rows, self.settings, self.hardware = rows, settings, hardware
        self.model = Pretrained.open(name, settings.trust_remote_code)
        self.frozen_share = FROZEN_IN_LANGUAGE_MODELS if self.model.predicts_words else FROZEN_IN_EMBEDDERS
        self.control: Probe | None = None
        self._embeddings: dict[str, np.ndarray] = {}
        self._untrained = True

        self._dialogue: Dialogue | None = None
        if self.model.kind == "seq2seq":
            raise StillroomError(
                f"{name} is a sequence-to-sequence model, which can answer prompts but cannot be fine-tuned here."
                f" Choose an encoder such as {DistillSettings.student}, or a causal model."
            )
        if self.model.kind == "causal":
            self._dialogue = Dialogue(self.model, rows.labels.names, (), settings.training.max_tokens)
            self.tokenizer, self._text_starts = framed_tokenizer(self._dialogue, rows.prompts(settings)[0])
        else:
            # RoBERTa's family spends two positions on padding.
            positions = getattr(self.model.config, "max_position_embeddings", self.model.context + 2)
            longest = min(settings.training.max_tokens, self.model.context, positions - 2)
            self.tokenizer = limited(self.model.tokenizer.backend_tokenizer, longest)

    def another(self, name: str) -> "Learner":
        other = Learner(name, self.rows, self.settings, self.hardware)
        if name == self.model.name:
            other._embeddings = self._embeddings
        return other

    @cached_property
    def student(self) -> Student:
        student: Student
        shape = self.settings.lora.rank, self.frozen_share
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            if self._dialogue:
                tokens = label_tokens(self._dialogue.continuations)
                student = CausalStudent(self.model.load(), tokens, self._text_starts, *shape)
            else:
                student = EncoderStudent(self.model.load(), len(self.rows.labels), *shape)
        return student.to(self.hardware.device)

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        return tokenize(self.tokenizer, texts)[0]

    def tokens_at(self, which: np.ndarray) -> list[list[int]]:
        return self.tokens(self.rows.texts_at(which))

    def flops_per_row(self, like: np.ndarray) -> float:
        return float(np.mean([len(row) for row in self.tokens_at(like)])) * flops_per_token(self.model.skeleton())

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """The untrained model's embeddings. After `fit`, only those computed before it can be had."""
        if new := [text for text in texts if text not in self._embeddings]:
            assert self._untrained
            outputs = run_student(self.student, self.hardware, self.tokens(new))
            self._embeddings |= zip(new, outputs.pooled.numpy(), strict=True)
        return np.stack([self._embeddings[text] for text in texts])

    def prepare(self, training: Examples, tuning: Examples, judged: Sequence[str]) -> None:
        """Fit the control and start from it. It can later be run on these examples and on `judged`."""
        self.embed([*training.texts, *tuning.texts, *judged])
        control = tuned_probe(self.embed(training.texts), training.targets, self.embed(tuning.texts), tuning.targets)
        self.student.start_from(control.centre, control.scale, control.weight, control.bias)
        self.control = control

    def fit(self, training: Examples, tuning: Examples, checkpoints: Path) -> History:
        settings, student, self._untrained = self.settings, self.student, False
        tokens, held_out = self.tokens(training.texts), self.tokens(tuning.texts)
        if settings.head == "dirichlet" and training.targets.disputed.any():
            self._add_dirichlet(tokens, training)

        recipe = (settings.lora, settings.training, settings.seed, settings.head, settings.dirichlet)
        targets = (*vars(training.targets).values(), *vars(tuning.targets).values())
        name = fingerprint(hub.revision(self.model.name), recipe, tokens, held_out, *targets)[:16]
        examples = (tokens, training.targets), (held_out, tuning.targets)
        return fit_student(
            student, self.hardware, *examples, settings.training, settings.seed, checkpoints / f"{name}.pt"
        )

    def learn(self, lesson: Lesson, checkpoints: Path) -> Trained:
        if lesson.prompts:
            self._read_under(max(lesson.prompts, key=lesson.prompts.__getitem__))
        training, tuning = training_examples(self.rows, lesson), examples_for(lesson.roles.tuning, self.rows, lesson)
        self._announce(lesson, training)

        if self.control is None:
            self.prepare(training, tuning, self.rows.texts_at(lesson.roles.certifying))
        assert self.control is not None
        history = self.fit(training, tuning, checkpoints)

        merge_adapters(self.student.cpu().backbone.base_model)
        return Trained(self.student, self.control, history)

    def _read_under(self, prompt: Prompt) -> None:
        if self._dialogue and isinstance(self.student, CausalStudent):
            self.tokenizer, self.student.text_starts = framed_tokenizer(self._dialogue, prompt)
            self._embeddings = {}

    def _add_dirichlet(self, tokens: list[list[int]], training: Examples) -> None:
        disputed = np.flatnonzero(training.targets.disputed)
        sample = disputed[:: -(-len(disputed) // WARM_UP_ROWS)]
        scores = run_student(self.student, self.hardware, [tokens[row] for row in sample]).logits

        width = self.student.classes.in_features
        head = dirichlet_head(self.settings.dirichlet, width)
        head.warm_up(scores, width, training.targets[sample])
        self.student.head = head.to(self.hardware.device)

    def _announce(self, lesson: Lesson, training: Examples) -> None:
        roles, further = lesson.roles, len(lesson.further_texts)
        notice(
            f"Training {self.model.name} on {counted(len(roles.training), 'row')}"
            f"{f' and {further:,} further texts' if further else ''};"
            f" {len(roles.tuning):,} more rows tune it and {len(roles.certifying):,} certify it."
        )
        if cut := tokenize(self.tokenizer, training.texts)[1]:
            notice(f"The student reads the first {token_limit(self.tokenizer)} tokens of {counted(cut, 'long text')}.")
        taught = set(training.targets.mean.argmax(1))
        if unseen := [label for index, label in enumerate(self.rows.labels.values) if index not in taught]:
            warn(f"No training row has the label {', '.join(unseen[:10])}, so it cannot be learned. Add such rows.")
