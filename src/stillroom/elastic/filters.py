"""A model's filters, and the small linear system that reproduces them a chunk at a time.

The map from a sequence's past to the next chunk of every filter's output has a rank of about 40, and less at a small
budget. Its SVD gives a state of that size. A chunk's outputs are then one matrix times the state and the chunk.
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

    def system(self, budget: int, like: torch.Tensor) -> System:
        key = budget, like.device, torch.promote_types(like.dtype, torch.float32)
        if key not in self._systems:
            with torch.inference_mode(False):  # A later pass may want gradients.
                readout, advance = (torch.tensor(part, device=key[1]) for part in _realise(self.taps[:budget]))
                self._systems[key] = System(readout.to(key[2]), advance)
        return self._systems[key]


def _realise(taps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    budget, length = taps.shape
    steps, ages = np.arange(CHUNK), np.arange(length - CHUNK)
    hankel = taps[:, steps[:, None] + ages + 1].transpose(1, 0, 2).reshape(CHUNK * budget, -1)
    left, strengths, right = np.linalg.svd(hankel, full_matrices=False)
    rank, read = int((strengths > KEPT).sum()), int((strengths > READ).sum())
    basis = right[:rank][::-1]  # The state is this times the past, newest first. Its strongest directions come last.

    lags = steps[:, None] - steps
    toeplitz = (taps[:, lags] * (lags >= 0)).transpose(1, 0, 2)
    from_state = (left * strengths)[:, :read][:, ::-1].reshape(CHUNK, budget, read)

    decay = np.linalg.lstsq(basis[:, :-CHUNK].T, basis[:, CHUNK:].T, rcond=KEPT)[0].T
    return np.concatenate([from_state, toeplitz], axis=2), np.c_[decay, basis[:, CHUNK - 1 :: -1]]
