"""The processes that train one model together under torchrun or `accelerate launch`. Usually there is one."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import torch

from stillroom.core.errors import StillroomError
from stillroom.modeling.devices import Hardware, choose_hardware

TIMEOUT = timedelta(days=1)  # The others wait while the main process tokenises a corpus.


class ProcessGroup:
    def __init__(self, accelerator: Any = None) -> None:
        self.accelerator = accelerator
        self.rank: int = accelerator.process_index if accelerator else 0
        self.size: int = accelerator.num_processes if accelerator else 1
        self.is_main = self.rank == 0

    def mean(self, value: float) -> float:
        if not self.accelerator:
            return value
        return self.accelerator.reduce(torch.tensor(value, device=self.accelerator.device), "sum").item() / self.size

    def run_on_main(self, job: Callable[[], object]) -> None:
        """The main process runs the job while the others wait. If it is refused, all stop with the same message."""
        if not self.accelerator:
            job()
            return
        refusal: list[str | None] = [None]
        try:
            if self.is_main:
                job()
        except StillroomError as error:
            refusal = [str(error)]
        torch.distributed.broadcast_object_list(refusal)
        if refusal[0]:
            raise StillroomError(refusal[0])

    def wrap(self, module: torch.nn.Module, shards: Sequence[torch.nn.Module] | None) -> torch.nn.Module:
        """Replicate the module (DDP) or, given the parts to gather one at a time, shard it (FSDP)."""
        if shards is None:
            return self.accelerator.prepare(module) if self.accelerator else module
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(self.accelerator.device.type, (self.size,))
        for part in (*shards, module):
            fully_shard(part, mesh=mesh, reshard_after_forward=True)
        return module

    def accumulating(self, wrapped: torch.nn.Module, last: bool) -> AbstractContextManager[object]:
        """Replicas exchange gradients only after a step's last micro-batch. Sharded models lack the memory for that."""
        return (
            wrapped.no_sync()
            if not last and isinstance(wrapped, torch.nn.parallel.DistributedDataParallel)
            else nullcontext()
        )

    def gather_model(self, model: Any) -> Any:
        """Give the model with any sharded weights gathered on the CPU of the main process."""
        copies = {}
        for module in model.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                if is_sharded(weight):
                    if weight not in copies:  # Tied weights stay tied.
                        copies[weight] = torch.nn.Parameter(self.gather(weight), weight.requires_grad)
                    setattr(module, name, copies[weight])
        return model

    def gather(self, tensor: Any) -> torch.Tensor:
        """Every process must ask for a sharded tensor. Only the main process keeps it."""
        if not is_sharded(tensor):
            return tensor.detach()
        gathered = tensor.detach().full_tensor()
        return gathered.cpu() if self.is_main else torch.empty(0)


def is_sharded(tensor: object) -> bool:
    return hasattr(tensor, "full_tensor")


def sharded_like(weight: Any, whole: torch.Tensor) -> torch.Tensor:
    """Give this process's shard of a whole tensor, if the weight that it belongs to is sharded."""
    if not is_sharded(weight) or not whole.ndim:
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, weight.device_mesh, weight.placements, src_data_rank=None)


@contextmanager
def join_process_group(device: str, shard: bool) -> Iterator[tuple[ProcessGroup, Hardware]]:
    hardware = choose_hardware(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        if shard:
            raise StillroomError(
                "--shard spreads a model over several processes. Start them with torchrun, or drop it."
            )
        yield ProcessGroup(), hardware
        return

    from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs

    options = [
        DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=True),
        InitProcessGroupKwargs(backend="gloo" if hardware.is_cpu else "nccl", timeout=TIMEOUT),
    ]
    processes = ProcessGroup(Accelerator(cpu=hardware.is_cpu, mixed_precision="no", kwargs_handlers=options))
    if not processes.is_main:
        logging.getLogger("stillroom").setLevel(logging.ERROR)
    try:
        yield processes, Hardware(processes.accelerator.device, hardware.dtype)
    finally:
        processes.accelerator.end_training()
