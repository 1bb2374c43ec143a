"""Reading a stream of any length, at a cost a step and with a state that do not grow."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from stillroom.elastic.memory import Memory

if TYPE_CHECKING:
    from stillroom.elastic.model import ElasticSSM

Memories = tuple[Memory, ...]


@dataclass(frozen=True)
class State:
    """All that a model keeps of the steps so far."""

    budget: int
    steps: int
    memories: Memories
    """Of each layer's inputs, and then of the last block's outputs. They hold whole patches only."""
    recent: torch.Tensor
    """The inputs of the unfinished patch, after those that begin its n-grams."""

    @property
    def windows(self) -> list[torch.Tensor]:
        """What each layer keeps of its inputs, `[rows, kept, width]`. Its size never changes."""
        return [memory.window for memory in self.memories[:-1]]

    @property
    def total(self) -> torch.Tensor:
        """The sum of the last block's outputs that are in the filters' reach."""
        return self.memories[-1].window.sum(1)

    def at(self, budget: int) -> "State":
        if budget == self.budget:
            return self
        return replace(self, budget=budget, memories=tuple(replace(each, summary=None) for each in self.memories))


def begin(model: "ElasticSSM", inputs: torch.Tensor, budget: int) -> State:
    """Read as many whole patches of `inputs` as the model's length allows, in one parallel pass."""
    config = model.config
    steps = min(inputs.shape[1], config.length) // config.stride * config.stride
    if steps:
        states = model._states(inputs[:, :steps], None, budget)[0]
    else:
        states = [model.head.weight.new_zeros(len(inputs), 0, config.width)] * (config.layers + 1)
    kept = [block.layer_norm(each) for block, each in zip(model._blocks, states, strict=False)] + states[-1:]
    memories = tuple(Memory.of(each, model.filters.span) for each in kept)
    return State(budget, steps, memories, _recent(model, inputs[:, :steps], steps))


def read(model: "ElasticSSM", inputs: torch.Tensor, state: State) -> tuple[torch.Tensor, State]:
    """Give the features that the head reads after `inputs`, which may be no steps, and the state to go on from."""
    stride = model.config.stride
    steps = state.steps + inputs.shape[1]
    joined = torch.cat([state.recent, inputs], dim=1)
    memories = seen = state.memories

    if inputs.shape[1]:
        done, pending = divmod(state.steps, stride)
        patches = model.embedding(joined, None, start=done, context=state.recent.shape[1] - pending)
        whole = steps // stride - done
        memories = _advanced(model, patches[:, :whole], memories, state.budget)
        seen = _advanced(model, patches[:, whole:], memories, state.budget)  # An unfinished patch is read again later.
    return _features(model, seen[-1], steps), State(state.budget, steps, memories, _recent(model, joined, steps))


def _advanced(model: "ElasticSSM", patches: torch.Tensor, memories: Memories, budget: int) -> Memories:
    start = 0
    while start < patches.shape[1]:
        states = patches[:, start : start + memories[0].room]
        start += states.shape[1]
        following = []
        for block, memory in zip(model._blocks, memories, strict=False):
            states, memory = block.stream(states, model.filters, budget, memory)
            following.append(memory)
        memories = (*following, _totalled(memories[-1].extended(states)))
    return memories


def _features(model: "ElasticSSM", outputs: Memory, steps: int) -> torch.Tensor:
    """A classifier reads the mean of the outputs that are in the filters' reach, and a next-token model the last."""
    dtype = model.head.weight.dtype
    if not model.config.classes:
        return outputs.chunk[:, -1].to(dtype)
    before = _totalled(outputs).summary
    assert before is not None
    total = before + (outputs.chunk - outputs.past[:, : outputs.chunk.shape[1]]).sum(1)
    return (total / min(-(-steps // model.config.stride), model.filters.span)).to(dtype)


def _totalled(outputs: Memory) -> Memory:
    return outputs.summarised(partial(torch.sum, dim=1))


def _recent(model: "ElasticSSM", inputs: torch.Tensor, steps: int) -> torch.Tensor:
    count = model.config.ngrams - 1 + steps % model.config.stride
    return inputs[:, max(0, inputs.shape[1] - count) :].clone()
