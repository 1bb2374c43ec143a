"""The likeliest accepted sequence, and exact samples: first a class for each position, then a token of that class."""

import numpy as np
import torch
from numba import njit

from stillroom.constraints.kernels import cpu, portable, wide
from stillroom.constraints.kernels.gradient import bad_values, offsets_of
from stillroom.constraints.programme import Programme
from stillroom.core.errors import StillroomError

FREE = -1


def decode(
    programme: Programme, logits: torch.Tensor, fixed: torch.Tensor, best: bool, generator: torch.Generator | None
) -> torch.Tensor:
    """`fixed` is on the CPU, and holds a token or `FREE` for each position."""
    flat, tokens = logits.flatten(0, 1), fixed.flatten().clone()
    free, given = (tokens == FREE).nonzero()[:, 0], (tokens != FREE).nonzero()[:, 0]
    sums, shifts = _masses(programme, flat if not len(given) else flat[free.to(flat.device)], best)

    # A fixed position has all its mass on its token's class, whatever the logits say.
    masses = torch.zeros(2, len(tokens), programme.alignment.classes, dtype=torch.float64)
    masses[0, free], masses[1, free] = sums, offsets_of(shifts)
    masses[0, given, programme.alignment.token_class[tokens[given].numpy()]] = 1

    device = generator.device if generator else None
    shape = 2, len(tokens)
    luck = torch.zeros(shape) if best else torch.rand(shape, dtype=torch.float64, generator=generator, device=device)
    luck = luck.cpu().double()
    every_sum, every_offset = masses.unflatten(1, fixed.shape).numpy()
    classes = _classes(programme, every_sum, every_offset, luck[0].view(fixed.shape).numpy(), best)

    first, members = programme.alignment.members
    chosen = classes[free.numpy()]
    for class_ in np.unique(chosen):
        positions = free[chosen == class_]
        candidates = torch.from_numpy(members[first[class_] : first[class_ + 1]]).long()
        scores = flat[positions.to(flat.device)].index_select(1, candidates.to(flat.device))
        tokens[positions] = candidates[_picked(scores, luck[1, positions], best).cpu()]
    return tokens.view(fixed.shape).to(logits.device)


def _masses(programme: Programme, logits: torch.Tensor, best: bool) -> tuple[torch.Tensor, torch.Tensor]:
    backend = cpu if logits.is_cpu and logits.dtype == torch.float32 else portable
    if best:
        peaks = backend.peaks(programme, logits).cpu()
        sums, shifts = (peaks != -torch.inf).double().where(peaks < torch.inf, torch.nan), portable.finite_shifts(peaks)
    else:
        sums, shifts = (part.cpu() for part in backend.masses(programme, logits, True))
    if not sums.sum().isfinite():
        raise bad_values(logits=True)
    return sums, shifts


def _classes(programme: Programme, sums: np.ndarray, offsets: np.ndarray, luck: np.ndarray, best: bool) -> np.ndarray:
    tables, alignment, batch = wide.Tables.of(programme), programme.alignment, len(luck)
    edges, classes = (*alignment.outgoing, alignment.edge_class, alignment.targets), np.empty(luck.shape, np.int64)
    with cpu.threads() as count:
        for first in range(0, batch, count):
            rows = slice(first, first + count)
            beta = cpu.passed_messages(tables, sums[rows], offsets[rows], best, forward_too=False)
            for row, mantissas, exponents in zip(range(first, batch), beta[0][0], beta[1][0], strict=False):
                if not mantissas[0, tables.start]:
                    raise StillroomError(
                        f"No accepted text fits row {row}: its fixed tokens and its logits of -inf rule out every one."
                        " Free some positions, or allow more tokens."
                    )
                _walk(
                    edges, tables.start, sums[row], offsets[row], (mantissas, exponents), luck[row], best, classes[row]
                )
    return classes.ravel()


@njit(cache=True)
def _walk(
    edges: tuple[np.ndarray, ...],
    state: int,
    sums: np.ndarray,
    offsets: np.ndarray,
    beta: wide.Wide,
    luck: np.ndarray,
    best: bool,
    out: np.ndarray,
) -> None:
    """Take each edge with probability `mass(class) · β(target) / β(source)`, or the one for which that is greatest."""
    (first, outgoing, edge_class, targets), (m, e) = edges, beta
    for step in range(len(out)):
        left, greatest, chosen = luck[step], 0.0, -1
        for edge in outgoing[first[state] : first[state + 1]]:
            class_, target = edge_class[edge], targets[edge]
            unit, exponent = wide.exponential(offsets[step, class_])
            scale = wide.power(min(exponent + e[step + 1, target] - e[step, state], 900))
            share = sums[step, class_] * unit * m[step + 1, target] / m[step, state] * scale
            if share > greatest:
                chosen, greatest, left = edge, share if best else 0.0, left - share
                if left < 0 and not best:
                    break
        out[step], state = edge_class[chosen], targets[chosen]


def _picked(scores: torch.Tensor, luck: torch.Tensor, best: bool) -> torch.Tensor:
    if best:
        return scores.argmax(1)
    ladder = scores.softmax(1).cumsum(1, dtype=torch.float64)
    return torch.searchsorted(ladder, (1 - luck.to(ladder.device))[:, None] * ladder[:, -1:])[:, 0]
