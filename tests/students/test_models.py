"""Which pretrained models serve as students, how their own pooling and prompt are used, and how they are tried."""

import json

import numpy as np
import onnx.parser
import pytest
import tiny
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import stillroom as sr
from stillroom.core.labels import Label, LabelSet
from stillroom.core.tokens import tokenize
from stillroom.data.task import OneLabel
from stillroom.llm.wording import build_prompts
from stillroom.modeling.devices import Hardware
from stillroom.modeling.pooling import MODES
from stillroom.modeling.pretrained import Pretrained
from stillroom.students.export import trial
from stillroom.students.learners import pretrained
from stillroom.students.learners.pretrained import PretrainedLearner
from stillroom.students.networks import EncoderStudent
from stillroom.students.settings import ENCODER, Recipe, TrainingSettings

NAMES = list(tiny.TOPICS)
TEXTS = ["soup", "the goal was very old", "rain and hail then fog and frost today", "our new coach so that"]


def learner_of(name, max_tokens=None):
    task = OneLabel(LabelSet(tuple(map(Label, NAMES))))
    recipe = Recipe(training=TrainingSettings(max_tokens=max_tokens))
    (prompt,) = build_prompts(NAMES, [""] * len(NAMES), None, tiny.TEMPLATES[:1])
    return PretrainedLearner(Pretrained.open(name), task, recipe, Hardware(torch.device("cpu"), torch.float32), prompt)


def embedder(folder, network, pooling, tokenizer=None, **prompts):
    """Save `network` with the files that sentence-transformers writes."""
    name = tiny.saved(folder, network, tokenizer or tiny.tokenizer())
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense"}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in paths.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    return name


@torch.no_grad()
def states(network, text):
    return network(torch.tensor([tiny.tokenizer()(text).input_ids])).last_hidden_state[0].numpy()


def words(learner, text):
    return " ".join(tiny.VOCABULARY[token] for token in learner.tokens([text])[0])


def xlnet():
    torch.manual_seed(0)
    shape = {"d_model": 32, "n_layer": 2, "n_head": 2, "d_inner": 64, "pad_token_id": 0}
    return transformers.XLNetLMHeadModel(transformers.XLNetConfig(vocab_size=len(tiny.VOCABULARY), **shape)).eval()


UNUSUAL = {
    "t5": lambda: tiny.model("t5", transformers.AutoModelForTextEncoding),
    "gemma": lambda: tiny.model("gemma3_text", use_bidirectional_attention=True, head_dim=16, sliding_window=8),
    "llama": lambda: tiny.model("llama", is_causal=False),
    "xlnet": xlnet,
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_a_model_that_attends_both_ways_is_read_by_the_mean_of_its_tokens(kind, tmp_path):
    network = UNUSUAL[kind]()
    learner = learner_of(tiny.saved(tmp_path, network, tiny.tokenizer()))
    expected = [states(network.base_model, text).mean(0) for text in TEXTS]

    assert isinstance(learner.student, EncoderStudent)
    np.testing.assert_allclose(learner.embed(TEXTS), expected, atol=1e-4)


def test_a_model_with_no_position_limit_reads_all_the_tokens_that_it_is_told_to(tmp_path):
    learner = learner_of(tiny.saved(tmp_path, xlnet(), tiny.tokenizer(context=int(1e30))), max_tokens=900)

    assert len(learner.tokens(["soup " * 1000])[0]) == 900


@pytest.mark.parametrize(
    ("pooling", "pooled"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda rows: rows[0]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda rows: rows.sum(0) / np.sqrt(len(rows))),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, lambda r: np.r_[r.max(0), r.mean(0)]),
        ({"pooling_mode": ["lasttoken", "cls"]}, lambda rows: np.r_[rows[-1], rows[0]]),
        ({"pooling_mode": "weightedmean"}, lambda rows: np.average(rows, 0, np.arange(len(rows)) + 1)),
    ],
)
def test_a_models_own_pooling_is_used(pooling, pooled, tmp_path):
    network = tiny.model("bert")
    learner = learner_of(embedder(tmp_path, network, pooling))

    np.testing.assert_allclose(learner.embed(TEXTS), [pooled(states(network, text)) for text in TEXTS], atol=1e-4)


def test_a_causal_model_that_was_made_to_embed_needs_no_language_head(tmp_path):
    network = tiny.model("llama")
    learner = learner_of(embedder(tmp_path, network, {"pooling_mode_lasttoken": True}))

    np.testing.assert_allclose(learner.embed(TEXTS), [states(network, text)[-1] for text in TEXTS], atol=1e-4)


