"""Grounding, the search, the flat table, examples and the review page, on a random model."""

import copy
import json
import math
from typing import Literal

import languages
import numpy as np
import polars as pl
import pydantic
import pytest
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import stillroom as sr
from stillroom.generation.briefing import in_words
from stillroom.generation.causal import CausalSampler
from stillroom.generation.columns import Columns
from stillroom.generation.models import open_sampler
from stillroom.generation.sampler import Sample
from stillroom.generation.settings import GenerateSettings, GenerateTableSettings
from stillroom.modeling.branches import Tip, TreeReader

PIECES = [
    "Zoë",
    "e\u0301",
    "北京",
    "🌵",
    "👩‍💻",
    '"',
    "\\",
    "\n",
    "\r\n",
    "\t",
    " ",
    " ",
    "cat",
    "12",
    "\x00",
    "\u2028",
    "</s>",
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip)
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "who wrote"},
        "count": {"type": "integer"},
        "size": {"enum": ["S", "M"]},
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
    },
    "required": ["name", "count", "size", "tags"],
}
MAILS = ["  Ann wants 3 hats", None, "no figure here", "z" * 500 + " 1", "two for <b id=bold>Bo"]


class Quoted(pydantic.BaseModel):
    first: str
    more: list[str] = pydantic.Field(min_length=2, max_length=2)


RULE = sr.Constraint.from_json_schema


@pytest.fixture
def extract(causal):
    return lambda rule, **settings: sr.generate(causal[0], rule, tokenizer=causal[1], **{"max_tokens": 100} | settings)


@pytest.fixture
def run(command, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"text": MAILS}).write_parquet("mail.parquet")
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    return lambda *flags: command(
        "generate", folders["causal"], "mail.parquet", "--schema", "schema.json", "--max-tokens", 60, *flags
    )


@pytest.fixture(scope="module")
def quoted_rule():
    return RULE(Quoted)


@given(text=TEXTS, temperature=st.sampled_from([0, 3]), budget=st.sampled_from([3, 20, 100]))
def test_every_value_is_the_text_between_its_offsets(causal, quoted_rule, text, temperature, budget):
    settings = {"grounded": True, "temperature": temperature, "max_tokens": budget}
    (sample,) = sr.generate(causal[0], quoted_rule, texts=[text], tokenizer=causal[1], **settings)
    expected = {"/first": sample.value["first"], "/more/0": sample.value["more"][0], "/more/1": sample.value["more"][1]}

    assert {path: text[start:end] for path, (start, end) in sample.spans.items()} == expected
    assert sample.forced or budget > 3


def test_sentencepiece_is_grounded_too(quoted_rule):
    tokenizer = languages.llama_like()
    network = tiny.model(
        "llama", transformers.AutoModelForCausalLM, vocab_size=len(tokenizer), max_position_embeddings=400
    )
    network.generation_config.eos_token_id = network.config.eos_token_id = tokenizer.eos_token_id
    text = "the cat sat on é"
    samples = sr.generate(
        network, quoted_rule, texts=[text], tokenizer=tokenizer, grounded=True, samples=4, max_tokens=60
    )

    assert [text[slice(*each.spans["/first"])] for each in samples] == [each.value["first"] for each in samples]


def test_a_type_goes_in_and_instances_come_back(extract):
    class Even(pydantic.BaseModel):
        number: int

        @pydantic.field_validator("number")
        @classmethod
        def is_even(cls, number):
            assert number % 2 == 0, "it is odd"
            return number

    good, odd, bare, empty = extract(Even, texts=["take 4", "take five", "take it", " "], grounded=True)

    assert good.value == Even(number=4)
    assert [(each.value, each.reason[:24]) for each in (odd, bare, empty)] == [
        (None, "the type rejects number:"),
        (None, "the text has nothing to "),
        (None, "the text is empty"),
    ]
    assert isinstance(extract(RULE(Even), prompt="4")[0].value, dict)
    assert isinstance(extract(list[int], prompt="4")[0].value, list)


