"""The page's way through the pool, and small forms of the simulations in benchmarks/labelling.py."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

from benchmarks.labelling import CASCADE, POLICY, Population, goals, just_over, simulate
from stillroom.labelling.loop import Loop
from stillroom.labelling.rows import UNASKED, UNTOLD, KeptRows
from stillroom.trust.goal import Goal
from stillroom.trust.ledger import Ledger
from stillroom.trust.rule import Rule


def overconfident(times):
    """The model is wrong `times` as often as it believes."""
    random = np.random.default_rng(0)
    doubt = 0.4 * random.beta(0.5, 2.5, 20_000)
    decisions = random.integers(2, size=len(doubt))
    truth = np.where(random.random(len(doubt)) < times * doubt, 1 - decisions, decisions)
    probabilities = np.where(np.eye(2)[decisions], 1 - doubt[:, None], doubt[:, None])
    return Population.of(["no", "yes"], probabilities, random.random(len(doubt)), truth)


POPULATION = overconfident(1)
GOALS = goals(POPULATION)
POOL = POPULATION.draw(1000, np.random.default_rng(1))
NONE = np.full(1000, UNASKED)


def loop_for(goal):
    tuning = POPULATION.draw(400, np.random.default_rng(2)).with_truth(NONE[:400])
    nothing = POOL[np.arange(0)]
    kept = KeptRows(source="", pool=POOL.with_truth(NONE), audit=nothing, tuning=tuning, picks=nothing)
    return Loop(POPULATION.task, kept, goal, POLICY)


def labelled(rows):
    truth = NONE.copy()
    truth[rows] = POOL.truth[rows]
    return truth


def test_the_page_passes_over_only_rows_that_no_claim_could_count():
    error, recall, precision = (loop_for(GOALS[name]) for name in ("error", "recall", "precision"))
    evidence = POOL.evidence(POPULATION.task, POLICY, GOALS["precision"])
    (given,) = (label.given for label in evidence.labels.values())
    familiar = evidence.novelty <= 0.99

    assert 300 <= error.asked.sum() < 700
    assert evidence.confidence[error.asked].min() > evidence.confidence[~error.asked & familiar].max()
    assert recall.asked.all()
    assert given[precision.asked].all()


@pytest.mark.parametrize("drawn_for", GOALS)
@pytest.mark.parametrize("tested_for", [*GOALS.values(), Goal.of_error(0.2)])
def test_no_rule_above_the_floor_counts_a_row_that_nobody_was_asked_about(drawn_for, tested_for):
    sample = loop_for(tested_for).sample(labelled(loop_for(GOALS[drawn_for]).open_rows(NONE)[:300]))
    evidence = sample.rows.with_truth(POOL.truth[: len(sample.rows)]).evidence(POPULATION.task, POLICY, tested_for)

    for requirement in tested_for.requirements:
        counted = evidence.observed(Rule(sample.floors[POLICY]), requirement).counted
        assert not (counted & (sample.rows.truth == UNASKED)).any()


def test_every_label_counts_under_a_looser_limit_too_and_a_plain_sheet_has_no_floor():
    truth = labelled(loop_for(GOALS["error"]).open_rows(NONE)[:300])

    assert loop_for(GOALS["error"]).sample(truth).labels == loop_for(Goal.of_error(0.2)).sample(truth).labels == 300
    assert loop_for(GOALS["error"]).sample(labelled(np.arange(300))).floors == {POLICY: 0}


def test_labels_beyond_a_gap_wait_until_it_is_filled():
    loop = loop_for(GOALS["recall"])

    assert loop.sample(labelled(np.r_[0:100, 101:300])).labels == 100


def test_the_tables_own_held_out_labels_each_count_once_wherever_they_lie_in_the_pool():
    loop = loop_for(GOALS["recall"])
    distinct = replace(POOL, cells=pl.DataFrame({"text": np.arange(1000).astype(str)}))
    own = np.arange(0, 1000, 4)
    loop = replace(loop, kept=replace(loop.kept, pool=distinct.with_truth(labelled(own)), audit=distinct[own]))

    assert loop.sample(labelled(own)).labels == 250
    assert loop.sample(labelled(np.r_[own, 0:100])).labels == 325


def test_a_certificate_that_reaches_the_floor_opens_the_other_rows():
    loop = loop_for(GOALS["error"])
    floor = loop.sample(labelled(loop.open_rows(NONE)[:300])).floors[POLICY]

    assert replace(loop, certified=Rule(floor)).asked.mean() > 0.97
    assert (replace(loop, certified=Rule(0.9999)).asked == loop.asked).all()


@pytest.mark.parametrize("kind", ["error", "recall", "precision"])
def test_a_row_that_nobody_could_tell_is_the_worst_case(kind):
    (requirement,) = GOALS[kind].requirements
    rule = Rule(0.9)
    untold = POOL.with_truth(np.full(1000, UNTOLD)).evidence(POPULATION.task, POLICY, GOALS[kind])
    counted, errors = untold.tally(rule, requirement)

    assert errors >= POOL.evidence(POPULATION.task, POLICY, GOALS[kind]).tally(rule, requirement)[1]
    assert errors == counted > 0 or kind == "recall"


def test_the_first_round_is_one_sitting_and_a_later_one_is_never_a_handful():
    loop = loop_for(GOALS["error"])
    truth = labelled(loop.open_rows(NONE)[:300])

    assert loop.need(NONE, NONE, Ledger()).next_look >= 300
    assert loop.need(truth, truth, Ledger()).next_look >= min(100, len(loop.open_rows(truth)))


@pytest.mark.parametrize("runs", [30, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", GOALS)
@pytest.mark.parametrize("population", [just_over(), overconfident(3)], ids=["just over", "overconfident"])
def test_the_whole_loop_seldom_gives_a_false_certificate(population, kind, runs):
    assert runs * simulate(population, goals(population)[kind], runs)["false"] <= binom.isf(1e-3, runs, 0.1)


def test_a_good_model_is_mostly_certified_by_its_first_300_labels():
    assert simulate(POPULATION, GOALS["error"], 20)["certified at once"] > 0.8


@pytest.mark.parametrize("runs", [15, pytest.param(100, marks=pytest.mark.slow)])
def test_all_the_budgets_of_a_cascade_together_seldom_get_a_false_certificate(runs):
    assert runs * simulate(just_over(CASCADE), GOALS["error"], runs)["false"] <= binom.isf(1e-3, runs, 0.1)


def test_a_budget_for_which_no_row_is_asked_about_answers_none_that_lacks_a_label():
    reversed_outputs = {key: values[::-1] for key, values in POOL.outputs[POLICY].items()}
    outputs = {"auto": POOL.outputs[POLICY], "full": POOL.outputs[POLICY], "0": reversed_outputs}
    rows = replace(POOL, outputs=outputs, truth=NONE)
    kept = KeptRows(source="", pool=rows, audit=rows[np.arange(0)], tuning=rows, picks=rows)
    loop = Loop(POPULATION.task, kept, GOALS["error"], "auto")
    sample = loop.sample(labelled(loop.open_rows(NONE)[:300]))

    assert loop.asked.mean() < 0.7
    for name, floor in sample.floors.items():
        answered = sample.rows.evidence(POPULATION.task, name, loop.goal).answered(Rule(floor))
        assert not (answered & (sample.rows.truth == UNASKED)).any()


def test_a_few_labels_that_the_pool_came_with_put_no_floor_under_the_runs_own_audit():
    loop = loop_for(GOALS["error"])
    truth = labelled(np.flatnonzero(np.random.default_rng(0).random(1000) < 0.7))
    kept = replace(loop.kept, pool=POOL.with_truth(truth), audit=POOL[np.flatnonzero(truth != UNASKED)[:300]])
    sample = replace(loop, kept=kept).sample(truth)
    assert (sample.floors, sample.labels) == ({POLICY: 0}, 300)

    loop = replace(loop, kept=kept)
    one_more = truth.copy()
    first = loop.open_rows(truth)[0]
    one_more[first] = POOL.truth[first]
    assert loop.sample(one_more).floors[POLICY] <= loop._floors[loop._planned_step][POLICY]
