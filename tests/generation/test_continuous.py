import json
import math
from dataclasses import replace
from pathlib import Path

import languages
import numpy as np
import polars as pl
import pytest
import tiny
import torch
from safetensors.torch import load_file
from torch.nn import functional

import stillroom as sr
from stillroom.generation.continuous import corpus, folder, training
from stillroom.generation.continuous.guidance import ancestral_step
from stillroom.generation.continuous.network import signal_and_noise
from stillroom.generation.diffusion import train_diffusion
from stillroom.generation.settings import DiffusionSettings

WIDTH, HEADS, BLOCKS = 32, 2, 2


@pytest.fixture
def plaid(tmp_path):
    """Random weights under the names and shapes of PLAID's four files."""
    tokenizer, luck = languages.byte_level(), torch.Generator().manual_seed(0)
    model = {"input_linear": (WIDTH, 16), "selfcond_linear": (WIDTH, 16), "gamma_linear": (WIDTH, 64)}
    model |= {"output_norm": (WIDTH,), "output_linear": (len(tokenizer), WIDTH)}
    block = {"rmsnorm1": (WIDTH,), "attn_qkv": (3 * WIDTH, WIDTH), "attn_out": (WIDTH, WIDTH), "rmsnorm2": (WIDTH,)}
    block |= {"mlp.fc1": (4 * WIDTH, WIDTH), "mlp.fc2": (WIDTH, 4 * WIDTH)}
    model |= {f"blocks.{index}.{name}": shape for index in range(BLOCKS) for name, shape in block.items()}
    files = {
        "model": {f"{name}.weight": shape for name, shape in model.items()} | {"output_linear.bias": (len(tokenizer),)},
        "embedding_matrix": {"matrix": (len(tokenizer), 16)},
        "noise_schedule": {"W1": (1024, 1), "b1": (1024,), "W2": (1, 1024)},
    }
    states = {
        file: {name: 0.3 * torch.randn(shape, generator=luck) for name, shape in each.items()}
        for file, each in files.items()
    }
    states["model"]["rotary_emb.inv_freq"] = 10_000 ** -(torch.arange(0, WIDTH // HEADS, 2) / (WIDTH // HEADS))
    states["gamma_bounds"] = {"gamma_0": torch.tensor(-3.0), "gamma_1": torch.tensor(6.0)}
    for file, state in states.items():
        torch.save(state, tmp_path / f"{file}.pt")
    tokenizer.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path, states


def plain_logits(states, latent, gamma, estimate):
    """One row, a head at a time, with rotations as complex products."""
    weight, noise = (
        {name.removesuffix(".weight"): each for name, each in states["model"].items()},
        1 / (1 + math.exp(-gamma)),
    )
    phases = gamma * torch.linspace(-5, 5, 32).exp()
    x = (
        latent / math.sqrt((1 - noise) / 16 + noise) @ weight["input_linear"].T
        + 4 * estimate @ weight["selfcond_linear"].T
    )
    x = x + weight["gamma_linear"] @ torch.cat([phases.sin(), phases.cos()])
    turns = (1j * torch.arange(len(x))[:, None] * weight["rotary_emb.inv_freq"]).exp()

    for block in (f"blocks.{index}." for index in range(BLOCKS)):
        normed = x / (x.square().mean(1, keepdim=True) + 1e-5).sqrt() * weight[block + "rmsnorm1"]
        heads = []
        for query, key, value in zip(
            *(part.chunk(HEADS, 1) for part in (normed @ weight[block + "attn_qkv"].T).chunk(3, 1)), strict=True
        ):
            query, key = (torch.complex(*part.chunk(2, 1)) * turns for part in (query, key))
            heads.append(((query @ key.conj().T).real / math.sqrt(WIDTH / HEADS)).softmax(1) @ value)
        x = x + torch.cat(heads, 1) @ weight[block + "attn_out"].T / math.sqrt(BLOCKS)
        normed = x / (x.square().mean(1, keepdim=True) + 1e-5).sqrt() * weight[block + "rmsnorm2"]
        hidden = functional.gelu(normed @ weight[block + "mlp.fc1"].T, approximate="tanh")
        x = x + hidden @ weight[block + "mlp.fc2"].T / math.sqrt(BLOCKS)

    x = functional.layer_norm(x, [WIDTH]) * weight["output_norm"] * 256 / WIDTH
    directions = functional.normalize(states["embedding_matrix"]["matrix"], dim=1)
    return (
        x @ weight["output_linear"].T
        + weight["output_linear.bias"]
        + math.sqrt(1 - noise) / noise * latent @ directions.T
    )


def test_a_plaid_checkpoint_computes_what_its_paper_says(plaid):
    path, states = plaid
    network, (latent, estimate) = (
        folder.load(path)[0],
        torch.randn(2, 7, 16, generator=torch.Generator().manual_seed(1)),
    )
    found = network(latent[None], torch.tensor([-1.5]), estimate[None])[0]
    torch.testing.assert_close(found, plain_logits(states, latent, -1.5, estimate), atol=1e-3, rtol=1e-3)

    slopes, offsets, heights = (each.flatten() for each in states["noise_schedule"].values())
    low, middle, high = (
        functional.softplus(heights) @ (functional.softplus(slopes) * t + offsets).tanh() for t in (-0.5, 0, 0.5)
    )
    assert network.noise_levels(3).tolist() == pytest.approx(
        [6, -3 + 9 * float((middle - low) / (high - low)), -3], abs=1e-3
    )

    (sample,) = sr.generate(path, sr.Constraint.from_regex("[ab]+!"), prompt="the", max_tokens=5, steps=3)
    assert sample.text.endswith("!")


class Trap:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


def test_a_broken_plaid_checkpoint_is_explained_and_its_code_is_not_run(plaid):
    path = plaid[0]
    (path / "tokenizer.json").unlink()
    with pytest.raises(sr.StillroomError, match=r"owt2_tokenizer\.json"):
        folder.load(path)
    torch.save({"gamma_0": Trap(path / "ran")}, path / "gamma_bounds.pt")
    with pytest.raises(sr.StillroomError, match="more than tensors"):
        folder.load(path)
    assert not (path / "ran").exists()
    (path / "model.pt").unlink()
    with pytest.raises(sr.StillroomError, match=r"lacks model\.pt"):
        folder.load(path)


def test_an_ancestral_step_keeps_the_forward_process_joint_distribution():
    torch.manual_seed(0)
    gamma, following, clean = torch.tensor(1.0), torch.tensor(-2.0), torch.tensor(0.7)
    (alpha, sigma), (next_alpha, next_sigma) = signal_and_noise(gamma), signal_and_noise(following)
    latent = alpha * clean + sigma * torch.randn(200_000)
    stepped = ancestral_step(latent, clean, gamma, following)

    found = stepped.mean(), stepped.std(), torch.stack([latent, stepped]).cov()[0, 1]
    torch.testing.assert_close(
        found, (next_alpha * clean, next_sigma, alpha / next_alpha * next_sigma**2), atol=3e-3, rtol=0
    )


def test_a_model_learns_and_guidance_itself_brings_its_samples_to_the_constraint(tmp_path, monkeypatch):
    preset = training.PRESETS["cpu"]
    monkeypatch.setitem(training.PRESETS, "cpu", replace(preset, shape=replace(preset.shape, width=64, blocks=2)))

    # A model of short texts often writes the two required words alone, so that independent samples coincide.
    random = np.random.default_rng(0)
    texts = [" ".join([text, *random.choice(tiny.FILLER, 8)]) for text in tiny.table(400)["text"]]
    settings = DiffusionSettings(steps=80, length=32, batch_size=8)
    results = train_diffusion(pl.DataFrame({"text": texts}), tmp_path, settings)
    assert results["loss"] < results["untrained_loss"]

    rule = sr.Constraint.containing(["soup", "frost"])
    unguided, guided = (
        sr.generate(tmp_path, rule, samples=16, steps=48, guidance={"scale": scale, "schedule": "rising"})
        for scale in (0, 2.5)
    )
    assert sum(each.matched_unaided for each in unguided) <= 2
    assert sum(each.matched_unaided for each in guided) >= 10
    assert len({each.text for each in guided}) == 16


def test_rows_keep_every_word_and_break_between_sentences():
    texts = ["One two. Three four five!  Six.", "x" * 70, "An <|end|> inside."]
    tokenizer = corpus.learn_tokenizer(["no merges"], 257)
    rows = corpus.token_rows(texts, tokenizer, 24)
    assert tokenizer.decode_batch(rows.tolist()) == [
        "One two.",
        "Three four five!  Six.",
        "x" * 24,
        "x" * 24,
        "x" * 22,
        texts[2],
    ]


def test_a_stopped_training_resumes_to_the_same_weights(tmp_path, stopped_after, capsys):
    table, settings = (
        tiny.table(40).select("text"),
        DiffusionSettings(steps=8, length=8, batch_size=4),
    )
    train_diffusion(table, tmp_path / "whole", settings)

    with stopped_after(2):
        train_diffusion(table, tmp_path / "broken", settings)
    train_diffusion(table, tmp_path / "broken", settings)

    assert "Resuming training from step 2" in capsys.readouterr().err
    whole, broken = (load_file(tmp_path / name / "model" / folder.WEIGHTS) for name in ("whole", "broken"))
    torch.testing.assert_close(whole, broken)
    assert (np.diff(whole["schedule"]) >= 0).all()


def test_train_diffusion_refuses_what_it_cannot_use(command, tmp_path):
    tiny.table(30).write_csv(tmp_path / "texts.csv")
    tiny.table(5).write_csv(tmp_path / "few.csv")
    (tmp_path / "model").mkdir()
    assert "Give at least 20" in command("train-diffusion", tmp_path / "few.csv", "--out", tmp_path / "run")[2]
    assert "another folder" in command("train-diffusion", tmp_path / "texts.csv", "--out", tmp_path)[2]

    status, printed, _ = command(
        "train-diffusion", tmp_path / "texts.csv", "--out", tmp_path / "run", "--steps", 1, "--length", 8, "--json"
    )
    assert (status, json.loads(printed)["steps"]) == (0, 1)
    manifest = tmp_path / "run" / "model" / folder.MANIFEST
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 2'))
    assert "Upgrade stillroom" in command("generate", tmp_path / "run", "--regex", "a")[2]
