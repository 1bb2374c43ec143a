import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import step_gradients
import torch
from safetensors.torch import load_file
from step_gradients import DOCUMENTS, WEIGHT, model, packed, separate

import stillroom as sr
from stillroom.core.run_folder import CHECKPOINTS
from stillroom.modeling.devices import Hardware
from stillroom.modeling.process_group import ProcessGroup
from stillroom.pretraining import fitting, loss, pipeline
from stillroom.pretraining.isolation import isolates

QUICK = {"tokens_per_step": 128, "learning_rate": 0.003, "probe": {"samples": 0}}
LEAKING = {"bloom": {}, "mamba": {}, "lfm2": {"layer_types": ["conv", "full_attention"]}}


def same(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    places = {"PYTHONPATH": str(Path(step_gradients.__file__).parent), "GLOO_SOCKET_IFNAME": "lo"}
    command = [*launcher, "--local-addr=127.0.0.1", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | places, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize(
    "split",
    [
        {},
        {"micro_batch_tokens": 1},
        {"micro_batch_tokens": 100, "length": 64},
        {"packing": "none"},
        {"recompute": True},
    ],
)
def test_packed_documents_give_the_loss_and_gradients_of_separate_ones(kind, split):
    assert isolates(model(kind))
    same(packed(model(kind), **split), separate(model(kind)))


def one_of_two(rank):
    """A process that exchanges nothing, so that it keeps its own loss and gradients."""
    return SimpleNamespace(
        rank=rank,
        size=2,
        wrap=lambda module, shards: module,
        accumulating=lambda shared, last: nullcontext(),
        mean=float,
        gather=torch.detach,
    )


@pytest.mark.parametrize("most", [1, 4096])
def test_the_mean_of_two_processes_shares_is_the_whole_step(most):
    (first, ours), (second, theirs) = (
        packed(model("llama"), one_of_two(rank), micro_batch_tokens=most) for rank in range(2)
    )
    gradients = {name: (ours[name] + theirs[name]) / 2 for name in ours}

    assert first != second
    same(((first + second) / 2, gradients), separate(model("llama")))


@pytest.mark.slow
def test_two_processes_replicated_or_sharded_give_the_loss_and_gradients_of_separate_documents(tmp_path):
    torchrun(step_gradients.__file__, tmp_path / "results.pt")
    results = torch.load(tmp_path / "results.pt")

    assert len(results) == 8
    for (kind, _, _), found in results.items():
        same(found, separate(model(kind)))


@pytest.mark.parametrize(
    ("kind", "changes", "chunked"),
    [
        ("gemma2", {"final_logit_softcapping": 2.0, "head_dim": 16, "sliding_window": 4}, True),
        ("granite", {"logits_scaling": 3.0}, True),
        ("cohere", {"logit_scale": 0.5}, True),
        ("phi", {}, True),
        ("roberta", {"is_decoder": True}, False),
    ],
)
def test_the_chunked_loss_follows_each_architectures_logits(monkeypatch, kind, changes, chunked):
    monkeypatch.setattr(loss, "CPU_CHUNK", 2000)
    monkeypatch.setattr(loss, "CPU_BLOCK", 300)
    monkeypatch.setattr(loss, "ENTRIES", 16)

    assert loss.Loss(model(kind, **changes), Hardware(torch.device("cpu"), torch.float32)).chunked == chunked
    same(packed(model(kind, **changes)), separate(model(kind, **changes)))


@pytest.mark.parametrize("kind", LEAKING)
def test_a_leaking_architecture_is_caught_and_still_trained_exactly(kind, capsys):
    found = packed(model(kind, **LEAKING[kind]))

    assert f"In this {kind} model, documents that share a row" in capsys.readouterr().err
    same(found, separate(model(kind, **LEAKING[kind])))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [*LEAKING, "llama", "mixtral"])
def test_a_faint_leak_is_caught_too(kind, dtype):
    assert isolates(model(kind, initializer_range=0.02, **LEAKING.get(kind, {})).to(dtype)) == (kind not in LEAKING)


@pytest.mark.parametrize("kind", ["mamba", "phimoe"])
def test_adapters_leave_out_the_layers_that_cannot_take_them(kind):
    value, gradients = packed(model(kind), lora=2)

    assert value == pytest.approx(separate(model(kind))[0], rel=1e-5)
    assert any(gradient.any() for gradient in gradients.values())


def test_concatenation_leaks_as_it_is_meant_to():
    network, ids = model("llama"), torch.cat([torch.tensor(tokens[:-1]) for tokens in DOCUMENTS])
    targets = torch.cat([torch.tensor(tokens[1:]) for tokens in DOCUMENTS])
    logits = torch.cat([network(row[None]).logits[0] for row in ids.split(48)])
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item() * WEIGHT

    assert packed(network, packing="concatenate")[0] == pytest.approx(expected, rel=1e-5)
    assert abs(expected - separate(model("llama"))[0]) > 1e-3


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def stop_at(monkeypatch, step):
    pieces = fitting.DataSchedule.pieces

    def stopping(data_schedule, number, averaging):
        if number == step:
            raise KeyboardInterrupt
        return pieces(data_schedule, number, averaging)

    monkeypatch.setattr(fitting.DataSchedule, "pieces", stopping)


@pytest.mark.parametrize("lora", [None, 4])
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(base, posts, tmp_path, monkeypatch, capsys, lora):
    whole = sr.pretrain(base, posts, tmp_path / "whole", lora=lora, **QUICK)
    with monkeypatch.context() as patch:
        stop_at(patch, 23)
        with pytest.raises(KeyboardInterrupt):
            sr.pretrain(base, posts, tmp_path / "run", lora=lora, **QUICK)
    monkeypatch.setattr(pipeline, "store", None)  # The corpus is tokenised once.
    resumed = sr.pretrain(base, posts, tmp_path / "run", lora=lora, **QUICK)

    assert "Resuming training from step 20" in capsys.readouterr().err
    assert resumed["training"]["losses"] == whole["training"]["losses"]
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "whole"), atol=0, rtol=0)


