"""How a student's miss of its targets is scored. Each loss gives one number a row."""

import torch
from torch.distributions import Dirichlet

from stillroom.core.links import SIGMOID, Link
from stillroom.data.targets import Targets

NEGLIGIBLE_NATS = 1e-3  # Disagreements below this all count as none.


def dirichlet_epistemic(probabilities: torch.Tensor, precision: torch.Tensor) -> torch.Tensor:
    """`H(p) − Σ p (ψ(α₀+1) − ψ(α+1))`: the mutual information under a Dirichlet with `α = α₀ p`."""
    precision = precision[:, None]
    aleatoric = probabilities * (torch.digamma(precision + 1) - torch.digamma(precision * probabilities + 1))
    return (torch.special.entr(probabilities) - aleatoric).sum(1).clamp(min=0)


def cross_entropy(logits: torch.Tensor, targets: Targets) -> torch.Tensor:
    return linked_cross_entropy(logits, torch.as_tensor(targets.mean).to(logits), targets.link)


def linked_cross_entropy(logits: torch.Tensor, wanted: torch.Tensor, link: Link) -> torch.Tensor:
    """It is minus `link.log_likelihood`, in torch."""
    if link is SIGMOID:
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(1)
    return torch.nn.functional.cross_entropy(logits, wanted, reduction="none")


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
