"""A pretrained encoder with LoRA, mean pooling, and a softmax or Dirichlet head."""

from typing import Any, NamedTuple

import numpy as np
import torch

from stillroom.modeling.lora import add_adapters

LOG_PRECISION_RANGE = (-2.0, 9.0)
FROZEN_SHARE = 0.5


class Outputs(NamedTuple):
    logits: torch.Tensor
    general: torch.Tensor
    """The text as the frozen blocks see it. Training cannot bend this view, so it shows a change of domain."""
    specific: torch.Tensor
    """The text as the last block but one sees it, which shows a near miss. The last keeps little but the label."""
    pooled: torch.Tensor
    log_precision: torch.Tensor | None = None


class EncoderStudent(torch.nn.Module):
    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, backbone: Any, classes: int, rank: int) -> None:
        super().__init__()
        width = backbone.config.hidden_size
        self.frozen_blocks = int(FROZEN_SHARE * backbone.config.num_hidden_layers)
        self.backbone = backbone
        add_adapters(backbone, rank, self.frozen_blocks)

        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))
        self.classes = torch.nn.Linear(width, classes)
        self.precision: torch.nn.Linear | None = torch.nn.Linear(width + 1, 1)  # None makes it a softmax head.

    def start_from(self, centre: np.ndarray, scale: float, weight: np.ndarray, bias: np.ndarray) -> None:
        """Begin as a logistic regression on the frozen encoder, so that the first gradients are worth following."""
        state = {"centre": centre, "scale": scale, "classes.weight": weight, "classes.bias": bias}
        self.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()}, strict=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Outputs:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if getattr(self.backbone.config, "rope_parameters", None):
            # ONNX's rotary operator wants angles for every row, where transformers would make one set for the batch.
            inputs["position_ids"] = torch.ones_like(input_ids).cumsum(1) - 1
        states = self.backbone(**inputs, output_hidden_states=True)
        views = states.hidden_states[self.frozen_blocks], states.hidden_states[-2], states.last_hidden_state

        with torch.autocast(input_ids.device.type, enabled=False):
            shares = (attention_mask / attention_mask.sum(1, keepdim=True))[:, None, :]
            general, specific, pooled = ((shares @ view.float())[:, 0] for view in views)
            features = (pooled - self.centre) / self.scale
            logits = self.classes(features)
            return Outputs(logits, general, specific, pooled, self._log_precision(features, logits))

    def _log_precision(self, features: torch.Tensor, logits: torch.Tensor) -> torch.Tensor | None:
        if self.precision is None:
            return None
        # Members disagree most near a boundary, which no linear function of the features can express.
        doubt = 1 - logits.detach().softmax(1).square().sum(1, keepdim=True)
        low, high = LOG_PRECISION_RANGE
        return low + (high - low) * self.precision(torch.cat([features, 20 * doubt], 1))[:, 0].sigmoid()
