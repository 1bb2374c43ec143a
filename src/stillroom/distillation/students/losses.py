"""What a student is asked to match, and how a miss is scored."""

from dataclasses import dataclass

import numpy as np
import torch

PRECISION_WEIGHT = 0.1
NEGLIGIBLE_NATS = 1e-3  # Disagreements below this all count as none.


@dataclass(frozen=True)
class Targets:
    mean: np.ndarray
    """`[rows, classes]`: a row's true labels as shares, or else the teacher's mean."""
    epistemic: np.ndarray
    """`[rows]`: the teacher's disagreement in nats, NaN where it is unknown."""
    weight: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Targets":
        return Targets(self.mean[rows], self.epistemic[rows], self.weight[rows])


def dirichlet_epistemic(probabilities: torch.Tensor, precision: torch.Tensor) -> torch.Tensor:
    """`H(p) − Σ p (ψ(α₀+1) − ψ(α+1))`: the mutual information under a Dirichlet with `α = α₀ p`."""
    precision = precision[:, None]
    aleatoric = probabilities * (torch.digamma(precision + 1) - torch.digamma(precision * probabilities + 1))
    return (torch.special.entr(probabilities) - aleatoric).sum(1).clamp(min=0)


def student_loss(logits: torch.Tensor, log_precision: torch.Tensor | None, targets: Targets) -> torch.Tensor:
    """Cross-entropy sets the mean. The precision is then set so that the epistemic part matches the teacher's.

    The two are kept apart, so that learning the disagreement cannot cost accuracy.
    """
    mean, wanted, weight = (torch.as_tensor(part).to(logits) for part in vars(targets).values())
    loss = (weight * torch.nn.functional.cross_entropy(logits, mean, reduction="none")).mean()

    known = wanted.isfinite()
    if log_precision is None or not known.any():
        return loss

    # The gamma deviance, least at the mean of a noisy target as a squared logarithm is not. Its tail is made linear.
    epistemic = dirichlet_epistemic(logits.detach().softmax(1), log_precision.exp())
    excess = ((wanted[known] + NEGLIGIBLE_NATS) / (epistemic[known] + NEGLIGIBLE_NATS)).log()
    capped = excess.clamp(max=2.5)
    deviance = capped.exp() * (1 + excess - capped) - excess - 1
    return loss + PRECISION_WEIGHT * deviance.mean()
