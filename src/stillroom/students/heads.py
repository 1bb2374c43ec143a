"""Heads turn a student's scores into logits and, for a Dirichlet, a log-precision. Each owns its loss.

Every Dirichlet form ships in the same terms, `α = precision · softmax(logits)`.
"""

import math

import torch

from stillroom.data.targets import Targets
from stillroom.students.losses import cross_entropy, epistemic_deviance, members_nll, reverse_kl
from stillroom.students.settings import DirichletSettings

LOG_PRECISION_RANGE = (-2.0, 9.0)
PRECISION_WEIGHT = 0.1
QUICKER = 10.0  # Adam moves every weight about equally far, and a lone number has farther to go than a matrix's entry.
WARM_UP_STEPS = 150
DOUBT_FLOOR = 0.001
DOUBT_SCALE = 4  # The logarithm of the doubt spans about this much.


class Head(torch.nn.Module):
    """The softmax head, which learns the mean alone."""

    @property
    def is_dirichlet(self) -> bool:
        return type(self) is not Head

    def forward(self, scores: torch.Tensor, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        return scores, None

    def loss(
        self, logits: torch.Tensor, log_precision: torch.Tensor | None, targets: Targets, batch: Targets | None = None
    ) -> torch.Tensor:
        """In float64 on the CPU, because the gamma functions of a large precision cancel.

        If the rows are a part of `batch`, the mean of the parts' losses, weighted by their rows, is the batch's loss.
        """
        logits = logits.cpu().double()
        if log_precision is None or not targets.disputed.any():
            return (torch.as_tensor(targets.weight) * cross_entropy(logits, targets)).mean()
        return self._dirichlet_loss(logits, log_precision.cpu().double(), targets, batch or targets)

    def _dirichlet_loss(
        self, logits: torch.Tensor, log_precision: torch.Tensor, targets: Targets, batch: Targets
    ) -> torch.Tensor:
        """The form's own loss where members answered, and cross-entropy on true labels and lone answers."""
        disputed = targets.disputed
        plain = torch.as_tensor(targets.weight * (targets.labelled | ~disputed)) * cross_entropy(logits, targets)
        own = self._own_loss(logits[disputed], log_precision[disputed], targets[disputed])
        return (plain.sum() + own.sum()) / len(logits)

    def _own_loss(self, logits: torch.Tensor, log_precision: torch.Tensor, targets: Targets) -> torch.Tensor:
        raise NotImplementedError

    def warm_up(self, scores: torch.Tensor, width: int, targets: Targets) -> None:
        """Fit the few weights that need no features, so that training does not begin from a wild precision."""
        optimizer = torch.optim.Adam(self.parameters(), 0.2 / QUICKER)
        for _ in range(WARM_UP_STEPS):
            logits, log_precision = self(scores, scores.new_zeros(len(scores), width))
            self.loss(logits, log_precision, targets).backward()
            optimizer.step()
            optimizer.zero_grad()


class ReverseKLHead(Head):
    """A mean and a log-precision, under reverse KL."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.by_features = torch.nn.Parameter(torch.zeros(width))
        self.by_doubt = torch.nn.Parameter(torch.zeros(2))

    def forward(self, scores: torch.Tensor, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # Members that scatter evenly in the logits have a precision in proportion to 1 / doubt, which no linear
        # function of the features can express.
        doubt = 1 + DOUBT_FLOOR - scores.detach().softmax(1).square().sum(1)
        by_doubt = self.by_doubt[0] + self.by_doubt[1] * doubt.log() / DOUBT_SCALE
        level = (features * self.by_features).sum(1) + QUICKER * by_doubt
        low, high = LOG_PRECISION_RANGE
        return scores, low + (high - low) * level.sigmoid()

    def _own_loss(self, logits: torch.Tensor, log_precision: torch.Tensor, targets: Targets) -> torch.Tensor:
        return reverse_kl(logits, log_precision, targets)


class MatchedHead(ReverseKLHead):
    """Cross-entropy sets the mean, and the precision is then set so that the epistemic part matches the teacher's."""

    def _dirichlet_loss(
        self, logits: torch.Tensor, log_precision: torch.Tensor, targets: Targets, batch: Targets
    ) -> torch.Tensor:
        disputed = targets.disputed
        deviance = epistemic_deviance(logits[disputed], log_precision[disputed], targets[disputed])
        # The deviance is a mean over the disputed rows alone, of which a part may hold more than its share.
        excess = float(disputed.mean() / batch.disputed.mean())
        return self.loss(logits, None, targets) + PRECISION_WEIGHT * excess * deviance.mean()


class SoftplusHead(Head):
    """`α = 1 + softplus(z)` under the members' likelihood (arXiv 2507.18366), with `α₀` free, fixed or pulled.

    99% confidence takes `z = 99 (K−1)`, far beyond a model's own scores, so those get a learned gain and offset.
    """

    def __init__(self, settings: DirichletSettings) -> None:
        super().__init__()
        self.form = settings.form
        self.log_precision = math.log(settings.precision)
        self.log_gain, self.offset, self.log_pull = (torch.nn.Parameter(torch.zeros(())) for _ in range(3))

    def forward(self, scores: torch.Tensor, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        alpha = 1 + torch.nn.functional.softplus((QUICKER * self.log_gain).exp() * (scores + QUICKER * self.offset))
        total = alpha.sum(1).log()
        return alpha.log(), torch.full_like(total, self.log_precision) if self.form == "fixed" else total

    def _own_loss(self, logits: torch.Tensor, log_precision: torch.Tensor, targets: Targets) -> torch.Tensor:
        loss = members_nll(logits, log_precision, targets)
        if self.form == "learned":
            loss = loss + (log_precision.exp() - (self.log_precision + QUICKER * self.log_pull.cpu()).exp()).square()
        return loss


def dirichlet_head(settings: DirichletSettings, width: int) -> Head:
    if settings.form == "matched":
        return MatchedHead(width)
    return ReverseKLHead(width) if settings.form == "reverse-kl" else SoftplusHead(settings)
