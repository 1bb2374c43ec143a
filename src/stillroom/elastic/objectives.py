"""How one set of weights is trained for every budget."""

from collections.abc import Callable
from typing import get_args

import torch
from torch.nn.functional import kl_div

from stillroom.core.errors import StillroomError
from stillroom.elastic.config import Objective

TEMPERATURE, WEIGHT = 2.0, 0.5


def budget_loss(
    objective: Objective, run: Callable[[int], tuple[torch.Tensor, torch.Tensor]], budget: int, full: int
) -> torch.Tensor:
    """`run(K)` gives the task's loss at a budget, and the logits `[predictions, classes]`."""
    if objective not in get_args(Objective):
        raise StillroomError(f'There is no objective "{objective}". Give one of {", ".join(get_args(Objective))}.')
    loss, logits = run(budget)
    if objective in ("fixed", "dropout"):
        return loss
    if budget == full:
        return 2 * loss

    anchor, taught = run(full)
    if objective == "anchored":
        return anchor + loss
    return anchor + loss + distillation_loss(logits, taught).to(loss.device)


def distillation_loss(logits: torch.Tensor, taught: torch.Tensor) -> torch.Tensor:
    """Give the weighted `KL(taught ‖ logits)`, which moves only `logits`."""
    said, meant = ((scores.float() / TEMPERATURE).log_softmax(1) for scores in (logits, taught.detach()))
    return WEIGHT * TEMPERATURE**2 * kl_div(said, meant, reduction="batchmean", log_target=True)
