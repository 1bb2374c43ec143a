"""The student's side of a run: its tokens, its frozen embeddings, and its training."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tokens import limited, tokenize
from stillroom.distillation.probe import Probe, tuned_probe
from stillroom.distillation.roles import Roles
from stillroom.distillation.rows import Rows
from stillroom.distillation.settings import DistillSettings
from stillroom.distillation.students.encoder import EncoderStudent
from stillroom.distillation.students.fitting import fit_student, run_student
from stillroom.distillation.teaching import Lesson, targets_for
from stillroom.modeling.devices import Hardware
from stillroom.modeling.lora import merge_adapters
from stillroom.modeling.pretrained import Pretrained
from stillroom.modeling.training import History


@dataclass(frozen=True)
class Trained:
    student: EncoderStudent
    """On the CPU, with its adapters merged."""
    control: Probe
    history: History


class Learner:
    def __init__(self, rows: Rows, settings: DistillSettings, hardware: Hardware) -> None:
        self.rows, self.settings, self.hardware = rows, settings, hardware
        self.model = Pretrained.open(settings.student, settings.trust_remote_code)
        if self.model.kind == "seq2seq" or self.model.kind == "causal":
            raise StillroomError(
                f"{settings.student} generates text, and a student must be an encoder. Give --student one such as"
                f" {DistillSettings.student}."
            )
        # RoBERTa's family spends two positions on padding.
        positions = getattr(self.model.config, "max_position_embeddings", self.model.context + 2)
        self.max_tokens = min(settings.training.max_tokens, self.model.context, positions - 2)
        self.tokenizer = limited(self.model.tokenizer.backend_tokenizer, self.max_tokens)
        self.pad_id = self.model.config.pad_token_id or 0
        self._embeddings: dict[int, np.ndarray] = {}

    @cached_property
    def student(self) -> EncoderStudent:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            student = EncoderStudent(self.model.load(), len(self.rows.labels), self.settings.lora.rank)
        return student.to(self.hardware.device)

    def tokens(self, which: np.ndarray) -> list[list[int]]:
        return tokenize(self.tokenizer, self.rows.texts_at(which))[0]

    def embed(self, which: np.ndarray) -> np.ndarray:
        """The untrained encoder's embeddings. After `learn`, only those computed before it can be had."""
        if len(new := np.setdiff1d(which, list(self._embeddings))):
            outputs = run_student(self.student, self.hardware, self.tokens(new))
            self._embeddings |= zip(new.tolist(), outputs.pooled.numpy(), strict=True)
        return np.stack([self._embeddings[row] for row in which])

    def learn(self, lesson: Lesson, roles: Roles, checkpoints: Path) -> Trained:
        settings, student = self.settings, self.student
        training, tuning = (targets_for(which, self.rows, lesson) for which in (roles.training, roles.tuning))
        tokens, cut = tokenize(self.tokenizer, self.rows.texts_at(roles.training))
        self._announce(roles, training.mean, cut)

        self.embed(np.r_[roles.training, roles.tuning, roles.certifying])
        control = tuned_probe(self.embed(roles.training), training, self.embed(roles.tuning), tuning)
        student.start_from(control.centre, control.scale, control.weight, control.bias)
        if settings.head == "softmax" or not np.isfinite(training.epistemic).any():
            student.precision = None

        held_out = self.tokens(roles.tuning)
        recipe = (hub.revision(settings.student), settings.lora, settings.training, settings.seed, settings.head)
        name = fingerprint(recipe, tokens, held_out, *vars(training).values(), *vars(tuning).values())[:16]
        history = fit_student(
            student,
            self.hardware,
            (tokens, training),
            (held_out, tuning),
            settings.training,
            settings.seed,
            checkpoints / f"{name}.pt",
        )

        merge_adapters(student.cpu().backbone)
        return Trained(student, control, history)

    def _announce(self, roles: Roles, means: np.ndarray, cut: int) -> None:
        notice(
            f"Training {self.settings.student} on {counted(len(roles.training), 'row')};"
            f" {len(roles.tuning):,} more tune it and {len(roles.certifying):,} certify it."
        )
        if cut:
            notice(f"The student reads the first {self.max_tokens} tokens of {counted(cut, 'long text')}.")
        taught = set(means.argmax(1))
        if unseen := [label for index, label in enumerate(self.rows.labels.values) if index not in taught]:
            warn(f"No training row has the label {', '.join(unseen[:10])}, so it cannot be learned. Add such rows.")
