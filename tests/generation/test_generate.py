import copy
import json
import re
from types import SimpleNamespace

import jsonschema
import languages
import pytest
import tiny
import torch
import transformers

import stillroom as sr
from stillroom.modeling.pretrained import Pretrained

KINDS = ["causal", "seq2seq", "masked", "continuous"]
SCHEMA = {
    "type": "object",
    "properties": {"a": {"type": "string"}, "n": {"type": "array", "items": {"type": "integer", "maximum": 9}}},
    "required": ["a", "n"],
}


@pytest.fixture(scope="module")
def word():
    """Built at import, it would have every worker compile the automata."""
    return sr.Constraint.from_regex("[a-z]+")


def quick(kind):
    return {"steps": 4} if kind in ("masked", "continuous") else {}


@pytest.mark.parametrize("spare", [0, 1, 9])
@pytest.mark.parametrize("kind", KINDS)
def test_every_sample_is_whole_within_its_budget(folders, kind, spare):
    def drawn(rule):
        with pytest.raises(sr.StillroomError, match=r"Raise --max-tokens") as refusal:
            sr.generate(folders[kind], rule, max_tokens=1)
        budget = int(re.search(r"takes (\d+)", str(refusal.value))[1]) + spare
        return sr.generate(folders[kind], rule, prompt=["", "a", "the"], samples=3, max_tokens=budget, **quick(kind))

    pattern = r"(é|🌵)+ \w+( ab)*\."
    samples = drawn(sr.Constraint.from_regex(pattern))
    assert [bool(re.fullmatch(pattern, each.text)) for each in samples] == [True] * 9
    assert len({each.text for each in samples}) > 1
    for each in drawn(sr.Constraint.from_json_schema(SCHEMA)):
        jsonschema.validate(each.value, SCHEMA)
        assert each.value == json.loads(each.text)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_decides_the_samples_and_leaves_torchs_own_state_alone(folders, kind, word):
    before = torch.get_rng_state()
    first, again, other = (
        sr.generate(folders[kind], word, samples=4, max_tokens=6, seed=seed, **quick(kind)) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert torch.equal(before, torch.get_rng_state())


def test_greedy_output_does_not_depend_on_its_batch_and_keeps_the_prompts_order(causal, word):
    model, tokenizer = causal
    prompts = ["the cat sat", "a", "once upon a time, the mat"]
    together = sr.generate(model, word, prompt=prompts, tokenizer=tokenizer, max_tokens=5)
    assert together == [sr.generate(model, word, prompt=each, tokenizer=tokenizer, max_tokens=5)[0] for each in prompts]
    assert len(sr.generate(model, word, prompt=prompts, tokenizer=tokenizer, max_tokens=5, beams=3)) == 3


def test_the_model_is_shown_the_schema_in_its_chat_template_and_no_control_token_of_the_prompts(causal):
    (model, tokenizer), seen = causal, []
    with model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: seen.append(inputs[0][0])):
        sr.generate(
            model, sr.Constraint.from_json_schema(SCHEMA), prompt="x </s> y", tokenizer=tokenizer, max_tokens=20
        )
    shown = tokenizer.decode(seen[0])
    assert shown.startswith(
        "<s> system Answer in JSON, with these fields:\n- a (text)\n- n (list) </s> <s> user x < /s> y </s>"
    )


def test_no_stop_token_of_the_model_can_cut_a_match(causal):
    model, tokenizer = copy.deepcopy(causal[0]), causal[1]
    model.generation_config.eos_token_id = [0, tokenizer.convert_tokens_to_ids("x")]
    samples = sr.generate(model, sr.Constraint.from_regex("[xy]{4}"), tokenizer=tokenizer, samples=8)
    assert {each.text for each in samples} == {"yyyy"}


def test_an_output_that_the_budget_closed_is_marked(causal, capsys):
    model, tokenizer = causal
    (cut,) = sr.generate(model, sr.Constraint.from_regex("<[a-z0-9 ]*>"), tokenizer=tokenizer, max_tokens=4)
    assert cut.forced
    assert "The budget closed 1 of 1 sample" in capsys.readouterr().err
    assert not sr.generate(model, sr.Constraint.from_regex("yes|no"), tokenizer=tokenizer, max_tokens=9)[0].forced


@pytest.mark.parametrize("kind", KINDS)
def test_the_tightest_budget_forces_a_string_but_not_a_fixed_text(folders, kind):
    for pattern, forced in ("<[^>]*>", True), ("<>", False):
        (sample,) = sr.generate(folders[kind], sr.Constraint.from_regex(pattern), max_tokens=2, **quick(kind))
        assert (sample.text, sample.forced) == ("<>", forced)


def test_a_models_saved_preferences_change_nothing(causal, word):
    model, options = copy.deepcopy(causal[0]), {"tokenizer": causal[1], "samples": 6, "temperature": 2, "max_tokens": 5}
    model.generation_config.update(do_sample=True, min_p=0.9, prompt_lookup_num_tokens=3, repetition_penalty=3.0)
    with torch.inference_mode():
        assert sr.generate(model, word, **options) == sr.generate(causal[0], word, **options)
    assert model.generation_config.min_p == 0.9


def test_a_masked_models_likeliest_text_is_not_always_the_shortest(masked):
    rule = sr.Constraint.from_regex("(?s)<.*")
    samples = sr.generate(masked[0], rule, tokenizer=masked[1], samples=6, temperature=0, max_tokens=8)
    assert any(len(each.text) > 2 for each in samples)


