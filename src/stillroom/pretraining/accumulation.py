"""Trained linear layers that round their weights once a step. Autocast with autograd is the reference.

For each micro-batch, autocast rounds every matrix again, and autograd widens its gradient into fresh memory before it
adds it up. On a CPU that is a fifth of a step. Here the rounded matrix and the gradient keep their memory for the run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.function import once_differentiable


class StepMatrix:
    """It takes the place of a layer's `forward`, during a step."""

    def __init__(self, layer: torch.nn.Linear, dtype: torch.dtype) -> None:
        self.layer = layer
        self.rounded = torch.empty_like(layer.weight, dtype=dtype)
        self._total = torch.empty_like(layer.weight)

    @property
    def total(self) -> torch.Tensor:
        """The matrix's gradient, to add to."""
        weight = self.layer.weight
        if weight.grad is None:
            weight.grad = self._total.zero_()
        elif weight.grad.is_sparse:  # A table that is tied to the matrix came first.
            weight.grad = self._total.zero_().add_(weight.grad)
        return weight.grad

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return _Product.apply(inputs.to(self.rounded.dtype), self.layer.weight, self.layer.bias, self)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, matrix: StepMatrix
    ) -> torch.Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(inputs)
        return torch.nn.functional.linear(inputs, matrix.rounded, None if bias is None else bias.to(inputs.dtype))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (inputs,) = ctx.saved_tensors
        by_token = gradient.reshape(-1, gradient.shape[-1])
        ctx.matrix.total.add_(by_token.T @ inputs.reshape(len(by_token), -1))
        to_bias = by_token.sum(0, dtype=torch.float32) if ctx.needs_input_grad[2] else None
        return gradient @ ctx.matrix.rounded, None, to_bias, None


def step_matrices(model: torch.nn.Module, dtype: torch.dtype) -> list[StepMatrix]:
    """They serve one process only. With several, each gradient must pass through autograd to be exchanged."""
    layers = (part for part in model.modules() if type(part) is torch.nn.Linear)
    return [StepMatrix(layer, dtype) for layer in layers if layer.weight.requires_grad]


@contextmanager
def one_step(matrices: list[StepMatrix]) -> Iterator[None]:
    """Within this, the weights must not change."""
    for matrix in matrices:
        matrix.rounded.copy_(matrix.layer.weight.detach())
        matrix.layer.forward = matrix  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        for matrix in matrices:
            del matrix.layer.forward
