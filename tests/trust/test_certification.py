import numpy as np
import pytest
from scipy.stats import binomtest

from stillroom.trust.certification import Evidence, Outlook, alike, allowed_errors, certify
from stillroom.trust.rule import Rule


def population(error_of, rows=100_000):
    random = np.random.default_rng(0)
    confidence = 1 - 0.5 * random.beta(0.5, 2.0, rows)
    return Evidence(confidence, random.random(rows), (random.random(rows) < error_of(confidence)).astype(float))


def draw(rows, size, random):
    return rows[random.integers(len(rows), size=size)]


def trials(rows, certifying, count):
    random = np.random.default_rng(1)
    return [certify(draw(rows, 200, random), draw(rows, certifying, random), 0.05, 0.9) for _ in range(count)]


@pytest.mark.parametrize(("rows", "errors"), [(44, -1), (45, 0), (76, 0), (77, 1), (104, 1), (105, 2), (0, -1)])
def test_the_rows_that_five_percent_at_ninety_takes(rows, errors):
    assert allowed_errors(rows, 0.05, 0.9) == errors


@pytest.mark.parametrize(("rows", "limit", "confidence"), [(300, 0.02, 0.95), (1000, 0.1, 0.9), (12, 0.3, 0.8)])
def test_the_test_is_the_exact_binomial_one(rows, limit, confidence):
    most = int(allowed_errors(rows, limit, confidence))
    passing, failing = (binomtest(errors, rows, limit, "less").pvalue for errors in (most, most + 1))

    assert passing <= 1 - confidence < failing


@pytest.mark.parametrize(
    "error_of",
    [lambda c: 1 - c, lambda c: 2 * (1 - c), lambda c: 0.055 + 0 * c],
    ids=["calibrated", "overconfident", "just over the limit everywhere"],
)
def test_the_populations_error_seldom_exceeds_the_certificate(error_of):
    rows = population(error_of)
    tallies = [rows.tally(rule) for rule, certified in trials(rows, 400, 200) if certified]

    assert sum(errors > 0.05 * answered for answered, errors in tallies) <= 30


def test_it_answers_most_of_what_an_oracle_would():
    rows = population(lambda c: 1 - c)
    tallies = [rows.tally(Rule(level)) for level in np.linspace(0.5, 0.99, 100)]
    oracle = max(answered for answered, errors in tallies if errors <= 0.05 * answered)

    assert np.mean([certified * rows.tally(rule)[0] for rule, certified in trials(rows, 1000, 40)]) > 0.8 * oracle


def test_unfamiliar_rows_are_no_part_of_the_evidence():
    novelty = np.r_[np.full(60, 0.5), np.full(40, 0.995)]
    rows = Evidence(np.full(100, 0.99), novelty, (novelty > 0.99).astype(float))
    rule, certified = certify(rows, rows, 0.05, 0.9)

    assert certified
    assert rows.tally(rule) == (60, 0)


def test_too_few_rows_give_a_sensible_threshold_uncertified_and_a_number_that_would_do():
    rows = population(lambda c: 1 - c)
    rule, certified = trials(rows, 30, 1)[0]
    answered, errors = rows.tally(rule)
    needed = Outlook.of(draw(rows, 2000, np.random.default_rng(2))).rows_needed(0.05, 0.9)

    assert not certified
    assert 0.02 < errors / answered < 0.08
    assert 45 < needed < 500
    assert np.mean([certified for _, certified in trials(rows, needed, 60)]) > 0.5


def test_no_number_of_rows_would_certify_a_poor_model():
    rows = draw(population(lambda c: 0.3 + 0 * c), 2000, np.random.default_rng(0))

    assert Outlook.of(rows).rows_needed(0.05, 0.9) is None


def test_an_uncertified_threshold_heeds_the_certifying_rows_that_refuted_it():
    confidence = np.linspace(0.96, 0.999, 60)
    lucky, truthful = (Evidence(confidence, np.zeros(60), 1.0 * (confidence < level)) for level in (0, 0.975))
    rule, certified = certify(lucky[::6], truthful, 0.05, 0.9)

    assert not certified
    assert truthful.tally(rule)[1] < 0.3 * truthful.wrong.sum()


def test_samples_of_one_population_are_alike_and_a_chosen_one_is_not():
    rows, random = population(lambda c: 1 - c), np.random.default_rng(0)

    def compared(source, shares):
        first, second = draw(source, 120, random), draw(rows, 400, random)
        return alike(first, random.choice(2, 120, p=shares), second, random.choice(2, 400))

    assert sum(compared(rows, [0.5, 0.5]) for _ in range(100)) >= 99
    assert not compared(rows, [0.85, 0.15])
    assert not compared(rows[rows.confidence > 0.95], [0.5, 0.5])
