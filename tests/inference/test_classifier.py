import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import tiny
from scipy.stats import entropy
from tokenizers import Tokenizer

import stillroom as sr
from stillroom.inference.folder import FORMAT

COLUMNS = ["prediction", "confidence", "aleatoric", "epistemic", "novelty", "candidates", "abstain", "reason"]
NEW = tiny.table(300, seed=1)
TEXTS = NEW["text"].to_list()


@pytest.fixture(scope="module")
def model(toy_run):
    return sr.Classifier.from_pretrained(toy_run)


def test_it_learned_the_task_from_the_teacher_alone(model):
    predicted = model.predict(TEXTS)

    assert predicted.columns == COLUMNS
    assert (predicted["prediction"] == NEW["label"]).mean() > 0.95
    assert predicted["abstain"].mean() < 0.2


def test_the_columns_agree_with_each_other(model):
    predicted = model.predict([*TEXTS, "soup goal rain"], probabilities=True)
    probabilities = predicted.select(f"p_{label}" for label in model.labels).to_numpy()

    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(predicted["confidence"], probabilities.max(1))
    np.testing.assert_allclose(
        predicted["aleatoric"] + predicted["epistemic"], entropy(probabilities, axis=1), atol=1e-5
    )
    assert predicted["epistemic"].min() >= 0
    assert predicted["candidates"].list.first().equals(predicted["prediction"])
    assert predicted["abstain"].equals(predicted["reason"].is_not_null())


def test_a_rows_probabilities_are_the_same_in_any_batch(model):
    together = model.predict_proba([*TEXTS, "soup " * 50])[:40]

    np.testing.assert_allclose(together, [model.predict_proba(text)[0] for text in TEXTS[:40]], atol=1e-5)


def test_an_empty_text_is_kept_with_a_reason_and_no_prediction(model):
    predicted = model.predict(["", TEXTS[0], None, " \n", float("nan")])

    assert predicted["reason"].gather([0, 2, 3, 4]).to_list() == ["empty"] * 4
    assert predicted.row(0) == (None, None, None, None, None, None, True, "empty")
    assert predicted["prediction"][1] == NEW["label"][0]
    assert model.predict([]).schema == model.predict([""]).schema == predicted.schema


def test_strange_rows_abstain_as_unfamiliar_and_a_strange_table_is_warned_of(model, capsys):
    model.predict(TEXTS)
    assert "drifted" not in capsys.readouterr().err

    random = np.random.default_rng(0)
    predicted = model.predict([" ".join(random.choice(tiny.STRANGE, 6)) for _ in range(50)])
    assert (predicted["reason"] == "unfamiliar").sum() > 40
    assert predicted["prediction"].null_count() == 0
    assert "drifted" in capsys.readouterr().err


def test_long_texts_are_cut_and_counted(model, capsys):
    cut = model.predict_proba(["soup " * 70, "soup " * 190_000, "goal"])

    np.testing.assert_allclose(cut[0], cut[1], atol=1e-6)
    assert "of 2 long texts" in capsys.readouterr().err


@pytest.mark.parametrize("wrap", [tuple, np.array, pl.Series, pd.Series, lambda texts: pd.DataFrame({"Text": texts})])
def test_texts_may_come_in_any_usual_container(model, wrap):
    np.testing.assert_array_equal(model.predict_proba(wrap(TEXTS[:5])), model.predict_proba(TEXTS[:5]))


def test_things_that_are_not_texts_are_refused(model):
    with pytest.raises(sr.StillroomError, match="got the int 7"):
        model.predict(["soup", 7])


def test_the_graph_alone_gives_the_same_numbers(toy_run):
    model = sr.Classifier.from_pretrained(toy_run, budget="full")
    encoding = Tokenizer.from_file(str(toy_run / "model/tokenizer.json")).encode(TEXTS[0])
    inputs = {"input_ids": [encoding.ids], "attention_mask": [encoding.attention_mask]}
    names = ["probabilities", "aleatoric", "epistemic", "novelty"]
    probabilities, *rest = onnxruntime.InferenceSession(toy_run / "model/model.onnx").run(names, inputs)

    np.testing.assert_allclose(probabilities, model.predict_proba(TEXTS[0]), atol=1e-6)
    np.testing.assert_allclose(np.ravel(rest), model.predict(TEXTS[0]).select(names[1:]).row(0), atol=1e-4)


def test_predicting_imports_nothing_heavy(toy_run):
    script = f"import sys, stillroom; stillroom.Classifier.from_pretrained({str(toy_run)!r}).predict('soup');"
    script += "print({'torch', 'transformers', 'sklearn', 'scipy', 'matplotlib'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize("file", ["stillroom.json", "model.onnx", "tokenizer.json"])
@pytest.mark.parametrize("harm", ["cut", "emptied", "removed"])
def test_a_damaged_folder_names_the_file(toy_run, tmp_path, file, harm):
    path = shutil.copytree(toy_run / "model", tmp_path / "model") / file
    path.unlink() if harm == "removed" else path.write_bytes(path.read_bytes()[: 200 if harm == "cut" else 0])

    with pytest.raises(sr.StillroomError, match=file):
        sr.Classifier.from_pretrained(path.parent)


def test_a_newer_folder_asks_for_an_upgrade(toy_run, tmp_path):
    path = shutil.copytree(toy_run / "model", tmp_path / "model") / "stillroom.json"
    path.write_text(json.dumps({"format": FORMAT + 1}))

    with pytest.raises(sr.StillroomError, match="Upgrade stillroom"):
        sr.Classifier.from_pretrained(path.parent)


def test_a_few_changed_weights_are_noticed(toy_run, tmp_path):
    folder = shutil.copytree(toy_run / "model", tmp_path / "model")
    with (folder / "model.onnx").open("r+b") as graph:
        graph.seek((folder / "model.onnx").stat().st_size // 2)
        graph.write(bytes(64))

    with pytest.raises(sr.StillroomError, match=r"model\.onnx is damaged"):
        sr.Classifier.from_pretrained(folder)
