"""The one place where the device and the number type are chosen."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from stillroom.core.errors import StillroomError, first_line


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """The type of matrix products. Trained weights stay in float32."""

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def batch_tokens(self) -> int:
        """Enough to keep the device busy. On a CPU, more only spills out of its cache."""
        return 1024 if self.is_cpu else 16384

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def flops(self) -> float:
        """The measured rate of matrix products, from which run times are estimated."""
        size = 1024 if self.is_cpu else 4096
        matrix = torch.ones(size, size, device=self.device, dtype=self.dtype)
        times = []
        for _ in range(4):
            start = time.perf_counter()
            (matrix @ matrix)[0, 0].item()
            times.append(time.perf_counter() - start)
        return 2 * size**3 / min(times)


def choose_hardware(name: str = "auto") -> Hardware:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = first_line(error)
        raise StillroomError(f'The device "{name}" cannot be used: {cause}. Try --device cpu.') from error

    # bfloat16 is two to five times as fast as float32 on a processor with instructions for it, else slower.
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return Hardware(device, torch.bfloat16 if native else torch.float32)
