"""Whole runs with each teacher and each kind of student."""

import json

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from chat_server import completion
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

import stillroom as sr
from stillroom.students.framing import label_tokens
from stillroom.students.learners import base

NEW = tiny.table(100, seed=7)


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def accuracy(model):
    return (model.predict(NEW["text"])["prediction"] == NEW["label"]).mean()


def test_when_the_prompts_fail_their_pilot_the_labels_teach_through_laplace(toy_settings, tmp_path):
    guesser = tiny.saved(tmp_path / "guesser", *tiny.ignorant_teacher())
    tiny.table(50, seed=3).write_csv(tmp_path / "more.csv")
    changes = {"teacher_model": guesser, "transfer": tmp_path / "more.csv", "perturbations": 40}
    model = sr.distill(tiny.table(500, labelled=250), tmp_path / "run", **toy_settings | changes)
    metrics = metrics_of(tmp_path / "run")

    assert metrics["teaching"]["kind"] == "laplace"
    assert "pilot dismissed the prompts" in metrics["teaching"]["reason"]
    assert metrics["rows"]["further"] > 80
    assert metrics["epistemic"]["spearman"] > 0.6
    assert accuracy(model) > 0.9
    assert "uncertainty, in the student" in (tmp_path / "run/report.html").read_text()


@pytest.mark.slow
def test_a_causal_student_reads_its_label_tokens_under_the_heaviest_prompt_and_keeps_no_example(
    toy_settings, teacher, tmp_path
):
    (tmp_path / "shots.csv").write_text("text,label\nquark soup,food\n")
    prompts = {"templates": tiny.TEMPLATES, "examples": tmp_path / "shots.csv"}
    changes = {"student": teacher, "prompts": prompts, "teacher": "prompts", "dirichlet": {"form": "softplus"}}
    model = sr.distill(tiny.table(300, labelled=12), tmp_path / "run", **toy_settings | changes)
    folder, weights = tmp_path / "run/model", metrics_of(tmp_path / "run")["prompts"]

    tokenizer, heaviest = Tokenizer.from_file(str(folder / "tokenizer.json")), max(weights, key=weights.get)
    ids = tokenizer.encode("our soup").ids
    assert ids == tiny.tokenizer("<s> $A")(heaviest.format(text="our soup") + "\nAnswer:").input_ids
    assert tokenizer.encode("soup " * 500).tokens[-2:] == ["Answer", ":"]

    heads, tokens = (
        load_file(folder / "heads.safetensors"),
        [tiny.VOCABULARY.index(w) for w in ("food", "sport", "bad")],
    )
    with torch.no_grad():
        scores = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([ids])).logits[0, -1, tokens]
    scores = (10 * heads["head.log_gain"]).exp() * (scores + heads["classes.bias"] + 10 * heads["head.offset"])
    logits = (1 + torch.nn.functional.softplus(scores)).log() / metrics_of(tmp_path / "run")["student"]["temperature"]
    np.testing.assert_allclose(model.predict_proba("our soup")[0], logits.softmax(0), atol=1e-4)
    assert accuracy(model) > 0.7  # The teacher has never seen an example in a prompt, and is right on about 80%.


@pytest.mark.parametrize("start", ["teacher", "random"])
def test_a_causal_student_starts_from_the_laplace_teachers_adapters_or_from_new_ones(
    toy_settings, teacher, tmp_path, monkeypatch, start
):
    sizes, fit = [], base.fit_student

    def spy(student, *arguments):
        sizes.append(sum(weight.abs().sum().item() for name, weight in student.named_parameters() if "lora_B" in name))
        if len(sizes) == 2:
            raise InterruptedError
        return fit(student, *arguments)

    monkeypatch.setattr(base, "fit_student", spy)
    monkeypatch.setattr("stillroom.students.learners.pretrained.try_export", lambda *_: None)
    with pytest.raises(InterruptedError):
        sr.distill(tiny.table(60), tmp_path, **toy_settings | {"student": teacher, "lora": {"start": start}})
    assert [size > 0 for size in sizes] == [False, start == "teacher"]


def test_labels_that_start_alike_get_distinct_tokens():
    assert label_tokens([[5, 6], [7, 8], [7, 9], [7], [8, 7]]) == [5, 7, 9, 0, 8]


def test_a_student_of_votes_is_as_divided_as_the_voters(toy_settings, tmp_path, float32):
    """With a few hundred rows, so small a model learns them by heart, and on new rows its share falls to about 0.53."""
    divided = pl.col("label") == "sport"
    table = tiny.table(2000).select("text", votes_yes=pl.when(divided).then(6).otherwise(0), votes_no=4, votes_unsure=0)
    model = sr.distill(
        table,
        tmp_path,
        **toy_settings | {"labels": None, "teacher": "votes", "training": {"epochs": 3, "learning_rate": 0.01}},
    )
    predicted = model.predict(NEW["text"], probabilities=True).with_columns(NEW["label"])

    assert predicted.filter(divided)["p_yes"].median() == pytest.approx(0.6, abs=0.07)
    assert predicted.filter(~divided)["p_yes"].median() < 0.05
    assert predicted["epistemic"].null_count() == len(NEW)
    assert metrics_of(tmp_path)["certificate"]["against"] == "teacher"


@pytest.mark.slow
def test_a_run_through_an_endpoint_makes_the_calls_of_its_plan_and_writes_no_key(
    command, server, encoder, empty_cache, tmp_path
):
    def behave(request, number):
        return completion(request, "Sorry." if "onion" in request["messages"][-1]["content"] else None)

    server.behave = behave
    tiny.table(200, labelled=30).write_csv(tmp_path / "texts.csv")
    line = [
        "distill",
        tmp_path / "texts.csv",
        "--out",
        tmp_path / "run",
        "--endpoint",
        server.url,
        "--student",
        encoder,
    ]
    line += ["--perturbations", 0, "--training.learning-rate", 5e-3]
    line += [part for template in tiny.TEMPLATES for part in ("--prompts.templates", template)]
    assert "600 calls to make" in command(*line, "--plan")[1]
    assert not server.requests

    status, printed, notices = command(*line)
    assert (status, len(server.requests)) == (0, 600)
    assert "named no label" in notices
    assert accuracy(sr.Classifier.from_pretrained(tmp_path / "run")) > 0.8
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"sk-not" in content for content in [*written, printed.encode(), notices.encode()])