def test_a_stopped_run_refuses_another_corpus_or_setting(base, posts, tmp_path, monkeypatch):
    stop_at(monkeypatch, 11)
    with pytest.raises(KeyboardInterrupt):
        sr.pretrain(base, posts, tmp_path, **QUICK)
    checkpoint = tmp_path / CHECKPOINTS / "training.pt"
    saved = checkpoint.read_bytes()

    with pytest.raises(sr.StillroomError, match="a change in the corpus"):
        sr.pretrain(base, pl.read_csv(posts).head(599), tmp_path, **QUICK)
    with pytest.raises(sr.StillroomError, match=r"a change in --length \(it was unset\)"):
        sr.pretrain(base, posts, tmp_path, length=5, **QUICK)
    assert checkpoint.read_bytes() == saved


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--shard"], ["--shard", "--lora", 4]])
def test_two_processes_finish_a_run_that_one_began(base, posts, tmp_path, monkeypatch, flags):
    settings = QUICK | {"lora": 4 if "--lora" in flags else None}
    whole = sr.pretrain(base, posts, tmp_path / "whole", **settings)
    stop_at(monkeypatch, 23)
    with pytest.raises(KeyboardInterrupt):
        sr.pretrain(base, posts, tmp_path / "run", **settings)
    same_flags = ["--tokens-per-step", 128, "--learning-rate", 0.003, "--probe.samples", 0]
    said = torchrun("-m", "stillroom", "pretrain", base, posts, "--out", tmp_path / "run", *same_flags, *flags)

    assert said.count("Report:") == 1
    (after,) = sr.probe(tmp_path / "run", against=tmp_path / "whole", corpus=posts)
    assert abs(after["difference"]) < 0.01 * abs(whole["probes"][0]["difference"])


@pytest.mark.parametrize(
    ("kind", "changes"), [("llama", {"tie_word_embeddings": True}), ("llama", {"attention_bias": True}), ("gpt2", {})]
)
@pytest.mark.parametrize("recompute", [False, True])
def test_matrices_rounded_once_a_step_give_the_gradients_of_autocast(kind, changes, recompute, monkeypatch):
    def two_steps():
        network = model(kind, **changes)
        settings = fitting.PretrainSettings(micro_batch_tokens=48, recompute=recompute)
        trainer = fitting.Trainer(network, settings, 48, Hardware(torch.device("cpu"), torch.bfloat16), ProcessGroup())
        for _ in range(2):
            network.zero_grad()
            with torch.no_grad():
                for weight in network.parameters():
                    weight *= 0.8
            for part in trainer.losses([fitting.Piece(tokens, WEIGHT) for tokens in DOCUMENTS]):
                part.backward()
        return trainer, torch.cat([weight.grad.flatten() for weight in network.parameters()])

    trainer, found = two_steps()
    monkeypatch.setattr(fitting, "step_matrices", lambda *_: [])
    expected = two_steps()[1]

    assert trainer._matrices
    assert (found - expected).norm() < 0.02 * expected.norm()