def test_an_unknown_or_missing_pooling_is_refused(tmp_path):
    name = embedder(tmp_path, tiny.model("bert"), {"pooling_mode": "median"})
    with pytest.raises(sr.StillroomError, match='pools its tokens by "median"'):
        learner_of(name)

    (tmp_path / "1_Pooling" / "config.json").unlink()
    with pytest.raises(sr.StillroomError, match=r"1_Pooling/config\.json cannot be found"):
        learner_of(name)


@pytest.mark.parametrize(
    ("declared", "read"),
    [
        ({"prompts": {"a": "Say : ", "Classification": "Topic : "}, "default_prompt_name": "a"}, "Topic : soup"),
        ({"prompts": {"a": "Say : "}, "default_prompt_name": "a"}, "Say : soup"),
        ({"prompts": {"query": "Say : "}, "default_prompt_name": None}, "soup"),
    ],
)
def test_the_prompt_for_classification_is_used_or_else_the_default(declared, read, tmp_path):
    assert words(learner_of(embedder(tmp_path, tiny.model("bert"), {}, **declared)), "soup") == f"<s> {read} </s>"


def test_the_prompt_is_stored_in_the_tokenizer_and_is_never_cut(tmp_path):
    learner = learner_of(embedder(tmp_path, tiny.model("bert"), {}, prompts={"classification": "Topic : "}), 8)
    stored = Tokenizer.from_str(learner.tokenizer.to_str())

    assert stored.encode("soup " * 50).tokens == ["<s>", "Topic", ":", *["soup"] * 6, "</s>"]


def test_a_prompt_that_fills_the_context_is_refused(tmp_path):
    with pytest.raises(sr.StillroomError, match="leaves no room for the text"):
        learner_of(embedder(tmp_path, tiny.model("bert"), {}, prompts={"classification": "Topic " * 70}))


@pytest.mark.parametrize(("include_prompt", "first"), [(True, 0), (False, 3)])
def test_the_prompt_is_pooled_unless_the_model_leaves_it_out(include_prompt, first, tmp_path):
    network = tiny.model("bert")
    name = embedder(tmp_path, network, {"include_prompt": include_prompt}, prompts={"classification": "Topic : "})
    expected = [states(network, f"Topic : {text}")[first:].mean(0) for text in TEXTS]

    np.testing.assert_allclose(learner_of(name).embed(TEXTS), expected, atol=1e-4)


@pytest.mark.parametrize("splitter", [pre_tokenizers.ByteLevel(add_prefix_space=False), pre_tokenizers.Metaspace()])
def test_the_space_after_a_prompt_is_tokenised_as_in_the_joined_text(splitter, tmp_path):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = splitter
    core.train_from_iterator([f"Topic: {text}" for text in TEXTS] + TEXTS, trainers.BpeTrainer(show_progress=False))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    learner = learner_of(embedder(tmp_path, tiny.model("bert"), {}, tokenizer, prompts={"classification": "Topic: "}))
    stored = Tokenizer.from_str(learner.tokenizer.to_str())

    assert tokenize(stored, TEXTS)[0] == [core.encode(f"Topic: {text}").ids for text in TEXTS]


@pytest.mark.parametrize(
    ("name", "prompt"),
    [("e5-small-v2", "query: "), ("multilingual-e5-base", "query: "), ("multilingual-e5-large-instruct", "")],
)
def test_e5_is_known_by_its_name(name, prompt, tmp_path):
    assert Pretrained.open(embedder(tmp_path / name, tiny.model("bert"), {})).embedder.prompt == prompt


@pytest.mark.slow
def test_the_default_student_reads_its_prefix():
    learner = learner_of(ENCODER)
    text = "Broke within a week."

    assert learner.tokens([text]) == [learner.model.tokenizer(f"query: {text}").input_ids]


@pytest.fixture
def untried(empty_cache, monkeypatch):
    """No export has been tried yet. Gives the number of blocks of each student that is then exported."""
    depths = []
    export = trial.export_network

    def spy(student, name):
        depths.append(student.backbone.config.num_hidden_layers)
        return export(student, name)

    monkeypatch.setattr(trial, "_passed", set())
    monkeypatch.setattr(trial, "export_network", spy)
    monkeypatch.setattr(pretrained, "try_export", trial.try_export)
    return depths


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_trial_exports_a_few_blocks_once_and_changes_neither_the_weights_nor_the_random_state(
    traced, untried, tmp_path, monkeypatch
):
    def pretend(name, backbone, around, batches, int8):
        untried.append(around(backbone).backbone.config.num_hidden_layers)

    if not traced:
        monkeypatch.setattr(trial, "_export_and_compare", pretend)
    pooling = {"pooling_mode": list(MODES), "include_prompt": False}
    network = tiny.model("bert", num_hidden_layers=5)
    name = embedder(tmp_path / "model", network, pooling, prompts={"classification": "Topic : "})
    learner = learner_of(name)
    random_state = torch.get_rng_state()

    assert learner.try_out() == sum(weight.nbytes for weight in learner.student.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)
    torch.testing.assert_close(learner.student.state_dict(), learner_of(name).student.state_dict(), rtol=0, atol=0)

    trial._passed.clear()
    learner_of(name).try_out()
    assert untried == [2]


