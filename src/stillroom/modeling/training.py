"""The one training loop: AdamW, a linear schedule, early stopping, and checkpoints that a killed run resumes from."""

import io
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.progress import notice, progress

CHECKPOINTS = ".stillroom-checkpoints"  # Their folder, within a run's.
WARM_UP_SHARE = 0.1
SAVE_EVERY_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    learning_rate: float
    check_every: int
    """Steps between looks at the held-out rows."""
    patience: int = 3
    """Looks without improvement after which training stops."""

    def rate(self, step: int) -> float:
        warm_up = max(1, round(WARM_UP_SHARE * self.steps))
        return self.learning_rate * min((step + 1) / warm_up, (self.steps - step) / max(1, self.steps - warm_up))


@dataclass
class History:
    step: int = 0
    checks: list[tuple[int, float]] = field(default_factory=list)
    """Each look at the held-out rows: the step, and the loss."""

    @property
    def best(self) -> tuple[int, float]:
        return min(self.checks, key=lambda check: check[1])

    def finished(self, schedule: Schedule) -> bool:
        stale = len(self.checks) - 1 - self.checks.index(self.best) if self.checks else 0
        return self.step >= schedule.steps or stale >= schedule.patience


def train(
    model: torch.nn.Module,
    loss_at: Callable[[int], torch.Tensor],
    held_out_loss: Callable[[], float],
    schedule: Schedule,
    checkpoint: Path,
) -> History:
    """Train the weights that require gradients, and leave them as they were at the best held-out loss.

    `loss_at(step)` must depend on the step and the weights alone; a resumed run then equals an unbroken one. The
    caller names `checkpoint` after everything that the run depends on.
    """
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.01, fused=True)
    history, best = History(), _copy(weights)

    if state := _restore(checkpoint):
        model.load_state_dict(state["weights"], strict=False)
        optimizer.load_state_dict(state["optimizer"])
        history, best = History(**state["history"]), state["best"]
        notice(f"Resuming training from step {history.step:,} of {schedule.steps:,}.")

    saved = time.monotonic()
    with progress("Training", schedule.steps - history.step) as advance:
        while not history.finished(schedule):
            _step(optimizer, loss_at(history.step), schedule.rate(history.step))
            history.step += 1
            advance(1)

            checking = history.step % schedule.check_every == 0 or history.step == schedule.steps
            if checking:
                history.checks.append((history.step, held_out_loss()))
                if history.best[0] == history.step:
                    best = _copy(weights)
            if checking or time.monotonic() - saved > SAVE_EVERY_SECONDS:
                state = {"weights": _copy(weights), "best": best, "optimizer": optimizer.state_dict()}
                _save(state | {"history": vars(history)}, checkpoint)
                saved = time.monotonic()

    model.load_state_dict(best, strict=False)
    return history


def _step(optimizer: torch.optim.Optimizer, loss: torch.Tensor, rate: float) -> None:
    if not loss.isfinite():
        raise StillroomError("The training loss is no longer a number. Lower the learning rate and run again.")
    (group,) = optimizer.param_groups
    group["lr"] = rate

    loss.backward()
    torch.nn.utils.clip_grad_norm_(group["params"], 1.0)
    optimizer.step()
    optimizer.zero_grad()


def _copy(weights: dict[str, torch.nn.Parameter]) -> dict[str, torch.Tensor]:
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}


def _save(state: dict[str, Any], checkpoint: Path) -> None:
    archive = io.BytesIO()  # Writing to a full disk itself, torch would hide the cause.
    torch.save(state, archive)
    with atomic_file(checkpoint) as draft:
        draft.write_bytes(archive.getbuffer())


def _restore(checkpoint: Path) -> dict[str, Any] | None:
    if not checkpoint.exists():
        return None
    try:
        return torch.load(checkpoint, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive raises any of half a dozen types.
        raise StillroomError(f"The checkpoint {checkpoint} is damaged. Delete it to train from the start.") from error
