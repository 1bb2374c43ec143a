import numpy as np
import pytest
import torch
from scipy.special import entr, softmax
from sklearn.linear_model import LogisticRegression
from torch.distributions import Dirichlet, kl_divergence

from stillroom.data.opinions import Opinions
from stillroom.data.targets import Targets
from stillroom.students.control import fit_regression
from stillroom.students.heads import dirichlet_head
from stillroom.students.losses import dirichlet_epistemic, members_nll, reverse_kl
from stillroom.students.settings import DirichletSettings


@pytest.mark.parametrize("alpha", [[0.3, 0.2], [2.0, 5.0, 1.0], [200.0, 3.0, 0.05, 40.0]])
def test_the_dirichlet_split_agrees_with_monte_carlo(alpha):
    members = np.random.default_rng(0).dirichlet(alpha, 400_000)
    sampled = entr(members.mean(0)).sum() - entr(members).sum(1).mean()
    alpha = torch.tensor([alpha], dtype=torch.float64)

    assert dirichlet_epistemic(alpha / alpha.sum(), alpha.sum(1)).item() == pytest.approx(sampled, rel=0.01)


def taught(alphas, members, rows=1500):
    """Row `i` is of kind `i % len(alphas)`, and its members are drawn from that kind's Dirichlet."""
    random, kinds = np.random.default_rng(0), np.arange(rows) % len(alphas)
    drawn = np.stack([random.dirichlet(alphas[kind], members) for kind in kinds])
    return torch.eye(len(alphas))[kinds], Targets.of_opinions(Opinions(np.log(drawn), np.ones((rows, members))))


def fitted(form, features, targets):
    """The mean and the precision that a linear student with this head gives each kind of row."""
    head = dirichlet_head(DirichletSettings(form=form), features.shape[1])
    weight = torch.zeros(features.shape[1], targets.mean.shape[1], requires_grad=True)
    head.warm_up(features[:100] @ weight.detach(), features.shape[1], targets[:100])
    optimizer = torch.optim.Adam([{"params": [weight], "lr": 0.1}, {"params": head.parameters(), "lr": 0.01}])
    for _ in range(300):
        head.loss(*head(features @ weight, features), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    logits, log_precision = head(weight, torch.eye(len(weight)))
    return logits.softmax(1).detach().numpy(), log_precision.exp().detach().numpy()


ALPHAS = np.array([[24.0, 12.0, 4.0], [20.0, 30.0, 100.0]])


@pytest.mark.parametrize(
    ("form", "members"), [("matched", 2), ("matched", 9), ("reverse-kl", 2), ("reverse-kl", 9), ("softplus", 9)]
)
def test_a_student_recovers_a_known_teachers_mean_and_precision(form, members):
    mean, precision = fitted(form, *taught(ALPHAS, members))

    np.testing.assert_allclose(mean, ALPHAS / ALPHAS.sum(1, keepdims=True), atol=0.015)
    np.testing.assert_allclose(precision, ALPHAS.sum(1), rtol=0.12)


def test_the_fixed_form_keeps_its_precision_and_the_learned_one_draws_the_rows_together():
    (_, fixed), (mean, learned) = (fitted(form, *taught(ALPHAS, 9, 200)) for form in ("fixed", "learned"))

    np.testing.assert_allclose(fixed, 10, rtol=1e-5)
    assert learned[1] == pytest.approx(learned[0], rel=0.05)
    assert list(mean.argmax(1)) == [0, 2]


def test_the_likelihood_and_the_reverse_kl_are_those_of_torchs_dirichlet():
    members = np.random.default_rng(0).dirichlet([3, 1, 2], (2, 5))
    weights = np.array([[1, 2, 3, 0, 4], [1, 1, 1, 1, 1]])
    targets = Targets.of_opinions(Opinions(np.log(members), weights))
    proxy_precision = torch.tensor((3 - 1) / (2 * targets.divergence)).double()
    proxy = Dirichlet(1 + proxy_precision[:, None] * torch.tensor(targets.members_mean))

    gaps = []
    for alpha in torch.tensor([[[4, 0.5, 2], [9, 3, 1]], [[1, 1, 30], [0.1, 2, 2]]]).double():
        outputs = alpha.log(), alpha.sum(1).log()
        each = Dirichlet(alpha[:, None]).log_prob(torch.tensor(members)).numpy()
        np.testing.assert_allclose(members_nll(*outputs, targets), -np.average(each, 1, weights), rtol=1e-5)
        gaps.append(reverse_kl(*outputs, targets) - kl_divergence(Dirichlet(1 + alpha), proxy) / proxy_precision)
    np.testing.assert_allclose(*gaps, atol=1e-5)


def test_the_disagreement_of_votes_is_not_epistemic():
    targets = Targets.of_opinions(Opinions.of_counts(np.array([[3.0, 1.0, 0.0]])))

    np.testing.assert_allclose(targets.mean, [[0.75, 0.25, 0]])
    assert not targets.disputed.any()


@pytest.mark.parametrize("classes", [2, 4])
def test_the_control_is_a_logistic_regression(classes):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=600)
    points = 7 + np.eye(8)[truth] + random.normal(size=(600, 8))
    control = fit_regression(points, Targets.of_labels(np.eye(classes)[truth]), strength=3.0)

    features = (points - control.centre) / control.scale
    expected = LogisticRegression(C=3.0).fit(features, truth).predict_proba(features)
    np.testing.assert_allclose(softmax(control.logits(points), axis=1), expected, atol=0.01)
