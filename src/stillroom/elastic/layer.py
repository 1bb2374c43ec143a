"""The elastic layer, `y = D u + Σ_{k≤K} gateₖ · Mₖ (φₖ ∗ u)`, and the pre-norm block around it."""

import torch
from torch import nn
from torch.nn.functional import gelu, linear, normalize

from stillroom.elastic import mixing
from stillroom.elastic.config import Gate
from stillroom.elastic.filters import Filters
from stillroom.elastic.memory import Memory

FEED_FORWARD = 4


class SpectralLayer(nn.Module):
    """Every weight that belongs to a channel has the channel first, so a smaller budget is a slice."""

    def __init__(self, width: int, channels: int, gate: Gate) -> None:
        super().__init__()
        self.gate, hidden = gate, width // 2
        self.direct = nn.Linear(width, width, bias=False)
        self.gate_in = nn.Linear(width, hidden)
        self.gate_weight = nn.Parameter(torch.randn(channels, hidden) / hidden**0.5)
        self.gate_bias = nn.Parameter(torch.zeros(channels))
        self.matrices = nn.Parameter(torch.randn(channels, width, width) * 0.5 / width**0.5)

    def forward(self, inputs: torch.Tensor, filters: Filters, budget: int) -> torch.Tensor:
        if not budget:
            return self.direct(inputs)
        gates = self.gates(inputs, filters, budget)
        return self.direct(inputs) + mixing.by_chunks(
            inputs, gates, self.matrices[:budget], filters.system(budget, inputs)
        )

    def stream(
        self, inputs: torch.Tensor, filters: Filters, budget: int, memory: Memory
    ) -> tuple[torch.Tensor, Memory]:
        """Give the outputs of a few more steps, which `memory` has room for, and the memory after them."""
        memory = memory.extended(inputs)
        if not budget:
            return self.direct(inputs), memory
        reach = filters.reach(budget, inputs)
        memory = memory.summarised(reach.summarise.matmul)
        assert memory.summary is not None
        gates = self.gates(inputs, filters, budget)
        mixed = mixing.by_steps(memory.summary, memory.chunk, gates, self.matrices[:budget], reach)
        return self.direct(inputs) + mixed, memory

    def reference(self, inputs: torch.Tensor, filters: Filters, budget: int) -> torch.Tensor:
        gates, taps = self.gates(inputs, filters, budget), inputs.new_tensor(filters.taps[:budget])
        return self.direct(inputs) + mixing.by_fft(inputs, gates, self.matrices[:budget], taps)

    def gates(self, inputs: torch.Tensor, filters: Filters, budget: int) -> torch.Tensor:
        scores = linear(gelu(self.gate_in(inputs)), self.gate_weight[:budget], self.gate_bias[:budget])
        if self.gate == "sigmoid":
            return scores.sigmoid() / budget**0.5
        shares = (normalize(scores, dim=-1) * budget**0.5).softmax(-1)
        return shares * shares.new_tensor(filters.values[:budget] ** 0.25)


class Block(nn.Module):
    def __init__(self, width: int, channels: int, gate: Gate) -> None:
        super().__init__()
        self.layer_norm, self.layer = nn.LayerNorm(width), SpectralLayer(width, channels, gate)
        self.feed_norm = nn.LayerNorm(width)
        self.widen, self.narrow = nn.Linear(width, FEED_FORWARD * width), nn.Linear(FEED_FORWARD * width, width)

    def forward(self, states: torch.Tensor, mask: torch.Tensor | None, filters: Filters, budget: int) -> torch.Tensor:
        normed = self.layer_norm(states)
        return self._fed_forward(
            states + self.layer(normed if mask is None else normed * mask[..., None], filters, budget)
        )

    def stream(
        self, states: torch.Tensor, filters: Filters, budget: int, memory: Memory
    ) -> tuple[torch.Tensor, Memory]:
        mixed, memory = self.layer.stream(self.layer_norm(states), filters, budget, memory)
        return self._fed_forward(states + mixed), memory

    def _fed_forward(self, states: torch.Tensor) -> torch.Tensor:
        return states + self.narrow(gelu(self.widen(self.feed_norm(states))))
