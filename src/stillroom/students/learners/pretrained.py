"""A pretrained student: an encoder or a causal model, fine-tuned with LoRA. Its control is its own frozen self."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.progress import notice
from stillroom.core.tokens import limited, token_limit, tokenize
from stillroom.data.supervision import Supervision
from stillroom.data.targets import Examples
from stillroom.data.task import Task
from stillroom.inference.policy import WHOLE_MODEL
from stillroom.llm.wording import Prompt
from stillroom.modeling.devices import Hardware
from stillroom.modeling.dialogue import Dialogue
from stillroom.modeling.frozen import FrozenStates
from stillroom.modeling.lora import merge_adapters, without_adapters
from stillroom.modeling.pretrained import Pretrained, flops_per_token
from stillroom.modeling.rounding import suited
from stillroom.modeling.training import History
from stillroom.students.export.network import LARGEST_SINGLE_FILE, export_network, save_weights
from stillroom.students.export.segments import separates, state_name
from stillroom.students.export.trial import try_export
from stillroom.students.fitting import run_student, schedule_for
from stillroom.students.framing import encoder_tokenizer, frame_lengths, framed_tokenizer, label_tokens
from stillroom.students.learners.base import TRIAL_TEXTS, Exported, Layout, Learner, Trained
from stillroom.students.networks import AdaptedStudent, CausalStudent, EncoderStudent, Logits
from stillroom.students.settings import ENCODER, Recipe, TrainingSettings
from stillroom.students.windows import MOST_TOKENS, Framing, WindowedStudent

# The share of the blocks that get no adapters. A model that has only ever predicted words has more to learn than one
# trained to embed sentences.
FROZEN_IN_EMBEDDERS = 0.5
FROZEN_IN_LANGUAGE_MODELS = 0.2
BACKWARD_COST = 1.4  # Of a forward pass through the adapted blocks.
MAX_TOKENS = 256
SAMPLED_TEXTS = 1000
MANY_CUT = 0.1
EXIT_DEPTHS = (0.25, 0.5, 0.75)


class PretrainedLearner(Learner):
    student: AdaptedStudent

    def __init__(self, model: Pretrained, task: Task, recipe: Recipe, hardware: Hardware, prompt: Prompt) -> None:
        """A causal model reads each text inside `prompt`, unless a teacher's prompts show a better one."""
        super().__init__(model.name, task, recipe, hardware)
        self.model = model = model.as_student()
        self.frozen_share = FROZEN_IN_LANGUAGE_MODELS if model.predicts_words else FROZEN_IN_EMBEDDERS
        self.step_cost = 1 + BACKWARD_COST * (1 - self.frozen_share)
        self.stage_costs = {WHOLE_MODEL: 1.0}
        self.gets_cheap_stages = model.kind == "encoder"
        self.will_train = True
        """One that only embeds keeps no states of its frozen blocks."""
        self.most_rows_seen: float | None = None
        """Training ends after this many rows, unless the user set the epochs."""
        self._embeddings: dict[str, np.ndarray] = {}
        self._untrained = True

        self._dialogue: Dialogue | None = None
        max_tokens = recipe.training.max_tokens or MAX_TOKENS
        if model.kind == "seq2seq":
            raise StillroomError(
                f"{model.name} is a sequence-to-sequence model, which can answer prompts but cannot be fine-tuned here."
                f" Choose an encoder such as {ENCODER}, or a causal model."
            )
        if model.kind == "causal":
            self._dialogue = Dialogue(model, task.labels.names, (), max_tokens)
            self.tokenizer, self._text_starts = framed_tokenizer(self._dialogue, prompt)
        else:
            self.tokenizer, self._text_starts = encoder_tokenizer(model, max_tokens)

        self._framing = None
        if recipe.whole_text:
            before, after = frame_lengths(self.tokenizer)
            self._framing = Framing(before, token_limit(self.tokenizer), after, centred=not task.labels.several)
            self.tokenizer = limited(self.tokenizer, before + MOST_TOKENS + after)

    def try_out(self, int8: bool = False) -> int:
        """The export is tried first, on a copy that is freed before the student is loaded."""
        shortest, *others = self.tokens(TRIAL_TEXTS)
        try_export(self.model, self._around(), [[shortest], others], int8, self.recipe.whole_text)
        return super().try_out()

    def untrained_copy(self) -> "PretrainedLearner":
        """Give a learner of the same model with a student of its own. The two share the frozen embeddings."""
        other = copy.copy(self)
        vars(other).pop("student", None)
        vars(other).pop("_frozen_states", None)
        other.control = None
        other._untrained = True
        return other

    def replica(self) -> Callable[[], Logits]:
        """Give a function that builds the student as it is now, on any machine.

        A transformers model that has run cannot be pickled.
        """
        opened = self.model.opener()
        around = self._around()
        state = self.student.trained_state()

        def built() -> Logits:
            student = around(opened().load())
            student.load_state_dict(state, strict=False)
            return Logits(student).eval()

        return built

    def flops_per_row(self, like: Sequence[str]) -> float:
        return float(np.mean([len(row) for row in self.tokens(like)])) * flops_per_token(self.model.skeleton())

    def training(self, rows: int) -> TrainingSettings:
        settings = self.recipe.training
        if settings.epochs or self.most_rows_seen is None:
            return settings
        if schedule_for(rows, settings).steps * settings.batch_size <= self.most_rows_seen:
            return settings
        return replace(settings, epochs=self.most_rows_seen / rows)

    def reading_passes(self, embedded: int, exported: int) -> float:
        return embedded + exported

    def cut_warnings(self, texts: Sequence[str]) -> list[str]:
        share = np.mean(tokenize(self.tokenizer, texts[:SAMPLED_TEXTS])[1])
        if share < MANY_CUT or self._framing:
            return []
        student = "" if self.model.kind == "encoder" else ", and an encoder as the student"
        return [
            f"The student reads only the first {token_limit(self.tokenizer):,} tokens of a text, and {share:.0%} of the"
            f" texts are longer. To read all of each, distil with --whole-text{student}."
        ]

    def download_bytes(self) -> int | None:
        return hub.download_bytes(self.model.pinned_name)

    def commit(self) -> str | None:
        return self.model.commit

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Once the student has trained, the model is loaded again for any text that it had not embedded."""
        if new := [text for text in texts if text not in self._embeddings]:
            frozen = self.student if self._untrained else self._seeded_student()
            recording = self._frozen_states.recorded() if self._untrained and self.will_train else nullcontext()
            with recording, without_adapters(frozen):
                outputs = run_student(frozen, self.hardware, self.tokens(new))
            self._embeddings |= zip(new, outputs.pooled.numpy(), strict=True)
        return np.stack([self._embeddings[text] for text in texts])

    def prepare(self, training: Examples, tuning: Examples) -> None:
        """The student also starts from the control."""
        super().prepare(training, tuning)
        assert self.control is not None
        self.student.start_from(self.control.centre, self.control.scale, self.control.weight, self.control.bias)

    def fit(self, training: Examples, tuning: Examples, checkpoints: Path) -> History:
        self._untrained = False
        rows = len(training.texts)
        if self.most_rows_seen is not None and self.most_rows_seen < rows and not self.recipe.training.epochs:
            notice(
                f"Its output layer is fitted to all of them, and it is fine-tuned on {self.most_rows_seen:,.0f}. For"
                " more, set --training.epochs."
            )
        with self._frozen_states.reused():
            return super().fit(training, tuning, checkpoints)

    def learn(self, supervision: Supervision, prompt: Prompt | None, checkpoints: Path) -> Trained:
        if prompt and self._dialogue and isinstance(self.student, CausalStudent):
            self.tokenizer, self.student.text_starts = framed_tokenizer(self._dialogue, prompt)
            self._embeddings = {}
        return super().learn(supervision, prompt, checkpoints)

    def export(self, folder: Path) -> Iterator[Exported]:
        """The adapters are merged into the weights, so the student trains no further."""
        notice("Writing the student as ONNX.")
        vars(self).pop("_frozen_states", None)
        merge_adapters(self.student.cpu().backbone.base_model)
        if not self.gets_cheap_stages or not isinstance(self.student, EncoderStudent):
            yield Exported(WHOLE_MODEL, export_network(self.student, self.name))
            return

        layout = _layout(self.student, self.tokens(TRIAL_TEXTS[1:2]))
        graph = export_network(self.student, self.name, layout.exits)
        if not all(separates(graph, state_name(block)) for block in layout.exits):
            layout = replace(layout, exits=())
        yield Exported(WHOLE_MODEL, graph, layout)

    def save(self, folder: Path) -> None:
        save_weights(self.student, folder)
        self.model.tokenizer.save_pretrained(folder)

    @cached_property
    def _frozen_states(self) -> FrozenStates:
        return FrozenStates(self.student.backbone.base_model, self.student.frozen_blocks)

    def _untrained_student(self) -> AdaptedStudent:
        self.hardware = suited(self.hardware, self.model)  # Not before now, since a plan fetches no weights.
        return self._around()(self.model.load())

    def _around(self) -> Callable[[Any], AdaptedStudent]:
        """Give a function that makes a student of a backbone."""
        shape: dict[str, Any] = {"rank": self.recipe.lora.rank, "frozen_share": self.frozen_share}
        if self._dialogue:
            tokens = label_tokens(self._dialogue.continuations)
            return partial(CausalStudent, label_tokens=tokens, text_starts=self._text_starts, **shape)
        return partial(
            partial(WindowedStudent, framing=self._framing) if self._framing else EncoderStudent,
            classes=len(self.task.labels),
            pooling=self.model.embedder.pooling,
            prompt_tokens=self._text_starts,
            left_to_right=self.model.left_to_right,
            **shape,
        )

    def _origin(self) -> object:
        return hub.revision(self.model.pinned_name), self.recipe.lora, self.model.embedder, self._framing


@torch.no_grad()
def _layout(student: EncoderStudent, tokens: list[list[int]]) -> Layout:
    """An encoder has no exits if its blocks do not keep a state for each token, or if one file cannot hold it.

    Nor has one that reads windows, since those are not the rows that leave.
    """
    config = student.backbone.config.get_text_config()
    depth = config.num_hidden_layers
    exits = tuple(sorted({round(share * depth) for share in EXIT_DEPTHS} - {0, depth}))

    ids = torch.tensor(tokens)
    states = student.with_exits(ids, torch.ones_like(ids), exits)[1]
    regular = all(state.shape == (*ids.shape, config.hidden_size) for state in states)
    small = sum(weight.nbytes for weight in student.parameters()) < LARGEST_SINGLE_FILE
    return Layout(
        word_table=student.backbone.get_input_embeddings().weight.detach(),
        depth=depth,
        width=config.hidden_size,
        frozen_blocks=student.frozen_blocks,
        exits=exits if regular and small and not isinstance(student, WindowedStudent) else (),
    )
