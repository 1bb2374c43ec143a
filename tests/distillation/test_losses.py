import numpy as np
import pytest
import torch
from scipy.special import entr, softmax
from sklearn.linear_model import LogisticRegression

from stillroom.distillation.probe import fit_probe
from stillroom.distillation.students.losses import Targets, dirichlet_epistemic, student_loss
from stillroom.teachers.opinions import Opinions


@pytest.mark.parametrize("alpha", [[0.3, 0.2], [2.0, 5.0, 1.0], [200.0, 3.0, 0.05, 40.0]])
def test_the_dirichlet_split_agrees_with_monte_carlo(alpha):
    members = np.random.default_rng(0).dirichlet(alpha, 400_000)
    sampled = entr(members.mean(0)).sum() - entr(members).sum(1).mean()
    alpha = torch.tensor([alpha], dtype=torch.float64)

    assert dirichlet_epistemic(alpha / alpha.sum(), alpha.sum(1)).item() == pytest.approx(sampled, rel=0.01)


@pytest.mark.parametrize("members", [2, 9])
def test_the_loss_recovers_a_known_teachers_mean_and_precision(members):
    alpha = np.array([24.0, 12.0, 4.0])
    opinions = Opinions(np.log(np.random.default_rng(0).dirichlet(alpha, (3000, members))), np.ones((3000, members)))
    targets = Targets(opinions.mean(), opinions.epistemic(), np.ones(3000))
    logits, log_precision = torch.zeros(3, requires_grad=True), torch.ones(1, requires_grad=True)

    optimizer = torch.optim.Adam([logits, log_precision], 0.1)
    for _ in range(250):
        student_loss(logits.expand(3000, 3), log_precision.expand(3000), targets).backward()
        optimizer.step()
        optimizer.zero_grad()

    np.testing.assert_allclose(logits.softmax(0).detach(), alpha / 40, atol=0.01)
    assert log_precision.exp().item() == pytest.approx(40, rel=0.1)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_probe_is_a_logistic_regression(classes):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=600)
    points = 7 + np.eye(8)[truth] + random.normal(size=(600, 8))
    probe = fit_probe(points, Targets(np.eye(classes)[truth], np.zeros(600), np.ones(600)), strength=3.0)

    features = (points - probe.centre) / probe.scale
    expected = LogisticRegression(C=3.0).fit(features, truth).predict_proba(features)
    np.testing.assert_allclose(softmax(probe.logits(points), axis=1), expected, atol=0.01)
