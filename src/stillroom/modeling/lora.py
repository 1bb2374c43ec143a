"""Low-rank adapters, put into a model in place and folded back into its weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from transformers.pytorch_utils import Conv1D


def blocks(model: torch.nn.Module) -> list[torch.nn.Module]:
    """There are none in a model whose blocks share their weights, such as ALBERT."""
    depth = model.config.get_text_config().num_hidden_layers  # type: ignore[union-attr,operator]
    stacks = [part for part in model.modules() if isinstance(part, torch.nn.ModuleList) and len(part) == depth]
    return list(stacks[0]) if stacks else []


def add_adapters(model: torch.nn.Module, rank: int, frozen_blocks: int) -> None:
    """Freeze `model`, and adapt every linear layer of its blocks but the first `frozen_blocks`."""
    stack = blocks(model)
    adapted = {part for block in (stack[frozen_blocks:] if stack else [model]) for part in block.modules()}
    layers = {
        name: part
        for name, part in model.named_modules()
        if part in adapted and isinstance(part, torch.nn.Linear | Conv1D) and _adaptable(model, name)
    }
    transposed = any(isinstance(part, Conv1D) for part in layers.values())  # GPT-2's name for a linear layer.

    model.requires_grad_(False)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=list(layers), fan_in_fan_out=transposed)
    inject_adapter_in_model(config, model)


def _adaptable(model: torch.nn.Module, name: str) -> bool:
    """A router may return more than its product, and Mamba's kernels read the weights of its output directly."""
    parent, _, own = name.rpartition(".")
    return own != "router" and not (own == "out_proj" and hasattr(model.get_submodule(parent), "conv1d"))


@contextmanager
def without_adapters(model: torch.nn.Module) -> Iterator[None]:
    """Skip the adapters for a while. Untrained ones add nothing, and cost a tenth of a small encoder's time."""
    layers = [layer for layer in model.modules() if isinstance(layer, LoraLayer)]
    for layer in layers:
        vars(layer)["forward"] = layer.get_base_layer()
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def merge_adapters(model: torch.nn.Module) -> None:
    """Leave a plain model that computes what the adapted one did."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            model.set_submodule(name, layer.get_base_layer())
    del model.peft_config
