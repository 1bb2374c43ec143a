import numpy as np
import pytest
from scipy import special, stats

from stillroom.core import distributions as ours
from stillroom.trust import two_samples

TRIALS = np.r_[np.arange(400), np.geomspace(400, 300_000, 60).astype(int)]


@pytest.mark.parametrize("chance", [1e-4, 0.01, 0.02, 0.05, 0.1, 0.37, 0.95])
@pytest.mark.parametrize("risk", [1e-9, 0.003, 0.06, 0.1 / np.e, 0.11, 0.7])
def test_the_most_errors_that_pass_are_scipys(chance, risk):
    edge = ours.binomial_edge(risk, TRIALS, chance)
    assert (stats.binom.cdf(edge, TRIALS, chance) <= risk).all()
    assert (stats.binom.cdf(edge + 1, TRIALS, chance) > risk).all()


@pytest.mark.parametrize("chance", [0, 1e-6, 0.05, 0.5, 0.999, 1])
def test_binomial_chances_are_scipys(chance):
    most = np.random.default_rng(0).normal(TRIALS * chance, 1 + 2 * np.sqrt(TRIALS * chance * (1 - chance)))
    expected = stats.binom.cdf(most, TRIALS, chance)
    np.testing.assert_allclose(ours.binomial_cdf(most, TRIALS, chance), expected, rtol=1e-9, atol=1e-15)
    assert ours.binomial_at_least(3, 20, chance) == pytest.approx(stats.binom.sf(2, 20, chance), abs=1e-12)


@pytest.mark.parametrize(("a", "b"), [(0.2, 39.8), (1, 1), (7.5, 300), (90, 0.3)])
def test_beta_binomial_chances_are_scipys(a, b):
    trials = np.array([0, 1, 5, 5, 5, 60, 700, 5000])
    most = np.array([0, 0, -1, 4, 9, 3, 30, 200])
    np.testing.assert_allclose(
        ours.beta_binomial_cdf(most, trials, a, b), stats.betabinom.cdf(most, trials, a, b), 1e-8
    )


@pytest.mark.parametrize("a", [0.01, 0.5, 1, 2.7, 40, 3000, 500_000])
@pytest.mark.parametrize("b", [0.5, 1, 11, 9000.5, 1_000_000])
def test_beta_quantiles_are_scipys(a, b):
    for level in (0.025, 0.5, 0.9, 0.9999):
        assert ours.beta_quantile(level, a, b) == pytest.approx(stats.beta.ppf(level, a, b), rel=1e-7, abs=1e-15)


@pytest.mark.parametrize("degrees", [1, 2, 9, 300, 100_000])
def test_students_margin_is_scipys(degrees):
    assert ours.student_margin(0.95, degrees) == pytest.approx(stats.t.ppf(0.975, degrees))


def test_ranks_and_entropy_are_scipys():
    values = np.random.default_rng(0).integers(0, 5, 30) / 4
    np.testing.assert_array_equal(ours.mean_ranks(values), stats.rankdata(values))
    np.testing.assert_allclose(ours.entropy_terms(values), special.entr(values))


@pytest.mark.parametrize("sizes", [(15, 15), (40, 900), (3000, 2000)])
@pytest.mark.parametrize("decimals", [0, 5])
def test_the_tests_of_two_samples_are_scipys(sizes, decimals):
    random = np.random.default_rng(0)
    first = random.normal(12 / sizes[0] ** 0.5, size=sizes[0]).round(decimals)
    second = random.normal(size=sizes[1]).round(decimals)

    ranks = stats.mannwhitneyu(first, second, alternative="greater")
    assert two_samples.greater(first, second) == pytest.approx(
        (ranks.statistic / np.prod(sizes), ranks.pvalue), abs=0, rel=1e-6
    )
    gap = stats.ks_2samp(first, second, method="asymp")
    assert two_samples.shifted(first, second) == pytest.approx((gap.statistic, gap.pvalue), abs=0, rel=1e-3)


@pytest.mark.parametrize("labels", [1, 2, 3, 4, 77])
def test_the_test_of_shares_is_scipys(labels):
    counts = np.random.default_rng(labels).integers(5, 20, (2, labels))
    assert two_samples.same_shares(counts) == pytest.approx(stats.chi2_contingency(counts).pvalue, abs=0, rel=1e-6)


def test_samples_of_one_value_do_not_differ():
    same = np.ones(20)
    assert two_samples.greater(same, same).pvalue == two_samples.shifted(same, same).pvalue == 1
