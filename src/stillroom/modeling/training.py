"""The one training loop: AdamW, a linear schedule, early stopping, and checkpoints that a killed run resumes from."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.progress import notice, progress
from stillroom.modeling.process_group import ProcessGroup, is_sharded, sharded_like

WARM_UP_SHARE = 0.1
SAVE_EVERY_SECONDS, SAVING_SHARE = 30, 0.03  # A large model is saved less often, to keep to that share of the time.
Weights = dict[str, torch.nn.Parameter]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    steps: int
    learning_rate: float
    check_every: int
    """Steps between looks at the held-out rows."""
    patience: int | None = 3
    """Looks without improvement after which training stops. With None, every step runs and the last weights stay."""

    def rate(self, step: int) -> float:
        warm_up = max(1, round(WARM_UP_SHARE * self.steps))
        return self.learning_rate * min((step + 1) / warm_up, (self.steps - step) / max(1, self.steps - warm_up))


@dataclass
class History:
    step: int = 0
    checks: list[tuple[int, float]] = field(default_factory=list)
    """Each look at the held-out rows: the step, and the loss."""
    losses: list[float] = field(default_factory=list)
    """Each step's training loss."""
    kept: int = 0
    """The step whose weights the model is left with."""
    seconds: float = field(default=0.0, compare=False)
    """Spent on the steps themselves."""

    @property
    def best(self) -> tuple[int, float]:
        return min(self.checks, key=lambda check: check[1])

    def finished(self, schedule: Schedule) -> bool:
        stale = len(self.checks) - 1 - self.checks.index(self.best) if self.checks else 0
        return self.step >= schedule.steps or (schedule.patience is not None and stale >= schedule.patience)


class DivergenceError(StillroomError):
    def __init__(self, step: int) -> None:
        self.step = step
        super().__init__("The training loss is no longer a number. Lower the learning rate and run again.")


def train(
    model: torch.nn.Module,
    loss_at: Callable[[int], torch.Tensor | Iterator[torch.Tensor]],
    held_out_loss: Callable[[], float],
    schedule: Schedule,
    checkpoint: Path,
    processes: ProcessGroup | None = None,
    acceptable: Callable[[], bool] | None = None,
) -> History:
    """Train the weights that require gradients. With a patience, leave them as they were at the best held-out loss.

    With `acceptable`, leave them as they were at the last look at which that was true, or else as they began.

    `loss_at(step)` gives a step's loss, or yields the parts that add up to it. It must depend on the step and the
    weights alone; a resumed run then equals an unbroken one. The caller sees to it that `checkpoint` is this run's.
    """
    processes = processes or ProcessGroup()
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.01, fused=True)
    history = History()
    best = {} if schedule.patience is None and acceptable is None else _copy(weights)
    if checkpoint.exists():
        history, best = _restore(checkpoint, weights, optimizer)
        notice(f"Resuming training from step {history.step:,} of {schedule.steps:,}.")

    due = time.monotonic() + SAVE_EVERY_SECONDS
    with progress("Training", schedule.steps - history.step) as advance:
        while not history.finished(schedule):
            _step(optimizer, loss_at, schedule, history, processes)
            advance(1)

            checking = history.step % schedule.check_every == 0 or history.step == schedule.steps
            if checking:
                history.checks.append((history.step, held_out_loss()))
                if not math.isfinite(history.checks[-1][1]):
                    raise DivergenceError(history.step)
                if not best:
                    history.kept = history.step
                elif acceptable() if acceptable else history.best[0] == history.step:
                    best = _copy(weights)
                    history.kept = history.step
            if checking or processes.mean(float(time.monotonic() > due)):
                start = time.monotonic()
                _save(checkpoint, weights, optimizer, {"best": best, "history": vars(history)}, processes)
                due = start + max(SAVE_EVERY_SECONDS, (time.monotonic() - start) / SAVING_SHARE)

    _load(weights, best)
    return history


def _step(
    optimizer: torch.optim.Optimizer,
    loss_at: Callable[[int], torch.Tensor | Iterator[torch.Tensor]],
    schedule: Schedule,
    history: History,
    processes: ProcessGroup,
) -> None:
    (group,) = optimizer.param_groups
    start = time.monotonic()
    parts = []
    losses = loss_at(history.step)
    for loss in [losses] if isinstance(losses, torch.Tensor) else losses:
        loss.backward()
        parts.append(loss.detach())

    norm = torch.nn.utils.clip_grad_norm_(group["params"], 1.0)
    total = processes.mean(float(sum(parts)))
    if not math.isfinite(total + float(norm.full_tensor() if is_sharded(norm) else norm)):  # type: ignore[attr-defined]
        raise DivergenceError(history.step + 1)
    group["lr"] = schedule.rate(history.step)
    optimizer.step()
    optimizer.zero_grad()

    history.step += 1
    history.losses.append(total)
    history.seconds += time.monotonic() - start


def _copy(weights: Weights) -> dict[str, torch.Tensor]:
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}


@torch.no_grad()
def _load(weights: Weights, values: dict[str, torch.Tensor]) -> None:
    for name, value in values.items():
        weights[name].copy_(sharded_like(weights[name], value))


def _save(
    checkpoint: Path, weights: Weights, optimizer: torch.optim.Optimizer, rest: dict[str, Any], processes: ProcessGroup
) -> None:
    """Whole tensors, so that any number of processes can resume."""
    moments = {
        index: {name: processes.gather(value) for name, value in state.items()}
        for index, state in optimizer.state_dict()["state"].items()
    }
    state = rest | {"weights": {name: processes.gather(weight) for name, weight in weights.items()}, "moments": moments}

    def write() -> None:
        with atomic_file(checkpoint) as draft, draft.open("wb") as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # On a full disk, torch fails again as it closes, which hides the cause.
                raise error.__context__ or error from None

    processes.run_on_main(write)


def _restore(
    checkpoint: Path, weights: Weights, optimizer: torch.optim.Optimizer
) -> tuple[History, dict[str, torch.Tensor]]:
    try:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        history, saved = History(**state["history"]), state["moments"]
    except Exception as error:  # A damaged archive raises any of half a dozen types.
        raise StillroomError(f"The checkpoint {checkpoint} is damaged. Delete it to train from the start.") from error

    _load(weights, state["weights"])
    owners = list(weights.values())
    moments = {
        index: {name: sharded_like(owners[index], value) for name, value in saved[index].items()} for index in saved
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return history, state["best"]
