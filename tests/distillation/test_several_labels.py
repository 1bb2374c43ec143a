"""`--multi-label`, from the table to the server."""

import json
import pickle
import shutil

import numpy as np
import openpyxl
import polars as pl
import pytest
import served
import tiny
from chat_server import worded
from labellers import session_of
from sklearn.metrics import f1_score, jaccard_score
from sklearn.preprocessing import MultiLabelBinarizer

import stillroom as sr
from stillroom.distillation.pipeline import run_again
from stillroom.inference.classifier import Engine

NEW = tiny.mixed_table(400, seed=9)
BINARIZER = MultiLabelBinarizer(classes=sorted(tiny.TOPICS)).fit([])


@pytest.fixture
def quick(encoder):
    return {"multi_label": True, "student": encoder, "training": {"learning_rate": 5e-3, "epochs": 12}}


@pytest.fixture
def copy(several_run, tmp_path):
    return shutil.copytree(several_run, tmp_path / "run")


def jaccard(predictions, truth=NEW["labels"]):
    true, given = (BINARIZER.transform(column.to_list()) for column in (truth, predictions))
    return jaccard_score(true, given, average="samples", zero_division=1)


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def answer_with(server, wording):
    server.behave = lambda request, number: worded(request, wording(tiny.topics_of(request["messages"][-1]["content"])))


@pytest.mark.parametrize("budget", ["auto", "full", 0])
def test_a_row_gets_a_list_of_labels_which_may_be_empty(several_run, budget):
    said = sr.Classifier.from_pretrained(several_run, budget=budget).predict([*NEW["text"], ""], probabilities=True)
    rows = said.head(-1)

    assert jaccard(rows["prediction"]) > 0.95
    assert set(rows["prediction"].list.len()) == {0, 1, 2, 3}
    assert all(set(given) <= set(candidates) for given, candidates in rows.select("prediction", "candidates").rows())
    assert rows.select(pl.sum_horizontal("^p_.*$")).to_series().max() > 2
    assert said.select("prediction", "candidates", "reason").row(-1) == (None, None, "empty")


def test_a_flat_file_holds_the_list_as_json(several_run, command, tmp_path):
    NEW.select("text").write_csv(tmp_path / "new.csv")
    command("predict", several_run, tmp_path / "new.csv", "--out", tmp_path / "out.csv")

    assert jaccard(pl.read_csv(tmp_path / "out.csv")["prediction"].str.json_decode(pl.List(pl.String))) > 0.95


def test_the_certificate_is_about_the_jaccard_index(several_run):
    metrics = metrics_of(several_run)

    assert metrics["certificate"]["certified"]
    assert "(1 − Jaccard) of at most 5%" in metrics["verdict"][0]
    assert "Micro F1" in (several_run / "report.html").read_text()


def test_evaluate_gives_scikit_learns_figures(several_run, command, tmp_path):
    noisy = NEW.with_columns(
        labels=pl.when(pl.int_range(400) % 4 == 0).then(pl.col("labels").shift(-1)).otherwise("labels")
    )
    noisy.with_columns(pl.col("labels").list.join("|")).write_csv(tmp_path / "test.csv")
    flags = ["--json", "--report", tmp_path / "page.html"]
    figures = json.loads(command("evaluate", several_run, tmp_path / "test.csv", *flags)[1])
    said = sr.Classifier.from_pretrained(several_run).predict(NEW["text"])
    true, given = (BINARIZER.transform(column.to_list()) for column in (noisy["labels"], said["prediction"]))
    answered = ~said["abstain"]

    assert figures["micro_f1"] == pytest.approx(f1_score(true, given, average="micro"))
    assert figures["macro_f1"] == pytest.approx(f1_score(true, given, average="macro"))
    assert figures["coverage"] == pytest.approx(answered.mean())
    assert 1 - figures["accepted_error"] == pytest.approx(
        jaccard(said["prediction"].filter(answered), noisy["labels"].filter(answered))
    )


