"""`predict --fallback`."""

import json

import polars as pl
import pytest
import tiny
from chat_server import error, topic_in, worded

import stillroom as sr
from stillroom.distillation.rows import read_input
from stillroom.distillation.settings import DistillSettings

STRANGE = [f"{' '.join(tiny.STRANGE[start:])} {word}" for start in range(3) for word in ("soup", "goal", "rain")]
TEXTS = [*tiny.table(200, seed=4)["text"], *STRANGE, STRANGE[0], ""]


@pytest.fixture
def predict(logged_run, llm, command, tmp_path):
    pl.DataFrame({"id": range(len(TEXTS)), "text": TEXTS}).write_csv(tmp_path / "new.csv")

    def run(*flags):
        out = tmp_path / "out.parquet"
        status, _, notices = command(
            "predict", logged_run, tmp_path / "new.csv", "--out", out, "--fallback", llm.url, *flags
        )
        assert status == 0, notices
        return pl.read_parquet(out), notices

    return run


def test_the_rows_set_aside_go_to_the_llm_in_the_logged_call_once_each(predict, llm, logged_run, call):
    local = sr.Classifier.from_pretrained(logged_run).predict(TEXTS)
    first, _ = predict()
    sent = first.filter(pl.col("answered_by") == "fallback")

    assert first.columns == ["id", "text", *local.columns, "answered_by"]
    assert first["answered_by"].to_list() == [
        *("fallback" if aside else "student" for aside in local["abstain"][:-1]),
        None,
    ]
    assert sent["prediction"].to_list() == list(map(tiny.topic_of, sent["text"]))
    assert len(llm.requests) == sent["text"].n_unique() > 5
    assert all(any(request.items() >= call(text).items() for text in sent["text"]) for request in llm.requests)
    assert predict()[0].equals(first)
    assert len(llm.requests) == sent["text"].n_unique()


@pytest.mark.parametrize(
    ("behave", "reason"),
    [
        (lambda request, number: None, "fallback failed"),
        (lambda request, number: error(429, "slow down"), "fallback failed"),
        (lambda request, number: error(401, "Wrong key sk-not-to-be-seen"), "fallback failed"),
        (lambda request, number: worded(request, "Who knows?"), "fallback named no label"),
    ],
)
def test_a_row_that_the_llm_does_not_answer_gets_a_reason_and_no_guess(predict, llm, behave, reason):
    llm.behave = behave
    predictions, notices = predict("--audit", 0.3)
    aside = predictions[:-1].filter("abstain")

    assert set(aside.select("prediction", "reason", "answered_by").rows()) == {(None, reason, None)}
    assert set(predictions.filter(~pl.col("abstain"))["answered_by"]) == {"student"}
    assert "sk-not" not in notices


def test_a_run_that_was_cut_short_pays_for_no_row_twice(predict, llm):
    rightly = llm.behave
    llm.behave = lambda request, number: rightly(request, number) if number <= 20 else error(402, "No credit")
    predict("--audit", 0.5)
    paid = [json.dumps(request["messages"]) for request in llm.requests[:20]]
    llm.requests.clear()
    llm.behave = rightly

    assert predict("--audit", 0.5)[0]["prediction"].null_count() == 1
    assert not set(paid) & {json.dumps(request["messages"]) for request in llm.requests}


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_the_log_marks_the_random_sample_and_distill_reads_it(predict, tmp_path, name):
    predictions, notices = predict("--audit", 0.4, "--log", tmp_path / name)
    given = read_input(tmp_path / name, DistillSettings())
    sent = predictions.filter(pl.col("answered_by") == "fallback")

    assert {*given.rows.texts, *(text for text, _ in given.rows.unsampled)} == set(sent["text"])
    assert 55 < len(given.rows) < 115
    assert {text for text, _ in given.rows.unsampled} <= set(sent.filter("abstain")["text"])
    assert "has fallen" not in notices
    assert "sk-not" not in (tmp_path / name).read_text()


def test_the_log_gets_each_answer_once_and_keeps_a_label_that_is_also_in_a_header(predict, llm, tmp_path):
    for _ in range(2):
        predict("--log", tmp_path / "log.csv", "--remote.header", "X-Team: sport")
    answers = pl.read_csv(tmp_path / "log.csv")["llm_answer"]

    assert len(answers) == len(llm.requests)
    assert '{"topic": "sport"}' in answers


def test_a_rerun_on_a_folder_asks_again_where_the_llm_failed(logged_run, llm, command, tmp_path):
    (tmp_path / "in").mkdir()
    pl.DataFrame({"text": STRANGE}).write_parquet(tmp_path / "in/0.parquet")
    failed = []
    for behave in (lambda request, number: error(401, "Wrong key"), llm.behave):
        llm.behave = behave
        command("predict", logged_run, tmp_path / "in", "--out", tmp_path / "out", "--fallback", llm.url)
        failed.append(pl.read_parquet(tmp_path / "out/0.parquet")["prediction"].null_count())

    assert failed[0] > failed[1] == 0


def test_a_fall_in_agreement_is_told(predict, llm):
    llm.behave = lambda request, number: worded(request, topic_in(request).replace("sport", "food"))

    assert "Agreement with the LLM has fallen under 95%" in predict("--audit", 0.5)[1]


def test_flags_that_need_a_fallback_and_files_that_are_no_log_are_refused(logged_run, llm, command, tmp_path):
    tiny.table(5).write_csv(table := tmp_path / "new.csv")
    tiny.table(5).write_csv(other := tmp_path / "other.csv")
    for flags, message in (
        (["--audit", 0.1], "Give its address with --fallback"),
        (["--fallback", "localhost"], "--fallback is not a web address"),
        (["--fallback", llm.url, "--audit", 2], "at most 1"),
        (["--fallback", llm.url, "--log", table], "a file of its own"),
        (["--fallback", llm.url, "--log", other], "something other than a log"),
        (["--fallback", llm.url, "--log", tmp_path / "log.xlsx"], "ends in .csv or .jsonl"),
    ):
        status, _, notices = command("predict", logged_run, table, *flags)
        assert (status, message in notices) == (2, True), notices