def test_the_blocks_that_are_tried_include_one_of_every_kind():
    kinds = ["sliding_attention", "sliding_attention", "full_attention"] * 2
    network = tiny.model("gemma3_text", num_hidden_layers=6, layer_types=kinds, head_dim=16)

    assert trial._drop_repeated_blocks(network)
    assert len(network(torch.tensor([[5, 6]]), output_hidden_states=True, use_cache=False).hidden_states) == 1 + 3


def test_a_failed_export_is_confirmed_on_the_whole_model_and_is_not_remembered(untried, tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise torch.onnx.OnnxExporterError("No such operator")

    monkeypatch.setattr(torch.onnx, "export", fail)
    name = tiny.saved(tmp_path / "model", tiny.model("bert", num_hidden_layers=3), tiny.tokenizer())
    for _ in range(2):
        with pytest.raises(sr.StillroomError, match=r"model cannot be written as ONNX: No such operator\. Choose"):
            learner_of(name).try_out()

    assert untried == [2, 3, 2, 3]


def test_a_graph_that_computes_other_values_is_refused(untried, encoder, monkeypatch):
    wrong = """<ir_version: 10, opset_import: ["": 23]>
        wrong (int64[r, t] input_ids, int64[r, t] attention_mask) => (float[r, t] logits)
        { logits = Cast<to = 1>(input_ids) }"""
    monkeypatch.setattr(trial, "export_network", lambda *_: onnx.parser.parse_model(wrong))

    with pytest.raises(sr.StillroomError, match="on texts of 3 tokens, the graph computes other values"):
        learner_of(encoder).try_out()


def test_a_model_that_cannot_run_is_refused_with_its_own_error(untried, tmp_path):
    name = tiny.saved(tmp_path / "model", tiny.model("bert", vocab_size=8), tiny.tokenizer())

    with pytest.raises(sr.StillroomError, match="cannot be run as a student: index out of range"):
        learner_of(name).try_out()


@pytest.mark.slow
def test_a_longformer_is_refused_before_the_run_begins(untried, tmp_path):
    name = tiny.saved(tmp_path / "model", tiny.model("longformer", attention_window=4), tiny.tokenizer())

    with pytest.raises(sr.StillroomError, match=r"cannot be written as ONNX.*Choose another --student"):
        sr.distill(tiny.table(200), tmp_path / "run", student=name, teacher="labels")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gemma", "llama", "xlnet"])
def test_a_model_that_attends_both_ways_can_be_exported(kind, untried, tmp_path):
    learner_of(tiny.saved(tmp_path / "model", UNUSUAL[kind](), tiny.tokenizer())).try_out()

    assert untried == [2]


@pytest.mark.slow
def test_a_t5_encoder_with_a_prompt_serves_through_a_whole_run(tmp_path):
    name = embedder(tmp_path / "model", UNUSUAL["t5"](), {}, prompts={"classification": "Topic : "})
    training = {"learning_rate": 5e-3, "epochs": 4}
    model = sr.distill(tiny.table(400), tmp_path / "run", student=name, training=training)
    fresh = tiny.table(100, seed=1)
    folder = tmp_path / "run" / "model"

    assert (model.predict(fresh["text"])["prediction"] == fresh["label"]).mean() > 0.8
    assert Tokenizer.from_file(str(folder / "tokenizer.json")).encode("soup").tokens[:3] == ["<s>", "Topic", ":"]
    assert isinstance(Pretrained.open(str(folder)).load(), transformers.T5EncoderModel)


def test_a_language_model_that_declares_a_pooling_is_an_encoder_only_as_a_student(tmp_path):
    name = embedder(tmp_path, tiny.model("llama", transformers.AutoModelForCausalLM), {"pooling_mode": "lasttoken"})
    student = learner_of(name).model

    assert (student.kind, student.opener()().kind) == ("encoder", "encoder")
    assert Pretrained.open(name).kind == "causal"
