"""The test of a mean loss whose rows may be partly wrong."""

import numpy as np
import pytest
from audits import ERROR, LABELS
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value
from scipy.stats import binom

from stillroom.trust.bounds import allowed_errors, allowed_loss, highest_loss
from stillroom.trust.certification import Candidate, certify, most_lenient_passing
from stillroom.trust.evidence import Evidence
from stillroom.trust.goal import Goal
from stillroom.trust.ledger import Ledger
from stillroom.trust.rule import Rule
from stillroom.trust.watch import Watch


def evidence(losses):
    return Evidence(np.ones(len(losses)), np.zeros(len(losses)), np.asarray(losses, float), partial=True)


def p_value(loss, rows, limit):
    return compute_hoeffding_bentkus_p_value(np.array([loss / rows]), rows, limit).item()


@pytest.mark.parametrize("rows", [60, 100, 333, 5000])
@pytest.mark.parametrize(("limit", "risk"), [(0.05, 0.06), (0.3, 0.01)])
def test_the_allowed_loss_is_where_mapies_p_value_crosses_the_risk(rows, limit, risk):
    allowed = float(allowed_loss(rows, limit, risk, fractional=True))

    assert p_value(allowed - 1e-4, rows, limit) <= risk < p_value(allowed + 1e-4, rows, limit)
    assert p_value(allowed, rows, highest_loss(allowed, rows, risk, fractional=True)) == pytest.approx(risk, rel=1e-3)
    assert allowed < allowed_errors(rows, limit, risk) + 1


def test_no_loss_at_all_takes_as_many_rows_as_no_error_does():
    rows = np.arange(200)

    assert ((allowed_loss(rows, 0.05, 0.1, fractional=True) >= 0) == (allowed_errors(rows, 0.05, 0.1) >= 0)).all()


@pytest.mark.parametrize("size", [1, 0.9, 1 / 2, 1 / 3, 0.06])
def test_the_exact_chance_of_a_false_certificate_is_within_the_risk(size):
    """Each row loses `size` or nothing, and the mean is at the limit."""
    rows = np.arange(1, 1500)
    most = np.floor(allowed_loss(rows, 0.05, 0.1, fractional=True) / size)

    assert binom.cdf(most, rows, 0.05 / size).max() <= 0.1


def test_partly_wrong_rows_count_by_their_fraction_in_the_error_and_wholly_in_the_agreement():
    audit = evidence([0.25] * 80 + [0] * 920)
    (certificate,) = certify({"": Candidate(audit, audit)}, LABELS, Ledger(), Goal.of_error()).certificates.values()

    assert (certificate.certified, certificate.several_labels, certificate.claims[0].loss) == (True, True, 20)
    assert audit.tally(Rule(0.0), Goal.of_agreement().requirements[0]) == (1000, 80)


def test_losses_that_happen_to_be_whole_still_take_the_stricter_test():
    audit = evidence([1] * 40 + [0] * 960)
    whole = Evidence(audit.confidence, audit.novelty, audit.loss)

    assert most_lenient_passing(Candidate(whole, whole), ERROR, 0.1)
    assert not most_lenient_passing(Candidate(audit, audit), ERROR, 0.1)


def test_the_watch_heeds_the_size_of_a_loss():
    steady, risen = Watch(0.05), Watch(0.05)
    for row in range(2000):
        steady.add(0.25 * (row % 5 == 0))
        risen.add(0.75 * (row % 5 == 0))

    assert (steady.alarmed, risen.alarmed) == (False, True)
