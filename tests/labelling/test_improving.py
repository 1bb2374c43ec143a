import json

import numpy as np
import polars as pl
import pytest
import tiny
from labellers import answer, copied, fill, session_of, wrong_topic
from scipy import sparse

import stillroom as sr
from stillroom.data.record import RoleRecord
from stillroom.data.task import OneLabel
from stillroom.distillation.pipeline import run_again
from stillroom.distillation.rows import read_input
from stillroom.distillation.settings import DistillSettings
from stillroom.students.picking import NEIGHBOURS, pick_rows

UNLABELLED = tiny.table(tiny.TOY_ROWS, labelled=0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_picks_are_those_of_the_plain_greedy_search(form):
    random = np.random.default_rng(0)
    points = random.normal(size=(120, 6))
    points -= points.mean(0)
    probabilities = random.dirichlet([1, 1], 120)

    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    cosines = unit @ unit.T
    near = np.where(cosines >= np.sort(cosines)[:, [-NEIGHBOURS]], cosines, 0).clip(min=0)
    doubt = 1 - probabilities.max(1)
    expected = []
    for _ in range(15):
        covered = near[expected].max(0, initial=0)
        expected.append(((near - covered).clip(min=0) @ (doubt + doubt.mean())).argmax())

    assert pick_rows(OneLabel, form(points), probabilities, 15).tolist() == expected


def test_retraining_learns_the_picked_labels_keeps_the_pool_unseen_and_goes_on_with_the_ledger(toy_run, tmp_path):
    run = copied(toy_run, tmp_path)
    session = session_of(run)
    pool = session.run.loop.kept.pool.texts
    tested = answer(session, 100, lambda text: wrong_topic(text) if len(text) % 9 == 0 else tiny.topic_of(text))
    assert not session.look()["good"]
    picked = answer(session, 40, purpose="improve")

    run_again(run)
    state = session.state()
    record = RoleRecord.load(run, session.run.digest)
    metrics = json.loads((run / "metrics.json").read_text())

    assert record.having(picked, "training").all()
    assert session.run.loop.kept.pool.texts == pool
    assert not record.seen(pool).any()
    assert (metrics["rows"]["labelled"], metrics["certificate"]["against"]) == (40, "teacher")
    assert (state["start"], state["improve"]["done"], state["certify"]["done"]) == ("certify", 0, 0)
    assert not set(answer(session)) & {*tested, *picked}
    assert sr.certify(run)["look"]["number"] == 2


def test_a_sheet_of_picks_only_trains_under_any_name_and_in_any_format(toy_run, tmp_path):
    run = copied(toy_run, tmp_path)
    sr.certify(run, fill(run / "to_label.xlsx", lambda place, text: wrong_topic(text)))
    pl.read_excel(fill(run / "to_improve.xlsx")).rename(str.upper).write_csv(tmp_path / "mine.csv", separator=";")

    for sheet in (run / "to_improve.xlsx", tmp_path / "mine.csv"):
        counts = read_input(UNLABELLED, DistillSettings(labels=list(tiny.TOPICS), annotations=sheet), run).rows.counts
        assert (counts.picked, counts.sampled) == (300, 0)


def test_answers_among_other_labels_are_kept_and_not_used(toy_run, tmp_path, capsys):
    run = copied(toy_run, tmp_path)
    answer(session_of(run), 5, purpose="improve")

    assert read_input(UNLABELLED, DistillSettings(labels=[*tiny.TOPICS, "other"]), run).rows.counts.labelled == 0
    assert "5 answers for another set of labels" in capsys.readouterr().err
    assert read_input(UNLABELLED, DistillSettings(labels=list(tiny.TOPICS)[::-1]), run).rows.counts.picked == 5


def test_distill_takes_claims_and_a_pool_certifies_beside_labels_that_are_no_random_sample(toy_settings, tmp_path):
    table = (
        tiny.table(1200)
        .sort("label")
        .with_columns(label=pl.when(pl.int_range(1200) % 400 < pl.int_range(1200) // 4).then("label"))
    )
    settings = toy_settings | {"teacher": "labels", "max_error": 0.1, "min_recall": {"food": 0.85}}
    sr.distill(table, tmp_path, **settings)
    session = session_of(tmp_path)

    assert not session.run.policy.certificate.representative
    assert len(session.run.loop.kept.audit) == 0
    answer(session)
    certificate = sr.certify(tmp_path)["certificate"]
    assert certificate["certified"]
    assert [claim["measure"] for claim in certificate["claims"]] == ["error", "recall"]
