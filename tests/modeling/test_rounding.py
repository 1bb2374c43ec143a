"""On a processor with bfloat16, a model that cannot stand it gives what it gives in float32."""

import numpy as np
import pytest
import tiny
import torch
import transformers

import stillroom as sr
from stillroom.data.task import OneLabel
from stillroom.distillation.choice import choose
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings
from stillroom.llm.wording import build_prompts
from stillroom.modeling.devices import Hardware, choose_hardware
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.modeling.process_group import ProcessGroup
from stillroom.modeling.rounding import suited
from stillroom.pretraining.batches import Piece
from stillroom.pretraining.fitting import Trainer
from stillroom.pretraining.settings import PretrainSettings
from stillroom.teachers.labels import LabelsTeacher
from stillroom.teachers.local import LocalEnsemble

HALF = Hardware(torch.device("cpu"), torch.bfloat16)


@pytest.fixture(scope="module")
def brittle(tmp_path_factory):
    """As in pythia-70m, the logits share an offset that leaves 16 bits no digits for their differences."""
    network = tiny.model("llama", transformers.AutoModelForCausalLM, max_position_embeddings=256)
    network.lm_head.weight.data.mul_(10).add_(200)
    return tiny.saved(tmp_path_factory.mktemp("brittle"), network, tiny.tokenizer("<s> $A", context=256))


def pretrained(model, out):
    metrics = sr.pretrain(model, tiny.table(60), out, tokens_per_step=64, probe={"samples": 0}, device="cpu")
    return metrics["training"]["losses"]


def taught(model, out):
    prompts = build_prompts(list(tiny.TOPICS), [""] * 3, None, tiny.TEMPLATES)
    teacher = LocalEnsemble(Pretrained.open(model), Placement(choose_hardware("cpu")), list(tiny.TOPICS), prompts)
    return teacher.ask(tiny.table(10)["text"].to_list(), 1)[0].mean()


def embedded(model, out):
    settings = DistillSettings(student=model, device="cpu")
    rows = read_rows(tiny.table(30), settings)
    return choose(OneLabel(rows.labels), rows, settings, out, LabelsTeacher()).learner.embed(rows.texts)


@pytest.mark.parametrize("work", [pretrained, taught, embedded])
def test_a_brittle_model_runs_in_float32(work, brittle, tmp_path, monkeypatch):
    results = []
    for native in (False, True):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda native=native: native)
        monkeypatch.setenv("STILLROOM_CACHE", str(tmp_path / f"cache-{native}"))
        results.append(work(brittle, tmp_path / str(native)))

    np.testing.assert_allclose(*results, rtol=1e-5)


def test_the_change_is_announced(brittle, caplog):
    assert suited(HALF, Pretrained.open(brittle)).dtype == torch.float32
    assert "runs in float32" in caplog.text


@pytest.mark.parametrize(
    ("kind", "auto"),
    [
        ("llama", transformers.AutoModelForCausalLM),
        ("t5", transformers.AutoModelForSeq2SeqLM),
        ("bert", transformers.AutoModel),
    ],
)
def test_a_sturdy_model_keeps_bfloat16(kind, auto, tmp_path):
    assert suited(HALF, Pretrained.open(tiny.saved(tmp_path, tiny.model(kind, auto), tiny.tokenizer()))) == HALF


@pytest.mark.parametrize(("unseen", "rounded"), [(0.9, True), (1e-3, False)])
def test_updates_that_training_could_not_see_are_dropped_only_where_they_harm(unseen, rounded):
    network = tiny.model("llama", transformers.AutoModelForCausalLM)
    head = network.lm_head.weight.data.uniform_(384 - unseen, 384 + unseen)  # In 16 bits, every entry is 384.
    trainer = Trainer(network, PretrainSettings(), 64, HALF, ProcessGroup())
    held_out = [Piece(tokens) for tokens in np.random.default_rng(0).integers(4, len(tiny.VOCABULARY), (4, 40))]

    trainer.drop_unseen_harm(held_out, trainer.nats_per_token(held_out))

    assert bool((head == 384).all()) == rounded
