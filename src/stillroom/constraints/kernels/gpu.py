"""The Triton back end: one kernel to read the input, one for a whole recursion, and one to write the gradient.

The sums between them are small, and are the portable back end's.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl

from stillroom.constraints.automata.algorithms import grouped
from stillroom.constraints.kernels import portable
from stillroom.constraints.programme import Programme

PIECE, PIECES = 32, 64  # Classes are cut into pieces of so many tokens, and a block takes so many pieces.
STATES, EDGES = 256, 4  # A tile of the recursion.
TOKENS = 2048


@dataclass(frozen=True)
class Incoming:
    """The edges into each state. States come in order of their number of edges, so that a tile wastes few lanes."""

    states: torch.Tensor
    first: torch.Tensor
    counts: torch.Tensor
    sources: torch.Tensor
    bundles: torch.Tensor


@dataclass(frozen=True)
class Tables:
    token_class: torch.Tensor
    pieces: torch.Tensor
    """`[pieces, PIECE]` tokens, padded with -1."""
    piece_class: torch.Tensor
    incoming: tuple[Incoming, Incoming]
    """Forward, and backward."""

    @classmethod
    def of(cls, programme: Programme, device: torch.device) -> "Tables":
        if ("triton", device) in programme.prepared:
            return programme.prepared["triton", device]
        alignment, (first, members) = programme.alignment, programme.alignment.members

        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(array.astype(np.int32), device=device)

        def incoming(sources: np.ndarray, targets: np.ndarray) -> Incoming:
            starts, edges = grouped(targets.astype(np.int32), len(alignment.accepting))
            states = np.diff(starts).argsort()
            arrays = states, starts[states], np.diff(starts)[states], sources[edges], programme.bundles[edges]
            return Incoming(*map(tensor, arrays))

        counts, owner = -(-np.diff(first) // PIECE), alignment.token_class[members]
        pieces = np.full(counts.sum() * PIECE, -1)
        pieces[PIECE * (counts.cumsum() - counts)[owner] + np.arange(len(members)) - first[owner]] = members
        piece_class = tensor(np.arange(alignment.classes).repeat(counts)).long()
        ways = incoming(programme.sources, programme.targets), incoming(programme.targets, programme.sources)
        programme.prepared["triton", device] = cls(tensor(alignment.token_class), tensor(pieces), piece_class, ways)
        return programme.prepared["triton", device]


def masses(programme: Programme, x: torch.Tensor, logits: bool) -> tuple[torch.Tensor, torch.Tensor]:
    tables, classes = Tables.of(programme, x.device), programme.alignment.classes
    count = len(tables.piece_class)
    totals, tops = x.new_empty(len(x), count), x.new_empty(len(x), count)
    with torch.cuda.device_of(x):
        grid = len(x), triton.cdiv(count, PIECES)
        piece_masses[grid](x, tables.pieces, totals, tops, x.shape[1], count, logits, PIECES, PIECE)

    shifts, terms = x.new_zeros(len(x), classes), totals.double()
    if logits:
        shifts = portable.finite_shifts(portable.maxima(tops, tables.piece_class, classes))
        terms *= (tops.double() - shifts[:, tables.piece_class]).exp()
    return terms.new_zeros(shifts.shape).index_add_(1, tables.piece_class, terms), shifts


def recur(programme: Programme, weights: torch.Tensor, initial: torch.Tensor, backward: bool) -> torch.Tensor:
    edges, (rows, length, bundles) = Tables.of(programme, weights.device).incoming[backward], weights.shape
    out = weights.new_empty(rows, length + 1, initial.shape[1])
    out[:, -backward] = initial
    with torch.cuda.device_of(weights):
        sizes = length, initial.shape[1], bundles
        recursion[(rows,)](
            weights.contiguous(), out, *vars(edges).values(), *sizes, backward, STATES, EDGES, num_warps=8
        )
    return out


solve = partial(portable.solve, recursion=recur)


def spread(programme: Programme, factors: torch.Tensor, x: torch.Tensor | None, shifts: torch.Tensor) -> torch.Tensor:
    token_class = Tables.of(programme, factors.device).token_class
    out = factors.new_empty(len(factors), len(token_class))
    with torch.cuda.device_of(out):
        grid, sizes = (len(out), triton.cdiv(out.shape[1], TOKENS)), (out.shape[1], factors.shape[1])
        spreading[grid](factors, shifts, out if x is None else x, token_class, out, *sizes, x is not None, TOKENS)
    return out


@triton.jit
def piece_masses(
    x: tl.tensor, pieces: tl.tensor, totals: tl.tensor, tops: tl.tensor, width: tl.tensor, count: tl.tensor,
    LOGITS: tl.constexpr, PIECES: tl.constexpr, PIECE: tl.constexpr,
) -> None:  # fmt: skip
    position = tl.program_id(0).to(tl.int64)
    piece = tl.program_id(1) * PIECES + tl.arange(0, PIECES)
    real = piece < count
    token = tl.load(pieces + piece[:, None] * PIECE + tl.arange(0, PIECE)[None, :], mask=real[:, None], other=-1)
    if LOGITS:
        values = tl.load(x + position * width + token, mask=token >= 0, other=-float("inf"))
        top = tl.max(values, 1)
        tl.store(tops + position * count + piece, top, mask=real)
        values = tl.exp(values - tl.where(top == -float("inf"), 0.0, top)[:, None])
    else:
        values = tl.load(x + position * width + token, mask=token >= 0, other=0.0)
        values = tl.where(values >= 0, values, float("nan"))
    tl.store(totals + position * count + piece, tl.sum(values, 1), mask=real)


@triton.jit
def recursion(
    weights: tl.tensor, out: tl.tensor, states: tl.tensor, first: tl.tensor, counts: tl.tensor, sources: tl.tensor,
    bundles: tl.tensor, length: tl.tensor, state_count: tl.tensor, bundle_count: tl.tensor,
    BACKWARD: tl.constexpr, STATES: tl.constexpr, EDGES: tl.constexpr,
) -> None:  # fmt: skip
    """One block takes a row through all its positions, with a running maximum for each state's sum of exponentials."""
    row = tl.program_id(0).to(tl.int64)
    done = 0
    while done < length:
        step = length - 1 - done if BACKWARD else done
        before = out + (row * (length + 1) + step) * state_count
        known = before + state_count if BACKWARD else before
        found = before if BACKWARD else before + state_count
        weight = weights + (row * length + step) * bundle_count

        tile = 0
        while tile < state_count:
            slot = tile + tl.arange(0, STATES)
            real = slot < state_count
            start, count = tl.load(first + slot, mask=real, other=0), tl.load(counts + slot, mask=real, other=0)
            top, total = tl.full([STATES], -1e30, tl.float64), tl.zeros([STATES], tl.float64)
            most, taken = tl.max(count, 0), 0
            while taken < most:
                rank = taken + tl.arange(0, EDGES)[None, :]
                edge, live = start[:, None] + rank, rank < count[:, None]
                term = tl.load(known + tl.load(sources + edge, mask=live, other=0), mask=live, other=-float("inf"))
                term += tl.load(weight + tl.load(bundles + edge, mask=live, other=0), mask=live, other=0.0)
                higher = tl.maximum(top, tl.max(term, 1))
                total = total * tl.exp(top - higher) + tl.sum(tl.exp(term - higher[:, None]), 1)
                top = higher
                taken += EDGES
            tl.store(found + tl.load(states + slot, mask=real, other=0), top + tl.log(total), mask=real)
            tile += STATES
        tl.debug_barrier()  # The next position reads what the block's other threads wrote.
        done += 1


@triton.jit
def spreading(
    factors: tl.tensor, shifts: tl.tensor, x: tl.tensor, token_class: tl.tensor, out: tl.tensor, width: tl.tensor,
    classes: tl.tensor, LOGITS: tl.constexpr, TOKENS: tl.constexpr,
) -> None:  # fmt: skip
    position = tl.program_id(0).to(tl.int64)
    token = tl.program_id(1) * TOKENS + tl.arange(0, TOKENS)
    real = token < width
    slot = position * classes + tl.load(token_class + token, mask=real, other=0)
    gradient = tl.load(factors + slot)
    if LOGITS:
        gradient *= tl.exp(
            tl.load(x + position * width + token, mask=real, other=-float("inf")) - tl.load(shifts + slot)
        )
    tl.store(out + position * width + token, gradient, mask=real)
