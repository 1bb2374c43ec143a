"""A GPU that runs out of memory, simulated by a layer that refuses more than a few rows."""

from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
import transformers

import stillroom as sr
from stillroom.core.errors import StillroomError
from stillroom.data.opinions import Opinions
from stillroom.data.targets import Targets
from stillroom.elastic.config import ElasticConfig
from stillroom.llm.wording import build_prompts
from stillroom.modeling import memory
from stillroom.modeling.batches import model_inputs
from stillroom.modeling.devices import Hardware
from stillroom.modeling.memory import Splitter, enough_memory
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.elastic import ElasticStudent
from stillroom.students.fitting import backpropagate, fit_student, run_student
from stillroom.students.heads import dirichlet_head
from stillroom.students.networks import EncoderStudent, Logits
from stillroom.students.settings import DirichletSettings, TrainingSettings
from stillroom.teachers.linearised import LinearisedEnsemble
from stillroom.teachers.local import LocalEnsemble

CPU = Hardware(torch.device("cpu"), torch.float32)
CLASSES = 4  # Above three, the curvature draws random signs.
RANDOM = np.random.default_rng(0)
TOKENS = [RANDOM.integers(4, 40, length).tolist() for length in RANDOM.integers(8, 11, 11)]
INPUTS = model_inputs(TOKENS, 0, CPU.device)
MESSAGE = "too little free memory .* even on one text at a time.* --device cpu"


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """With torch and transformers loaded, a full collection takes longer than any of these tests."""
    monkeypatch.setattr(memory, "gc", SimpleNamespace(collect=lambda: 0))


def limit(layer, rows, backward=False):
    """Make `layer` run out of memory on more than `rows` rows. Give the list of the sizes that it refused."""
    refused = []

    def check(tensor):
        if len(tensor) > rows:
            refused.append(len(tensor))
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    def hook(module, inputs, output):
        if not backward:
            check(output)
        elif output.requires_grad:
            output.register_hook(check)

    layer.register_forward_hook(hook)
    return refused


def targets():
    """Only the first four rows have a teacher's disagreement, so the micro-batches differ in their share of them."""
    members = np.log(np.random.default_rng(1).dirichlet(np.ones(CLASSES), (4, 3)))
    taught = Targets.of_opinions(Opinions(members, np.ones((4, 3))))
    return (taught + Targets.of_labels(np.eye(CLASSES)[np.arange(len(TOKENS) - 4) % CLASSES])).weighted()


def encoder(form="matched"):
    student = EncoderStudent(tiny.model("bert", initializer_range=0.2), CLASSES, rank=2, frozen_share=0.5)
    student.head = dirichlet_head(DirichletSettings(form=form), 32)
    for weight in student.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.05)
    return student.eval()


def elastic():
    torch.manual_seed(0)
    config = ElasticConfig.preset("tiny", length=16, vocabulary=64, classes=CLASSES, channels=4)
    return ElasticStudent(config, "distilled", seed=0).eval()


def adapted_layer(student):
    """A layer with trained weights both before and after it."""
    if isinstance(student, ElasticStudent):
        return student.backbone.blocks[-1].widen
    return student.backbone.encoder.layer[1].intermediate


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("build", [encoder, lambda: encoder("learned"), elastic], ids=["matched", "learned", "elastic"])
def test_micro_batches_add_up_to_the_gradient_of_the_whole_batch(build, backward):
    whole = build()
    expected = whole.loss(*INPUTS, targets(), step=0)
    expected.backward()

    split = build()
    refused = limit(adapted_layer(split), 3, backward)
    loss = backpropagate(split, CPU, INPUTS, targets(), 0, Splitter())

    assert refused == [11, 6]
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for weight, reference in zip(split.parameters(), whole.parameters(), strict=True):
        torch.testing.assert_close(weight.grad, reference.grad, atol=1e-5, rtol=1e-3)


def fitted(student, checkpoint):
    settings = TrainingSettings(epochs=3, batch_size=len(TOKENS))
    return fit_student(student, CPU, (TOKENS, targets()), (TOKENS, targets()), settings, 0, checkpoint)


