"""A model's filters, and the small linear system that reproduces them a chunk at a time.

The map from a sequence's past to the next chunk of every filter's output has a rank of about 40, and less at a small
budget. Its SVD gives a state of that size. A chunk's outputs are then one matrix times the state and the chunk.

That system holds only within the filters' length. Beyond it, the later filters' responses grow a thousandfold or more.
So a stream takes each filter to be zero after its last tap, and computes the state from the inputs that are in reach.
"""

from dataclasses import dataclass

import numpy as np
import torch

from stillroom.elastic.spectrum import eigenpairs

CHUNK = 16
SHORTEST = 64
# Of that map's singular values; the filters have length 1. A direction too faint to show in the next chunk may still
# show in a later one, so the state keeps more than is read out.
KEPT, READ = 1e-13, 1e-6


@dataclass(frozen=True)
class System:
    """For a `window` that is the state followed by the chunk's inputs, both `[·, width]`."""

    readout: torch.Tensor
    """`[CHUNK, budget, read + CHUNK]`: to each step's output of each filter, from the window's end."""
    advance: torch.Tensor
    """`[rank, rank + CHUNK]`: from the window to the next state. States are float64, because their updates cancel."""


@dataclass(frozen=True)
class Reach:
    """The same for a stream, where the state is computed afresh for each chunk."""

    summarise: torch.Tensor
    """`[rank, taps]`: from the inputs before the chunk, oldest first, to the state."""
    readout: torch.Tensor
    """`[CHUNK, budget, rank + CHUNK]`: from the state and the chunk's inputs, to each step's output of each filter."""


class Filters(torch.nn.Module):
    """They stay in float64 whatever the model is cast to, and are saved in its `state_dict`."""

    def __init__(self, length: int, channels: int) -> None:
        super().__init__()
        values, vectors = eigenpairs(max(SHORTEST, -(-length // CHUNK) * CHUNK))
        self.set_extra_state(torch.from_numpy(np.c_[values, vectors][:channels]))

    def get_extra_state(self) -> torch.Tensor:
        """A row for each filter: its eigenvalue, then its taps."""
        return torch.from_numpy(np.c_[self.values, self.taps]).contiguous()

    def set_extra_state(self, state: torch.Tensor) -> None:
        table = state.cpu().double().numpy()
        self.values, self.taps = table[:, 0].copy(), table[:, 1:].copy()
        self._systems: dict[tuple[int, torch.device, torch.dtype], System] = {}
        self._reaches: dict[tuple[int, torch.device, torch.dtype], Reach] = {}

    @property
    def span(self) -> int:
        """The number of taps."""
        return self.taps.shape[1]

    def system(self, budget: int, like: torch.Tensor) -> System:
        key = budget, like.device, torch.promote_types(like.dtype, torch.float32)
        if key not in self._systems:
            with torch.inference_mode(False):  # A later pass may want gradients.
                readout, advance = (torch.tensor(part, device=key[1]) for part in _realise(self.taps[:budget]))
                self._systems[key] = System(readout.to(key[2]), advance)
        return self._systems[key]

    def reach(self, budget: int, like: torch.Tensor) -> Reach:
        key = budget, like.device, torch.promote_types(like.dtype, torch.float32)
        if key not in self._reaches:
            with torch.inference_mode(False):
                parts = (torch.tensor(part, device=key[1], dtype=key[2]) for part in _reach(self.taps[:budget]))
                self._reaches[key] = Reach(*parts)
        return self._reaches[key]


def _realise(taps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    left, strengths, right = np.linalg.svd(_hankel(taps, taps.shape[1] - CHUNK), full_matrices=False)
    rank, read = int((strengths > KEPT).sum()), int((strengths > READ).sum())
    basis = right[:rank][::-1]  # The state is this times the past, newest first. Its strongest directions come last.

    decay = np.linalg.lstsq(basis[:, :-CHUNK].T, basis[:, CHUNK:].T, rcond=KEPT)[0].T
    return _readout(taps, (left * strengths)[:, :read][:, ::-1]), np.c_[decay, basis[:, CHUNK - 1 :: -1]]


def _reach(taps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    extended = np.pad(taps, ((0, 0), (0, CHUNK)))
    left, strengths, right = np.linalg.svd(_hankel(extended, taps.shape[1]), full_matrices=False)
    rank = int((strengths > READ).sum())
    return right[:rank, ::-1].copy(), _readout(taps, (left * strengths)[:, :rank])


def _hankel(taps: np.ndarray, ages: int) -> np.ndarray:
    """Give the map from so many past inputs, newest first, to the next chunk of each filter's output."""
    lags = np.arange(CHUNK)[:, None] + np.arange(ages) + 1
    return taps[:, lags].transpose(1, 0, 2).reshape(-1, ages)


def _readout(taps: np.ndarray, from_state: np.ndarray) -> np.ndarray:
    lags = np.arange(CHUNK)[:, None] - np.arange(CHUNK)
    from_chunk = (taps[:, lags] * (lags >= 0)).transpose(1, 0, 2)
    return np.concatenate([from_state.reshape(CHUNK, len(taps), -1), from_chunk], axis=2)
