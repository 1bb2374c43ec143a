import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import entr, log_softmax, softmax

from stillroom.data.opinions import Opinions
from stillroom.teachers.weights import balancing_offsets, label_offsets, member_weights


def panel(rows, skills, per_row=None, lean=0.0, common=0.5):
    """Members of the given skills on a binary task, all leaning towards the second label by `lean`."""
    random = np.random.default_rng(0)
    truth = (random.random(rows) > common).astype(int)
    signal = (2 * truth - 1 + random.normal(0, 0.6, rows))[:, None] * np.array(skills)
    odds = signal + lean + random.normal(0, 0.3, signal.shape)
    asked = random.random(odds.shape).argsort(1) < (per_row or len(skills))
    return Opinions(log_softmax(np.stack([0 * odds, odds], 2), axis=2), asked.astype(float)), truth


def test_with_few_labels_the_weights_maximise_likelihood_plus_entropy():
    opinions, truth = panel(3, np.linspace(1, 2, 9))
    evidence = opinions.log_probs[range(3), :, truth].sum(0)
    best = minimize(lambda free: -softmax(free) @ evidence - entr(softmax(free)).sum(), np.zeros(9))

    np.testing.assert_allclose(member_weights(opinions, truth), softmax(best.x), atol=2e-3)


@pytest.mark.parametrize("per_row", [9, 2])
def test_with_many_labels_about_three_members_still_count(per_row):
    weights = member_weights(*panel(600, np.linspace(0, 2.5, 9), per_row))

    assert 1 / (weights**2).sum() == pytest.approx(3, abs=0.1)
    assert weights[-3:].sum() > 0.8


def test_one_member_has_all_the_weight():
    assert member_weights(*panel(50, [1.0])) == pytest.approx([1])


def test_labels_correct_a_leaning_on_a_skewed_table_where_balancing_harms():
    opinions, truth = panel(1000, [2.0] * 3, lean=3.0, common=0.9)

    def accuracy(offsets):
        return (opinions.adjusted(np.ones(1), offsets).mean().argmax(1) == truth).mean()

    assert accuracy(np.zeros(1)) < 0.4 < accuracy(balancing_offsets(opinions)) < 0.8
    assert accuracy(label_offsets(opinions, truth)) > 0.95


def test_balancing_cures_a_leaning_on_a_balanced_table():
    opinions, truth = panel(500, [2.0] * 3, per_row=2, lean=6.0)

    assert (opinions.adjusted(np.ones(1), balancing_offsets(opinions)).mean().argmax(1) == truth).mean() > 0.92


def test_disagreement_does_not_depend_on_how_many_members_were_asked():
    members = np.log(np.random.default_rng(0).dirichlet([30, 20, 10], (4000, 40)))
    few, many, one = (Opinions(members, np.tile(np.arange(40) < count, (4000, 1)) * 1.0) for count in (2, 40, 1))

    assert few.epistemic().mean() == pytest.approx(many.epistemic().mean(), rel=0.05)
    assert np.isnan(one.epistemic()).all()
