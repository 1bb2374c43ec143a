import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from stillroom.core.metrics import auroc, figures, intervals, reliability, risk_curve, share_interval
from stillroom.data.task import OneLabel


def sample(seed, rows=200, classes=4):
    random = np.random.default_rng(seed)
    probabilities = random.dirichlet(np.full(classes, 0.7), rows) * 0.999 + 0.001 / classes
    return probabilities, (probabilities.cumsum(1) < random.random((rows, 1))).sum(1)


@given(st.integers(0, 1000), st.integers(1, 60), st.integers(2, 7))
def test_metrics_agree_with_scikit_learn(seed, rows, classes):
    probabilities, truth = sample(seed, rows, classes)
    ours, said = figures(OneLabel.scored(probabilities, truth)), probabilities.argmax(1)

    assert ours["accuracy"] == pytest.approx(np.mean(truth == said))
    assert ours["macro_f1"] == pytest.approx(sk.f1_score(truth, said, average="macro"))
    assert ours["nll"] == pytest.approx(sk.log_loss(truth, probabilities, labels=range(classes)))
    brier = sk.brier_score_loss(truth, probabilities, labels=range(classes), scale_by_half=False)
    assert ours["brier"] == pytest.approx(brier)


def test_calibration_error_is_the_weighted_gap_of_scikit_learns_curve():
    scored = OneLabel.scored(*sample(0))
    accuracy, confidence = calibration_curve(~scored.wrong, scored.confidence, n_bins=15)
    counts = np.histogram(scored.confidence, np.linspace(0, 1, 16))[0]

    np.testing.assert_allclose(reliability(scored)[1:], [confidence, accuracy])
    assert figures(scored)["ece"] == pytest.approx(np.average(abs(accuracy - confidence), weights=counts[counts > 0]))


def test_risk_is_the_error_among_the_surest_rows_and_ties_share_it():
    probabilities = np.array([[0.9, 0.1], [0.7, 0.3], [0.7, 0.3], [0.6, 0.4]])
    for truth in ([0, 1, 0, 1], [0, 0, 1, 1]):
        np.testing.assert_allclose(risk_curve(OneLabel.scored(probabilities, np.array(truth))), [0, 0.25, 1 / 3, 0.5])


@given(st.integers(0, 1000))
def test_auroc_agrees_with_scikit_learn_even_with_ties(seed):
    random = np.random.default_rng(seed)
    negatives, positives = random.integers(0, 8, 30), random.integers(2, 10, 17)
    area, (low, high) = auroc(negatives, positives)

    assert area == pytest.approx(sk.roc_auc_score([0] * 30 + [1] * 17, np.r_[negatives, positives]))
    assert low <= area <= high


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 10), (10, 10), (450, 500)])
def test_share_interval_is_clopper_pearson(count, total):
    assert share_interval(count, total) == pytest.approx(tuple(binomtest(count, total).proportion_ci()))


def test_intervals_usually_hold_the_populations_value():
    population = figures(OneLabel.scored(*sample(0, 100_000)))
    drawn = [intervals(OneLabel.scored(*sample(seed))) for seed in range(1, 31)]
    for name in ("accuracy", "macro_f1", "nll", "brier", "aurc"):
        assert sum(one[name][0] <= population[name] <= one[name][1] for one in drawn) >= 25


def test_a_sample_with_no_errors_does_not_prove_perfection():
    ranges = intervals(OneLabel.scored(np.array([[0.9, 0.1], [0.2, 0.8]] * 10), np.array([0, 1] * 10)))

    assert ranges["macro_f1"] == pytest.approx((0.025 ** (1 / 20), 1))
    assert ranges["aurc"][1] > 0.1
    assert auroc(np.zeros(20), np.ones(50))[1] == pytest.approx(ranges["macro_f1"])
