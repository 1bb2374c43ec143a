import json
import shutil

import numpy as np
import openpyxl
import polars as pl
import pytest
import tiny
import torch
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

import stillroom as sr
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.folder import Manifest
from stillroom.labelling.rows import KeptRows
from stillroom.teachers.local import LocalEnsemble

UNLABELLED = tiny.table(tiny.TOY_ROWS, labelled=0)
RUN_FILES = ["labelling", "metrics.json", "model", "report.html", "roles.parquet", "to_label.xlsx"]


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def test_with_no_labels_the_certificate_is_about_agreement_and_says_so(toy_run):
    metrics = metrics_of(toy_run)

    assert sorted(path.name for path in toy_run.iterdir()) == RUN_FILES
    assert (metrics["certificate"]["against"], metrics["certificate"]["certified"]) == ("teacher", True)
    assert "at most 5% of those differing from the teacher's answer" in metrics["verdict"][0]
    assert metrics["verdict"][0].replace("'", "&#39;") in (toy_run / "report.html").read_text()


def test_the_model_folder_holds_no_row_no_path_and_no_pickle(toy_run):
    for path in (toy_run / "model").iterdir():
        content = path.read_bytes()
        assert path.stat().st_mode == (toy_run / "metrics.json").stat().st_mode
        assert path.suffix in (".json", ".onnx", ".safetensors", ".md")
        assert str(toy_run.parent.parent).encode() not in content
        assert not any(text.encode() in content for text in UNLABELLED["text"])


