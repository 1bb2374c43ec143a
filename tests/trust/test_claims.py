import numpy as np
import pytest
from audits import LABELS
from scipy.stats import binomtest
from sklearn.metrics import precision_score, recall_score

from stillroom.trust.bounds import highest_error
from stillroom.trust.certification import Candidate, certify
from stillroom.trust.evidence import Evidence, LabelEvidence
from stillroom.trust.goal import Goal, Requirement
from stillroom.trust.ledger import Ledger
from stillroom.trust.rule import Rule

ERROR = Requirement(measure="error", limit=0.05)
RECALL = Requirement(measure="recall", label="spam", limit=0.05)
PRECISION = Requirement(measure="precision", label="spam", limit=0.05)


def evidence(given, true, confidence=None):
    confidence = np.full(len(given), 0.99) if confidence is None else confidence
    label = LabelEvidence(given, np.where(given, confidence, 1 - confidence), true)
    return Evidence(confidence, np.zeros(len(given)), 1.0 * (given != true), {"spam": label})


def counts(hits, misses=0, false_alarms=0, others=1000):
    sizes = [hits, misses, false_alarms, others]
    return evidence(np.repeat([True, False, True, False], sizes), np.repeat([True, True, False, False], sizes))


def look(audit, *requirements, floor=0.0):
    return certify({"only": Candidate(audit, audit, floor)}, LABELS, Ledger(), Goal(requirements))


def test_precision_is_among_the_answers_and_recall_counts_a_row_set_aside_as_found():
    random = np.random.default_rng(0)
    given, true = random.random((2, 500)) < 0.4
    confidence = random.uniform(0.5, 1, 500)
    rows = evidence(given, true, confidence)
    answered = confidence >= 0.7

    counted, errors = rows.tally(Rule(0.7), PRECISION)
    assert 1 - errors / counted == pytest.approx(precision_score(true[answered], given[answered]))
    counted, errors = rows.tally(Rule(0.7), RECALL)
    assert 1 - errors / counted == pytest.approx(recall_score(true, given | ~answered))
    assert (rows[:200] + rows[200:]).tally(Rule(0.7), RECALL) == (counted, errors)


@pytest.mark.parametrize(
    ("audit", "passing"),
    [
        (counts(55), {ERROR, RECALL, PRECISION}),
        (counts(54), {ERROR}),
        (counts(88, misses=1), {ERROR, RECALL, PRECISION}),
        (counts(87, misses=1), {ERROR, PRECISION}),
        (counts(87, false_alarms=1), {ERROR, RECALL}),
    ],
)
def test_each_claim_rests_on_its_own_rows_and_all_must_pass_at_the_whole_risk(audit, passing):
    claims = (ERROR, RECALL, PRECISION)

    assert {claim for claim in claims if look(audit, claim).certificates["only"].certified} == passing
    assert look(audit, *claims).certificates["only"].certified == (len(passing) == 3)


def test_no_rule_goes_under_the_floor():
    confidence = np.linspace(0.9, 0.999, 500)

    assert (
        look(evidence(confidence > 0, confidence > 0, confidence), ERROR, floor=0.95).rules["only"].min_confidence
        == 0.95
    )


@pytest.mark.parametrize(("errors", "rows"), [(0, 55), (3, 67), (5, 5)])
def test_the_highest_error_is_the_exact_upper_bound(errors, rows):
    assert highest_error(errors, rows, 0.06) == pytest.approx(
        binomtest(errors, rows, alternative="less").proportion_ci(0.94).high
    )
