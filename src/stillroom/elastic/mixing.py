"""The spectral term `Σₖ gateₖ · Mₖ (φₖ ∗ u)`, in three forms that agree.

Inputs are `[rows, steps, width]`, gates `[rows, steps, budget]`, and the matrices `M` `[budget, width, width]`.
"""

from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from stillroom.elastic.filters import CHUNK, System

CPU_BLOCK, GPU_BLOCK = 1 << 18, 1 << 27  # Filtered values held at once. On a CPU they then stay in its cache.


def by_fft(inputs: torch.Tensor, gates: torch.Tensor, matrices: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    """The plain reference."""
    steps = inputs.shape[1]
    signal = torch.fft.rfft(inputs.transpose(1, 2), 2 * steps)
    response = torch.fft.rfft(taps[:, :steps], 2 * steps)
    filtered = torch.fft.irfft(signal[:, None] * response[:, None], 2 * steps)[..., :steps]
    gated = filtered * gates.transpose(1, 2)[:, :, None]
    return gated.flatten(1, 2).transpose(1, 2) @ matrices.flatten(0, 1)


def by_chunks(
    inputs: torch.Tensor, gates: torch.Tensor, matrices: torch.Tensor, system: System
) -> tuple[torch.Tensor, torch.Tensor]:
    """Matrix products alone, in time linear in the steps. Also gives the last chunk's window, for `by_step`."""
    (rows, steps, width), device = inputs.shape, inputs.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else matrices.dtype
    if spare := -steps % CHUNK:
        inputs, gates = pad(inputs, (0, 0, 0, spare)), pad(gates, (0, 0, 0, spare))

    with torch.autocast(device, enabled=False):  # A state is a long sum, which half precision would spoil.
        chunks = inputs.reshape(rows, -1, CHUNK, width).mT.contiguous()
        states = _states_before(chunks.double() @ system.intake.T, system.decays)
        windows = torch.cat([states[..., CHUNK - system.readout.shape[2] :].to(dtype), chunks.to(dtype)], dim=3)
        parts = windows.flatten(0, 1), gates.flatten(0, 1), matrices.flatten(0, 1), system.readout.flatten(0, 1)
        mixed = _Mix.apply(*(part.to(dtype) for part in parts))
    return mixed.view(rows, -1, width)[:, :steps], torch.cat([states[:, -1], chunks[:, -1]], dim=2)


def by_step(
    inputs: torch.Tensor, gates: torch.Tensor, matrices: torch.Tensor, system: System, window: torch.Tensor, step: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """One step, from a `window` `[rows, width, rank + CHUNK]` that starts as zeros. Also gives the next window."""
    rank, place = len(system.intake), step % CHUNK
    with torch.autocast(inputs.device.type, enabled=False):
        if place == 0:
            window = pad(window[..., :rank] @ system.decays[0].T + window[..., rank:] @ system.intake.T, (0, CHUNK))
        window = window.select_scatter(inputs[:, 0].to(window.dtype), 2, rank + place)
        read = window[..., -system.readout.shape[2] :].to(system.readout.dtype)
        gated = (system.readout[place] @ read.mT) * gates.mT
    return gated.flatten(1)[:, None].to(matrices.dtype) @ matrices.flatten(0, 1), window


def _states_before(added: torch.Tensor, decays: torch.Tensor) -> torch.Tensor:
    """The state at the start of each chunk, from what each adds. Neighbours are paired, so the depth is logarithmic."""
    count = added.shape[1]
    if count == 1:
        return torch.zeros_like(added)
    if count % 2:
        added = pad(added, (0, 0, 0, 0, 0, 1))
    first, second = added.unflatten(1, (-1, 2)).unbind(2)
    before_first = _states_before(first.contiguous() @ decays[0].T + second, decays[1:])
    states = torch.stack([before_first, before_first @ decays[0].T + first], dim=2).flatten(1, 2)
    return states[:, :count] if count % 2 else states


class _Mix(torch.autograd.Function):
    """Filters, gates and mixes a block of chunks at a time.

    The filtered values are `budget` times the size of the input. They are never held whole, and the backward pass
    computes them again, which is cheaper than fetching them from memory.
    """

    @staticmethod
    def forward(
        ctx: Any, windows: torch.Tensor, gates: torch.Tensor, matrices: torch.Tensor, readout: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(windows, gates, matrices, readout)
        mixed, scratch = windows.new_empty(len(gates), windows.shape[1]), _scratch(windows, readout)
        for part, gate, out in zip(windows.split(len(scratch)), *_by_steps(scratch, gates, mixed), strict=True):
            filtered = _filter(readout, part, scratch).view(*gate.shape, -1)
            torch.mm(filtered.mul_(gate[..., None]).flatten(1), matrices, out=out)
        return mixed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        windows, gates, matrices, readout = ctx.saved_tensors
        scratch, returning = _scratch(windows, readout), _scratch(windows, readout)
        to_windows, to_gates = windows.new_empty(windows.mT.shape), gates.new_empty(gates.shape)
        to_matrices = torch.zeros_like(matrices, dtype=torch.promote_types(matrices.dtype, torch.float32))

        by_chunk = windows.split(len(scratch)), to_windows.split(len(scratch))
        by_step = _by_steps(scratch, gates, to_gates, gradient.contiguous())
        for part, to_part, gate, to_gate, incoming in zip(*by_chunk, *by_step, strict=True):
            filtered = _filter(readout, part, scratch).view(*gate.shape, -1)
            to_gated = torch.mm(incoming, matrices.T, out=returning[: len(part)].view(len(gate), -1)).view_as(filtered)
            torch.linalg.vecdot(filtered, to_gated, out=to_gate)
            to_matrices += filtered.mul_(gate[..., None]).flatten(1).T @ incoming
            to_gated.mul_(gate[..., None])
            torch.bmm(readout.T.expand(len(part), -1, -1), returning[: len(part)], out=to_part)
        return to_windows.mT, to_gates, to_matrices.to(matrices.dtype), None


def _scratch(windows: torch.Tensor, readout: torch.Tensor) -> torch.Tensor:
    count, width, _ = windows.shape
    block = (CPU_BLOCK if windows.is_cpu else GPU_BLOCK) // (len(readout) * width)
    return windows.new_empty(min(count, max(block, 8)), len(readout), width)


def _by_steps(scratch: torch.Tensor, *tensors: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
    return [tensor.split(len(scratch) * CHUNK) for tensor in tensors]


def _filter(readout: torch.Tensor, windows: torch.Tensor, scratch: torch.Tensor) -> torch.Tensor:
    return torch.bmm(readout.expand(len(windows), -1, -1), windows.mT, out=scratch[: len(windows)])