def test_the_saved_weights_load_in_plain_transformers_and_give_the_graphs_probabilities(toy_run):
    folder, text = toy_run / "model", "our soup was very old"
    heads = load_file(folder / "heads.safetensors")
    with torch.no_grad():
        states = AutoModel.from_pretrained(folder)(**AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt"))
    features = (states.last_hidden_state.mean(1) - heads["centre"]) / heads["scale"]
    logits = (features @ heads["classes.weight"].T + heads["classes.bias"]) / metrics_of(toy_run)["student"][
        "temperature"
    ]

    np.testing.assert_allclose(
        sr.Classifier.from_pretrained(folder, budget="full").predict_proba(text), logits.softmax(1), atol=1e-4
    )


def test_filling_in_the_sheet_yields_a_certificate_without_asking_the_teacher(
    toy_run, toy_settings, tmp_path, monkeypatch
):
    run = shutil.copytree(toy_run, tmp_path / "run")
    workbook = openpyxl.load_workbook(run / "to_label.xlsx")
    header, *rows = workbook.worksheets[0].iter_rows()
    assert [cell.value for cell in header] == ["text", "label"]
    assert workbook.worksheets[0].data_validations.count == 1

    for text, label in rows:
        assert label.value is None
        label.value = tiny.topic_of(text.value)
    draws = read_rows(UNLABELLED, DistillSettings(labels=list(tiny.TOPICS))).draws
    slip = rows[draws[: len(rows)].argmax()]  # A row that does not audit.
    slip[1].value = "sport" if slip[1].value == "food" else "food"
    workbook.save(run / "to_label.xlsx")
    filled = (run / "to_label.xlsx").read_bytes()

    monkeypatch.setattr(LocalEnsemble, "_answer", None)
    sr.distill(UNLABELLED, run, annotations=run / "to_label.xlsx", **toy_settings)
    metrics = metrics_of(run)

    assert (metrics["certificate"]["against"], metrics["certificate"]["certified"]) == ("labels", True)
    assert metrics["verdict"][0].endswith("with at most 5% of those wrong, and sets the rest aside.")
    assert len(metrics["verdict"]) == 2
    assert [look.against for look in Manifest.load(run / "model").ledger.looks] == ["teacher", "labels"]
    assert metrics["teacher"]["accuracy"] > 0.9
    assert slip[0].value in (run / "report.html").read_text().split("labels that look wrong")[1]
    assert (run / "to_label.xlsx").read_bytes() == filled
    assert not set(pl.read_excel(run / "to_label_2.xlsx")["text"]) & {text.value for text, _ in rows}


def test_a_bad_teacher_is_named_and_leaves_the_model_that_the_labels_give(
    toy_settings, tmp_path, stopped_after, capsys
):
    table = tiny.table(400, labelled=90)
    guesser = tiny.saved(tmp_path / "guesser", *tiny.ignorant_teacher())
    taught = sr.distill(table, tmp_path / "taught", teacher="prompts", **toy_settings | {"teacher_model": guesser})
    metrics = metrics_of(tmp_path / "taught")

    assert any("guesser is failing" in sentence for sentence in metrics["verdict"])
    assert metrics["verdict"][0].startswith("Uncertified")
    assert "more labels" in metrics["advice"][0].lower()

    # The same student again, from the labels alone, and killed on the way.
    with stopped_after(7):
        sr.distill(table, tmp_path / "alone", teacher="labels", **toy_settings)
    alone = sr.distill(table, tmp_path / "alone", teacher="labels", **toy_settings)

    assert "Resuming training from step" in capsys.readouterr().err
    np.testing.assert_allclose(taught.predict_proba(table), alone.predict_proba(table), atol=1e-6)
    assert alone.predict(table)["epistemic"].null_count() == len(table)


def test_labels_on_the_top_of_a_sorted_table_get_no_certificate_and_are_sent_to_the_pool(toy_settings, tmp_path):
    table = tiny.table(600).sort("label").with_columns(label=pl.when(pl.int_range(600) < 300).then("label"))
    sr.distill(table, tmp_path, **toy_settings | {"teacher": "labels"})
    metrics = metrics_of(tmp_path)

    assert metrics["verdict"][0].startswith("Uncertified: the labelled rows are clearly unlike the others")
    assert not metrics["certificate"]["certified"]
    assert "stillroom label" in " ".join(metrics["advice"])
    assert set(map(tiny.topic_of, KeptRows.load(tmp_path, Manifest.load(tmp_path / "model")).pool.texts)) == set(
        tiny.TOPICS
    )


def test_several_columns_markup_and_int8_go_through_a_whole_run(toy_settings, tmp_path):
    spelled = {"food": "007", "sport": "<b>$x^$</b>", "bad weather": "=NA"}
    table = tiny.table(300).select(
        subject=pl.lit("<script>alert(1)</script>"), body="text", label=pl.col("label").replace(spelled)
    )
    settings = toy_settings | {"labels": None, "text_column": ["subject", "body"], "int8": True, "head": "softmax"}
    model = sr.distill(table, tmp_path / "run", **settings)
    page = (tmp_path / "run/report.html").read_text()

    assert (model.predict(table.select("body", "subject"))["prediction"] == table["label"]).mean() > 0.9
    with pytest.raises(sr.StillroomError, match="lacks"):
        model.predict(table.select("body"))
    assert "<script" not in page
    assert "<b>$x" not in page
    assert "&lt;script&gt;" in page
    assert "What 8-bit weights changed" in page
    assert metrics_of(tmp_path / "run")["int8"]["changed_predictions"] < 0.05


def test_a_disk_too_small_is_found_before_the_teacher_runs(toy_settings, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(LocalEnsemble, "ask", None)

    with pytest.raises(sr.StillroomError, match="Free some space"):
        sr.distill(UNLABELLED, tmp_path / "run", **toy_settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_eror": 0.1}, 'Did you mean "max_error"'),
        ({"max_error": 5}, "above 0 and below 1"),
        ({"head": "linear"}, "one of dirichlet, softmax"),
        ({"lora": {"rank": 1.5}}, "whole number"),
        ({"int8": "no"}, "int8 is 'no'"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings, message, tmp_path):
    with pytest.raises(sr.StillroomError, match=message):
        sr.distill(UNLABELLED, tmp_path / "run", **settings)