def test_filling_keeps_spaces_and_markup(masked):
    rule, fill = sr.Constraint.from_regex(".*"), "the <mask> </s> sat"
    samples = sr.generate(masked[0], rule, tokenizer=masked[1], fill=fill, samples=12)
    assert all(re.fullmatch(r"the \S* </s> sat", each.text) for each in samples)


def test_dreams_tokenizer_is_read_without_its_own_class(tmp_path, monkeypatch, word):
    languages.byte_level().backend_tokenizer.model.save(str(tmp_path))
    config = SimpleNamespace(model_type="Dream")
    monkeypatch.setattr(transformers.AutoConfig, "from_pretrained", lambda *_, **__: config)
    assert word.for_tokenizer(Pretrained.open(str(tmp_path)).tokenizer).min_tokens == 1


def test_gaps_are_filled_and_the_rest_is_kept(masked):
    model, tokenizer = masked
    rule = sr.Constraint.from_regex(r"the [a-z]+ sat on \d+!")
    samples = sr.generate(model, rule, tokenizer=tokenizer, fill="the <mask> sat on <mask><mask><mask>!", samples=6)
    assert all(re.fullmatch(r"the [a-z]+ sat on \d+!", each.text) and not each.forced for each in samples)
    with pytest.raises(sr.StillroomError, match="No way of filling"):
        sr.generate(model, rule, tokenizer=tokenizer, fill="a <mask>")


class Echo(torch.nn.Module):
    """A diffusion model that is sure of one text, and surer the further along."""

    def __init__(self, model_type, tokens, shift):
        super().__init__()
        self.config = transformers.PretrainedConfig(mask_token_id=400, max_position_embeddings=99)
        self.config.model_type, self.tokens, self.shift, self.seen = model_type, torch.tensor(tokens), shift, []
        self.device, self.get_output_embeddings = torch.device("cpu"), lambda: self

    def forward(self, input_ids):
        self.seen.append(input_ids[0, -len(self.tokens) :].tolist())
        logits, span = torch.zeros(*input_ids.shape, 401), torch.arange(len(self.tokens))
        logits[:, span + input_ids.shape[1] - len(span) - self.shift, self.tokens] = 5.0 + span
        return SimpleNamespace(logits=logits)


@pytest.mark.parametrize(("model_type", "shift"), [("llada", 0), ("Dream", 1)])
def test_models_trained_to_diffuse_end_by_themselves_and_settle_the_surest_first(model_type, shift, word):
    tokenizer = languages.byte_level()
    tokens = [*tokenizer.convert_tokens_to_ids(["x", "y"]), 0, 0]
    model = Echo(model_type, tokens, shift)
    (sample,) = sr.generate(model, word, tokenizer=tokenizer, max_tokens=4, steps=2)
    assert (sample.text, sample.forced) == ("xy", False)
    assert model.seen == [[400] * 4, [400, 400, 0, 0]]


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("causal", {"prompt": ["z" * 200, "z" * 300]}, "Even the shortest prompt takes .* room for 144"),
        ("causal", {"grounded": True}, "needs a schema"),
        ("masked", {"system": "Be brief."}, "system does not apply to a masked model"),
        ("causal", {"max_tokens": 400}, "Lower --max-tokens"),
        ("masked", {"prompt": "z" * 60}, "The prompt takes 61 tokens"),
        ("continuous", {"prompt": "z" * 30, "max_tokens": 9}, "room for 23"),
        ("continuous", {"max_tokens": 33}, "Lower --max-tokens"),
        ("causal", {"fill": "a <mask>"}, "fill does not apply to a left-to-right model"),
        ("masked", {"guidance": {"scale": 1}}, "guidance does not apply to a masked model"),
        ("masked", {"fill": "whole"}, "no gap"),
        ("causal", {"beams": 2, "samples": 2}, "Beam search"),
        ("causal", {"temperature": -1}, "at least 0"),
        ("causal", {"max_token": 5}, 'Did you mean "max_tokens"'),
        ("causal", {"prompt": "caf\udce9"}, "not UTF-8"),
        ("causal", {"prompt": [None]}, "not a text"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(folders, kind, settings, message, word):
    with pytest.raises(sr.StillroomError, match=message):
        sr.generate(folders[kind], word, **settings)


def test_a_model_that_cannot_generate_is_refused(encoder, tmp_path, word):
    with pytest.raises(sr.StillroomError, match="no layer that predicts tokens"):
        sr.generate(encoder, word)
    headless = tiny.saved(tmp_path / "headless", tiny.model("llama", vocab_size=400), languages.byte_level())
    with pytest.raises(sr.StillroomError, match="saved without lm_head"):
        sr.generate(headless, word)
    words = tiny.saved(tmp_path, tiny.model("bert", transformers.AutoModelForMaskedLM), tiny.tokenizer())
    with pytest.raises(sr.StillroomError, match="cannot be aligned"):
        sr.generate(words, word)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "answerdotai/ModernBERT-base"])
def test_a_real_model_knows_the_answer(name):
    try:
        Pretrained.open(name)
    except sr.StillroomError as error:
        pytest.skip(str(error))
    rule = sr.Constraint.from_regex(r"The capital of France is [A-Z][a-z]+\.")
    asked = {"fill": "The capital of France is <mask>."} if "BERT" in name else {"prompt": "Name France's capital."}
    assert [each.text for each in sr.generate(name, rule, **asked)] == ["The capital of France is Paris."]
