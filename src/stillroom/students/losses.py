"""What a student is asked to match, and how a miss is scored. Each loss gives one number a row."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.distributions import Dirichlet

from stillroom.data.opinions import Opinions

NEGLIGIBLE_NATS = 1e-3  # Disagreements below this all count as none.


@dataclass(frozen=True)
class Targets:
    mean: np.ndarray
    """`[rows, classes]`: a row's true labels as shares, or else the teacher's mean."""
    weight: np.ndarray
    labelled: np.ndarray
    epistemic: np.ndarray
    """The teacher's disagreement in nats. It is NaN where that is unknown, and then the fields below mean nothing."""
    divergence: np.ndarray
    members_mean: np.ndarray
    members_mean_log: np.ndarray

    @classmethod
    def of_labels(cls, shares: np.ndarray) -> "Targets":
        rows = len(shares)
        unknown = [np.full(shape, np.nan, np.float32) for shape in (rows, rows, shares.shape, shares.shape)]
        return cls(shares, np.ones(rows), np.ones(rows, bool), *unknown)

    @classmethod
    def of_opinions(cls, opinions: Opinions) -> "Targets":
        rows, mean = len(opinions), opinions.mean()
        spread = opinions.epistemic(), opinions.divergence(), mean, opinions.mean_log()
        return cls(mean, np.ones(rows), np.zeros(rows, bool), *(part.astype(np.float32) for part in spread))

    def __getitem__(self, rows: np.ndarray) -> "Targets":
        return Targets(*(part[rows] for part in vars(self).values()))

    def __add__(self, other: "Targets") -> "Targets":
        return Targets(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def normalised(self) -> "Targets":
        return replace(self, weight=self.weight / self.weight.mean())

    @property
    def disputed(self) -> np.ndarray:
        """The rows on which the teacher's disagreement is known."""
        return np.isfinite(self.epistemic)


def dirichlet_epistemic(probabilities: torch.Tensor, precision: torch.Tensor) -> torch.Tensor:
    """`H(p) − Σ p (ψ(α₀+1) − ψ(α+1))`: the mutual information under a Dirichlet with `α = α₀ p`."""
    precision = precision[:, None]
    aleatoric = probabilities * (torch.digamma(precision + 1) - torch.digamma(precision * probabilities + 1))
    return (torch.special.entr(probabilities) - aleatoric).sum(1).clamp(min=0)


def cross_entropy(logits: torch.Tensor, targets: Targets) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits, torch.as_tensor(targets.mean).to(logits), reduction="none")


def epistemic_deviance(logits: torch.Tensor, log_precision: torch.Tensor, targets: Targets) -> torch.Tensor:
    """How far the Dirichlet's mutual information is from the teacher's. It moves the precision and never the mean.

    This is the gamma deviance, least at the mean of a noisy target as a squared logarithm is not, with a linear tail.
    """
    epistemic = dirichlet_epistemic(logits.detach().softmax(1), log_precision.exp())
    excess = ((torch.as_tensor(targets.epistemic) + NEGLIGIBLE_NATS) / (epistemic + NEGLIGIBLE_NATS)).log()
    capped = excess.clamp(max=2.5)
    return capped.exp() * (1 + excess - capped) - excess - 1


def reverse_kl(logits: torch.Tensor, log_precision: torch.Tensor, targets: Targets) -> torch.Tensor:
    """`KL(Dir(α+1) ‖ Dir(β+1)) / β₀` up to a constant, for the proxy `β` of the members (arXiv 2105.06987).

    The proxy has their mean and `β₀ = (K−1) / (2 · divergence)`. The loss is linear in `1 / β₀`, so the noise of a few
    members averages out.
    """
    alpha = 1 + (logits.log_softmax(1) + log_precision[:, None]).exp()
    expected_log = alpha.digamma() - alpha.sum(1, keepdim=True).digamma()
    looseness = 2 * torch.as_tensor(targets.divergence) / (logits.shape[1] - 1)
    entropy = Dirichlet(alpha, validate_args=False).entropy()
    return -(torch.as_tensor(targets.members_mean) * expected_log).sum(1) - looseness * entropy


def members_nll(logits: torch.Tensor, log_precision: torch.Tensor, targets: Targets) -> torch.Tensor:
    """`−Σₙ wₙ log Dir(pₙ | α)`, from the members' log-probabilities, so that no floor under zero sets the precision."""
    alpha = (logits.log_softmax(1) + log_precision[:, None]).exp()
    fit = ((alpha - 1) * torch.as_tensor(targets.members_mean_log)).sum(1)
    return alpha.lgamma().sum(1) - alpha.sum(1).lgamma() - fit
