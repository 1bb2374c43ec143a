import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file

import stillroom as sr
from stillroom.core.run_folder import CHECKPOINTS
from stillroom.pretraining import fitting

FLAGS = ("--tokens-per-step", 128, "--learning-rate", 0.01, "--probe.samples", 0)


@pytest.fixture(scope="module")
def run(base, posts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    (folder / "<b>strange.txt").write_text("\n".join(" ".join(tiny.STRANGE[row % 6 :]) for row in range(30)))
    probes = {"corpus": folder / "<b>strange.txt", "retrieval": True, "samples": 2}
    sr.pretrain(base, posts, folder / "run", tokens_per_step=128, learning_rate=0.01, epochs=2, probe=probes)
    return folder / "run"


def test_the_report_shows_what_was_gained_and_lost(run):
    metrics, page = json.loads((run / "metrics.json").read_text()), (run / "report.html").read_text()
    own, other, *retrieval = metrics["probes"]

    assert (own["change"], other["change"], len(retrieval)) == ("better", "worse", 14)
    assert len(metrics["training"]["losses"]) == metrics["plan"]["steps"]
    assert metrics["training"]["losses"][-1] == pytest.approx(metrics["training"]["held_out_losses"][-1][1], rel=0.2)
    assert "Worse: &lt;b&gt;strange.txt" in page
    assert page.count("<img") == 3
    assert sorted(file.name for file in run.iterdir()) == ["metrics.json", "model", "report.html"]


def test_the_result_is_a_plain_checkpoint_that_has_learned_to_end(run):
    model = transformers.AutoModelForCausalLM.from_pretrained(run / "model")
    words = transformers.AutoTokenizer.from_pretrained(run / "model")
    ids = words("the soup was very old and rice", return_tensors="pt").input_ids

    assert words.chat_template == tiny.CHAT
    assert words.pad_token_id == words.eos_token_id
    assert model(ids).logits[0, -1].argmax() == words.eos_token_id


@pytest.mark.slow
def test_distill_takes_the_result_as_its_student(teacher, tmp_path):
    """A causal student reads its labels' frozen output rows, which differ little in a base that never saw the words."""
    texts = tiny.table(100).select("text")
    sr.pretrain(teacher, texts, tmp_path / "adapted", tokens_per_step=128, learning_rate=1e-3, probe={"samples": 0})
    student, training = str(tmp_path / "adapted" / "model"), {"epochs": 8, "learning_rate": 1e-2}
    model = sr.distill(tiny.table(500), tmp_path / "run", student=student, teacher="labels", training=training)
    new = tiny.table(100, seed=3)
    assert (model.predict(new["text"])["prediction"] == new["label"]).mean() > 0.6  # Chance is a third.


def test_adapters_are_merged_and_replay_is_reported(command, base, posts, tmp_path):
    (tmp_path / "general.txt").write_text("\n".join(f"{a} {b} quark" for a in tiny.STRANGE for b in tiny.STRANGE))
    replay = "--replay", tmp_path / "general.txt", "--replay-share", 0.3
    status, said, _ = command(
        "pretrain", base, posts, "--out", tmp_path / "run", "--lora", 4, *replay, *FLAGS, "--json"
    )
    before, after = (load_file(folder / "model.safetensors") for folder in (Path(base), tmp_path / "run" / "model"))
    changed = {name for name in before if not torch.equal(before[name], after[name])}

    assert status == 0
    assert [probe["task"] for probe in json.loads(said)["probes"]] == ["posts.csv, held out", "general.txt, held out"]
    assert after.keys() == before.keys()
    assert changed == {name for name in before if name.endswith("_proj.weight")}


def test_the_plan_trains_nothing_and_foretells_the_run(command, run, base, posts, tmp_path):
    arguments = "pretrain", base, posts, "--out", tmp_path / "run", "--plan", "--epochs", 2, *FLAGS
    plan = json.loads(command(*arguments, "--json")[1])

    assert "⟦" in plan.pop("example")
    assert plan == json.loads((run / "metrics.json").read_text())["plan"]
    assert sum(plan["histogram"].values()) == 600
    assert plan["weights"]["--averaging token"]["ratio"] == 1 < plan["weights"]["--averaging document"]["ratio"]
    assert "Share of the work that is padding" in command(*arguments)[1]
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_killed_run_refuses_changes_and_then_resumes_exactly(command, base, posts, tmp_path):
    out, flags = tmp_path / "run", (*FLAGS, "--epochs", 6)
    checkpoint, arguments = out / CHECKPOINTS / "training.pt", ("pretrain", base, posts, "--out", out, *flags)
    with subprocess.Popen([sys.executable, "-m", "stillroom", *map(str, arguments)]) as process:
        while not checkpoint.exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    saved = checkpoint.read_bytes()

    pl.read_csv(posts).head(599).write_csv(tmp_path / "fewer.csv")
    assert "a change in the corpus" in command("pretrain", base, tmp_path / "fewer.csv", "--out", out, *flags)[2]
    assert "a change in --length (it was unset)" in command(*arguments, "--length", 5)[2]
    assert checkpoint.read_bytes() == saved

    assert "Resuming" in command(*arguments)[2]
    command("pretrain", base, posts, "--out", tmp_path / "whole", *flags)
    resumed, whole = (load_file(folder / "model" / "model.safetensors") for folder in (out, tmp_path / "whole"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_a_loss_that_is_not_a_number_leaves_the_last_good_checkpoint(command, base, posts, tmp_path, monkeypatch):
    weights = fitting.DataSchedule.weights
    monkeypatch.setattr(
        fitting.DataSchedule, "weights", lambda c, step, a: weights(c, step, a) * (1, torch.nan)[step == 14]
    )
    status, _, said = command("pretrain", base, posts, "--out", tmp_path, *FLAGS)
    state = torch.load(tmp_path / CHECKPOINTS / "training.pt")

    assert status == 2
    assert "at step 15. The last good checkpoint stays" in said
    assert state["history"]["step"] == 10
    assert all(weight.isfinite().all() for weight in state["weights"].values())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--length", 257], "reads 256 tokens"),
        (["--epochs", 1, "--tokens", 100], "Give one of them"),
        (["--replay-share", 0.5], "--replay"),
        (["--shard"], "torchrun"),
        (["--probe.choices", "absent.jsonl"], "does not exist"),
        (["--probe.length", 40], "needs about"),
        (["--text-column", "body"], 'no column "body"'),
    ],
)
def test_bad_settings_stop_before_training(command, base, posts, tmp_path, flags, words):
    status, _, said = command("pretrain", base, posts, "--out", tmp_path, *flags)
    assert status == 2
    assert words in said
    assert "Training" not in said


def test_a_finished_run_and_an_encoder_are_refused(command, run, base, encoder, posts, tmp_path):
    assert "already holds model" in command("pretrain", base, posts, "--out", run, *FLAGS)[2]
    assert "no left-to-right" in command("pretrain", encoder, posts, "--out", tmp_path)[2]