def test_a_student_trains_and_answers_the_same_in_little_memory(tmp_path):
    whole = encoder()
    split = encoder()
    refused = limit(adapted_layer(split), 3)

    assert fitted(split, tmp_path / "split").losses == pytest.approx(fitted(whole, tmp_path / "whole").losses, rel=1e-4)
    assert refused
    for one, other in zip(run_student(split, CPU, TOKENS), run_student(whole, CPU, TOKENS), strict=True):
        torch.testing.assert_close(one, other, atol=1e-3, rtol=1e-3)


def test_a_student_that_cannot_hold_one_row_gives_a_message(tmp_path):
    student = encoder()
    limit(adapted_layer(student), 0)

    with pytest.raises(StillroomError, match=MESSAGE):
        run_student(student, CPU, TOKENS)
    with pytest.raises(StillroomError, match=MESSAGE):
        fitted(student, tmp_path / "checkpoint")


def laplace(student, answers):
    texts = [str(row) for row in range(len(TOKENS))]
    ensemble = LinearisedEnsemble(
        Logits(student), Placement(CPU), lambda some: [TOKENS[int(text)] for text in some], 0, texts, 0, answers
    )
    return ensemble.ask(texts)[0].log_probs


@pytest.mark.parametrize("backward", [False, True])
def test_laplace_gives_the_same_members_in_little_memory(tmp_path, backward):
    student = encoder()
    refused = limit(adapted_layer(student), 3, backward)

    np.testing.assert_allclose(laplace(student, tmp_path / "split"), laplace(encoder(), tmp_path / "whole"), atol=5e-3)
    assert refused


def test_laplace_that_cannot_hold_one_row_gives_a_message(tmp_path):
    student = encoder()
    limit(adapted_layer(student), 0)

    with pytest.raises(StillroomError, match=MESSAGE):
        laplace(student, tmp_path / "answers")


def test_a_prompt_teacher_gives_the_same_answers_in_little_memory_and_then_a_message(tmp_path, monkeypatch):
    network = tiny.model("llama", transformers.AutoModelForCausalLM, initializer_range=0.2)
    model = Pretrained.open(tiny.saved(tmp_path / "model", network, tiny.tokenizer("<s> $A")))
    monkeypatch.setattr(Pretrained, "load", lambda *_: network)
    names = list(tiny.TOPICS)
    prompts = build_prompts(names, [""] * len(names), None, tiny.TEMPLATES[:1])

    def answers(cache):
        monkeypatch.setenv("STILLROOM_CACHE", str(tmp_path / cache))
        return LocalEnsemble(model, Placement(CPU), names, prompts).ask(tiny.table(20)["text"], 1)[0].log_probs

    expected = answers("whole")
    refused = limit(network.model.layers[1].mlp, 2)
    np.testing.assert_allclose(answers("split"), expected, atol=1e-4)
    assert refused

    limit(network.model.layers[1].mlp, 0)
    with pytest.raises(StillroomError, match=r"too little free memory .* smaller --teacher-model"):
        answers("none")


@pytest.mark.parametrize(
    "job",
    [
        lambda folder: sr.pretrain("model", tiny.table(50), folder),
        lambda folder: sr.probe("model"),
        lambda folder: sr.generate("model", object.__new__(sr.Constraint), prompt="soup"),
    ],
    ids=["pretrain", "probe", "generate"],
)
def test_the_other_commands_give_a_message(job, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(Pretrained, "open", refuse)
    with pytest.raises(StillroomError, match="too little free memory"):
        job(tmp_path / "run")


def test_later_batches_start_at_the_size_that_fitted():
    tried = []

    def work(part):
        tried.append(part.stop - part.start)
        if tried[-1] > 4:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)")
        return list(range(8))[part]

    splitter = Splitter()
    assert list(splitter.map(work, rows=8, width=10)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert list(splitter.map(work, rows=3, width=20)) == [[0, 1], [2]]
    assert tried == [8, 4, 4, 2, 1]


def test_another_error_is_neither_retried_nor_reworded():
    tried = []

    def work(part):
        tried.append(part)
        raise RuntimeError("The shapes differ.")

    with pytest.raises(RuntimeError, match="shapes differ"), enough_memory("the model", "choose a smaller one"):
        list(Splitter().map(work, rows=8, width=10))
    assert len(tried) == 1
