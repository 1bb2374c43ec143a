"""More of what users stored: format 2, and the kinds of format 1 that test_stored.py lacks.

As there, no file in stored/ is ever changed, and each expected*.json has what the files' own release made of them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from polars.testing import assert_frame_equal

import stillroom as sr
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.folder import FORMAT, Manifest
from stillroom.labelling.rerun import Rerun
from stillroom.llm.chat import Chat
from stillroom.llm.wording import build_prompts
from stillroom.teachers.endpoint import EndpointEnsemble

STORED = Path(__file__).parent / "stored"
EXPECTED = [
    json.loads((STORED / name).read_text())
    for name in ("expected-1-more.json", "expected-2.json", "expected-2-staged.json", "expected-2-several.json")
]
CASES = [case | {"texts": expected["texts"]} for expected in EXPECTED for case in expected["classifiers"]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['folder']} {case['budget']}")
def test_a_classifier_predicts_as_it_did(case):
    model = sr.Classifier.from_pretrained(STORED / case["folder"], budget=case["budget"])
    expected = pl.DataFrame(case["rows"], infer_schema_length=None)
    rounded = "int8" in case["folder"] or "staged" in case["folder"]
    tolerance = 2e-2 if rounded else 1e-3  # Another processor may round an 8-bit activation otherwise.

    assert_frame_equal(
        model.predict(case["texts"], probabilities=True), expected, check_dtypes=False, abs_tol=tolerance
    )


@pytest.mark.parametrize("folder", ["classifier-1", "classifier-1-elastic", "classifier-1-int8"])
def test_a_migrated_folder_keeps_all_that_a_program_may_read_at_the_top(folder, command, tmp_path):
    command("export", STORED / folder, "--out", tmp_path / "new")
    old, new = (json.loads((each / "stillroom.json").read_text()) for each in (STORED / folder, tmp_path / "new"))

    assert new["format"] == FORMAT
    assert new["certificate"].items() >= old["certificate"].items()
    for key in old.keys() - {"format", "certificate", "offers", "budget"}:
        assert new[key] == old[key]
    assert Manifest.load(tmp_path / "new") == Manifest.load(STORED / folder)


@pytest.mark.parametrize(("stored", "meant"), [(0, False), (None, False), (1, True), ("no", True)])
def test_format_1_may_hold_any_value_that_was_given_for_int8(stored, meant, tmp_path):
    path = shutil.copytree(STORED / "classifier-1", tmp_path / "model") / "stillroom.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"int8": stored}))

    assert Manifest.load(path.parent).int8 is meant


def test_the_rule_at_the_top_is_true_of_the_whole_graph_in_an_exported_cascade(command, tmp_path):
    command("export", STORED / "run-2", "--budget", "auto", "--out", tmp_path / "auto")
    whole, auto = (
        json.loads((each / "stillroom.json").read_text()) for each in (STORED / "run-2/model", tmp_path / "auto")
    )

    assert auto["rule"] == whole["rule"] != auto["policies"][auto["default_policy"]]["rule"]


def test_a_run_folder_keeps_its_ledger_and_knows_the_rows_that_it_has_seen(command, tmp_path):
    tiny.table(700).write_csv(tmp_path / "table.csv")
    ledger = Manifest.load(STORED / "run-2" / "model").ledger

    assert [look.risk for look in ledger.looks] == pytest.approx([0.06, 0.02])
    assert json.loads(command("evaluate", STORED / "run-2", tmp_path / "table.csv", "--json")[1])["seen"]["rows"] > 350


def test_a_run_folder_is_certified_on_the_labels_that_were_entered_and_can_be_distilled_again(tmp_path):
    run = shutil.copytree(STORED / "run-2-staged", tmp_path / "run")
    certificate = sr.certify(run, max_error=0.1)["certificate"]

    assert (certificate["certified"], certificate["against"], certificate["rows"]) == (True, "labels", 120)
    assert Manifest.load(run / "model").conversation.replies["food"] == '{"topic": "food"}'
    assert (len(Rerun.load(run).table), Rerun.load(run).settings["student"]) == (700, "encoder")


def test_a_log_of_calls_is_read_whole():
    rows = read_rows(STORED / "calls-1.csv", DistillSettings())

    assert len(rows) == 60
    assert [rows.labels.values[label] for label in rows.logged] == list(map(tiny.topic_of, rows.texts))


def test_replies_that_were_paid_for_are_found_under_the_same_keys(empty_cache):
    empty_cache.mkdir()
    shutil.copy(STORED / "endpoint-answers-1.sqlite", empty_cache / "answers.sqlite")
    names = ["food", "sport"]
    chat = Chat("http://127.0.0.1:9/v1", 1)
    ensemble = EndpointEnsemble(chat, "stored", names, build_prompts(names, ["", ""], None), (), 1, None)

    assert ensemble.bill(["the soup", "our goal"], 3).calls == 0
    np.testing.assert_allclose(ensemble.ask(["the soup", "our goal"], 3)[0].mean()[:, 0], [0.75, 0.125], atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [{"pad_id": "0"}, {"int8": "no"}, {"default_policy": "7"}, {"stages": []}, {"task": "ranking"}, {"sha256": {}}],
    ids=str,
)
def test_a_wrong_value_in_the_manifest_is_reported_as_damage(change, tmp_path):
    path = shutil.copytree(STORED / "classifier-2", tmp_path / "model") / "stillroom.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))

    with pytest.raises(sr.StillroomError, match=r"stillroom\.json is damaged"):
        sr.Classifier.from_pretrained(path.parent)


def test_an_elastic_model_with_a_stride_computes_and_streams_as_it_did():
    expected = json.loads((STORED / "expected-2-elastic.json").read_text())
    model = sr.ElasticSSM.from_pretrained(STORED / "elastic-2")
    inputs = torch.arange(402)[None] % 7
    torch.testing.assert_close(model(inputs[:, :42]), torch.tensor(expected["whole"]), atol=1e-3, rtol=0)
    torch.testing.assert_close(model.step(inputs)[0], torch.tensor(expected["streamed"]), atol=1e-3, rtol=0)


def test_a_classifier_of_series_predicts_as_it_did():
    stored = json.loads((STORED / "expected-2-elastic.json").read_text())
    expected = pl.DataFrame(stored["rows"])
    said = sr.Classifier.from_pretrained(STORED / "classifier-2-series").predict(stored["series"])
    assert_frame_equal(said.select(expected.columns), expected, check_dtypes=False, abs_tol=1e-3)
