"""Large arrays in memory that an earlier call used.

Linux clears every fresh page, which costs as much as a pass over the vocabulary. Guidance asks for the same arrays at
each step, so the last few that were freed are kept.
"""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

LEAST_BYTES = 1 << 20
MOST_BYTES = 1 << 30

_freed: deque[np.ndarray] = deque(maxlen=2)  # A call takes one array for its messages, and one for its gradient.


def recycled(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Give an array with arbitrary contents. Its memory is used again once nothing refers to it or to a view of it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not LEAST_BYTES <= size <= MOST_BYTES:
        return np.empty(shape, dtype)
    memory = _taken(size)
    # Through a memoryview, this array is the base of all its views, and so lives as long as any of them.
    owner: np.ndarray = np.frombuffer(memory.data, dtype)
    weakref.finalize(owner, _freed.append, memory)
    return owner.reshape(shape)


def _taken(size: int) -> np.ndarray:
    with suppress(IndexError):  # Another thread may take the last one first.
        for _ in range(len(_freed)):
            memory = _freed.popleft()
            if len(memory) == size:
                return memory
            _freed.append(memory)
    return np.empty(size, np.uint8)
