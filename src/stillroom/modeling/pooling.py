"""From the states of a text's tokens to one vector, in the modes of sentence-transformers. Padding is on the right."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


def mean(states: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Give the mean of `states`, `[rows, tokens, width]`, under `weights`, `[rows, tokens]`, in float32."""
    return ((weights / weights.sum(1, keepdim=True))[:, None, :] @ states.float())[:, 0]


def after(mask: torch.Tensor, tokens: int) -> torch.Tensor:
    """Give `mask` without the first `tokens` of each row. The last token always stays, so that no row is empty."""
    if not tokens:
        return mask
    counts = mask.cumsum(1)
    return mask * ((counts > tokens) | (counts == mask.sum(1, keepdim=True)))


def _first(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return mean(states, mask * (mask.cumsum(1) == 1))


def _last(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return mean(states, mask * (mask.cumsum(1) == mask.sum(1, keepdim=True)))


def _largest(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return states.float().masked_fill(mask[:, :, None] == 0, torch.finfo(torch.float32).min).amax(1)


def _sum_over_root(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return mean(states, mask) * mask.sum(1, keepdim=True).float().sqrt()


def _mean_by_position(states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return mean(states, mask * torch.ones_like(mask).cumsum(1))


MODES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "cls": _first,
    "max": _largest,
    "mean": mean,
    "mean_sqrt_len_tokens": _sum_over_root,
    "weightedmean": _mean_by_position,
    "lasttoken": _last,
}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...] = ("mean",)
    """The vectors of several modes are joined."""
    include_prompt: bool = True

    def __call__(self, states: torch.Tensor, mask: torch.Tensor, prompt_tokens: int = 0) -> torch.Tensor:
        counted = mask if self.include_prompt else after(mask, prompt_tokens)
        vectors = [MODES[mode](states, counted) for mode in self.modes]
        return vectors[0] if len(vectors) == 1 else torch.cat(vectors, dim=1)
