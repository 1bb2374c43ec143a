import numpy as np
import pytest
from audits import ERROR, GOAL, LABELS, calibrated, candidate, draw, one_look, sure
from scipy.stats import betabinom, binom, binomtest

from stillroom.trust.bounds import allowed_errors
from stillroom.trust.certificate import Claim
from stillroom.trust.certification import Candidate, Sampling, certify, most_lenient_passing
from stillroom.trust.estimate import Plan
from stillroom.trust.evidence import Evidence
from stillroom.trust.ledger import Ledger
from stillroom.trust.rule import Rule


@pytest.mark.parametrize(("rows", "errors"), [(44, -1), (45, 0), (76, 0), (77, 1), (104, 1), (105, 2), (0, -1)])
def test_the_rows_that_five_percent_takes_at_a_risk_of_a_tenth(rows, errors):
    assert allowed_errors(rows, 0.05, 0.1) == errors


@pytest.mark.parametrize(
    ("rows", "limit", "risk"), [(300, 0.02, 0.05), (1000, 0.1, 0.1), (12, 0.3, 0.2), (2, 0.5, 0.25)]
)
def test_the_test_is_the_exact_binomial_one(rows, limit, risk):
    most = int(allowed_errors(rows, limit, risk))
    passing, failing = (binomtest(errors, rows, limit, "less").pvalue for errors in (most, most + 1))

    assert passing <= risk < failing


def test_a_rule_answers_at_its_thresholds_exactly_and_in_float64():
    rule = Rule(min_confidence=0.5, max_novelty=0.75)

    assert rule.answers(np.array([0.5, 0.49, 0.5]), np.array([0.75, 0, 0.76])).tolist() == [True, False, False]
    assert not Rule(0.7).answers(np.float32([0.7]), np.zeros(1))[0]  # In float32, 0.7 is a little less.
    assert Rule(0, max_novelty=0.1).unfamiliar(np.float32([0.1]))[0]  # And 0.1 is a little more.


def test_the_limit_of_novelty_is_set_by_the_rows_that_are_sure_enough():
    novelty = np.linspace(0, 1, 1001)

    assert [Rule.fitted(level, 1 - novelty, novelty).max_novelty for level in (0, 0.05, 0.5, 2)] == pytest.approx(
        [0.99, 0.941, 0.9, 0.99], abs=0.0011
    )


def test_a_tally_counts_any_loss_as_an_error_and_leaves_out_unknown_and_unanswered_rows():
    rows = Evidence(np.array([0.9, 0.9, 0.9, 0.9, 0.1, 0.9]), np.r_[np.zeros(5), 0.995], np.r_[0, 1, 0.3, np.nan, 1, 1])

    assert rows.tally(Rule(0.5)) == (3, 2)
    assert (rows[np.arange(2)] + rows[np.arange(1, 3)]).tally(Rule(0.5)) == (4, 3)


def test_the_first_failure_ends_the_sequence_though_a_later_rule_would_pass(monkeypatch):
    rules = [Rule(0.9), Rule(0.8), Rule(0.7)]
    monkeypatch.setattr(Plan, "sequence", lambda *_: rules)
    confidence = np.repeat([0.9, 0.8, 0.7], [100, 10, 1000])
    audit = Evidence(confidence, np.zeros(len(confidence)), 1.0 * (confidence == 0.8))

    assert audit.tally(rules[2])[1] <= allowed_errors(len(audit), 0.05, 0.1)
    assert most_lenient_passing(Candidate(sure(10), audit), ERROR, 0.1) == rules[0]


def test_the_sequence_does_not_depend_on_the_audit_rows():
    random = np.random.default_rng(0)
    tested = candidate(calibrated, 1000, random)

    assert most_lenient_passing(tested, ERROR, 0.1) in Plan.of(tested.tuning, ERROR).rules


@pytest.mark.parametrize(
    ("rows", "errors", "certified"), [(54, 0, False), (55, 0, True), (88, 1, False), (89, 1, True)]
)
def test_the_rows_that_a_first_look_takes(rows, errors, certified):
    assert one_look(sure(rows, errors)).certificates["only"].certified == certified


def test_a_certificate_states_what_was_tested_and_found():
    audit = sure(300, errors=3) + Evidence(np.ones(20), np.ones(20), np.ones(20))
    sampling = Sampling(against="teacher", refused=2, representative=False, passed_over=1)
    tested = one_look(audit, sampling, max_error=0.07, confidence=0.8)

    assert tested.certificates["only"].summary() == {
        "certified": True,
        "against": "teacher",
        "confidence": 0.8,
        "claims": (vars(Claim(measure="error", limit=0.07, rows=300, loss=3)),),
        "rows": 320,
        "answered": 300,
        "refused": 2,
        "representative": False,
        "several_labels": False,
        "max_error": 0.07,
        "errors": 3,
    }
    (look,) = tested.ledger.looks
    assert (look.against, look.rows, look.risk, tested.risks["only"]) == (
        "teacher",
        320,
        pytest.approx(0.12),
        look.risk,
    )


