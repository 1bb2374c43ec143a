"""What users stored with a release. Files in stored/ are never changed or made again: a new format gets new ones.

Each holds a tiny model of the toy task in tests/tiny.py, and expected.json has what its own release made of it.
"""

import json
import pickle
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
from stillroom.elastic import model as elastic
from stillroom.generation.continuous import folder as diffusion
from stillroom.inference import folder as classifier
from stillroom.teachers import cache

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_format_that_is_written_today_has_a_stored_folder():
    for name, module in {"classifier": classifier, "elastic": elastic, "diffusion": diffusion}.items():
        assert (STORED / f"{name}-{module.FORMAT}").is_dir()


@pytest.mark.parametrize("case", EXPECTED["classifiers"], ids=lambda case: f"{case['folder']} {case['budget']}")
def test_a_classifier_predicts_as_it_did(case, command, tmp_path):
    command("export", STORED / case["folder"], "--out", tmp_path / "exported")
    for folder in STORED / case["folder"], tmp_path / "exported":
        said = sr.Classifier.from_pretrained(folder, budget=case["budget"]).predict(
            EXPECTED["texts"], probabilities=True
        )
        expected = pl.DataFrame(case["rows"], infer_schema_length=None)
        assert_frame_equal(said.select(expected.columns), expected, check_dtypes=False, abs_tol=1e-3)


def test_an_elastic_model_computes_as_it_did():
    model = sr.ElasticSSM.from_pretrained(STORED / "elastic-1")
    for budget, logits in EXPECTED["elastic"].items():
        said = model(torch.arange(40)[None] % 7, budget=int(budget))
        np.testing.assert_allclose(said.detach(), logits, atol=1e-4)


def test_a_continuous_model_denoises_as_it_did_and_generates():
    network = diffusion.load(STORED / "diffusion-1")[0]
    latent = torch.arange(8 * 16.0).sin().view(1, 8, 16)
    logits = network(latent, network.noise_levels(3)[1:2], latent.flip(1) / 4)

    np.testing.assert_allclose(logits[0, :, ::50].detach(), EXPECTED["diffusion"], atol=1e-3)
    (sample,) = sr.generate(STORED / "diffusion-1", sr.Constraint.from_regex("fog|hail"), steps=2)
    assert sample.text in ("fog", "hail")


def test_a_pickled_estimator_predicts_as_it_did():
    estimator = pickle.loads((STORED / "estimator.pickle").read_bytes())

    assert (estimator.classes_.tolist(), estimator.get_params()["teacher"]) == ([0, 1, 2], "labels")
    assert estimator.predict(EXPECTED["texts"][:3]).tolist() == [0, 1, 2]


def test_a_filled_in_sheet_is_read_whole():
    settings = DistillSettings(labels=list(tiny.TOPICS), annotations=STORED / "to_label.xlsx")
    rows = read_rows(pl.DataFrame({"text": list(EXPECTED["sheet"])}), settings)

    assert dict(zip(rows.texts, np.array(rows.labels.values)[rows.truth], strict=True)) == EXPECTED["sheet"]


def test_the_answer_cache_is_read(tmp_path):
    ((answer, seconds),) = cache.recall(["key"], Path(shutil.copy(STORED / "answers.sqlite", tmp_path)))
    assert (answer.tolist(), seconds) == ([-0.5, -2.0], 0.25)
