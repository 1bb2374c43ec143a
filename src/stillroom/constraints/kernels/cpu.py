"""The Numba back end. It reads the input once for the value, and writes once for the gradient."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import numpy as np
import torch

from stillroom.constraints.kernels import direct, passes, wide
from stillroom.constraints.kernels.chains import Chains
from stillroom.constraints.kernels.recycling import recycled
from stillroom.constraints.programme import Programme

_one_at_a_time = threading.Lock()  # Numba's fallback thread pool aborts if two threads enter it.


@contextmanager
def threads() -> Iterator[int]:
    """Run on as many threads as torch does."""
    with _one_at_a_time:
        wanted = torch.get_num_threads()
        before, count = numba.get_num_threads(), min(wanted, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        numba.set_num_threads(count)
        try:
            yield count
        finally:
            numba.set_num_threads(before)
            if torch.get_num_threads() != wanted:  # Numba's first start resets the OpenMP that they share.
                torch.set_num_threads(wanted)


def masses(programme: Programme, x: torch.Tensor, logits: bool) -> tuple[torch.Tensor, torch.Tensor]:
    shape = len(x), programme.alignment.classes
    sums, shifts = torch.from_numpy(np.empty(shape)), torch.from_numpy(np.zeros(shape, np.float32))
    with threads() as count:
        if logits:
            passes.logit_masses(x.numpy(), passes.Layout.of(programme), count, sums.numpy(), shifts.numpy())
        else:
            passes.probability_masses(x.numpy(), passes.Layout.of(programme), sums.numpy())
    return sums, shifts


def peaks(programme: Programme, x: torch.Tensor) -> torch.Tensor:
    out = torch.from_numpy(np.empty((len(x), programme.alignment.classes), np.float32))
    with threads():
        passes.all_peaks(x.numpy(), passes.Layout.of(programme), out.numpy())
    return out


def passed_messages(
    tables: wide.Tables, sums: np.ndarray, offsets: np.ndarray, best: bool, forward_too: bool
) -> wide.Wide:
    """β, and α if wanted, as `wide.recur` lays them out. Call it within `threads`."""
    rows, length, _ = sums.shape
    weights = wide.empty(rows, length, len(tables.bundle_nodes))
    messages = wide.empty(1 + forward_too, rows, length + 1, len(tables.accepting))
    wide.weigh(tables, sums, offsets, best, weights)
    wide.recur(tables, weights, best, messages)
    return messages


def solve(
    programme: Programme, sums: torch.Tensor, offsets: torch.Tensor, differentiate: bool
) -> tuple[torch.Tensor, torch.Tensor | None]:
    batch, length, classes = sums.shape
    value = np.empty(batch)
    gradient = np.empty(sums.shape) if differentiate else None
    with threads() as count:
        workspace = direct.Workspace(Chains.of(programme), min(count, batch), length, classes, 1 + differentiate)
        # A few rows at a time, so that the messages stay in the cache and their memory does not grow with the batch.
        for first in range(0, batch, count):
            rows = slice(first, first + count)
            own = sums[rows].numpy(), offsets[rows].numpy(), None if gradient is None else gradient[rows]
            found = workspace.solve(*own)
            value[rows] = _solve_wide(wide.Tables.of(programme), *own) if found is None else found
    return torch.from_numpy(value), None if gradient is None else torch.from_numpy(gradient)


def _solve_wide(tables: wide.Tables, sums: np.ndarray, offsets: np.ndarray, gradient: np.ndarray | None) -> np.ndarray:
    mantissas, exponents = passed_messages(tables, sums, offsets, best=False, forward_too=gradient is not None)
    if gradient is not None:
        wide.differentiate(tables, (mantissas, exponents), offsets, gradient)
    with np.errstate(divide="ignore"):
        return np.log(mantissas[0, :, 0, tables.start]) + wide.LN2 * exponents[0, :, 0, tables.start]


def spread(programme: Programme, factors: torch.Tensor, x: torch.Tensor | None, shifts: torch.Tensor) -> torch.Tensor:
    layout = passes.Layout.of(programme)
    out = recycled((len(factors), len(layout.classes)), np.float32)
    with threads():
        if x is None:
            passes.spread(layout, factors.numpy(), out)
        else:
            passes.spread_over_logits(layout, factors.numpy(), x.numpy(), shifts.numpy(), out)
    return torch.from_numpy(out)