def test_certify_takes_a_table_and_claims_about_one_label(copy):
    result = sr.certify(copy, NEW, max_error=0.1, min_recall={"food": 0.9}, min_precision={"sport": 0.9})
    recall = result["certificate"]["claims"][1]

    assert result["certified"]
    assert recall["rows"] == NEW["labels"].list.contains("food").sum()


def test_wrong_labels_get_no_certificate(copy):
    result = sr.certify(copy, NEW.with_columns(pl.col("labels").list.head(1)))

    assert not result["certified"]
    assert "(1 − Jaccard)" in result["summary"]["errors"][0]


def test_on_a_sheet_none_is_an_answer_and_a_blank_is_a_skipped_row(copy):
    book = openpyxl.load_workbook(copy / "to_label.xlsx")
    rows = list(book.active.iter_rows(min_row=2))
    for text, label in rows[1:]:
        label.value = "; ".join(tiny.topics_of(text.value)) or "none"
    book.save(copy / "to_label.xlsx")

    assert not book.active.data_validations.dataValidation[0].showErrorMessage
    assert sr.certify(copy, copy / "to_label.xlsx")["rows"]["cannot_tell"] == 1


def test_the_pages_answers_certify_and_retrain(copy):
    session = session_of(copy)
    for purpose in ["certify"] * 40 + ["improve"] * 5:
        row = session.state()[purpose]["row"]
        session.answer(row["key"], tiny.topics_of(row["cells"][0][1]))
    with pytest.raises(sr.StillroomError, match="another kind"):
        session.answer(row["key"], "food")

    assert sr.certify(copy)["certified"]
    before = metrics_of(copy)["rows"]["labelled"]
    run_again(copy)
    assert metrics_of(copy)["rows"]["labelled"] == before + 5


def test_the_server_gives_lists_and_counts_each_label(several_run):
    with served.thread(Engine(several_run / "model")) as client:
        results = client.post("/v1/classify", json={"texts": NEW["text"][:50].to_list()}).json()["results"]
        series = client.get("/metrics").text
    food = sum("food" in row["prediction"] for row in results if not row["abstain"])

    assert jaccard(pl.Series([row["prediction"] for row in results]), NEW["labels"][:50]) > 0.9
    assert f'stillroom_predictions_total{{label="food"}} {food}.0' in series


def test_a_column_of_an_llms_lists_teaches(quick, tmp_path):
    table = tiny.mixed_table(900).select("text", gpt=pl.col("labels").list.join(", "))
    model = sr.distill(table, tmp_path / "run", teacher_column="gpt", **quick)
    certificate = metrics_of(tmp_path / "run")["certificate"]

    assert (certificate["certified"], certificate["claims"][0]["measure"]) == (True, "agreement")
    assert jaccard(model.predict(NEW["text"])["prediction"]) > 0.95


def test_an_endpoint_teaches_once_and_the_model_then_answers_in_its_words(quick, server, command, tmp_path):
    answer_with(server, lambda topics: json.dumps({"tags": topics}))
    settings = quick | {"labels": list(tiny.TOPICS), "endpoint": server.url, "prompts": {"templates": ["Tags? {text}"]}}
    table = tiny.mixed_table(700).select("text")
    sr.distill(table, tmp_path / "run", **settings)
    assert len(server.requests) == 700
    assert (
        json.loads(
            command(
                "distill",
                tmp_path / "run" / "labelling" / "table.parquet",
                "--out",
                tmp_path / "again",
                "--plan",
                "--json",
                "--multi-label",
                "--student",
                quick["student"],
                "--labels",
                *tiny.TOPICS,
                "--endpoint",
                server.url,
                "--prompts.templates",
                "Tags? {text}",
            )[1]
        )["teacher"]["cached"]
        == 700
    )

    texts = ["the soup and the rice then our goal was a match", f"{' '.join(tiny.STRANGE)} goal rain"]
    with served.thread(Engine(tmp_path / "run" / "model"), fallback=server.url) as client:
        call = {"model": "mock-model", "messages": [{"role": "user", "content": f"Tags? {texts[0]}"}]}
        reply = client.post("/v1/chat/completions", json=call)
    pl.DataFrame({"text": texts}).write_csv(tmp_path / "new.csv")
    command(
        "predict", tmp_path / "run", tmp_path / "new.csv", "--fallback", server.url, "--out", tmp_path / "out.parquet"
    )

    assert reply.headers["x-stillroom-answered-by"] == "student"
    assert sorted(json.loads(reply.json()["choices"][0]["message"]["content"])["tags"]) == ["food", "sport"]
    assert pl.read_parquet(tmp_path / "out.parquet").select("prediction", "answered_by").row(1) == (
        ["sport", "bad weather"],
        "fallback",
    )


