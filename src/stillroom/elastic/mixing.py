"""The spectral term `Σₖ gateₖ · Mₖ (φₖ ∗ u)`, in three forms that agree.

Inputs are `[rows, steps, width]`, gates `[rows, steps, budget]`, and the matrices `M` `[budget, width, width]`.
"""

from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from stillroom.elastic.filters import CHUNK, Reach, System

CPU_BLOCK, GPU_BLOCK = 1 << 18, 1 << 27  # Filtered values held at once. On a CPU they then stay in its cache.


def by_fft(inputs: torch.Tensor, gates: torch.Tensor, matrices: torch.Tensor, taps: torch.Tensor) -> torch.Tensor:
    """The plain reference."""
    steps = inputs.shape[1]
    signal = torch.fft.rfft(inputs.transpose(1, 2), 2 * steps)
    response = torch.fft.rfft(taps[:, :steps], 2 * steps)
    filtered = torch.fft.irfft(signal[:, None] * response[:, None], 2 * steps)[..., :steps]
    gated = filtered * gates.transpose(1, 2)[:, :, None]
    return gated.flatten(1, 2).transpose(1, 2) @ matrices.flatten(0, 1)


def by_chunks(inputs: torch.Tensor, gates: torch.Tensor, matrices: torch.Tensor, system: System) -> torch.Tensor:
    """Matrix products alone, in time linear in the steps."""
    (rows, steps, width), device = inputs.shape, inputs.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else matrices.dtype
    if spare := -steps % CHUNK:
        inputs, gates = pad(inputs, (0, 0, 0, spare)), pad(gates, (0, 0, 0, spare))

    with torch.autocast(device, enabled=False):
        chunks = inputs.reshape(rows, -1, CHUNK, width)
        windows = _Windows.apply(chunks, system.advance, system.readout.shape[2], dtype)
        parts = windows.flatten(0, 1), gates.flatten(0, 1), matrices.flatten(0, 1), system.readout.flatten(0, 1)
        mixed = _Mix.apply(*(part.to(dtype) for part in parts))
    return mixed.view(rows, -1, width)[:, :steps]


def by_steps(
    state: torch.Tensor, chunk: torch.Tensor, gates: torch.Tensor, matrices: torch.Tensor, reach: Reach
) -> torch.Tensor:
    """The newest steps of a stream's unfinished `chunk`, as many as there are gates, from the `state` before it."""
    (rows, steps, budget), filled = gates.shape, chunk.shape[1]
    with torch.autocast(chunk.device.type, enabled=False):
        window = torch.cat([state, chunk], dim=1)
        readout = reach.readout[filled - steps : filled, :, : window.shape[1]].flatten(0, 1)
        gated = (readout @ window).view(rows, steps, budget, -1) * gates[..., None]
    return gated.flatten(2).to(matrices.dtype) @ matrices.flatten(0, 1)


class _Windows(torch.autograd.Function):
    """The last `read` entries of each chunk's window. It is one product a chunk."""

    @staticmethod
    def forward(ctx: Any, chunks: torch.Tensor, advance: torch.Tensor, read: int, dtype: torch.dtype) -> torch.Tensor:
        (rows, count, _, width), (rank, size) = chunks.shape, advance.shape
        ctx.advance, ctx.dtype = advance, chunks.dtype
        windows = advance.new_empty(count, size, rows, width)
        by_row, by_chunk = windows.permute(2, 0, 1, 3), windows.flatten(2)
        by_row[:, 0, :rank], by_row[:, :, rank:] = 0, chunks
        for window, state in zip(by_chunk[:-1].unbind(), by_chunk[1:, :rank].unbind(), strict=True):
            torch.mm(advance, window, out=state)
        return _compact(by_row[:, :, -read:], dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (rows, count, read, width), (rank, size) = gradient.shape, ctx.advance.shape
        windows, back = ctx.advance.new_empty(count, size, rows, width), ctx.advance.T
        by_row, by_chunk = windows.permute(2, 0, 1, 3), windows.flatten(2)
        by_row[:, :, :-read], by_row[:, :, -read:] = 0, gradient
        for window, state in zip(by_chunk[:-1].unbind()[::-1], by_chunk[1:, :rank].unbind()[::-1], strict=True):
            window.addmm_(back, state)
        return _compact(by_row[:, :, rank:], ctx.dtype), None, None, None


def _compact(view: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return view.to(dtype, copy=True, memory_format=torch.contiguous_format)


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
        mixed, scratch = windows.new_empty(len(gates), windows.shape[2]), _scratch(windows, readout)
        for part, gate, out in zip(windows.split(len(scratch)), *_in_blocks(scratch, gates, mixed), strict=True):
            filtered = _filter(readout, part, scratch).view(*gate.shape, -1)
            torch.mm(filtered.mul_(gate[..., None]).flatten(1), matrices, out=out)
        return mixed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        windows, gates, matrices, readout = ctx.saved_tensors
        scratch, returning = _scratch(windows, readout), _scratch(windows, readout)
        to_windows, to_gates = windows.new_empty(windows.shape), gates.new_empty(gates.shape)
        to_matrices = torch.zeros_like(matrices, dtype=torch.promote_types(matrices.dtype, torch.float32))

        by_chunk = windows.split(len(scratch)), to_windows.split(len(scratch))
        by_step = _in_blocks(scratch, gates, to_gates, gradient.contiguous())
        for part, to_part, gate, to_gate, incoming in zip(*by_chunk, *by_step, strict=True):
            filtered = _filter(readout, part, scratch).view(*gate.shape, -1)
            to_gated = torch.mm(incoming, matrices.T, out=returning[: len(part)].view(len(gate), -1)).view_as(filtered)
            torch.linalg.vecdot(filtered, to_gated, out=to_gate)
            to_matrices += filtered.mul_(gate[..., None]).flatten(1).T @ incoming
            to_gated.mul_(gate[..., None])
            torch.bmm(readout.T.expand(len(part), -1, -1), returning[: len(part)], out=to_part)
        return to_windows, to_gates, to_matrices.to(matrices.dtype), None


def _scratch(windows: torch.Tensor, readout: torch.Tensor) -> torch.Tensor:
    count, _, width = windows.shape
    block = (CPU_BLOCK if windows.is_cpu else GPU_BLOCK) // (len(readout) * width)
    return windows.new_empty(min(count, max(block, 8)), len(readout), width)


def _in_blocks(scratch: torch.Tensor, *tensors: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
    return [tensor.split(len(scratch) * CHUNK) for tensor in tensors]


def _filter(readout: torch.Tensor, windows: torch.Tensor, scratch: torch.Tensor) -> torch.Tensor:
    return torch.bmm(readout.expand(len(windows), -1, -1), windows, out=scratch[: len(windows)])
