"""Small forms of the simulations in benchmarks/guarantees.py, which go through the split and the certification."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import guarantees
from benchmarks.guarantees import CASES, World, simulate
from stillroom.inference.verdict import promise, refusals
from stillroom.teachers.labels import LabelsTeacher


def most_false(runs):
    """A procedure that is false in a tenth of its runs exceeds this count under one seed in 10,000."""
    return binom.isf(1e-4, runs, 0.1)


@pytest.mark.parametrize("runs", [8, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", [case for case in CASES if "a good model" not in case])
def test_certificates_are_seldom_false(case, runs):
    assert simulate(case, runs, seed=1)[1] <= most_false(runs)


@pytest.mark.parametrize("case", ["a good model", "several labels, a good model"])
def test_a_good_model_is_certified(case):
    certified, false = simulate(case, runs=12)

    assert certified >= 2
    assert false == 0


@pytest.mark.parametrize(
    "case", ["votes on the easy rows", "labels on the easy rows", "labels on the easy rows, beside a teacher"]
)
def test_a_sample_that_is_not_random_gets_no_headline(case):
    scenario, world = CASES[case]
    (policy,) = scenario(World(0.0, 0.5, world.hard_error, hard_doubt=2.5), np.random.default_rng(0))

    assert (policy.certificate.certified, policy.certificate.errors) == (False, 0)
    assert "clearly unlike the others" in promise(policy.certificate)
    assert "5%" not in promise(policy.certificate)


def test_a_few_odd_rows_without_labels_count_as_wrong_and_do_not_cost_the_certificate():
    random = np.random.default_rng(0)
    rows = World(error=0.0, hard_share=0.01, hard_error=1.0, hard_doubt=0.01).draw(4000, random)
    table = guarantees.labelled(rows, len(rows) - rows["hard"].sum())
    (policy,) = guarantees.run(table, guarantees.SimulatedModel(rows, random), LabelsTeacher()).policies.values()

    assert (policy.certificate.representative, policy.certificate.certified) == (False, True)


def test_the_rows_that_a_teacher_refused_count_as_wrong_and_are_named():
    (policy,) = guarantees.refusing_teacher(World(error=0.0, hard_share=0.15), np.random.default_rng(0))
    certificate = policy.certificate

    assert not certificate.certified
    assert certificate.refused == pytest.approx(0.15 * certificate.rows, rel=0.5)
    assert f"for {certificate.refused} of the {certificate.rows} held-out rows" in refusals(certificate)[0]