def test_more_labels_than_64_bits_hold_and_one_that_never_occurs(quick, tmp_path, capsys):
    labels = [*(f"unused {number}" for number in range(70)), *tiny.TOPICS]
    model = sr.distill(tiny.mixed_table(500), tmp_path / "run", labels=labels, **quick)

    assert "No training row has the label unused 0" in capsys.readouterr().err
    assert jaccard(model.predict(NEW["text"])["prediction"]) > 0.9
    assert sr.certify(tmp_path / "run", max_error=0.2)["certified"]


@pytest.mark.parametrize("form", ["lists", "matrix"])
def test_the_estimator_takes_lists_or_a_matrix_and_gives_a_matrix(quick, form):
    table = tiny.mixed_table(500)
    y, new_y = (
        each["labels"].to_list() if form == "lists" else BINARIZER.transform(each["labels"].to_list())
        for each in (table, NEW)
    )
    estimator = pickle.loads(pickle.dumps(sr.DistilledClassifier(**quick).fit(table["text"], y)))
    given = estimator.predict(NEW["text"])
    true = BINARIZER.transform(NEW["labels"].to_list())

    assert estimator.classes_.tolist() == (sorted(tiny.TOPICS) if form == "lists" else [0, 1, 2])
    assert f1_score(true, given, average="micro") > 0.9
    assert estimator.score(NEW["text"], new_y) == pytest.approx(
        jaccard_score(true, given, average="samples", zero_division=1)
    )
    assert np.abs(estimator.predict_proba(NEW["text"]) - true).mean() < 0.15
    with pytest.raises(sr.StillroomError, match="multi_label=True"):
        sr.DistilledClassifier().fit(table["text"], y)


@pytest.mark.parametrize(
    "settings", [{"teacher": "laplace"}, {"teacher": "prompts"}, {"votes": ["rater_1"]}, {"student": "elastic"}]
)
def test_what_is_built_on_one_label_is_refused(settings, tmp_path):
    with pytest.raises(sr.StillroomError, match="--multi-label"):
        sr.distill(NEW, tmp_path / "run", multi_label=True, **settings)


def test_the_labels_names_teach_and_a_few_true_labels_correct_them(quick, encoder, entailment, tmp_path):
    """The models have random weights, so they see only the words that a text shares with a description."""
    labels = {label: {"description": " ".join(words)} for label, words in tiny.TOPICS.items()}
    settings = quick | {
        "labels": labels,
        "mixed": {"encoders": [encoder], "entailment": entailment},
        "teacher_rows": 100,
    }
    said = []
    for count in (0, 150):
        table = tiny.mixed_table(700).with_columns(labels=pl.when(pl.int_range(700) < count).then("labels"))
        said.append(sr.distill(table, tmp_path / str(count), **settings).predict(NEW["text"])["prediction"])

    assert metrics_of(tmp_path / "0")["teaching"]["kind"] == "mixed"
    assert "What the teacher made of the labels" in (tmp_path / "0" / "report.html").read_text()
    assert jaccard(said[0].shuffle(seed=0)) + 0.1 < jaccard(said[0]) < jaccard(said[1]) - 0.1
