"""A constraint on one tokenizer's tokens."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, Literal, get_args

import numpy as np
import torch

from stillroom.constraints import decoding
from stillroom.constraints.alignment import align
from stillroom.constraints.automata.automaton import Automaton
from stillroom.constraints.kernels import cpu, portable, reference
from stillroom.constraints.kernels.gradient import LogProb, bad_values
from stillroom.constraints.processor import BudgetedProcessor
from stillroom.constraints.programme import Programme
from stillroom.constraints.vocabulary import Vocabulary
from stillroom.core.errors import StillroomError

BackendName = Literal["auto", "numba", "triton", "torch", "autograd"]


class Guide:
    """Made by `Constraint.for_tokenizer`.

    A sequence is accepted if its tokens spell a match, in any tokenization, and end tokens fill whatever is left.
    """

    def __init__(self, automaton: Automaton, vocabulary: Vocabulary, end_tokens: Sequence[int]) -> None:
        self._alignment = align(automaton, vocabulary, end_tokens)
        self._alignment.require_length(self.min_tokens)
        self._programmes: dict[int, Programme] = {}

    @property
    def min_tokens(self) -> int:
        """The length of the shortest match."""
        return self._alignment.shortest

    def log_prob(
        self,
        *,
        probs: torch.Tensor | None = None,
        logits: torch.Tensor | None = None,
        backend: BackendName = "auto",
    ) -> torch.Tensor:
        """The log-probability that tokens drawn independently at each position are accepted. It is differentiable.

        Takes `[batch, length, vocabulary]` and gives `[batch]`. A row that cannot be accepted gets -inf and no
        gradient.
        """
        x = probs if logits is None else logits
        if x is None or (probs is not None and logits is not None):
            raise StillroomError("Give one of the two: log_prob(probs=...) or log_prob(logits=...).")
        programme, working = self._programme_for(x), _workable(x)

        if backend != "autograd":
            working, kernels = _kernels(backend, working)
            differentiable = working if torch.is_grad_enabled() else working.detach()
            return LogProb.apply(differentiable, programme, kernels, logits is not None, x.dtype).to(x.device)

        if not ((working >= (0 if logits is None else -torch.inf)) & (working < torch.inf)).all():
            raise bad_values(logits is not None)
        if logits is not None:
            possible = (working > -torch.inf).any(2, keepdim=True)
            working = working.where(possible, 0).softmax(2) * possible
        return reference.log_prob(programme, working).to(x.device)

    def best(self, *, logits: torch.Tensor, fixed: torch.Tensor | None = None) -> torch.Tensor:
        """The likeliest accepted token ids, `[batch, length]`.

        `fixed` has that shape too, with a token id at each position that is settled and -1 at the others.
        """
        return self._decode(logits, fixed, True, None)

    def sample(
        self, *, logits: torch.Tensor, fixed: torch.Tensor | None = None, generator: torch.Generator | None = None
    ) -> torch.Tensor:
        """An exact draw from the positions' distributions, given that the result is accepted. See `best`."""
        return self._decode(logits, fixed, False, generator)

    def logits_processor(self, max_new_tokens: int) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
        """For transformers: `generate(..., max_new_tokens=n, logits_processor=[guide.logits_processor(n)])`."""
        self._alignment.require_length(max_new_tokens)
        return BudgetedProcessor(self._alignment, max_new_tokens)

    def _decode(
        self, logits: torch.Tensor, fixed: torch.Tensor | None, best: bool, generator: torch.Generator | None
    ) -> torch.Tensor:
        programme, (*shape, width) = self._programme_for(logits), logits.shape
        given = (
            np.full(shape, decoding.FREE)
            if fixed is None
            else np.asarray(fixed.cpu() if torch.is_tensor(fixed) else fixed)
        )
        if list(given.shape) != shape or given.dtype.kind not in "iu" or ((given < -1) | (given >= width)).any():
            raise StillroomError(
                f"fixed must be whole numbers of shape {shape}, each a token id below {width:,} or -1 for a free"
                f" position. It is {given.dtype} of shape {list(given.shape)}."
            )
        fixed = torch.from_numpy(given.astype(np.int64))
        return decoding.decode(programme, _workable(logits.detach()), fixed, best, generator).to(logits.device)

    def _programme_for(self, x: torch.Tensor) -> Programme:
        if not isinstance(x, torch.Tensor) or x.ndim != 3 or not x.is_floating_point() or not x.numel():
            found = f"{x.dtype} of shape {list(x.shape)}" if isinstance(x, torch.Tensor) else f"a {type(x).__name__}"
            raise StillroomError(
                f"Expected a float tensor of shape [batch, length, vocabulary], and got {found}."
                " For one sequence, add the batch with x[None]."
            )
        _, length, width = x.shape
        known = self._programmes.get(width)
        alignment = known.alignment if known else self._alignment.fitted(width)
        alignment.require_length(length)
        return known or self._programmes.setdefault(width, Programme.of(alignment))


def _workable(x: torch.Tensor) -> torch.Tensor:
    x = x.cpu() if x.device.type == "mps" else x  # It has no float64.
    return (x if x.dtype == torch.float64 else x.float()).contiguous()


def _kernels(name: str, x: torch.Tensor) -> tuple[torch.Tensor, Any]:
    """The back end, and the input in the form that it takes."""
    if name == "auto":
        name = "numba" if x.is_cpu and x.dtype == torch.float32 else "torch"
    if name == "torch":
        return x, portable
    if name == "numba":
        return x.float().cpu(), cpu
    if name != "triton":
        raise StillroomError(f'There is no back end "{name}". Choose from {", ".join(get_args(BackendName))}.')

    if not find_spec("triton"):
        raise StillroomError('The triton back end needs Triton. Run "pip install triton", or use backend="torch".')
    from stillroom.constraints.kernels import gpu

    if not x.is_cuda and not gpu.triton.knobs.runtime.interpret:
        raise StillroomError(f'The triton back end needs a GPU, and the input is on {x.device}. Use backend="auto".')
    return x.float(), gpu
