"""Faster passes on a CPU through a model's frozen float32 layers. The unchanged model is the reference.

torch sends float32 products to MKL, which lays the weights out again at every call and is slow on AMD processors, and
autocast converts frozen weights again at every call. oneDNN, with the weights converted and laid out once, took 0.7 of
the time there. The cost is a second copy of those weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import torch

TYPICAL_ROWS = 512


class _PackedLinear:
    def __init__(self, layer: torch.nn.Linear, dtype: torch.dtype) -> None:
        self.weight, self.dtype = layer.weight.detach(), dtype
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)

    @cached_property
    def packed(self) -> torch.Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.to(self.dtype), TYPICAL_ROWS)

    @cached_property
    def packed_transpose(self) -> torch.Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.T.contiguous().to(self.dtype), TYPICAL_ROWS)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return _Product.apply(inputs.to(self.dtype), self, True)


class _Product(torch.autograd.Function):
    """With the rules that backpropagation and a batch of Jacobian-vector products need."""

    @staticmethod
    def forward(inputs: torch.Tensor, layer: _PackedLinear, biased: bool) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, layer.packed, layer.bias if biased else None, "none", [], "")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.layer = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        transpose = ctx.layer.packed_transpose
        return torch.ops.mkldnn._linear_pointwise(gradient, transpose, None, "none", [], ""), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> torch.Tensor:
        return _Product.apply(tangents[0], ctx.layer, False)

    @staticmethod
    def vmap(info: Any, dimensions: Any, *arguments: Any) -> tuple[torch.Tensor, int]:
        return _Product.apply(arguments[0].movedim(dimensions[0], 0), *arguments[1:]), 0


def accelerate(model: torch.nn.Module, dtype: torch.dtype) -> list[torch.nn.Module]:
    """Speed up the frozen float32 layers that are on the CPU, with products in `dtype`. Gives the changed modules."""
    changed: list[torch.nn.Module] = []
    for module in model.modules():
        if type(module).__name__ == "NewGELUActivation":  # The same formula, in one pass over memory and not eight.
            module.forward = partial(torch.nn.functional.gelu, approximate="tanh")
            changed.append(module)
        elif type(module).__module__.endswith("deberta_v2") and getattr(module, "pos_ebd_size", 0) > 0:
            module.forward = partial(_attend_within_length, module)
            changed.append(module)
        elif type(module) is torch.nn.Linear and _packs(module):
            module.forward = _PackedLinear(module, dtype)  # type: ignore[method-assign,assignment]
            changed.append(module)
    return changed


@contextmanager
def accelerated(model: torch.nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """`accelerate` for a while, after which the weights may change and the model may be exported."""
    changed = accelerate(model, dtype)
    try:
        yield
    finally:
        for module in changed:
            del module.forward


def _attend_within_length(attention: Any, states: torch.Tensor, *arguments: Any, **options: Any) -> Any:
    """DeBERTa scores every token against all 512 relative positions, of which a text of n tokens can use only 2n."""
    span = attention.pos_ebd_size
    needed = min(span, states.shape[1])
    options["rel_embeddings"] = options["rel_embeddings"][span - needed : span + needed]
    attention.pos_ebd_size = needed
    try:
        return type(attention).forward(attention, states, *arguments, **options)
    finally:
        attention.pos_ebd_size = span


def _packs(layer: torch.nn.Linear) -> bool:
    frozen = not any(weight.requires_grad for weight in layer.parameters())
    supported = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return frozen and supported and layer.weight.is_cpu and layer.weight.dtype == torch.float32
