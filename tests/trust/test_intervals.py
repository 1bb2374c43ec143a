import numpy as np
import pytest
from ppi_py import ppi_mean_pointestimate
from scipy.special import expit
from scipy.stats import binom

from benchmarks.counting import MODELS, covered, false_difference, ours, theirs
from stillroom.trust.intervals import Moments, estimate_shares, paired_interval


def table(model, rows):
    random = np.random.default_rng(0)
    true = random.random(rows) < 0.3
    return true, expit(MODELS[model](true, random.normal(size=rows)))


@pytest.mark.parametrize("model", MODELS)
def test_the_estimate_is_ppi_pythons_and_the_interval_is_its_own_with_one_more_row(model):
    true, predicted = table(model, 8000)
    estimate = estimate_shares(true[:1000, None], predicted[:1000, None], Moments.of(predicted[1000:, None]), 0.95)[0]
    low, high = np.subtract(ours(true, predicted, 1000), theirs(true, predicted, 1000))

    assert estimate == pytest.approx(ppi_mean_pointestimate(1.0 * true[:1000], predicted[:1000], predicted[1000:]))
    assert -0.002 < low < 0 < high < 0.002


@pytest.mark.parametrize("labels", [5, 30, 300])
@pytest.mark.parametrize("model", MODELS)
def test_the_interval_holds_as_often_as_stated(model, labels):
    assert covered(model, 0.05, labels, runs=150)[0] >= binom.ppf(1e-3, 150, 0.95)


def test_a_good_model_narrows_the_interval_and_a_useless_one_does_not_widen_it():
    true, good = table("good", 5000)
    widths = [np.ptp(ours(true, predicted, 300)) for predicted in (good, table("useless", 5000)[1], np.zeros(5000))]

    assert widths[0] < 0.7 * widths[2]
    assert widths[1] == pytest.approx(widths[2], rel=0.03)


def test_a_label_that_never_occurs_may_still_have_a_small_share():
    assert ours(np.zeros(1000, bool), np.zeros(1000), 100) == pytest.approx((0, 3 / 100), abs=0.001)


def test_moments_add_up():
    values = np.random.default_rng(0).random((50, 2))
    moments = Moments.of(values[:20]) + Moments.of(values[20:]) + Moments.of(values[:0])

    np.testing.assert_allclose([moments.mean, moments.variance], [values.mean(0), values.var(0)])


@pytest.mark.parametrize("rows", [8, 25, 60, 200])
@pytest.mark.parametrize("differing", [0.05, 0.3, 1.0])
def test_equally_good_models_are_seldom_called_different(rows, differing):
    assert false_difference(rows, differing) <= 0.05


def test_a_real_difference_is_found_and_covered():
    random = np.random.default_rng(0)
    ends = np.array([paired_interval(random.choice([1, -1, 0], 1000, p=[0.08, 0.04, 0.88]), 0.95) for _ in range(300)])

    assert (ends[:, 0] > 0).mean() > 0.9
    assert 0.94 < ((ends[:, 0] < 0.04) & (ends[:, 1] > 0.04)).mean() < 0.99
