"""How often the certificate is false, over many seeded draws."""

import numpy as np
import pytest
from audits import ERROR, GOAL, LABELS, calibrated, candidate, draw, one_look, sure
from scipy.stats import binom

from stillroom.trust.certification import Candidate, certify, most_lenient_passing
from stillroom.trust.estimate import Plan
from stillroom.trust.ledger import Ledger
from stillroom.trust.rule import Rule


def just_over(confidence):
    return 0.0501


def assert_seldom(count, trials):
    """A chance of a tenth gives a larger count under one seed in 1,000."""
    assert count <= binom.isf(1e-3, trials, 0.1)


def test_a_flat_error_just_over_the_limit_is_seldom_certified():
    random = np.random.default_rng(1)
    passed = [most_lenient_passing(candidate(just_over, 1000, random), ERROR, 0.1) for _ in range(200)]

    assert_seldom(sum(rule is not None for rule in passed), 200)


@pytest.mark.parametrize("error_of", [calibrated, lambda c: 2 * (1 - c)], ids=["calibrated", "overconfident"])
def test_the_populations_error_seldom_exceeds_the_certificate(error_of):
    random = np.random.default_rng(1)
    population = draw(error_of, 100_000, random)
    passed = [most_lenient_passing(candidate(error_of, 400, random), ERROR, 0.1) for _ in range(80)]
    tallies = [population.tally(rule) for rule in passed if rule]

    assert len(tallies) > 40
    assert_seldom(sum(errors > 0.05 * answered for answered, errors in tallies), 80)


def test_several_policies_are_seldom_certified_falsely_all_together():
    random = np.random.default_rng(2)
    false = 0
    for _ in range(40):
        candidates = {
            str(budget): Candidate(sure(20), sure(2000, random.binomial(2000, 0.0501))) for budget in range(12)
        }
        certificates = certify(candidates, LABELS, Ledger(), GOAL).certificates
        false += any(certificate.certified for certificate in certificates.values())

    assert_seldom(false, 40)


def test_a_long_loop_of_independent_looks_is_seldom_certified_falsely():
    random = np.random.default_rng(3)
    false = 0
    for _ in range(40):
        looks = [one_look(sure(10))]
        for rows in range(2000, 2012):
            looks.append(one_look(sure(rows, random.binomial(rows, 0.0501)), ledger=looks[-1].ledger))
        false += any(look.certificates["only"].certified for look in looks)

    assert_seldom(false, 40)


def test_it_answers_most_of_what_an_oracle_would():
    random = np.random.default_rng(1)
    population = draw(calibrated, 100_000, random)
    tallies = [population.tally(Rule(level)) for level in np.linspace(0.5, 0.99, 100)]
    oracle = max(answered for answered, errors in tallies if errors <= 0.05 * answered)
    passed = [most_lenient_passing(candidate(calibrated, 1000, random), ERROR, 0.1) for _ in range(30)]

    assert np.mean([population.tally(rule)[0] if rule else 0 for rule in passed]) > 0.8 * oracle


def test_too_few_rows_give_a_sensible_threshold_uncertified_and_a_number_that_would_do():
    random = np.random.default_rng(1)
    tested = certify(
        {"only": Candidate(draw(calibrated, 1000, random), draw(calibrated, 30, random))}, LABELS, Ledger(), GOAL
    )
    answered, errors = draw(calibrated, 100_000, random).tally(tested.rules["only"])
    needed = Plan.of(draw(calibrated, 2000, random), ERROR).rows_needed(0.1)

    assert not tested.certificates["only"].certified
    assert 0.02 < errors / answered < 0.08
    assert 45 < needed < 500
    assert (
        np.mean([bool(most_lenient_passing(candidate(calibrated, needed, random), ERROR, 0.1)) for _ in range(60)])
        > 0.4
    )
