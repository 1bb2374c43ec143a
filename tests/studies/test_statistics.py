"""Each test's level, by simulation, and its agreement with a known answer."""

import numpy as np
import pytest
from scipy import stats

from studies import statistics
from studies.statistics import crossed, holm, pairs_needed, pseudo_values, tango_interval, tango_p_equivalent

RUNS = 2000
MOST = 0.05 + 3 * np.sqrt(0.05 * 0.95 / RUNS)


def worlds(seeds, items, by_seed, by_item):
    random = np.random.default_rng(0)
    for _ in range(RUNS):
        yield sum(
            random.normal(0, spread, shape)
            for spread, shape in [(by_seed, (seeds, 1)), (by_item, items), (1, (seeds, items))]
        )


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "items"), [(3, 200), (5, 200), (3, 8)])
@pytest.mark.parametrize(("by_seed", "by_item"), [(0, 0), (0, 2), (0.1, 0.5), (0.1, 1), (0.3, 1), (0.3, 2), (2, 0)])
def test_a_crossed_interval_holds_its_level_wherever_the_variation_lies(seeds, items, by_seed, by_item):
    estimates = [crossed(values) for values in worlds(seeds, items, by_seed, by_item)]
    margin = 3 * np.sqrt(by_seed**2 / seeds + by_item**2 / items + 1 / seeds / items)
    at_the_margin = [statistics.Estimate(one.mean + margin, one.error, one.freedom) for one in estimates]

    assert np.mean([one.p < 0.05 for one in estimates]) <= MOST
    assert np.mean([one.p_equivalent(margin) < 0.05 for one in at_the_margin]) <= MOST


def test_an_interval_over_items_alone_would_not_and_ours_still_has_power():
    drawn = list(worlds(5, 200, 0.3, 1))
    detectable = np.median([crossed(values).detectable for values in drawn])

    assert np.mean(stats.ttest_1samp(np.mean(drawn, 1), 0, axis=1).pvalue < 0.05) > 0.25
    assert 0.7 < np.mean([crossed(values + detectable).p < 0.05 for values in drawn]) < 0.9


def test_paired_accuracies_hold_the_level():
    random, wrong = np.random.default_rng(0), 0
    for _ in range(RUNS):
        ease = random.normal(2, 2, 300) + random.normal(0, 0.7, (2, 1, 300)) + random.normal(0, 0.3, (2, 3, 1))
        first, second = random.logistic(size=ease.shape) < ease
        wrong += crossed(first.astype(float) - second).p < 0.05
    assert wrong / RUNS <= MOST


def test_one_seed_is_the_t_test():
    values = np.random.default_rng(0).normal(0.3, 1, 20)
    expected = stats.ttest_1samp(values, 0)

    assert crossed(values[None]).p == pytest.approx(expected.pvalue)
    assert crossed(values[:, None]).half_width == pytest.approx(np.ptp(expected.confidence_interval()) / 2)


def test_pseudo_values_give_a_correlation_its_interval():
    random, missed = np.random.default_rng(0), 0
    for _ in range(400):
        pair = random.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 200).T
        estimate = crossed(pseudo_values(lambda *two: np.corrcoef(*two)[0, 1], *pair)[None])
        missed += abs(estimate.mean - 0.5) > estimate.half_width

    assert estimate.mean == pytest.approx(np.corrcoef(pair)[0, 1])
    assert 0.02 < missed / 400 < 0.085


def test_a_ratios_interval_holds_its_level_and_is_unbounded_over_nothing():
    drawn = list(worlds(5, 50, 0.2, 0.5))[:600]
    ends = np.array([statistics.ratio_interval(1 + a, 2 + b) for a, b in zip(drawn[::2], drawn[1::2], strict=True)])

    assert np.isfinite(ends).all()
    assert ((ends[:, 0] > 0.5) | (ends[:, 1] < 0.5)).mean() < 0.085
    assert statistics.ratio_interval(1 + drawn[0], drawn[1] - drawn[1].mean()) == (-np.inf, np.inf)


def test_holm_steps_down_and_holds_the_familys_level():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    assert np.mean([holm(p).min() < 0.05 for p in np.random.default_rng(0).random((RUNS, 9))]) <= MOST


def test_tangos_statistic_is_the_score_under_a_searched_maximum_likelihood():
    gains, losses, pairs, difference = 9, 3, 60, 0.05
    losing = np.linspace(1e-6, 0.4, 400_000)
    likelihood = gains * np.log(losing + difference) + losses * np.log(losing)
    best = losing[(likelihood + (pairs - gains - losses) * np.log(1 - 2 * losing - difference)).argmax()]
    score = (gains - losses - pairs * difference) / np.sqrt(pairs * (2 * best + difference - difference**2))

    assert statistics.tango_score(gains, losses, pairs, difference) == pytest.approx(score, rel=1e-4)
    assert tango_interval(0, 0, 100) == pytest.approx((-3.8415 / 103.8415, 3.8415 / 103.8415), rel=1e-3)


@pytest.mark.parametrize("discordant", [0.06, 0.2, 0.5])
def test_tangos_test_holds_its_level_and_has_the_power_it_was_sized_for(discordant):
    pairs, random = pairs_needed(discordant, 0.05, 40), np.random.default_rng(1)

    def shown_equivalent(difference):
        shares = (discordant + difference) / 2, (discordant - difference) / 2, 1 - discordant
        return (tango_p_equivalent(*random.multinomial(pairs, shares, 20_000).T[:2], pairs, 0.05) < 0.05).mean()

    assert shown_equivalent(0.05) < 0.06
    assert 0.79 < shown_equivalent(0) < 0.9