def whole_log_prob(network, prompt, tokens):
    log_probs = network(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(1)
    return log_probs[range(len(tokens)), tokens].sum().item()


class Leaning(torch.nn.Module):
    """ "T" is the likeliest first letter, but nothing that may follow it is likely."""

    def __init__(self, network, tokenizer):
        super().__init__()
        self.inner, self.ids = network.lm_head, tokenizer.convert_tokens_to_ids(list("TAmsterdam"))

    def forward(self, states):
        logits = torch.zeros_like(self.inner(states))
        logits[..., self.ids] = 8.0
        logits[..., self.ids[0]] = 9.0
        return logits


@pytest.mark.parametrize("rule", [lambda: sr.Constraint.from_regex("Txyzq|Amsrd"), lambda: Literal["Txyzq", "Amsrd"]])
def test_a_finite_choice_is_scored_whole(causal, rule):
    network, tokenizer = copy.deepcopy(causal)
    network.lm_head = Leaning(network, tokenizer)

    assert "Amsrd" in sr.generate(network, rule(), tokenizer=tokenizer, max_tokens=20)[0].text


class Scripted:
    """It reads a byte at a time, and gives each of `outputs` its probability."""

    def __init__(self, tokenizer, outputs):
        self.tokenizer, self.outputs = tokenizer, outputs

    def start(self, trunk):
        return Tip(tuple(trunk))

    def read(self, branches):
        wholes = [(*tip.tokens, *tokens) for tip, tokens, _ in branches]
        return [
            (Tip(whole), np.array([self.after(whole[: len(whole) - back]) for back in reversed(range(branch.scored))]))
            for whole, branch in zip(wholes, branches, strict=True)
        ]

    def after(self, tokens):
        written = "".join(self.tokenizer.decode(tokens).rpartition("{")[1:])
        chances = np.full(len(self.tokenizer) + 3, 1e-12)
        for output, chance in self.outputs.items():
            if output.startswith(written) and output != written:
                chances[self.tokenizer.encode(output[len(written)], add_special_tokens=False)] += chance
        return np.log(chances / chances.sum())


@pytest.mark.parametrize(
    ("second", "chance", "expected"),
    [("Bo", 0.2, "Bo"), ("Bo", 0.15, None), ("Al", 0.4, None), ("Al", 0.6, "Al"), ("Cy", 0.9, None)],
)
def test_null_must_lead_a_value_that_quotes_new_words_fivefold(causal, second, chance, expected):
    network, tokenizer = causal
    schema = {
        "properties": {key: {"type": ["string", "null"]} for key in "ab"},
        "required": ["a", "b"],
        "type": "object",
    }
    sampler = open_sampler(network, sr.Constraint.from_json_schema(schema), GenerateSettings(grounded=True), tokenizer)
    outputs = {json.dumps({"a": "Al", "b": second}): chance, json.dumps({"a": "Al", "b": None}): 1 - chance}
    sampler.reader = Scripted(tokenizer, outputs)

    (sample,) = sampler.quote([tokenizer.encode("Who?")], ["Al met Bo"])

    assert json.loads(sample.text) == {"a": "Al", "b": expected}


def test_the_choice_and_its_confidence_are_those_of_scoring_every_member(causal, monkeypatch):
    monkeypatch.setattr("stillroom.generation.search.MARGIN", -math.inf)
    network, tokenizer = causal
    members = ["XY", "ZW", "QJ"]
    prompts = []
    encode = CausalSampler.encode
    monkeypatch.setattr(
        CausalSampler, "encode", lambda self, prompt: prompts.append(encode(self, prompt)) or prompts[-1]
    )
    for text in ("a", "the cat", "once upon"):
        (sample,) = sr.generate(network, RULE({"enum": members}), prompt=text, tokenizer=tokenizer, max_tokens=9)
        scores = [
            whole_log_prob(network, prompts[-1], tokenizer.encode(f'"{each}"', add_special_tokens=False))
            for each in members
        ]
        shares = torch.tensor(scores).softmax(0)

        assert (sample.value, sample.confidence[""]) == (
            members[shares.argmax()],
            pytest.approx(shares.max().item(), abs=1e-3),
        )


def test_the_tree_and_the_plain_reader_give_the_same_in_any_batch(extract, monkeypatch):
    texts = ["the cat sat on 2 mats", "once 7", "a mat, 3 cats and a hat"]
    together = extract(RULE(SCHEMA), texts=texts, grounded=True)
    monkeypatch.setattr(TreeReader, "suits", lambda network: False)
    plain = extract(RULE(SCHEMA), texts=texts, grounded=True, batch_size=1)

    assert together == plain
    assert together[0].confidence == pytest.approx(plain[0].confidence, abs=1e-3)


def test_the_shared_prefix_is_read_once_and_forced_tokens_take_no_step(causal, extract):
    schema = {"type": "object", "properties": {"a_long_key_" * 3: {"type": "boolean"}}, "required": ["a_long_key_" * 3]}
    passes = []
    with causal[0].get_input_embeddings().register_forward_hook(lambda _, inputs, __: passes.append(inputs[0].numel())):
        extract(RULE(schema), texts=list("abcdef"), system="Q" * 150, batch_size=2)

    assert sum(size > 150 for size in passes) == 1
    assert len(passes) <= 3 * 5


def test_a_flat_table_has_each_field_with_its_place_and_a_bad_row_costs_only_itself(run):
    status, _, said = run("--grounded", "--flat", "--out", "out.parquet", "--report", "page.html")
    table = pl.read_parquet("out.parquet")
    good = table.filter(pl.col("reason").is_null())

    assert status == 0
    assert table.columns[:6] == ["text", "name", "name_confidence", "name_start", "name_end", "count"]
    assert [(reason or "")[:16] for reason in table["reason"]] == [
        "",
        "the text is empt",
        "the text has not",
        "the prompt is to",
        "",
    ]
    assert table["count"].to_list() == [3, None, None, None, 2]
    assert [row["text"][row["name_start"] : row["name_end"]] for row in good.to_dicts()] == good["name"].to_list()
    assert good["size_confidence"].is_between(0, 1).all()
    assert good["size_start"].is_null().all()
    assert "There is no output for 2 of 5" in said


def test_json_lines_hold_the_value_and_its_spans_beside_the_tables_own_text(run):
    row = json.loads(run("--grounded", "--json")[1].splitlines()[0])

    assert row["text"][slice(*row["spans"]["/name"])] == row["value"]["name"]
    assert row["spans"]["/count"] == [12, 13]


def test_without_a_new_flag_a_row_that_is_too_long_still_costs_only_itself(run):
    rows = [json.loads(line) for line in run("--prefix", "x_", "--json")[1].splitlines()]

    assert [row["x_value"] is None for row in rows] == [False, True, False, True, False]
    assert rows[3]["x_reason"] == "the prompt is too long for the model"


def test_a_stopped_grounded_run_resumes(run, monkeypatch, tmp_path):
    flags = ["--grounded", "--flat", "--batch-size", 1, "--out"]
    run(*flags, "whole.csv")
    quote, calls = CausalSampler.quote, []

    def stopping(self, prompts, texts):
        calls.append(texts)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return quote(self, prompts, texts)

    monkeypatch.setattr(CausalSampler, "quote", stopping)
    assert run(*flags, "out.csv")[0] == 130
    assert "Resuming after 2 of 3" in run(*flags, "out.csv")[2]
    whole, resumed = (
        pl.read_csv(tmp_path / name).select(pl.exclude("^.*confidence$")) for name in ("whole.csv", "out.csv")
    )
    assert whole.equals(resumed)


@pytest.mark.parametrize(
    "content",
    [
        "Text;SIZE;name;count;tags\nAl has 2;S;Al;2;[]\n",
        'text,value\nAl has 2,"{""tags"": [], ""size"": ""S"", ""count"": 2.0, ""name"": ""Al""}"\n',
    ],
)
def test_examples_are_shown_as_turns_in_the_form_that_the_model_must_write(run, content, causal, monkeypatch, tmp_path):
    (tmp_path / "examples.csv").write_text(content)
    seen, encode = [], CausalSampler.encode
    monkeypatch.setattr(CausalSampler, "encode", lambda self, prompt: seen.append(encode(self, prompt)) or seen[-1])

    assert run("--examples", "examples.csv", "--system", "Be exact.", "--prompt", "Mail:")[0] == 0
    shown = causal[1].decode(seen[0])
    assert shown.startswith("<s> system Be exact.\n\nAnswer in JSON, with these fields:\n- name (text): who wrote\n")
    assert 'Mail:\n\nAl has 2 </s> <s> assistant {"name": "Al", "count": 2, "size": "S", "tags": []} </s>' in shown


def test_an_example_that_breaks_the_schema_is_refused_and_one_that_is_not_grounded_is_named(extract, capsys):
    with pytest.raises(sr.StillroomError, match="Example 2 of the examples"):
        extract(list[int], texts=["1"], examples=[("1", [1]), ("x", ["x"])])
    extract(list[int], texts=["1"], examples=[("1", [2])], grounded=True)

    assert "has a value that its text lacks" in capsys.readouterr().err


def test_a_template_that_refuses_a_system_turn_gets_it_in_the_first_message(causal, extract, monkeypatch):
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}" + tiny.CHAT
    monkeypatch.setattr(causal[1], "chat_template", refusing)
    seen = []
    with causal[0].get_input_embeddings().register_forward_hook(lambda _, inputs, __: seen.append(inputs[0][0])):
        extract(sr.Constraint.from_regex("a+"), prompt="Hi", system="Be brief.", max_tokens=2)

    assert causal[1].decode(seen[0]).startswith("<s> user Be brief.\n\nHi")


def test_nested_fields_are_described_in_words():
    class Item(pydantic.BaseModel):
        size: Literal["S", "M"] | None = pydantic.Field(description="as on the tag")

    assert in_words(RULE(list[Item])._schema, grounded=True).splitlines()[1:] == [
        '- size ("S" or "M" or null): as on the tag',
        "Copy each value exactly from the text. If the text does not give one, use null.",
    ]


def test_a_flat_field_with_a_branch_of_no_type_is_kept_as_json():
    schema = {"properties": {"x": {"anyOf": [{"type": "string"}, {"minimum": 0}]}}}
    samples = [Sample(text=text, forced=False) for text in ('{"x": "a"}', '{"x": 1}')]

    assert Columns(schema, GenerateTableSettings(flat=True), continuous=False).of(samples)["x"].to_list() == [
        '"a"',
        "1",
    ]
