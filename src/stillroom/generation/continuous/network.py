"""The denoiser: a bidirectional rotary transformer from noisy embeddings to logits.

At the noise level `γ`, a token's embedding `x` has become `z = α x + σ ε`, with `α² = sigmoid(−γ)` and `σ² = 1 − α²`.
"""

from dataclasses import dataclass

import torch
from pydantic import ConfigDict, PositiveInt, with_config
from torch import nn
from torch.nn import functional

NOISE_FEATURES, ROTARY_BASE, SCHEDULE_KNOTS = 64, 10_000, 4097


@with_config(ConfigDict(strict=True, extra="forbid"))
@dataclass(frozen=True, kw_only=True)
class Shape:
    vocabulary: PositiveInt
    width: PositiveInt
    blocks: PositiveInt
    heads: PositiveInt
    length: PositiveInt
    """The most positions that it reads."""
    padded: bool = True
    """Whether it learned on whole texts with end tokens after them, and so always runs at its full length."""
    embedding: PositiveInt = 16


def signal_and_noise(gamma: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return (-gamma).sigmoid().sqrt(), gamma.sigmoid().sqrt()


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads, self.share = shape.width, shape.heads, shape.blocks**-0.5
        self.attention_norm, self.feed_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.split, self.merge = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.widen, self.narrow = nn.Linear(width, 4 * width, bias=False), nn.Linear(4 * width, width, bias=False)

    def forward(self, states: torch.Tensor, cosines: torch.Tensor, sines: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            self.split(self.attention_norm(states)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        query, key = ((part * cosines + part.roll(part.shape[3] // 2, 3) * sines).to(value) for part in (query, key))
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        states = states.add(self.merge(attended), alpha=self.share)

        hidden = functional.gelu(self.widen(self.feed_norm(states)), approximate="tanh")
        return states.add(self.narrow(hidden), alpha=self.share)


class Denoiser(nn.Module):
    schedule: torch.Tensor
    """`γ` at evenly spaced times, from the clean end to the noisy one."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.directions = nn.Parameter(0.1 * torch.randn(shape.vocabulary, shape.embedding))
        self.from_latent, self.from_estimate = (nn.Linear(shape.embedding, shape.width, bias=False) for _ in range(2))
        self.from_noise = nn.Linear(NOISE_FEATURES, shape.width, bias=False)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.blocks))
        self.norm = nn.LayerNorm(shape.width, bias=False)
        self.readout = nn.Linear(shape.width, shape.vocabulary)
        self.register_buffer("schedule", torch.zeros(SCHEDULE_KNOTS))
        for layer in self.from_estimate, self.from_noise, self.readout:
            nn.init.zeros_(layer.weight)

    def embeddings(self) -> torch.Tensor:
        return functional.normalize(self.directions, dim=1)

    def noise_levels(self, count: int) -> torch.Tensor:
        """So many values of `γ`, from the noisiest to the cleanest."""
        return functional.interpolate(self.schedule[None, None], count, mode="linear", align_corners=True)[0, 0].flip(0)

    def forward(self, latent: torch.Tensor, gamma: torch.Tensor, estimate: torch.Tensor) -> torch.Tensor:
        """`gamma` has a value for each row. `estimate` is the last step's `x̂`, or zeros."""
        shape, (alpha, sigma) = self.shape, signal_and_noise(gamma[:, None, None])
        phases = gamma[:, None, None] * torch.linspace(-5, 5, NOISE_FEATURES // 2, device=gamma.device).exp()
        states = (
            self.from_latent(latent / (alpha**2 / shape.embedding + sigma**2).sqrt())
            + self.from_estimate(estimate * shape.embedding**0.5)
            + self.from_noise(torch.cat([phases.sin(), phases.cos()], 2))
        ).float()

        half = shape.width // shape.heads // 2
        rates = ROTARY_BASE ** -(torch.arange(half, device=gamma.device) / half)
        angles = torch.arange(latent.shape[1], device=gamma.device)[:, None] * rates
        for block in self.blocks:
            states = block(states, angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1))

        # `α z · x / σ²` is the exact log-likelihood of each token, so the network need learn only the prior.
        with torch.autocast(gamma.device.type, enabled=False):
            features = torch.cat([self.norm(states), latent * alpha / sigma**2], 2)
            return functional.linear(
                features, torch.cat([self.readout.weight, self.embeddings()], 1), self.readout.bias
            )

    def estimate(self, logits: torch.Tensor) -> torch.Tensor:
        """`x̂`, the expected embedding."""
        return logits.softmax(2) @ self.embeddings()
