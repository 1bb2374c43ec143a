"""An encoder student's budgets, from its run folder to each way of predicting."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
import tiny
from polars.testing import assert_frame_equal

import stillroom as sr
from stillroom.data.record import RoleRecord
from stillroom.inference import stages
from stillroom.inference.classifier import Engine
from stillroom.inference.folder import Manifest
from stillroom.inference.policy import GRAPH
from stillroom.labelling.rows import KeptRows

TABLE = tiny.table(900, labelled=600)
STORED = Path(__file__).parents[1] / "promises" / "stored"
MIXED = [f"{first} {second}" for first, second in zip(*(tiny.table(80, seed)["text"] for seed in (1, 2)), strict=True)]
TEXTS = [*tiny.table(120, seed=3)["text"], *MIXED, " ".join(tiny.STRANGE), "soup " * 200, ""]


@pytest.fixture(scope="module", params=[False, True], ids=["float", "int8"])
def run(request, shared):
    """Four blocks give three exits. The two that are frozen end at the second."""

    def build(folder):
        encoder = tiny.saved(
            folder / "encoder", tiny.model("bert", num_hidden_layers=4, hidden_size=48), tiny.tokenizer()
        )
        training = {"learning_rate": 5e-3, "epochs": 3}
        sr.distill(TABLE, folder / "run", teacher="labels", student=encoder, training=training, int8=request.param)

    return shared(f"stages {request.param}", build) / "run"


def scores(run, budget, texts=TEXTS):
    return Engine(run / "model", budget).score(texts)[0]


def test_the_cascade_is_the_default_and_adds_no_column(run):
    manifest = Manifest.load(run / "model")
    released = sr.Classifier.from_pretrained(STORED / "classifier-1").predict(TEXTS)

    assert (manifest.default_policy, list(manifest.policies)) == ("auto", ["0", "1", "2", "3", "full", "auto"])
    for budget in (None, 0, "2", 4, "FULL"):
        assert sr.Classifier.from_pretrained(run, budget=budget).predict(TEXTS).columns == released.columns
    with pytest.raises(sr.StillroomError, match=r"no budget 7\. Give one of 0, 1, 2, 3, full, auto"):
        sr.Classifier.from_pretrained(run, budget=7)


def test_a_row_gets_the_outputs_of_the_budget_where_it_leaves_and_the_last_segment_is_the_whole_model_in_8_bits(run):
    auto = scores(run, "auto")

    assert len(set(auto.budget[:-1])) > 1
    assert auto.budget[-3] > 0  # The strange text does not leave at the static stage.
    for budget in (0, 1, 2, 3):
        fixed = scores(run, budget)
        there = auto.budget == budget
        np.testing.assert_allclose(auto.probabilities[there], fixed.probabilities[there], atol=1e-4)
        np.testing.assert_allclose(auto.novelty[there], fixed.novelty[there], atol=1e-3)

    manifest = Manifest.load(run / "model")
    engine = Engine(run / "model")
    tokens = [engine.tokenizer.encode(text).ids for text in TEXTS[:-1]]
    outputs = stages.Stages(run / "model", manifest.stages, manifest.pad_id, manifest.int8).run_all(tokens)[0]
    last = np.flatnonzero(auto.budget == 4)
    np.testing.assert_allclose(auto.probabilities[last], outputs["4"]["probabilities"][last], atol=1e-5)
    gaps = np.abs(outputs["4"]["probabilities"] - outputs["full"]["probabilities"])
    assert [stage.int8 for stage in manifest.stages] == [False, True, True, True, True, False]
    assert gaps.max() < 1e-5 if manifest.int8 else 0 < gaps.mean() < 0.01


def test_a_rows_answer_does_not_depend_on_its_batch_mates_or_on_the_chunks(run, monkeypatch):
    model = sr.Classifier.from_pretrained(run)
    together = model.predict(TEXTS, probabilities=True)
    alone = pl.concat([model.predict([text], probabilities=True) for text in TEXTS])
    monkeypatch.setattr(stages, "CHUNK_TOKENS", 50)

    assert_frame_equal(alone, together, abs_tol=1e-4)
    assert_frame_equal(model.predict(TEXTS[::-1], probabilities=True).reverse(), together, abs_tol=1e-4)


def test_each_budget_ships_as_it_was_calibrated_and_certified_and_the_risks_add_up(run):
    manifest = Manifest.load(run / "model")
    kept = KeptRows.load(run, manifest)
    for name, policy in manifest.policies.items():
        shipped = scores(run, name, kept.tuning.texts)
        np.testing.assert_allclose(shipped.probabilities, kept.tuning.outputs[name]["probabilities"], atol=1e-3)
        np.testing.assert_allclose(shipped.novelty, kept.tuning.outputs[name]["novelty"], atol=0.02)
        abstain = sr.Classifier.from_pretrained(run, budget=name).predict(kept.audit.texts)["abstain"]
        assert (~abstain).sum() == pytest.approx(policy.certificate.answered, abs=1)

    budgets = json.loads((run / "metrics.json").read_text())["budgets"]
    assert sum(1 - each["tested_at"] for each in budgets.values()) == pytest.approx(manifest.ledger.looks[0].risk)
    assert sum(budgets["auto"]["leaving"].values()) == pytest.approx(1)
    assert budgets["0"]["accuracy"] > 0.9


def test_the_segments_repeat_no_block_and_no_large_weight(run):
    whole, *segments = (
        onnx.load(run / "model" / name, load_external_data=False).graph
        for name in (GRAPH, *(f"model.k{block}.onnx" for block in (1, 2, 3, 4)))
    )
    large = {
        weight.raw_data for weight in whole.initializer if len(weight.raw_data) >= 4096 and "trust" not in weight.name
    }

    assert [sum(node.op_type == "Attention" for node in graph.node) for graph in segments] == [1, 1, 1, 1]
    assert any(weight.external_data for weight in segments[0].initializer)
    assert not large & {weight.raw_data for graph in segments for weight in graph.initializer}


def test_segments_that_lose_too_much_to_rounding_stay_in_float_and_end_as_the_whole_model(
    encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr("stillroom.students.exits.stages.MOST_LOST_TO_ROUNDING", -1)
    sr.distill(TABLE[:300], tmp_path, teacher="labels", student=encoder, training={"epochs": 1})
    manifest = Manifest.load(tmp_path / "model")
    tokens = [Engine(tmp_path / "model").tokenizer.encode(text).ids for text in TEXTS[:-1]]
    outputs = stages.Stages(tmp_path / "model", manifest.stages, manifest.pad_id, False).run_all(tokens)[0]

    assert not any(stage.int8 for stage in manifest.stages)
    for name, values in outputs["full"].items():
        np.testing.assert_allclose(outputs["2"][name], values, atol=1e-4)


def test_rows_without_a_label_teach_the_cheap_stages_and_so_never_certify(run):
    manifest = Manifest.load(run / "model")
    pool = set(KeptRows.load(run, manifest).pool.texts)
    unlabelled = [text for text in TABLE["text"][600:] if text not in {*pool, *TABLE["text"][:600]}]

    assert RoleRecord.load(run, manifest.sha256[GRAPH]).seen(unlabelled).all()


@pytest.mark.parametrize("budget", ["0", "2", "auto", "full"])
def test_an_export_answers_as_its_budget_does_and_keeps_the_rule_at_the_top_true(run, budget, command, tmp_path):
    assert command("export", run, "--budget", budget, "--out", tmp_path / "small")[0] == 0
    expected = sr.Classifier.from_pretrained(run, budget=budget).predict(TEXTS)
    alone = Manifest.load(run / "model").policies["0" if budget == "0" else "full"]

    assert_frame_equal(sr.Classifier.from_pretrained(tmp_path / "small").predict(TEXTS), expected)
    assert json.loads((tmp_path / "small/stillroom.json").read_text())["rule"] == vars(alone.rule)
    assert len(list((tmp_path / "small").glob("*.onnx"))) == {"0": 1, "2": 4, "auto": 6, "full": 1}[budget]


def test_a_folder_of_links_opens_as_in_the_hubs_cache(run, tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate((run / "model").iterdir()):
        (tmp_path / "snapshot" / file.name).symlink_to(shutil.copy(file, tmp_path / "blobs" / str(number)))

    assert_frame_equal(*(sr.Classifier.from_pretrained(each).predict(TEXTS) for each in (tmp_path / "snapshot", run)))


def test_a_model_with_one_stage_takes_auto_and_full_and_answers_as_before():
    usual, *others = (
        sr.Classifier.from_pretrained(STORED / "classifier-1", budget=each) for each in (None, "auto", "full")
    )

    for model in others:
        assert_frame_equal(model.predict(TEXTS), usual.predict(TEXTS))
