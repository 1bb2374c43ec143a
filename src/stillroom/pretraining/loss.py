"""The weighted next-token loss. The reference takes the model's own logits; the fast path never holds them all."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import cross_entropy

from stillroom.core.progress import notice
from stillroom.modeling.devices import Hardware
from stillroom.modeling.pretrained import sample_tokens
from stillroom.pretraining.accumulation import StepMatrix
from stillroom.pretraining.batches import Batch
from stillroom.pretraining.isolation import agree

# Logits held at once, and those among them turned into float32 at once. On a CPU the latter stay in its cache.
CPU_CHUNK, CPU_BLOCK, GPU_CHUNK = 1 << 25, 1 << 18, 1 << 28
ENTRIES = 4096  # Of the vocabulary.


@dataclass(frozen=True)
class _Finish:
    """What an architecture does to its output layer's result."""

    scale: float
    cap: float | None

    def __call__(self, logits: torch.Tensor) -> torch.Tensor:
        logits = logits if self.scale == 1 else logits * self.scale
        return logits if self.cap is None else self.cap * (logits / self.cap).tanh()

    def pull_back(self, gradient: torch.Tensor, finished: torch.Tensor) -> torch.Tensor:
        return gradient if self.cap is None else gradient.mul_(1 - (finished / self.cap).square())


class Loss(torch.nn.Module):
    """A causal model as a function from a batch to its loss, and to the nats of the targets that have weight."""

    def __init__(self, model: Any, hardware: Hardware) -> None:
        super().__init__()
        self.model, self.hardware, config = model, hardware, model.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self.finish = _Finish(scale, getattr(config, "final_logit_softcapping", None))
        self.chunked = self._reproduces_logits()
        if not self.chunked:
            notice("This model's logits are no plain product of its last layer, so a micro-batch's are held whole.")

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        counted = np.flatnonzero(batch.weights)
        targets, weights = (self._tensor(part.ravel()[counted]) for part in (batch.targets, batch.weights))
        inputs: dict[str, Any] = {"input_ids": self._tensor(batch.inputs), "use_cache": False}
        if batch.positions is not None:
            inputs["position_ids"] = self._tensor(batch.positions)

        with self.hardware.autocast():
            outputs = self.model.base_model(**inputs)[0] if self.chunked else self.model(**inputs).logits
        outputs = outputs.flatten(0, 1)[self._tensor(counted)]
        if not self.chunked:
            nats = cross_entropy(outputs.float(), targets, reduction="none")
            return nats @ weights, nats.detach()

        head, hidden = self.model.get_output_embeddings(), outputs.to(self.hardware.dtype)
        stepped = head.forward if isinstance(head.forward, StepMatrix) else None
        return _ChunkedLoss.apply(
            hidden, head.weight, head.bias, targets, weights, self.finish, torch.is_grad_enabled(), stepped
        )

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values, device=self.hardware.device)

    @torch.no_grad()
    def _reproduces_logits(self) -> bool:
        head, inputs = (
            self.model.get_output_embeddings(),
            {"input_ids": sample_tokens(self.model, 4), "use_cache": False},
        )
        if type(head) is not torch.nn.Linear or self.model.base_model is self.model:
            return False
        hidden = self.model.base_model(**inputs)[0]
        return hidden.shape[-1] == head.in_features and agree(self.finish(head(hidden)), self.model(**inputs).logits)


class _ChunkedLoss(torch.autograd.Function):
    """Each chunk's logits are overwritten by their gradient, which is used at once. So nothing is computed twice.

    With `stepped`, the matrix's gradient is added up in the forward pass, so the loss must not be scaled afterwards.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: torch.Tensor,
        matrix: torch.Tensor,
        bias: torch.Tensor | None,
        targets: torch.Tensor,
        weights: torch.Tensor,
        finish: _Finish,
        training: bool,
        stepped: StepMatrix | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        chunk, block = (CPU_CHUNK, CPU_BLOCK) if hidden.is_cpu else (GPU_CHUNK, GPU_CHUNK)
        chunks, block = max(1, -(-len(hidden) * len(matrix) // chunk)), max(1, block // len(matrix))
        low = stepped.rounded if stepped else matrix.to(hidden.dtype)
        nats = weights.new_empty(len(weights))
        to_hidden = torch.empty_like(hidden)
        to_matrix = None
        if training and ctx.needs_input_grad[1]:
            to_matrix = stepped.total if stepped else torch.zeros_like(matrix)
        to_bias = torch.zeros_like(matrix[:, 0]) if training and ctx.needs_input_grad[2] else None

        parts = (tensor.tensor_split(chunks) for tensor in (hidden, to_hidden, targets, weights, nats))
        for part, to_part, *by_token in zip(*parts, strict=True):
            logits = torch.mm(part, low.T, out=_uninitialised(len(part), len(low), like=part))
            if bias is not None:
                logits += bias
            for raw, target, weight, out in zip(*(each.split(block) for each in (logits, *by_token)), strict=True):
                finished, target = finish(raw.float()), target[:, None]
                log_probs = finished.log_softmax(1)
                out.copy_(-log_probs.gather(1, target)[:, 0])
                if training:
                    gradient = log_probs.exp_().scatter_(1, target, -1.0, reduce="add")
                    torch.mul(finish.pull_back(gradient, finished), finish.scale * weight[:, None], out=raw)
            if training:
                torch.mm(logits, low, out=to_part)
            if to_matrix is not None:  # In slices, which spares a second tensor of the matrix's size.
                for total, columns in zip(to_matrix.split(ENTRIES), logits.split(ENTRIES, 1), strict=True):
                    total += columns.T @ part
            if to_bias is not None:
                to_bias += logits.sum(0)

        ctx.gradients = to_hidden, None if stepped else to_matrix, to_bias
        ctx.mark_non_differentiable(nats)
        return nats @ weights, nats

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, incoming: torch.Tensor, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if part is None else part.mul_(incoming) for part in gradients), None, None, None, None, None


def _uninitialised(rows: int, columns: int, like: torch.Tensor) -> torch.Tensor:
    """NumPy asks Linux for huge pages, which spares most of the page faults of a large tensor."""
    if not like.is_cpu:
        return like.new_empty(rows, columns)
    return torch.from_numpy(np.empty((rows, columns), f"i{like.element_size()}")).view(like.dtype)
