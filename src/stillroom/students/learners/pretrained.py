"""A pretrained student: an encoder or a causal model, fine-tuned with LoRA. Its control is its own frozen self."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.tokens import limited
from stillroom.distillation.lesson import Examples, Lesson
from stillroom.distillation.rows import Rows
from stillroom.distillation.settings import ENCODER, DistillSettings
from stillroom.llm.wording import Prompt
from stillroom.modeling.devices import Hardware
from stillroom.modeling.dialogue import Dialogue
from stillroom.modeling.lora import merge_adapters
from stillroom.modeling.pretrained import Pretrained, flops_per_token
from stillroom.modeling.rounding import suited
from stillroom.modeling.training import History
from stillroom.students.export.network import save_weights
from stillroom.students.fitting import run_student
from stillroom.students.framing import framed_tokenizer, label_tokens
from stillroom.students.learners.base import Learner, Trained
from stillroom.students.networks import AdaptedStudent, CausalStudent, EncoderStudent, Logits

# The share of the blocks that get no adapters. A model that has only ever predicted words has more to learn than one
# trained to embed sentences.
FROZEN_IN_EMBEDDERS, FROZEN_IN_LANGUAGE_MODELS = 0.5, 0.2
BACKWARD_COST = 1.4  # Of a forward pass through the adapted blocks.
MAX_TOKENS = 256


class PretrainedLearner(Learner):
    student: AdaptedStudent

    def __init__(self, name: str, rows: Rows, settings: DistillSettings, hardware: Hardware) -> None:
        super().__init__(name, rows, settings, hardware)
        self.model = Pretrained.open(name, settings.trust_remote_code)
        self.frozen_share = FROZEN_IN_LANGUAGE_MODELS if self.model.predicts_words else FROZEN_IN_EMBEDDERS
        self.step_cost = 1 + BACKWARD_COST * (1 - self.frozen_share)
        self._embeddings: dict[str, np.ndarray] = {}
        self._untrained = True

        self._dialogue: Dialogue | None = None
        max_tokens = settings.training.max_tokens or MAX_TOKENS
        if self.model.kind == "seq2seq":
            raise StillroomError(
                f"{name} is a sequence-to-sequence model, which can answer prompts but cannot be fine-tuned here."
                f" Choose an encoder such as {ENCODER}, or a causal model."
            )
        if self.model.kind == "causal":
            self._dialogue = Dialogue(self.model, rows.labels.names, (), max_tokens)
            self.tokenizer, self._text_starts = framed_tokenizer(self._dialogue, rows.prompts(settings)[0])
        else:
            # RoBERTa's family spends two positions on padding.
            positions = getattr(self.model.config, "max_position_embeddings", self.model.context + 2)
            longest = min(max_tokens, self.model.context, positions - 2)
            self.tokenizer = limited(self.model.tokenizer.backend_tokenizer, longest)

    def twin(self) -> "PretrainedLearner":
        other = PretrainedLearner(self.name, self.rows, self.settings, self.hardware)
        other._embeddings = self._embeddings
        return other

    def replica(self) -> Callable[[], Logits]:
        """Builds the student as it is now, on any machine. A transformers model that has run cannot be pickled."""
        opened, around, state = self.model.opener(), self._around(), self.student.trained_state()

        def built() -> Logits:
            student = around(opened().load())
            student.load_state_dict(state, strict=False)
            return Logits(student).eval()

        return built

    def flops_per_row(self, like: np.ndarray) -> float:
        return float(np.mean([len(row) for row in self.tokens_at(like)])) * flops_per_token(self.model.skeleton())

    def reading_passes(self, embedded: int, shipped: int) -> float:
        return embedded + shipped

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """The untrained model's embeddings. After `fit`, only those computed before it can be had."""
        if new := [text for text in texts if text not in self._embeddings]:
            assert self._untrained
            outputs = run_student(self.student, self.hardware, self.tokens(new))
            self._embeddings |= zip(new, outputs.pooled.numpy(), strict=True)
        return np.stack([self._embeddings[text] for text in texts])

    def prepare(self, training: Examples, tuning: Examples, judged: Sequence[str]) -> None:
        """The student also starts from the control."""
        self.embed([*training.texts, *tuning.texts, *judged])
        super().prepare(training, tuning, judged)
        assert self.control is not None
        self.student.start_from(self.control.centre, self.control.scale, self.control.weight, self.control.bias)

    def fit(self, training: Examples, tuning: Examples, checkpoints: Path) -> History:
        self._untrained = False
        return super().fit(training, tuning, checkpoints)

    def learn(self, lesson: Lesson, checkpoints: Path) -> Trained:
        if lesson.prompts:
            self._read_under(max(lesson.prompts, key=lesson.prompts.__getitem__))
        trained = super().learn(lesson, checkpoints)
        merge_adapters(trained.student.backbone.base_model)
        return trained

    def save(self, folder: Path) -> None:
        save_weights(self.student, folder)
        self.model.tokenizer.save_pretrained(folder)

    def _untrained_student(self) -> AdaptedStudent:
        self.hardware = suited(self.hardware, self.model)  # Not before now, since a plan fetches no weights.
        return self._around()(self.model.load())

    def _around(self) -> Callable[[Any], AdaptedStudent]:
        """Makes a student of a backbone."""
        shape: dict[str, Any] = {"rank": self.settings.lora.rank, "frozen_share": self.frozen_share}
        if self._dialogue:
            tokens = label_tokens(self._dialogue.continuations)
            return partial(CausalStudent, label_tokens=tokens, text_starts=self._text_starts, **shape)
        return partial(EncoderStudent, classes=len(self.rows.labels), **shape)

    def _origin(self) -> object:
        return hub.revision(self.name), self.settings.lora

    def _read_under(self, prompt: Prompt) -> None:
        if self._dialogue and isinstance(self.student, CausalStudent):
            self.tokenizer, self.student.text_starts = framed_tokenizer(self._dialogue, prompt)
            self._embeddings = {}
