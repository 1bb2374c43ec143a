import numpy as np
import pytest
from audits import ERROR

from stillroom.trust.estimate import PRIOR_ROWS, Estimate, Plan
from stillroom.trust.evidence import Evidence
from stillroom.trust.rule import Rule

RULES = [Rule(0.9), Rule(0.8), Rule(0.7), Rule(0.6)]


def estimate(error_rates, coverage=1.0):
    return Plan(RULES, [Estimate(0.05, np.full(4, coverage), 1000 * np.array(error_rates), np.full(4, 1000))])


def test_the_rules_run_from_strict_to_lenient_in_even_steps_of_coverage():
    confidence = np.linspace(0.5, 0.9, 401)
    plan = Plan.of(Evidence(confidence, np.zeros(401), 1.0 * (confidence < 0.6)), ERROR)
    (found,) = plan.estimates

    np.testing.assert_allclose(found.share, np.arange(1, 41) / 40, atol=0.003)
    assert plan.rules[-1] == Rule(0.0, 0.9)
    assert (found.errors[-1], found.counted[-1]) == pytest.approx((100 + 0.3 * PRIOR_ROWS, 401 + PRIOR_ROWS), abs=1)
    assert found.errors[0] == pytest.approx(0.105 * PRIOR_ROWS, rel=0.01)


@pytest.mark.parametrize(
    ("rates", "chosen"), [([0.01, 0.02, 0.05, 0.06], 2), ([0.01, 0.06, 0.02, 0.04], 3), ([0.06, 0.07, 0.08, 0.09], 0)]
)
def test_the_best_guess_is_the_most_lenient_plausible_rule_or_else_the_strictest(rates, chosen):
    assert estimate(rates).best_guess() == RULES[chosen]


def test_the_rows_needed_grow_as_the_coverage_falls_and_exceed_those_at_hand():
    whole, half = (estimate([1e-4] * 4, coverage).rows_needed(0.1) for coverage in (1.0, 0.5))

    assert 45 <= whole < 52
    assert 90 <= half < 104
    assert whole < estimate([1e-4] * 4).rows_needed(0.1, more_than=whole) < 60
