"""Training the cheap stages by the budget-distillation objective, against the finished whole model.

Its loss for a stage is `CE(stage) + KL(whole ‖ stage)`. The whole model's own term has been minimised already, and its
weights stay as they are. So the stages cost one pass over the rows, and cannot make the whole model worse.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from stillroom.core.links import SIGMOID, SOFTMAX, Link
from stillroom.data.targets import Targets
from stillroom.elastic.objectives import distillation_loss
from stillroom.students.exits.networks import Readout, Static
from stillroom.students.heads import MatchedHead
from stillroom.students.losses import linked_cross_entropy
from stillroom.trust.calibration import fit_temperature

BATCH_ROWS = 128
EPOCHS = 14
STEP_RANGE = (150, 900)
WARM_UP_STEPS = 10
LEARNING_RATE = 3e-3
NGRAM_LEARNING_RATE = 0.03
WEIGHT_DECAY = 0.05
STATIC_SHARES = (0.0, 0.15, 0.3, 0.5)
PRECISION_ROWS = 256
RAREST = 1e-4


@dataclass(frozen=True)
class StageTargets:
    """What the cheap stages learn of each row."""

    mean: np.ndarray
    """The probabilities that the whole model was trained on or, for a row that had none, its own."""
    whole_logits: np.ndarray | None
    """Without these, the stages learn from `mean` alone."""
    seed: int
    steps: int | None = None
    """If unset, the number of rows decides."""
    link: Link = SOFTMAX


def fit_static(word_table: torch.Tensor, tokens: Sequence[Sequence[int]], taught: StageTargets) -> Static:
    with _seeded(taught.seed):
        static = Static(word_table, tokens, taught.mean.shape[1])
        _start_at_prior(static.readout, taught)
        fixed = static.fixed_features(tokens)
        slots = [static.slots(row) for row in tokens]
        ngrams = {"params": [static.ngrams], "lr": NGRAM_LEARNING_RATE, "weight_decay": 0.0}
        groups: list[dict] = [ngrams, {"params": list(static.readout.parameters())}]
        _minimise(lambda rows: static(fixed[rows], [slots[row] for row in rows.tolist()]), groups, taught)
    return static.eval().requires_grad_(False)


def fit_exit(views: np.ndarray, taught: StageTargets) -> Readout:
    """`views` are the rows' mean states after some block."""
    features = torch.from_numpy(views)
    with _seeded(taught.seed):
        readout = Readout.of(features, taught.mean.shape[1])
        _start_at_prior(readout, taught)
        _minimise(lambda rows: readout(features[rows]), [{"params": list(readout.parameters())}], taught)
    return readout.eval().requires_grad_(False)


def static_share(own: np.ndarray, static: np.ndarray, targets: np.ndarray, link: Link = SOFTMAX) -> float:
    """Give the share of the static stage's logits that best helps an exit's `own`, on held-out rows."""

    def loss(share: float) -> float:
        logits = (1 - share) * own + share * static
        return float(-link.log_likelihood(logits / fit_temperature(logits, targets, link), targets).sum())

    return min(STATIC_SHARES, key=loss)


def fit_precision(logits: np.ndarray, targets: Targets) -> tuple[float, float]:
    """Give the two weights by which a stage's doubt sets its Dirichlet's precision, as in `MatchedHead`."""
    rows = np.flatnonzero(targets.disputed)[:PRECISION_ROWS]
    head = MatchedHead(width=1)
    if len(rows):
        with torch.enable_grad():
            head.warm_up(torch.from_numpy(logits[rows]), 1, targets[rows])
    offset, slope = head.by_doubt.tolist()
    return offset, slope


def _minimise(logits_of: Callable[[torch.Tensor], torch.Tensor], groups: list[dict], taught: StageTargets) -> None:
    targets = torch.from_numpy(taught.mean).float()
    whole = None if taught.whole_logits is None else torch.from_numpy(taught.whole_logits)
    steps = taught.steps or int(np.clip(EPOCHS * len(targets) / BATCH_ROWS, *STEP_RANGE))
    size = min(BATCH_ROWS, len(targets))
    order = torch.cat([torch.randperm(len(targets)) for _ in range(math.ceil(steps * size / len(targets)))])

    optimizer = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / WARM_UP_STEPS) * (1 - step / steps)
    )
    for rows in order.split(size)[:steps]:
        logits = logits_of(rows)
        loss = linked_cross_entropy(logits, targets[rows], taught.link).mean()
        if whole is not None:
            loss = loss + _distillation_loss(logits, whole[rows], taught.link)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def _distillation_loss(logits: torch.Tensor, whole: torch.Tensor, link: Link) -> torch.Tensor:
    if link is SOFTMAX:
        return distillation_loss(logits, whole)
    # A sigmoid is a softmax over a label's logit and 0.
    pairs = (torch.nn.functional.pad(each.reshape(-1, 1), (0, 1)) for each in (logits, whole))
    return logits.shape[1] * distillation_loss(*pairs)


def _start_at_prior(readout: Readout, taught: StageTargets) -> None:
    """Among several labels most are rare, and a short schedule would be spent on learning only that."""
    if taught.link is SIGMOID:
        readout.direct.bias.data = torch.from_numpy(taught.mean.mean(0)).float().logit(RAREST)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """These networks are so small that they train on the CPU, whatever the device of the run."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        yield
