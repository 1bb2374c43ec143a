"""Training a model on a data schedule, on one device or several."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint as recomputed

from stillroom.core.progress import notice
from stillroom.modeling.acceleration import accelerated
from stillroom.modeling.devices import Hardware
from stillroom.modeling.lora import add_adapters, blocks, merge_adapters
from stillroom.modeling.process_group import ProcessGroup
from stillroom.modeling.training import History, Schedule, train
from stillroom.pretraining.accumulation import one_step, step_matrices
from stillroom.pretraining.added_tokens import make_room, merge_rows, train_rows
from stillroom.pretraining.batches import Batch, Piece, batches
from stillroom.pretraining.data_schedule import DataSchedule
from stillroom.pretraining.isolation import isolates
from stillroom.pretraining.loss import Loss
from stillroom.pretraining.settings import Packing, PretrainSettings

FULL_RATE, LORA_RATE = 5e-5, 5e-4
CHECKS, FEWEST_STEPS_BETWEEN_CHECKS = 8, 10
GUARDED_CHECKS = 16
CPU_MICRO_BATCH, GPU_MICRO_BATCH = 512, 4096
WIDEST_PLAIN = 128
MOST_UNSEEN_NATS, FEWEST_TO_JUDGE = 0.05, 100  # A token, and tokens.


def micro_batch_tokens(settings: PretrainSettings, hardware: Hardware) -> int:
    return settings.micro_batch_tokens or (CPU_MICRO_BATCH if hardware.is_cpu else GPU_MICRO_BATCH)


def learning_rate(settings: PretrainSettings) -> float:
    return settings.learning_rate or (LORA_RATE if settings.lora else FULL_RATE)


class Trainer:
    """Trains one model. The model stays in evaluation mode, so there is no dropout."""

    def __init__(
        self,
        model: Any,
        settings: PretrainSettings,
        length: int,
        hardware: Hardware,
        processes: ProcessGroup,
        new_tokens: Sequence[int] = (),
    ) -> None:
        make_room(model, max(new_tokens, default=-1) + 1)
        model.to(hardware.device)
        self.model = model
        self.settings = settings
        self.length = length
        self.hardware = hardware
        self.processes = processes
        self.isolated: Packing = "best-fit" if settings.packing != "none" and isolates(model) else "none"
        self.packing = settings.packing if settings.packing == "concatenate" else self.isolated
        self.loss = Loss(model, hardware)

        # For a tied table, a dense gradient of the lookup would be a second table to fill and add in every pass.
        table = model.get_input_embeddings()
        head = model.get_output_embeddings()
        if processes.size == 1 and self.loss.chunked and table.weight is head.weight and not settings.lora:
            table.sparse = True
        capped = getattr(model.config, "attn_logit_softcapping", None)  # Only the plain form applies that.
        self._switches = hardware.is_cpu and model.config._attn_implementation == "sdpa" and not capped

        if settings.lora:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(settings.seed)
                add_adapters(model, settings.lora, frozen_blocks=0)
            if new_tokens:
                train_rows(model, list(new_tokens))
        if settings.recompute:
            for block in blocks(model):
                block.forward = partial(recomputed, block.forward, use_reentrant=False)
        alone = processes.size == 1 and not settings.shard and not settings.lora
        rounds = hardware.is_cpu and hardware.dtype != torch.float32
        self._matrices = step_matrices(model, hardware.dtype) if alone and rounds else []
        self.wrapped = processes.wrap(self.loss.eval(), blocks(model) if settings.shard else None)

    def losses(self, pieces: list[Piece]) -> Iterator[torch.Tensor]:
        """This process's micro-batches. The caller runs each one's backward pass before it asks for the next."""
        local = self._local_batches(pieces, self.packing)
        with one_step(self._matrices):
            for number, batch in enumerate(local, start=1):
                self._choose_attention(batch)
                with self.processes.accumulating(self.wrapped, last=number == len(local)):
                    yield self.wrapped(batch)[0] * self.processes.size  # The processes' gradients are averaged.

    @torch.no_grad()
    def nats_per_token(self, pieces: list[Piece]) -> float:
        nats = 0.0
        for batch in self._local_batches(pieces, self.isolated):
            self._choose_attention(batch)
            nats += self.loss(batch)[0].item()
        return self.processes.mean(nats) * self.processes.size / _targets(pieces)

    def fit(self, data_schedule: DataSchedule, checkpoint: Path, guarded: Sequence[list[Piece]] = ()) -> History:
        """`guarded` are the texts on which the loss may rise by at most --max-loss."""
        part = data_schedule.parts[0]
        every = max(FEWEST_STEPS_BETWEEN_CHECKS, -(-len(data_schedule) // CHECKS))
        if guarded:
            every = -(-len(data_schedule) // GUARDED_CHECKS)
        held_out = part.corpus.read(part.held_out)
        schedule = Schedule(
            steps=len(data_schedule), learning_rate=learning_rate(self.settings), check_every=every, patience=None
        )
        with self.accelerated():
            limits = [(1 + (self.settings.max_loss or 0)) * self.nats_per_token(pieces) for pieces in guarded]

            def within_limits() -> bool:
                return all(self.nats_per_token(pieces) <= limit for pieces, limit in zip(guarded, limits, strict=True))

            history = train(
                self.model,
                lambda step: self.losses(data_schedule.pieces(step, self.settings.averaging)),
                lambda: self.nats_per_token(held_out),
                schedule,
                checkpoint,
                self.processes,
                within_limits if guarded else None,
            )
        if history.kept:
            self.drop_unseen_harm(held_out, dict(history.checks)[history.kept])
        return history

    @torch.no_grad()
    def drop_unseen_harm(self, held_out: list[Piece], as_trained: float) -> None:
        """A 16-bit product does not see an update below a weight's last digit, so such updates pile up unchecked."""
        if self.hardware.dtype == torch.float32 or self.settings.lora or _targets(held_out) < FEWEST_TO_JUDGE:
            return
        self.loss.hardware = replace(self.hardware, dtype=torch.float32)
        harm = self.nats_per_token(held_out) - as_trained
        self.loss.hardware = self.hardware
        if harm > MOST_UNSEEN_NATS:
            notice("The model does worse in float32 than it did in training, so its matrices are rounded to 16 bits.")
            for weight in self.model.parameters():
                if weight.ndim > 1:
                    weight.copy_(weight.to(self.hardware.dtype))

    def accelerated(self) -> AbstractContextManager[None]:
        return nullcontext() if self.settings.shard else accelerated(self.model, self.hardware.dtype)

    def final_model(self) -> Any:
        """Give the trained model, with its adapters merged. Only the main process has all its weights."""
        model = self.processes.gather_model(self.model)
        if self.settings.lora and self.processes.is_main:
            merge_adapters(model)
            merge_rows(model)
        return model

    def _choose_attention(self, batch: Batch) -> None:
        """On a CPU and in narrow rows, plain products are several times as fast as the fused kernel's backward pass."""
        wanted = "eager" if batch.inputs.shape[1] <= WIDEST_PLAIN else "sdpa"
        if self._switches and self.model.config._attn_implementation != wanted:
            self.model.set_attn_implementation(wanted)

    def _local_batches(self, pieces: list[Piece], packing: Packing) -> list[Batch]:
        most = micro_batch_tokens(self.settings, self.hardware)
        return batches(pieces, packing, self.length, most, self.processes.size)[
            self.processes.rank :: self.processes.size
        ]


def _targets(pieces: list[Piece]) -> int:
    return sum(int(piece.counted.sum()) for piece in pieces)
