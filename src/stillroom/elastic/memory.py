"""What a stream keeps of one sequence of vectors: as many as the filters reach, and the unfinished chunk."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch.nn.functional import pad

from stillroom.elastic.filters import CHUNK


@dataclass(frozen=True)
class Memory:
    past: torch.Tensor
    """`[rows, span, width]`: the vectors before the chunk, oldest first. Those before the stream's start are zero."""
    chunk: torch.Tensor
    """`[rows, at most CHUNK, width]`."""
    summary: torch.Tensor | None = None
    """What its reader needs of `past`. It is computed once a chunk."""

    @classmethod
    def of(cls, vectors: torch.Tensor, span: int) -> "Memory":
        """`vectors` are the stream so far, of at most `span` steps and perhaps of none."""
        vectors = _at_least_32_bits(vectors)
        whole = max(0, vectors.shape[1] - 1) // CHUNK * CHUNK
        return cls(pad(vectors[:, :whole], (0, 0, span - whole, 0)), vectors[:, whole:].clone())

    @property
    def room(self) -> int:
        """How many vectors `extended` takes at once."""
        return CHUNK - self.chunk.shape[1] % CHUNK

    @property
    def window(self) -> torch.Tensor:
        """The newest `span` vectors."""
        return torch.cat([self.past[:, self.chunk.shape[1] :], self.chunk], dim=1)

    def extended(self, vectors: torch.Tensor) -> "Memory":
        vectors = _at_least_32_bits(vectors)
        if self.chunk.shape[1] == CHUNK:
            return Memory(torch.cat([self.past[:, CHUNK:], self.chunk], dim=1), vectors)
        return Memory(self.past, torch.cat([self.chunk, vectors], dim=1), self.summary)

    def summarised(self, summarise: Callable[[torch.Tensor], torch.Tensor]) -> "Memory":
        if self.summary is not None:
            return self
        with torch.autocast(self.past.device.type, enabled=False):
            return replace(self, summary=summarise(self.past))


def _at_least_32_bits(vectors: torch.Tensor) -> torch.Tensor:
    return vectors.to(torch.promote_types(vectors.dtype, torch.float32))
