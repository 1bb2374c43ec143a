"""`log_prob` and its hand-written gradient, from the three steps that each fast back end provides."""

from typing import Any, Protocol

import torch
from torch.autograd.function import once_differentiable

from stillroom.constraints.programme import Programme
from stillroom.core.errors import StillroomError

LOWEST_OFFSET = -1e9  # A finite logit further below the largest counts as this far, which keeps float64's digits.


class Backend(Protocol):
    def masses(self, programme: Programme, x: torch.Tensor, logits: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """From `[positions, tokens]`, each class's mass as `sums · exp(shifts)`. Bad input leaves a sum not finite."""

    def solve(
        self, programme: Programme, sums: torch.Tensor, offsets: torch.Tensor, differentiate: bool
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """From masses `sums · exp(offsets)`, `[batch, length, classes]`: `log Z`, and its gradient in `sums`."""

    def spread(
        self, programme: Programme, factors: torch.Tensor, x: torch.Tensor | None, shifts: torch.Tensor
    ) -> torch.Tensor:
        """For each token its class's factor, times `exp(x − shift)` where `x` holds logits."""


def offsets_of(shifts: torch.Tensor) -> torch.Tensor:
    shifts = shifts.double()
    return (shifts - shifts.amax(-1, keepdim=True)).clamp_(min=LOWEST_OFFSET)


def bad_values(logits: bool) -> StillroomError:
    if logits:
        return StillroomError("The logits hold NaN or +inf. Give finite numbers, with -inf for a token that is barred.")
    return StillroomError("probs holds a negative, infinite or NaN value. If these are logits, pass them as logits=.")


class LogProb(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, programme: Programme, backend: Backend, logits: bool, given_as: torch.dtype
    ) -> torch.Tensor:
        sums, shifts = backend.masses(programme, x.detach().flatten(0, 1), logits)
        if not sums.sum().isfinite():
            raise bad_values(logits)
        sums = sums.unflatten(0, x.shape[:2])
        offsets = offsets_of(shifts).view_as(sums) if logits else torch.zeros_like(sums)
        value, factors = backend.solve(programme, sums, offsets, ctx.needs_input_grad[0])

        if logits:
            units = offsets.exp()
            totals = (sums * units).sum(2, keepdim=True).clamp(min=1e-300)
            value -= totals.log().sum((1, 2))
            if factors is not None:
                factors = (factors - units / totals).where(value.isfinite()[:, None, None], 0)
        ctx.save_for_backward(factors, shifts, x if logits else None)
        ctx.programme, ctx.backend, ctx.largest = (
            programme,
            backend,
            min(torch.finfo(kind).max for kind in (given_as, x.dtype)),
        )
        return value.to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        factors, shifts, x = ctx.saved_tensors
        # At a token with next to no probability the true gradient may not fit, and infinity would become NaN upstream.
        scaled = (factors * upstream[:, None, None]).clamp_(-ctx.largest, ctx.largest).to(upstream.dtype).flatten(0, 1)
        flat = ctx.backend.spread(ctx.programme, scaled, None if x is None else x.detach().flatten(0, 1), shifts)
        return flat.unflatten(0, factors.shape[:2]), None, None, None, None
