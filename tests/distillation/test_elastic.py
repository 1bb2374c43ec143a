import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import stillroom as sr
from stillroom.core.batching import padded
from stillroom.core.tokens import byte_tokenizer, limited, tokenize
from stillroom.data.task import OneLabel
from stillroom.inference.cascade import TOLERATED_LOSS, cascade, choose_cascade
from stillroom.inference.runtime import Runtime
from stillroom.students.elastic import ElasticStudent
from stillroom.students.export.elastic import export_budgets
from stillroom.trust.ledger import FIRST_SHARE

QUICK = {"student": "elastic", "training": {"epochs": 3, "learning_rate": 0.01}}
NEW = tiny.table(200, seed=5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("elastic") / "run"
    sr.distill(tiny.table(900), out, teacher="labels", elastic={"channels": 4}, **QUICK)
    return out


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    NEW.write_csv(path := tmp_path_factory.mktemp("table") / "new.csv")
    return path


def accuracy(model):
    return (model.predict(NEW["text"])["prediction"] == NEW["label"]).mean()


@pytest.mark.parametrize(
    "shape",
    [
        {"gate": "sigmoid", "ngrams": 3},
        {"gate": "softmax", "positions": True},
        {"ngrams": 5, "stride": 4, "buckets": 101, "channels": 3},
        {"vocabulary": None, "features": 3, "stride": 2, "positions": True, "channels": 3},
    ],
)
def test_each_budgets_graph_agrees_with_torch(tmp_path, shape):
    torch.manual_seed(0)
    config = sr.ElasticConfig(**{"length": 100, "vocabulary": 50, "classes": 3, "width": 8} | shape)
    student = ElasticStudent(config, "distilled", 0)
    with torch.no_grad():
        for weight in student.backbone.embedding.parameters():
            weight.normal_(std=0.1)
    limits = (-9000, 9000) if config.features else (0, 50)
    sizes = np.array([1, 15, 16, 17, 90, 100]) * (config.features or 1)
    rows = [np.random.default_rng(size).integers(*limits, size).tolist() for size in sizes]
    budgets = student.backbone.config.budgets

    for budget, graph in zip(budgets, export_budgets(student.eval(), budgets, tmp_path), strict=True):
        onnx.save(graph, tmp_path / "model.onnx")
        found = Runtime(tmp_path / "model.onnx", 0, False).run(rows)
        expected = student(*map(torch.as_tensor, padded(rows, 0)), budget)
        for name in ("logits", "general", "specific", "pooled"):
            np.testing.assert_allclose(found[name], getattr(expected, name).detach(), atol=2e-4, rtol=1e-4)


@given(st.lists(st.text(min_size=1, max_size=30), min_size=1, max_size=4))
def test_bytes_are_read_as_the_saved_tokenizer_reads_them(texts):
    tokenizer = limited(byte_tokenizer(), 16)
    rows, cut = tokenize(tokenizer, texts)

    assert rows == [tokenizer.encode(text).ids for text in texts]
    assert sum(cut) == sum(len(text.encode()) > 16 for text in texts)


@pytest.mark.parametrize("budget", [2, 3, 4, "auto"])
def test_every_budget_learns_and_names_itself(run, budget):
    model = sr.Classifier.from_pretrained(run, budget=budget)

    assert accuracy(model) > 0.9
    assert set(model.predict(NEW["text"])["budget"]) <= ({2, 3, 4} if budget == "auto" else {budget})


def test_the_certificates_share_their_confidence_and_the_report_covers_each_budget(run):
    budgets = json.loads((run / "metrics.json").read_text())["budgets"]

    assert list(budgets) == ["2", "3", "4", "auto"]
    assert budgets["4"]["kl"] == pytest.approx(0, abs=1e-6)
    assert budgets["2"]["kl"] > 0
    assert budgets["2"]["megabytes"] < budgets["4"]["megabytes"]
    assert budgets["2"]["tested_at"] == pytest.approx(1 - 0.1 * FIRST_SHARE / 4)
    assert "98.5%" in (run / "report.html").read_text()


def test_auto_reruns_exactly_the_unsure_rows(run, tmp_path):
    small, full = (sr.Classifier.from_pretrained(run, budget=budget).predict(NEW["text"]) for budget in (2, 4))
    below = small["confidence"].median()
    folder = shutil.copytree(run / "model", tmp_path / "model")
    manifest = json.loads((folder / "stillroom.json").read_text())
    manifest["policies"]["auto"]["route"] = asdict(cascade("2", "4", below))
    (folder / "stillroom.json").write_text(json.dumps(manifest))

    auto, unsure = (
        sr.Classifier.from_pretrained(folder, budget="auto").predict(NEW["text"]),
        small["confidence"] < below,
    )
    assert auto["budget"].to_list() == np.where(unsure, 4, 2).tolist()
    for name in ("confidence", "novelty"):
        np.testing.assert_allclose(auto[name], np.where(unsure, full[name], small[name]), atol=1e-2)


def test_the_cascade_is_cheap_and_loses_little_on_new_rows():
    def draw(seed):
        random = np.random.default_rng(seed)
        logits = 6 * random.standard_normal((20_000, 4))
        noisy = {2: logits + 8 * random.standard_normal(logits.shape), 8: logits + random.standard_normal(logits.shape)}
        return {budget: torch.tensor(scores).softmax(1).numpy() for budget, scores in (noisy | {32: logits}).items()}

    route = choose_cascade(OneLabel, draw(0), {2: 1.0, 8: 1.5, 32: 5.0})
    first = route.stages[0]
    new = draw(1)
    again = new[first].max(1) < route.exits[0].min_confidence
    said = np.where(again, new[32].argmax(1), new[first].argmax(1))

    assert route.stages == (8, 32)
    assert again.mean() < 0.4
    assert (new[32].max(1) - new[32][np.arange(len(said)), said]).mean() < 1.5 * TOLERATED_LOSS


@pytest.mark.parametrize("budget", ["2", "auto"])
def test_an_exported_budget_is_smaller_and_predicts_the_same(command, run, table, tmp_path, budget):
    assert command("export", run, "--budget", budget, "--out", tmp_path / "small")[0] == 0
    whole, small = command("predict", run, table, "--budget", budget), command("predict", tmp_path / "small", table)
    sizes = [sum(file.stat().st_size for file in folder.iterdir()) for folder in (run / "model", tmp_path / "small")]

    assert whole[:2] == small[:2]
    assert whole[1].splitlines()[0].endswith(",budget")
    assert sizes[1] < sizes[0]
    assert command("predict", tmp_path / "small", table, "--budget", 3)[0] == 2


def test_evaluate_takes_a_budget(command, run, table):
    figures = json.loads(command("evaluate", run, table, "--budget", 2, "--json")[1])
    assert figures["accuracy"] == pytest.approx(accuracy(sr.Classifier.from_pretrained(run, budget=2)))


@pytest.mark.parametrize("budget", ["5", "0", "-2", "2.5", "fast"])
def test_a_missing_budget_lists_those_on_offer(command, run, table, budget):
    status, _, said = command("predict", run, table, f"--budget={budget}")
    assert status == 2
    assert "2, 3, 4" in said


def test_a_budget_needs_a_model_that_has_some(command, table, tmp_path):
    model = Path(__file__).parents[1] / "promises/stored/classifier-1"
    for arguments in (("predict", model, table), ("export", model, "--out", tmp_path / "small")):
        status, _, said = command(*arguments, "--budget", 2)
        assert status == 2
        assert "--student elastic" in said


def test_long_rows_are_cut_and_counted_and_empty_ones_have_no_budget(run, capsys):
    text = "soup and bread " * 100
    answers = sr.Classifier.from_pretrained(run).predict([text, text[:256] + "goal", ""])

    assert "256 tokens of 2 long texts" in capsys.readouterr().err
    assert answers["confidence"][0] == answers["confidence"][1]
    assert answers["budget"].to_list() == [4, 4, None]


@pytest.mark.slow
def test_a_prompted_teacher_and_a_named_tokenizer_and_no_stale_graphs(run, tmp_path, toy_settings, encoder):
    out = shutil.copytree(run, tmp_path / "run")
    own = {"elastic": {"tokenizer": encoder, "channels": 2}}
    model = sr.distill(tiny.table(700, labelled=0), out, **toy_settings | QUICK | own)

    assert accuracy(model) > 0.9
    assert model.predict(NEW["text"])["epistemic"].min() > 0
    assert [file.name for file in (out / "model").glob("*.onnx")] == ["model.onnx"]


@pytest.mark.slow
def test_the_control_with_no_spectral_term_learns_from_votes(tmp_path):
    rows = tiny.table(600).select("text", rater_1=pl.col("label"), rater_2=pl.col("label"))
    assert accuracy(sr.distill(rows, tmp_path / "run", teacher="votes", elastic={"channels": 0}, **QUICK)) > 0.9


@pytest.mark.parametrize(
    ("settings", "remedy"), [({"student": "elastic", "int8": True}, "Drop --int8"), ({"elastic": {"ngrams": 2}}, "Add")]
)
def test_settings_that_do_not_fit_name_the_remedy(tmp_path, settings, remedy):
    with pytest.raises(sr.StillroomError, match=remedy):
        sr.distill(tiny.table(100), tmp_path / "run", **settings)


def test_partly_labelled_sequences_teach_themselves_and_the_control_knows_places(tmp_path, capsys):
    sequences = ["".join(row) for row in np.random.default_rng(0).choice(list("ACGT"), (1500, 30))]
    labels = [str(sequence[12] in "AC") for sequence in sequences[:1000]] + [None] * 500
    # The loss stays at chance for up to about 100 steps, until the student finds the position, so it gets over 200.
    own = {"elastic": {"channels": 2, "ngrams": 1}, "training": {"epochs": 8, "learning_rate": 0.01}}
    sr.distill(pl.DataFrame({"sequence": sequences, "label": labels}), tmp_path, **QUICK | own)
    metrics, said = json.loads((tmp_path / "metrics.json").read_text()), capsys.readouterr().err

    assert "not made of words" in said
    assert "wrong one" not in said
    assert metrics["control"]["accuracy"] > 0.95
    assert metrics["student"]["accuracy"] > 0.7
