"""The torch back end, for any device with float64. The programme runs in log space."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from stillroom.constraints.programme import Programme

PIECE = 2**24  # The most numbers in a float64 temporary.


@dataclass(frozen=True)
class Tables:
    token_class: torch.Tensor
    left: torch.Tensor
    right: torch.Tensor
    bundle_nodes: torch.Tensor
    sources: torch.Tensor
    targets: torch.Tensor
    bundles: torch.Tensor

    @classmethod
    def of(cls, programme: Programme, device: torch.device) -> "Tables":
        if ("torch", device) not in programme.prepared:
            arrays = [getattr(programme, name, programme.alignment.token_class) for name in cls.__dataclass_fields__]
            tensors = (torch.as_tensor(array.astype(np.int64), device=device) for array in arrays)
            programme.prepared["torch", device] = cls(*tensors)
        return programme.prepared["torch", device]


Recursion = Callable[[Programme, torch.Tensor, torch.Tensor, bool], torch.Tensor]


def masses(programme: Programme, x: torch.Tensor, logits: bool) -> tuple[torch.Tensor, torch.Tensor]:
    token_class, classes = Tables.of(programme, x.device).token_class, programme.alignment.classes
    sums = x.new_zeros(len(x), classes, dtype=torch.float64)
    shifts = finite_shifts(peaks(programme, x)) if logits else x.new_zeros(sums.shape)
    for rows in _pieces(*x.shape):
        terms = (x[rows] - shifts[rows][:, token_class]).exp_() if logits else x[rows].where(x[rows] >= 0, torch.nan)
        sums[rows].index_add_(1, token_class, terms.double())
    return sums, shifts


def peaks(programme: Programme, x: torch.Tensor) -> torch.Tensor:
    return maxima(x, Tables.of(programme, x.device).token_class, programme.alignment.classes)


def finite_shifts(peaks: torch.Tensor) -> torch.Tensor:
    """A class with no mass takes the largest shift, which any finite number would serve for."""
    return peaks.where(peaks != -torch.inf, peaks.amax(-1, keepdim=True).nan_to_num(neginf=0))


def recur(programme: Programme, weights: torch.Tensor, initial: torch.Tensor, backward: bool) -> torch.Tensor:
    """`[rows, length + 1, states]`: log α from the first position on, or log β from the last."""
    tables, found = Tables.of(programme, weights.device), [initial]
    sources, targets = (tables.targets, tables.sources) if backward else (tables.sources, tables.targets)
    order = -1 if backward else 1
    for weight in weights.unbind(1)[::order]:
        found.append(log_sums(found[-1][:, sources] + weight[:, tables.bundles], targets, initial.shape[1]))
    return torch.stack(found[::order], 1)


def solve(
    programme: Programme, sums: torch.Tensor, offsets: torch.Tensor, differentiate: bool, recursion: Recursion = recur
) -> tuple[torch.Tensor, torch.Tensor | None]:
    tables, alignment = Tables.of(programme, sums.device), programme.alignment
    states, value = len(alignment.accepting), sums.new_empty(len(sums))
    gradient = torch.empty_like(sums) if differentiate else None
    ends = torch.as_tensor(np.stack([np.arange(states) == alignment.start, alignment.accepting])).to(sums).log()

    for rows in _pieces(len(sums), (sums.shape[1] + 1) * max(states, len(programme.left) + alignment.classes)):
        weights = _summed_up(programme, sums[rows].log() + offsets[rows])[..., tables.bundle_nodes]
        beta = recursion(programme, weights, ends[1].expand(len(weights), -1), True)
        value[rows] = total = beta[:, 0, alignment.start]
        if gradient is not None:
            alpha = recursion(programme, weights, ends[0].expand(len(weights), -1), False)
            logs = _passed_down(programme, alpha[:, :-1].flatten(0, 1), beta[:, 1:].flatten(0, 1))
            logs = logs.view_as(offsets[rows]) + offsets[rows] - total.nan_to_num(neginf=torch.inf)[:, None, None]
            gradient[rows] = logs.clamp(max=600).exp()
    return value, gradient


def spread(programme: Programme, factors: torch.Tensor, x: torch.Tensor | None, shifts: torch.Tensor) -> torch.Tensor:
    token_class = Tables.of(programme, factors.device).token_class
    out = factors.index_select(1, token_class)
    if x is not None:
        for rows in _pieces(*x.shape):
            out[rows] *= (x[rows] - shifts[rows][:, token_class]).exp_()
    return out


def maxima(terms: torch.Tensor, groups: torch.Tensor, count: int) -> torch.Tensor:
    return terms.new_full((len(terms), count), -torch.inf).scatter_reduce_(1, groups.expand_as(terms), terms, "amax")


def log_sums(terms: torch.Tensor, groups: torch.Tensor, count: int) -> torch.Tensor:
    top = maxima(terms, groups, count).nan_to_num_(neginf=0)
    return torch.zeros_like(top).index_add_(1, groups, (terms - top[:, groups]).exp_()).log_() + top


def _levels(programme: Programme) -> list[slice]:
    return [slice(start, stop) for start, stop in zip(programme.levels, programme.levels[1:], strict=False)]


def _summed_up(programme: Programme, scores: torch.Tensor) -> torch.Tensor:
    tables = Tables.of(programme, scores.device)
    nodes = torch.nn.functional.pad(scores, (0, len(tables.left)))
    sums = nodes[..., scores.shape[-1] :]
    for level in _levels(programme):
        sums[..., level] = nodes[..., tables.left[level]].logaddexp(nodes[..., tables.right[level]])
    return nodes


def _passed_down(programme: Programme, alpha: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    """`log ∂Z / ∂mass` for each class, at each position."""
    tables, classes = Tables.of(programme, alpha.device), programme.alignment.classes
    roots, count = tables.bundle_nodes[tables.bundles], classes + len(tables.left)
    nodes = torch.cat([
        log_sums(alpha[rows][:, tables.sources] + beta[rows][:, tables.targets], roots, count)
        for rows in _pieces(len(alpha), len(roots))
    ])  # fmt: skip
    for level in reversed(_levels(programme)):
        children, below = torch.cat([tables.left[level], tables.right[level]]), classes + level.start
        arriving = log_sums(nodes[:, classes:][:, level].repeat(1, 2), children, below)
        nodes[:, :below] = nodes[:, :below].logaddexp(arriving)
    return nodes[:, :classes]


def _pieces(rows: int, width: int) -> list[slice]:
    step = max(1, PIECE // width)
    return [slice(first, first + step) for first in range(0, rows, step)]
