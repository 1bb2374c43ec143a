"""What happens when a GPU runs out of memory: a batch is split, and if one row does not fit there is one message."""

import ctypes
import gc
import math
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from stillroom.core.errors import StillroomError
from stillroom.core.progress import notice

Result = TypeVar("Result")

# Apple's GPU, and CUDA outside torch's own allocator, raise a plain RuntimeError with these words.
SYMPTOMS = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")

M_TRIM_THRESHOLD = -1  # These two are glibc's numbers for its settings.
M_MMAP_THRESHOLD = -3


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(symptom in str(error) for symptom in SYMPTOMS)


@contextmanager
def enough_memory(subject: str, remedy: str) -> Iterator[None]:
    """Turn a lack of memory for `subject` into one message. `remedy` says how to need less, as in "choose a ..."."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise StillroomError(
            f"The GPU has too little free memory for {subject}. Stop other programs that use it, {remedy}, or use"
            " --device cpu."
        ) from error


class Splitter:
    """Runs each batch whole, or in the parts that memory allows. Later batches start at the size that fitted."""

    def __init__(self, most_tokens: int | None = None) -> None:
        self.most_tokens = most_tokens

    def map(self, work: Callable[[slice], Result], rows: int, width: int) -> Iterator[Result]:
        """Yield `work` of consecutive slices that cover a batch of `rows` rows, each of `width` tokens.

        A call that fails must leave nothing changed. If a single row does not fit, torch's error is raised.
        """
        start = 0
        while start < rows:
            size = rows - start
            if self.most_tokens is not None:
                size = min(size, max(1, self.most_tokens // width))

            try:
                result = work(slice(start, start + size))
            except RuntimeError as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
            else:
                yield result
                start += size
                continue

            # Inside the handler, the traceback would still hold the failed call's tensors.
            self._shrink(math.ceil(size / 2) * width)

    def _shrink(self, tokens: int) -> None:
        if self.most_tokens is None:
            notice("The GPU ran out of memory, so the batches are split. The results stay the same.")
        self.most_tokens = tokens

        gc.collect()
        torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()


def reuse_freed_memory() -> None:
    """Let glibc keep freed memory for the next batch, in place of returning it and faulting it in again.

    That made a small encoder a fifth faster. It holds for the whole process, so only a command asks for it.
    """
    if platform.libc_ver()[0] == "glibc":
        allocator = ctypes.CDLL(None)
        allocator.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        allocator.mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
