import itertools
import json
import re

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from safetensors.torch import load_file

import stillroom as sr
from stillroom.generation.diffusion import train_diffusion
from stillroom.generation.masked import LENGTH_COUNTS
from stillroom.generation.masked_training import MaskedTraining
from stillroom.generation.settings import DiffusionSettings
from stillroom.modeling.devices import Hardware

CODES = pl.DataFrame({"text": [f"{a}{b}{c}" for a, b, c in itertools.product("@#%~", repeat=3)]})


def test_the_loss_averages_to_the_likelihood_over_all_orders_of_writing(folders):
    hardware = Hardware(torch.device("cpu"), torch.float32)
    training = MaskedTraining(["ab"], ["ab"], DiffusionSettings(base=folders["masked"]), hardware)
    tokenizer = training.tokenizer
    row = [5, 9, 7]

    def nats(order):
        for step, place in enumerate(order):
            shown = [tokenizer.mask_token_id if at in order[step:] else token for at, token in enumerate(row)]
            ids = torch.tensor([[tokenizer.cls_token_id, *shown, tokenizer.sep_token_id]])
            yield -training.network(ids).logits[0, 1 + place].log_softmax(0)[row[place]].item()

    with torch.no_grad():
        expected = np.mean([sum(nats(order)) for order in itertools.permutations(range(3))])
        found = training.nats([row] * 3000, np.random.default_rng(0)).item() / 3000
    assert found == pytest.approx(expected, rel=0.02)


def test_a_trained_encoder_writes_at_the_lengths_of_its_corpus(folders, command, tmp_path):
    CODES.write_csv(tmp_path / "codes.csv")
    flags = "--base", folders["masked"], "--steps", 20, "--learning-rate", 0.01, "--json"
    status, printed, _ = command("train-diffusion", tmp_path / "codes.csv", "--out", tmp_path / "run", *flags)
    results = json.loads(printed)
    assert (status, results["loss"] < results["untrained_loss"]) == (0, True)
    assert json.loads((tmp_path / "run/model/config.json").read_text())[LENGTH_COUNTS] == [0, 0, 0, 58]

    samples = sr.generate(tmp_path / "run", sr.Constraint.from_regex("[@#%~]+"), samples=20)
    assert sum(len(sample.text) == 3 for sample in samples) >= 18
    longer = sr.generate(tmp_path / "run", sr.Constraint.from_regex("[@#%~]{7}"))
    assert len(longer[0].text) == 7


def test_a_stopped_training_resumes_to_the_same_weights(folders, tmp_path, stopped_after):
    settings = DiffusionSettings(base=folders["masked"], steps=8, batch_size=16)
    train_diffusion(CODES, tmp_path / "whole", settings)
    with stopped_after(3):
        train_diffusion(CODES, tmp_path / "broken", settings)
    train_diffusion(CODES, tmp_path / "broken", settings)
    torch.testing.assert_close(*(load_file(tmp_path / run / "model/model.safetensors") for run in ("whole", "broken")))


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("causal", {}, "no masked language model"),
        ("masked", {"length": 500}, "Lower --length"),
        ("masked", {"preset": "small"}, "leave it out"),
    ],
)
def test_a_base_that_cannot_serve_is_refused(folders, tmp_path, kind, settings, message):
    with pytest.raises(sr.StillroomError, match=message):
        train_diffusion(tiny.table(30), tmp_path, DiffusionSettings(base=folders[kind], **settings))


def test_a_gap_of_any_length_is_filled_under_the_constraint(masked):
    rule = sr.Constraint.from_regex(r"[a-z ]+[0-9]{2,4} [a-z.]+")
    samples = sr.generate(masked[0], rule, tokenizer=masked[1], fill="room <gap> fre<gap>.", samples=8)
    assert all(re.fullmatch(r"room [a-z ]*[0-9]{2,4} fre[a-z.]+\.", sample.text) for sample in samples)
    with pytest.raises(sr.StillroomError, match="No text satisfies"):
        sr.generate(masked[0], rule, tokenizer=masked[1], fill="ROOM <gap>")
    (sample,) = sr.generate(masked[0], sr.Constraint.from_regex(".*"), tokenizer=masked[1], fill="a <gap> <mask>")
    assert sample.text.startswith("a <gap> ")
