"""The students: a pretrained encoder or causal model with LoRA, a score for each label, and a head."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from stillroom.data.targets import Targets
from stillroom.modeling.lora import add_adapters
from stillroom.modeling.pooling import Pooling, after, mean
from stillroom.students.heads import Head


class Outputs(NamedTuple):
    logits: torch.Tensor
    general: torch.Tensor
    """The text as the frozen blocks see it. Training cannot bend this view, so it shows a change of domain."""
    specific: torch.Tensor
    """The text as the last block but one sees it, which shows a near miss. The last keeps little but the label."""
    pooled: torch.Tensor
    log_precision: torch.Tensor | None = None


class Student(torch.nn.Module):
    backbone: Any
    head: Head
    tokens_at_once: int | None = None
    """A batch with more tokens than this is run in parts."""

    def traceable(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Outputs:
        """This is the part of `forward` that the export traces."""
        return self(input_ids, attention_mask)

    @property
    def pad_id(self) -> int:
        return 0

    def loss(
        self, input_ids: torch.Tensor, mask: torch.Tensor, targets: Targets, step: int, batch: Targets | None = None
    ) -> torch.Tensor:
        """If these rows are only a part of a step's batch, `batch` has the targets of all of it."""
        outputs = self(input_ids, mask)
        return self.head.loss(outputs.logits, outputs.log_precision, targets, batch)


class AdaptedStudent(Student):
    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, backbone: Any, classes: torch.nn.Linear, rank: int, frozen_share: float) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_(False)
        self.classes = classes
        self.head = Head()
        self.frozen_blocks = int(frozen_share * backbone.config.get_text_config().num_hidden_layers)
        add_adapters(backbone.base_model, rank, self.frozen_blocks)

        self.register_buffer("centre", torch.zeros(classes.in_features))
        self.register_buffer("scale", torch.ones(()))

    @property
    def pad_id(self) -> int:
        return getattr(self.backbone.config.get_text_config(), "pad_token_id", None) or 0

    def start_from(self, centre: np.ndarray, scale: float, weight: np.ndarray, bias: np.ndarray) -> None:
        """Take what serves from a logistic regression on the frozen model's `pooled`."""
        self._load(centre=centre, scale=scale)

    def trained_state(self) -> dict[str, torch.Tensor]:
        """All that the pretrained model does not supply."""
        frozen = {name for name, weight in self.named_parameters(remove_duplicate=False) if not weight.requires_grad}
        return {name: value.cpu() for name, value in self.state_dict().items() if name not in frozen}

    def _load(self, **state: Any) -> None:
        self.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()}, strict=False)

    def _states(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, exits: Sequence[int] = (), **more: Any
    ) -> list[torch.Tensor]:
        """Every token's general, specific and last view, and then its state after each of the blocks `exits`."""
        if getattr(self.backbone.config.get_text_config(), "rope_parameters", None):
            # ONNX's rotary operator wants angles for every row, where transformers would make one set for the batch.
            more["position_ids"] = torch.ones_like(input_ids).cumsum(1) - 1
        if self.backbone.config.model_type == "xlnet":
            attention_mask = attention_mask.float()  # The exporter fails where XLNet subtracts integers from 1.0.
        model = self.backbone.base_model
        states = model(input_ids=input_ids, attention_mask=attention_mask, output_hidden_states=True, **more)
        views = [states.hidden_states[self.frozen_blocks], states.hidden_states[-2], states.last_hidden_state]
        return [*views, *(states.hidden_states[block] for block in exits)]


class EncoderStudent(AdaptedStudent):
    """Reads a linear layer on the pooled tokens, which are their mean unless the model has a pooling of its own."""

    def __init__(
        self,
        backbone: Any,
        classes: int,
        rank: int,
        frozen_share: float,
        pooling: Pooling | None = None,
        prompt_tokens: int = 0,
        left_to_right: bool = False,
    ) -> None:
        """If the tokenizer puts a prompt before the text, `prompt_tokens` counts all the tokens up to its end."""
        pooling = pooling or Pooling()
        width = len(pooling.modes) * backbone.config.get_text_config().hidden_size
        super().__init__(backbone, torch.nn.Linear(width, classes), rank, frozen_share)
        self.pooling = pooling
        self.prompt_tokens = prompt_tokens

        # The views leave out a prompt, which is the same in every row, and a causal model's very large first token.
        self.unviewed_tokens = max(prompt_tokens, int(left_to_right))
        keeps_cache = "use_cache" in inspect.signature(backbone.base_model.forward).parameters
        self.options = {"use_cache": False} if keeps_cache else {}

    def start_from(self, centre: np.ndarray, scale: float, weight: np.ndarray, bias: np.ndarray) -> None:
        """Begin as that regression, so that the first gradients are worth following."""
        self._load(centre=centre, scale=scale, **{"classes.weight": weight, "classes.bias": bias})

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Outputs:
        return self.with_exits(input_ids, attention_mask, ())[0]

    def with_exits(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, exits: Sequence[int]
    ) -> tuple[Outputs, list[torch.Tensor], list[torch.Tensor]]:
        """Also give the tokens' states after each of the blocks `exits`, and the mean of each of those."""
        general, specific, last, *states = self._states(input_ids, attention_mask, exits, **self.options)
        with torch.autocast(input_ids.device.type, enabled=False):
            viewed = after(attention_mask, self.unviewed_tokens)
            pooled = self.pooling(last, attention_mask, self.prompt_tokens)
            features = (pooled - self.centre) / self.scale
            logits, log_precision = self.head(self.classes(features), features)
            outputs = Outputs(logits, mean(general, viewed), mean(specific, viewed), pooled, log_precision)
            return outputs, states, [mean(state, attention_mask) for state in states]


class CausalStudent(AdaptedStudent):
    """Reads the logits of one token a label, at the end of a prompt that the tokenizer puts around the text.

    Only those rows of the output layer are computed. They stay frozen, and a learned bias corrects the model's leaning.
    """

    def __init__(
        self, backbone: Any, label_tokens: Sequence[int], text_starts: int, rank: int, frozen_share: float
    ) -> None:
        rows = backbone.get_output_embeddings().weight[list(label_tokens)].detach()
        super().__init__(backbone, torch.nn.Linear(*rows.T.shape), rank, frozen_share)
        self._load(**{"classes.weight": rows, "classes.bias": torch.zeros(len(rows))})
        self.classes.weight.requires_grad_(False)
        self.text_starts = text_starts

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Outputs:
        *views, last = self._states(input_ids, attention_mask, use_cache=False)
        with torch.autocast(input_ids.device.type, enabled=False):
            # What precedes the text is the same in every row, and its first token is so large as to drown the rest.
            counts = attention_mask.cumsum(1)
            length = attention_mask.sum(1, keepdim=True)
            general, specific = (mean(view, attention_mask * (counts > self.text_starts)) for view in views)
            pooled = mean(last, attention_mask * (counts == length))
            logits, log_precision = self.head(self.classes(pooled), (pooled - self.centre) / self.scale)
            return Outputs(logits, general, specific, pooled, log_precision)


class Logits(torch.nn.Module):
    """A student as a plain classifier."""

    def __init__(self, student: Student) -> None:
        super().__init__()
        self.student = student

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.student(input_ids, attention_mask).logits
