"""Distilling from an LLM's answers, and the certificate of agreement."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import tiny
from chat_server import serving, topic_in, worded
from scipy.stats import binom

import stillroom as sr
from benchmarks import agreement
from stillroom.core.labels import declared_labels
from stillroom.distillation.rows import read_input
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.folder import Manifest
from stillroom.llm.conversation import split_call, usual_conversation, usual_replies
from stillroom.llm.log import CallLog

TABLE = tiny.table(600).rename({"label": "llm"})
QUICK = {"learning_rate": 5e-3, "epochs": 3}


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_a_log_is_distilled_as_it_is_into_a_certificate_over_all_rows(logged_run):
    manifest = Manifest.load(logged_run / "model")
    certificate = manifest.policies["full"].certificate

    assert manifest.default_policy == "full"
    assert sorted(manifest.labels.values) == sorted(tiny.TOPICS)
    assert (manifest.conversation.before, manifest.conversation.after) == ("Text: ", "\nTopic?")
    assert manifest.conversation.replies["food"] == '{"topic": "food"}'
    assert (certificate.certified, certificate.against) == (True, "teacher")
    assert [(claim.measure, claim.rows) for claim in certificate.claims] == [("agreement", certificate.rows)]
    assert "equals your LLM's on at least 95% of all rows" in metrics_of(logged_run)["verdict"][0]
    assert not any(text in (logged_run / "model/stillroom.json").read_text() for text in tiny.table(700)["text"])


def test_true_labels_only_report_and_answers_that_name_no_label_count_against_it(encoder, tmp_path):
    row = pl.int_range(len(TABLE))
    table = TABLE.with_columns(
        llm=pl.when(row % 12 == 0).then(pl.lit("I cannot say.")).otherwise(pl.format("It is about {}.", "llm")),
        label=pl.col("llm").replace("sport", "food"),
    )
    settings = {"teacher_column": "LLM", "labels": list(tiny.TOPICS), "min_agreement": 0.8}
    model = sr.distill(table, tmp_path, student=encoder, training=QUICK, **settings)
    metrics = metrics_of(tmp_path)
    (claim,) = metrics["certificate"]["claims"]
    accuracy = metrics["takeover"]["accuracy"]

    assert (model.predict(TABLE)["prediction"] == TABLE["llm"]).mean() > 0.95
    assert claim["loss"] >= metrics["certificate"]["refused"] - 2 > 10
    assert accuracy["llm"] == pytest.approx(11 / 12 * 2 / 3, abs=0.1)
    assert accuracy["llm"] < accuracy["together"] <= accuracy["student"] + 0.02
    assert "the two together" in (tmp_path / "report.html").read_text()


def test_rows_marked_as_no_random_sample_only_train():
    marked = TABLE.with_columns(Random_Sample=pl.int_range(600) < 200)
    rows = read_input(marked, DistillSettings(teacher_column="llm")).rows

    assert set(rows.texts) == set(TABLE["text"][:200])
    assert {text for text, _ in rows.unsampled} == set(TABLE["text"][200:]) - set(rows.texts)
    with pytest.raises(sr.StillroomError, match="can train, but never certify"):
        read_input(marked.with_columns(Random_Sample=False), DistillSettings(teacher_column="llm"))


def test_a_live_llm_gets_one_call_a_row_within_the_budget_and_a_rerun_is_free(llm, encoder, tmp_path, command):
    tiny.table(2500).select("text").write_csv(table := tmp_path / "table.csv")
    line = ["distill", table, "--out", tmp_path / "run", "--labels", *tiny.TOPICS, "--endpoint", llm.url, "--json"]
    line += ["--min-agreement", 0.9, "--teacher-rows", 400, "--student", encoder, "--training.learning-rate", 5e-3]
    line += ["--prompts.templates", "Topic of {text} ?", "--remote.header", "api-key: another-secret"]

    plan = json.loads(command(*line, "--plan")[1])["teacher"]
    assert (plan["questions"], llm.requests) == (400, [])
    metrics = json.loads(command(*line)[1])
    asked = [request["messages"][0]["content"] for request in llm.requests]
    again = json.loads(command(*line)[1])

    assert len(llm.requests) == len(set(asked)) == 400
    assert metrics["certificate"]["certified"]
    assert metrics["rows"]["further"] > 150
    assert Manifest.load(tmp_path / "run/model").conversation.replies["food"] == '{"topic": "food"}'
    assert (
        again["takeover"]["spent"]
        == metrics["takeover"]["spent"]
        == {"calls": 400, "tokens_in": 12_000, "tokens_out": 800}
    )
    assert metrics["takeover"]["saved"]["calls"] == round(1000 * metrics["takeover"]["local"])
    for file in (tmp_path / "run").rglob("*.*"):
        assert b"another-secret" not in file.read_bytes()
        assert b"sk-not-to-be-seen" not in file.read_bytes()


def test_certify_tests_another_share_or_a_newer_log_and_withdraws_what_that_refutes(logged_run, tmp_path):
    run = shutil.copytree(logged_run, tmp_path / "run")
    newer = tiny.table(400, seed=5).rename({"label": "llm"})

    assert sr.certify(run, min_agreement=0.9)["certificate"]["claims"][0]["limit"] == 0.1
    assert sr.certify(run, newer, teacher_column="llm")["certified"]
    assert not sr.certify(run, newer.rename({"llm": "label"})[:30])["changed"]
    result = sr.certify(run, newer.with_columns(llm=pl.lit("no idea")), teacher_column="llm")
    assert result["coverage"] < 0.2 or not result["certified"]
    assert [look.against for look in Manifest.load(run / "model").ledger.looks] == ["teacher"] * 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_agreement": 0.9, "label_column": "llm"}, "needs an LLM to agree with"),
        ({"teacher_column": "gpt"}, 'no column "gpt"'),
        ({"teacher_column": "llm", "teacher": "mixed"}, "Drop --teacher"),
        ({"teacher_column": "prose"}, "no bare labels, such as"),
        ({"teacher_column": "llm", "labels": ["yes", "maybe"]}, "Check --teacher-column and --labels"),
    ],
)
def test_each_mistake_gets_its_own_message(settings, message, tmp_path):
    table = TABLE.with_columns(prose=pl.format("I would say that it is about {}.", "llm"))
    with pytest.raises(sr.StillroomError, match=message):
        sr.distill(table, tmp_path, text_column="text", **{"label_column": "none"} | settings)


@pytest.mark.parametrize("flags", [[], ["--min-agreement", 0.9]])
def test_a_plan_for_a_server_that_cannot_be_reached_gives_a_message(server, command, encoder, tmp_path, flags):
    with serving() as gone:
        TABLE.select("text").write_csv(table := tmp_path / "table.csv")
    line = ["distill", table, "--out", tmp_path, "--labels", *tiny.TOPICS, "--student", encoder, "--plan"]
    status, _, error = command(*line, "--endpoint", gone.url, *(flags or ["--teacher", "prompts"]))

    assert (status, "did not list its models" in error) == (2, True)


def test_an_llm_that_names_no_label_is_stopped_early(llm, encoder, tmp_path):
    llm.behave = lambda request, number: worded(request, f"Surely not {topic_in(request)}")
    settings = {"labels": list(tiny.TOPICS), "endpoint": llm.url, "min_agreement": 0.9, "student": encoder}
    with pytest.raises(sr.StillroomError, match=r'30 of 30 replies .* One was "Surely not'):
        sr.distill(TABLE.select("text"), tmp_path, **settings)


def test_the_prompt_is_what_most_calls_share_and_never_a_part_of_a_word():
    messages = [
        f"Classify this review: th{word}\nAnswer:" for word in ("is", "at", "ose", "em", "ere", "us", "in", "e", "y")
    ]
    found = usual_conversation(["{}"] * 10, [*messages, "Write a poem."])

    assert (found.before, found.after) == ("Classify this review: ", "\nAnswer:")
    assert found.text_of("{}", "Write a poem.") is None
    assert usual_conversation(["{}"] * 10, [*(f"I like {number}" for number in range(9)), "No"]).before == ""


@pytest.mark.parametrize(
    ("answers", "wording"),
    [
        (
            [("x", 0, "It is: a"), ("y", 0, "It is: a"), ("z", 1, "b, says Jo")],
            {name: f"It is: {name}" for name in "abc"},
        ),
        ([("x", 0, "a"), ("y", 0, "A."), ("z", 0, "a")], {name: name for name in "abc"}),
        ([("x", 0, "a, as Jo says"), ("y", 0, "a, as Al says")], {}),
        ([("Jo", 0, "a, as Jo says"), ("jo ", 0, "a, as Jo says")], {}),
        ([(str(row), 0, f"a, priority {row % 3 > 0}") for row in range(30)], {}),
    ],
)
def test_only_a_wording_that_says_nothing_of_its_row_is_repeated(answers, wording):
    assert usual_replies(answers, declared_labels(list("abc"))) == wording


def test_of_a_texts_copies_only_the_first_answer_counts_and_many_copies_are_warned_of(capsys):
    first = TABLE.with_columns(llm=pl.when(pl.int_range(600) < 100).then(pl.lit("no idea")).otherwise("llm"))
    later = TABLE.with_columns(llm=pl.lit("food"))
    settings = DistillSettings(teacher_column="llm", labels=list(tiny.TOPICS))
    alone = read_input(first, settings).rows
    assert "repeat an earlier text" not in capsys.readouterr().err

    copied = read_input(
        pl.concat([TABLE.with_columns(llm=None), first, later, later], how="vertical_relaxed"), settings
    )
    assert copied.rows.logged.tolist() == alone.logged.tolist()
    assert copied.rows.replied.all()
    assert "repeat an earlier text" in capsys.readouterr().err


def test_a_log_holds_no_key_from_a_body_and_a_blank_reply_is_an_answer_that_names_no_label(call, tmp_path):
    log = CallLog(tmp_path / "log.csv")
    for row, (text, label) in enumerate(TABLE.rows()):
        log.add(*split_call(call(text, api_key="a-secret")), label if row % 3 else "\n", random=True)
    rows = read_input(log.path, DistillSettings()).rows

    assert rows.replied.all()
    assert (rows.logged >= 0).mean() == pytest.approx(2 / 3, abs=0.02)
    assert "a-secret" not in log.path.read_text()


@pytest.mark.parametrize("runs", [60, pytest.param(400, marks=pytest.mark.slow)])
def test_certificates_of_agreement_are_seldom_false(runs):
    certified, false = agreement.certificates(runs)

    assert certified > 0.9 * runs
    assert false <= binom.isf(1e-3, runs, 0.1)


def test_the_watch_is_the_stated_mixture_seldom_alarms_falsely_and_notices_a_fall():
    losses = np.random.default_rng(0).random((40, 400)) < np.linspace(0.04, 0.2, 40)[:, None]
    assert agreement.first_alarms(losses).tolist() == [agreement.first_alarm(stream) for stream in losses]

    assert agreement.false_alarms(streams=300, rows=3000) <= binom.isf(1e-3, 300, 0.1)
    assert agreement.falls_caught(streams=300, steady_rows=3000) >= 0.9
