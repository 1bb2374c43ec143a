"""`NAME@revision`, on a Hugging Face cache that the test writes and that is read offline."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import tiny
import torch
import transformers

import stillroom as sr
from stillroom.core import hub
from stillroom.generation.models import open_sampler
from stillroom.generation.settings import GenerateSettings
from stillroom.llm.wording import build_prompts
from stillroom.modeling.placement import Placement
from stillroom.modeling.pretrained import Pretrained
from stillroom.pretraining.documents import causal
from stillroom.students.learners import readings
from stillroom.teachers.local import LocalEnsemble

NAME = "team/model"
OLD = "a" * 40
NEW = "b" * 40
CONTEXTS = {OLD: 40, NEW: 50}
NORMS = {OLD: 2.0, NEW: 3.0}
STORED = Path(__file__).parents[1] / "promises" / "stored"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    repository = tmp_path_factory.mktemp("hub") / "models--team--model"
    for commit in (OLD, NEW):
        network = tiny.model("llama", transformers.AutoModelForCausalLM)
        torch.nn.init.constant_(network.model.norm.weight, NORMS[commit])
        tokenizer = tiny.tokenizer("<s> $A", context=CONTEXTS[commit])
        tokenizer.add_tokens([commit])
        tiny.saved(repository / "snapshots" / commit, network, tokenizer)
    (repository / "refs").mkdir()
    (repository / "refs" / "v1").write_text(OLD)
    return repository


@pytest.fixture(autouse=True)
def repository(written, monkeypatch):
    (written / "refs" / "main").write_text(NEW)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(written.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return written


def norm(network):
    return network.model.norm.weight[0].item()


@pytest.mark.parametrize(("pin", "commit"), [("", NEW), ("@main", NEW), ("@v1", OLD), (f"@{OLD}", OLD)])
def test_the_tokenizer_and_the_weights_come_from_the_commit_that_is_recorded(pin, commit):
    model = Pretrained.open(NAME + pin)

    assert model.commit == hub.commit(NAME + pin) == commit
    assert hub.revision(NAME + pin) == f"{NAME}@{commit}"
    assert hub.download_bytes(NAME + pin) == 0
    assert model.context == CONTEXTS[commit]
    assert norm(model.load()) == NORMS[commit]


def test_a_branch_that_moves_during_a_run_changes_nothing(repository):
    model = Pretrained.open(NAME)
    (repository / "refs" / "main").write_text(OLD)

    assert norm(model.load()) == norm(model.opener()().load()) == NORMS[NEW]


def test_pinning_the_current_commit_keeps_the_cached_answers():
    names = list(tiny.TOPICS)
    prompts = build_prompts(names, [""] * len(names), None, tiny.TEMPLATES)
    latest, pinned, older = (
        LocalEnsemble(Pretrained.open(NAME + pin), Placement.choose("cpu", ray=False), names, prompts)
        for pin in ("", f"@{NEW}", "@v1")
    )

    assert latest.identity == pinned.identity != older.identity
    assert [latest.commit(), older.commit()] == [NEW, OLD]


def test_pretraining_and_the_elastic_tokenizer_take_a_pin():
    assert norm(causal(f"{NAME}@v1", trust_remote_code=False).load()) == NORMS[OLD]
    assert OLD in readings._tokenizer(f"{NAME}@v1", trust_remote_code=False).get_vocab()


def test_generating_takes_a_pin(monkeypatch):
    monkeypatch.setattr("stillroom.generation.models.Vocabulary.of", lambda tokenizer: None)
    monkeypatch.setattr("stillroom.generation.models.CausalSampler", lambda opened, network, *_: network)
    rule = object.__new__(sr.Constraint)  # Building one would compile the automata's kernels.

    assert norm(open_sampler(f"{NAME}@v1", rule, GenerateSettings())) == NORMS[OLD]


def test_a_classifier_on_the_hub_takes_a_pin(repository):
    shared = repository.with_name("models--team--topics")
    shutil.copytree(STORED / "classifier-1", shared / "snapshots" / OLD)
    labels = json.loads((STORED / "classifier-1" / "stillroom.json").read_bytes())["labels"]

    assert sr.Classifier.from_pretrained(f"team/topics@{OLD}").labels == [label["value"] for label in labels]
    with pytest.raises(sr.StillroomError, match=f'branch, tag or commit "{NEW}"'):
        sr.Classifier.from_pretrained(f"team/topics@{NEW}")


def test_an_unknown_revision_is_named():
    with pytest.raises(sr.StillroomError, match='branch, tag or commit "v9"'):
        Pretrained.open(f"{NAME}@v9")


def test_a_folder_may_have_an_at_sign_in_its_name_but_no_revision(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(repository / "snapshots" / OLD, "team/model@best")
    Path("plain").mkdir()
    model = Pretrained.open("team/model@best")

    assert model.commit is None
    assert norm(model.load()) == NORMS[OLD]
    assert hub.folder("team/model@best", []) == Path("team/model@best")
    with pytest.raises(sr.StillroomError, match="the folder plain has no revisions"):
        Pretrained.open("plain@v1")
