"""What kind of model a checkpoint is, whether its weights load, and how its chat template is rendered."""

import json
from datetime import datetime

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.utils import chat_template_utils

from stillroom.core.errors import StillroomError
from stillroom.generation.sampler import chat_tokens
from stillroom.llm.wording import build_prompts
from stillroom.modeling.dialogue import Dialogue
from stillroom.modeling.pretrained import Pretrained

NAMES = list(tiny.TOPICS)
(PROMPT,) = build_prompts(NAMES, [""] * len(NAMES), None, tiny.TEMPLATES[:1])


def opened(folder, network, **options):
    return Pretrained.open(tiny.saved(folder, network, tiny.tokenizer(**options)))


def rewrite_weights(folder, change):
    file = str(folder / "model.safetensors")
    save_file(change(load_file(file)), file, metadata={"format": "pt"})


@pytest.mark.parametrize("says_encoder_decoder", [False, True])
def test_a_t5_encoder_loads_as_it_was_saved(tmp_path, says_encoder_decoder):
    network = tiny.model("t5", transformers.AutoModelForTextEncoding)
    network.config.is_encoder_decoder = says_encoder_decoder  # Older releases of transformers saved it as true.
    model = opened(tmp_path, network)
    tokens = torch.tensor([[5, 6, 7]])

    assert model.kind == "encoder"
    assert model.skeleton().num_parameters() == network.num_parameters()
    torch.testing.assert_close(model.load()(tokens).last_hidden_state, network(tokens).last_hidden_state)


def test_a_whole_t5_stays_a_sequence_to_sequence_model(tmp_path):
    assert opened(tmp_path, tiny.model("t5", transformers.AutoModelForSeq2SeqLM)).kind == "seq2seq"


def test_an_encoder_whose_weights_have_other_names_is_refused(tmp_path):
    model = opened(tmp_path, tiny.model("bert"))
    rewrite_weights(tmp_path, lambda weights: {f"trunk.{name}": weight for name, weight in weights.items()})

    with pytest.raises(StillroomError, match=r"lacks 37 of the weights of a BertModel.*such as trunk\."):
        model.load()


def test_an_encoder_that_lacks_one_weight_is_refused(tmp_path):
    lost = "encoder.layer.1.output.dense.weight"
    model = opened(tmp_path, tiny.model("bert"))
    rewrite_weights(tmp_path, lambda weights: {name: weight for name, weight in weights.items() if name != lost})

    with pytest.raises(StillroomError, match=f"lacks 1 of .* such as {lost}"):
        model.load()


def test_an_encoder_may_lack_its_pooler(tmp_path):
    network = tiny.model("bert", transformers.AutoModelForMaskedLM)
    tokens = torch.tensor([[5, 6, 7]])
    loaded = opened(tmp_path, network).load()

    assert network.bert.pooler is None
    assert all(weight.grad is None for weight in loaded.parameters())
    torch.testing.assert_close(loaded(tokens).last_hidden_state, network.bert(tokens).last_hidden_state)


@pytest.mark.parametrize(
    ("architecture", "changes", "kind"),
    [
        ("gemma3_text", {"use_bidirectional_attention": True, "head_dim": 16}, "encoder"),
        ("gemma3_text", {"head_dim": 16}, "causal"),
        ("llama", {"is_causal": False}, "encoder"),
        ("llama", {}, "causal"),
    ],
)
def test_a_decoder_is_an_encoder_if_its_first_token_sees_its_last(tmp_path, architecture, changes, kind):
    network = tiny.model(architecture, **changes)
    one, other = network(torch.tensor([[5, 6, 7], [5, 6, 8]])).last_hidden_state[:, 0]

    assert torch.allclose(one, other, atol=1e-6) == (kind == "causal")
    assert opened(tmp_path, network).kind == kind


def test_a_model_with_no_position_limit_reads_as_much_as_its_tokenizer_allows():
    config = transformers.XLNetConfig()

    assert config.max_position_embeddings == -1
    assert Pretrained("xlnet", config, tiny.tokenizer(context=5000)).context == 5000
    assert Pretrained("xlnet", config, tiny.tokenizer(context=int(1e30))).context > 1_000_000


@pytest.mark.parametrize("content", ["{", json.dumps([{"type": "models.Pooling"}]), json.dumps({"type": 1})])
def test_malformed_sentence_transformers_files_are_named(tmp_path, content):
    model = Pretrained(str(tmp_path), tiny.config("bert"), tiny.tokenizer())
    (tmp_path / "modules.json").write_text(content)

    with pytest.raises(StillroomError, match=r"sentence-transformers files of .* are malformed"):
        _ = model.embedder


def rendered(template, text="soup"):
    model = Pretrained("chat", tiny.config("llama"), tiny.tokenizer("<s> $A", chat_template=template))
    return Dialogue(model, NAMES, (), 16)._rendered(PROMPT, text)


@pytest.mark.parametrize(
    ("opening", "closed"),
    [
        ("<think>\\n", "<think>\n\n</think>\n\n"),
        ("<think>", "<think></think>"),
        ("<seed:think>", "<seed:think></seed:think>"),
        ("[THINK]", "[THINK][/THINK]"),
        ("<think>\\n\\n</think>\\n\\n", "<think>\n\n</think>\n\n"),
    ],
)
def test_labels_are_scored_after_the_thinking_block(opening, closed):
    assert rendered(tiny.CHAT + "{{ '" + opening + "' }}").endswith(f"<s> assistant {closed}Answer:")


def test_a_plain_template_is_rendered_as_it_stands_whatever_the_text_says():
    assert rendered(tiny.CHAT, "soup <think>") == "<s> user Topic ? soup <think> </s> <s> assistant Answer:"


def test_a_template_that_prints_the_date_is_the_same_on_every_day(monkeypatch):
    def on(day):
        monkeypatch.setattr(chat_template_utils, "datetime", type("Clock", (), {"now": staticmethod(lambda: day)}))
        return rendered("{{ strftime_now('%Y-%m-%d') }} " + tiny.CHAT)

    assert on(datetime(2030, 5, 6)) == on(datetime(2030, 5, 7)) == "2025-01-01 " + rendered(tiny.CHAT)


def test_generation_starts_after_the_thinking_block_too():
    tokenizer = tiny.tokenizer("$A", chat_template=tiny.CHAT + "<think>")
    tokenizer.add_tokens(["<think>", "</think>"])
    tokens = chat_tokens(Pretrained("tiny", tiny.config("llama"), tokenizer), "soup")

    assert tokenizer.convert_ids_to_tokens(tokens[-2:]) == ["<think>", "</think>"]