@pytest.mark.parametrize(
    ("rows", "representative", "certified"), [(88, False, True), (87, False, False), (55, True, True)]
)
def test_rows_passed_over_count_as_errors_only_beside_a_sample_that_is_not_random(rows, representative, certified):
    sampling = Sampling(against="labels", representative=representative, passed_over=1)

    assert one_look(sure(rows), sampling).certificates["only"].certified == certified


def test_policies_divide_the_risk_of_their_one_look():
    tested = certify(dict.fromkeys("abc", Candidate(sure(100), sure(76))), LABELS, Ledger(), GOAL)

    assert tested.risks == pytest.approx(dict.fromkeys("abc", 0.02))
    assert not any(certificate.certified for certificate in tested.certificates.values())
    assert tested.ledger.looks == ()  # At that risk, 76 rows could not have passed.


def test_a_repeated_test_is_the_same_look_and_any_change_is_a_new_one():
    first = one_look(sure(200))
    changed = [
        one_look(sure(201), ledger=first.ledger),
        one_look(sure(200, errors=1), ledger=first.ledger),
        one_look(sure(200), Sampling(against="labels", refused=1), ledger=first.ledger),
        one_look(sure(200), ledger=first.ledger, max_error=0.06),
        one_look(sure(200), ledger=first.ledger, confidence=0.8),
        certify({"only": Candidate(sure(99), sure(200))}, LABELS, first.ledger, GOAL),
    ]
    again = one_look(sure(200), ledger=changed[0].ledger)

    assert [(tested.look, len(tested.ledger.looks)) for tested in changed] == [(2, 2)] * len(changed)
    assert (again.look, again.risks, again.ledger) == (1, first.risks, changed[0].ledger)
    assert changed[0].risks["only"] == pytest.approx(0.02)


@pytest.mark.parametrize(("rows", "errors", "looks"), [(54, 0, 0), (55, 0, 1), (55, 30, 1)])
def test_a_look_is_spent_whenever_it_could_have_passed(rows, errors, looks):
    assert len(one_look(sure(rows, errors)).ledger.looks) == looks


@pytest.mark.parametrize("rows", [10, 300])
def test_the_power_is_the_beta_binomial_chance_of_passing(rows):
    (estimate,) = Plan.of(draw(calibrated, 200, np.random.default_rng(0)), ERROR).estimates
    counts = binom.ppf(np.c_[[0.1, 0.3, 0.5, 0.7, 0.9]], rows, estimate.share)
    right = estimate.counted - estimate.errors
    expected = betabinom.cdf(allowed_errors(counts, 0.05, 0.1), counts, estimate.errors, right).mean(0)

    np.testing.assert_allclose(estimate.power(rows, 0.1), expected, atol=1e-12)


def test_no_number_of_rows_would_certify_a_poor_model():
    assert Plan.of(draw(lambda _: 0.3, 2000, np.random.default_rng(0)), ERROR).rows_needed(0.1) is None


def test_an_uncertified_threshold_heeds_the_audit_rows_that_refuted_it():
    confidence = np.linspace(0.96, 0.999, 60)
    lucky, truthful = (Evidence(confidence, np.zeros(60), 1.0 * (confidence < level)) for level in (0, 0.975))
    tested = certify({"only": Candidate(lucky[::6], truthful)}, LABELS, Ledger(), GOAL)

    assert not tested.certificates["only"].certified
    assert truthful.tally(tested.rules["only"])[1] < 0.3 * truthful.loss.sum()


def test_a_modest_model_that_only_just_missed_still_answers_its_rows():
    modest = Evidence(np.linspace(0.6, 0.8, 45), np.zeros(45), np.zeros(45))
    tested = certify({"only": Candidate(modest, modest)}, LABELS, Ledger(), GOAL)
    hopeless = certify({"only": Candidate(modest, modest[1:])}, LABELS, Ledger(), GOAL)

    assert (tested.certificates["only"].certified, tested.certificates["only"].answered) == (False, 45)
    assert hopeless.certificates["only"].answered < 10


def test_no_error_is_presumed_unless_one_is_given():
    assert most_lenient_passing(Candidate(sure(10), sure(45)), ERROR, 0.1) is not None
