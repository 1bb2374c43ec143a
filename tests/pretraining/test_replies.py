"""Training files as people write them, and the loss on replies alone."""

import json

import polars as pl
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file
from step_gradients import model

import stillroom as sr
from stillroom.core.tables.options import TableOptions
from stillroom.modeling.devices import Hardware
from stillroom.modeling.process_group import ProcessGroup
from stillroom.pretraining.corpus import Corpus, store
from stillroom.pretraining.data_schedule import DataSchedule, Part
from stillroom.pretraining.documents import Tally, causal, documents
from stillroom.pretraining.fitting import Trainer
from stillroom.pretraining.layouts import Conversation, Pair
from stillroom.pretraining.rendering import tokenised
from stillroom.pretraining.settings import PretrainSettings

QUICK = {"tokens_per_step": 128, "learning_rate": 0.01, "probe": {"samples": 0}}
TURNS = "{{% for m in messages %}}<s> {{{{ m.role }}}} {}{{% endfor %}}"
TEMPLATES = {
    "plain": tiny.CHAT,
    "with marks": TURNS.format(
        "{% if m.role == 'assistant' %}{% generation %}{{ m.content }} </s>{% endgeneration %} "
        "{% else %}{{ m.content }} </s> {% endif %}"
    ),
    "with words after the last turn": tiny.CHAT + "<s> assistant ",
    "with another last turn": TURNS.format("{% if loop.last %}old {% endif %}{{ m.content | trim }} </s> "),
}


def chat(*contents):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(contents)]


def chats(rows):
    texts = tiny.table(4 * rows)["text"].to_list()
    return [chat(*texts[4 * row : 4 * row + 2 + 2 * (row % 2)]) for row in range(rows)]


def read(rows, folder):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return list(documents(folder / "rows.jsonl", TableOptions(), Tally()))


def trained_words(source, document):
    ((ids, trained),) = tokenised(source, [document], closed=True, replies=True)
    return " ".join(source.tokenizer.convert_ids_to_tokens(torch.tensor(ids)[trained].tolist()))


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"Prompt": "soup?", "completion": " 12"}, Pair("soup?", " 12")),
        ({"prompt": chat("a", "b", "c"), "completion": chat("", "d")[1:]}, Conversation(chat(*"abcd"), given=3)),
        (
            {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
            Conversation(chat(*"ab")),
        ),
        (
            {"conversations": [{"from": "function_call", "value": '{"name": "f", "arguments": {"x": 1}}'}]},
            Conversation(
                [
                    {
                        "role": "assistant",
                        "content": "",
                        "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}],
                    }
                ]
            ),
        ),
        ({"instruction": "a", "input": "b", "output": "c"}, Conversation(chat("a\n\nb", "c"), may_be_plain=True)),
        ({"instruction": "a", "context": "", "response": "c"}, Conversation(chat(*"ac"), may_be_plain=True)),
        ({"messages": chat(*"ab"), "system": "s"}, Conversation([{"role": "system", "content": "s"}, *chat(*"ab")])),
    ],
)
def test_each_layout_is_read_whole(row, expected, tmp_path):
    assert read([row], tmp_path) == [expected]


def test_tools_and_their_calls_stay_as_written(tmp_path):
    def row(arguments):
        call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"arguments": arguments}}]}
        return {"messages": [*chat("a"), call], "tools": [{"parameters": dict.fromkeys(arguments, "any")}]}

    rows = [row({"city": "Oslo", "days": 3}), row({"days": 0.5, "unit": None})]
    found = read(rows, tmp_path)
    assert [json.dumps([each.messages[1]["tool_calls"], each.tools]) for each in found] == [
        json.dumps([each["messages"][1]["tool_calls"], each["tools"]]) for each in rows
    ]

    rows = [row({"city": "Oslo"}), row({"days": 3})]
    frame = pl.read_ndjson("\n".join(map(json.dumps, rows)).encode())
    assert list(documents(frame, TableOptions(), Tally())) == [Conversation(**each) for each in rows]


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_replies_and_their_ends_are_trained_under_any_template(base, template):
    source = causal(base, False)
    source.tokenizer.chat_template = TEMPLATES[template]
    messages = chat("rain", "rain", "soup today", " goal rice ")

    assert trained_words(source, Conversation(messages)) == "rain </s> goal rice </s>"
    assert trained_words(source, Conversation(messages, given=3)) == "goal rice </s>"
    assert trained_words(source, Pair("soup today", " rain")) == "rain </s>"


def test_a_tool_call_is_a_reply_and_the_template_gets_the_tools(base):
    source = causal(base, False)
    source.tokenizer.chat_template = "{{ tools[0].name }} " + TURNS.format("{{ m.content or m.tool_calls[0] }} </s> ")
    call = {"role": "assistant", "content": "", "tool_calls": ["goal"]}
    conversation = Conversation([*chat("rain"), call, {"role": "tool", "content": "soup"}], [{"name": "rice"}])

    assert trained_words(source, conversation) == "goal </s>"
    assert tokenised(source, [conversation], closed=True)[0].ids[0] == tiny.VOCABULARY.index("rice")


def test_an_instruction_needs_no_template(base):
    source = causal(base, False)
    source.tokenizer.chat_template = None

    assert trained_words(source, Conversation(chat("soup", "rain"), may_be_plain=True)) == "rain </s>"


def test_loss_and_gradients_are_those_of_separate_masked_conversations(base, tmp_path):
    source = causal(base, False)
    settings = PretrainSettings(train_on="replies", tokens_per_step=1000, micro_batch_tokens=100)
    conversations = chats(12)
    store(pl.DataFrame({"messages": conversations}), settings, source, settings, tmp_path)
    corpus = Corpus(tmp_path)
    training, held_out = corpus.divided(64, 1, "chats")
    pieces = DataSchedule([Part("", corpus, training, held_out)], settings).pieces(0, "token")
    ours, theirs = model("llama"), model("llama")
    found = sum(
        Trainer(ours, settings, 64, Hardware(torch.device("cpu"), torch.float32), ProcessGroup()).losses(pieces)
    )
    found.backward()

    expected = 0
    for messages in conversations:
        marked = source.tokenizer.apply_chat_template(
            messages, chat_template=TEMPLATES["with marks"], return_assistant_tokens_mask=True, return_tensors="pt"
        )
        ids, mask = marked["input_ids"], marked["assistant_masks"]
        if ids[0].tolist() != corpus.read(held_out)[0].tokens.tolist():
            expected += theirs(ids, labels=ids.where(mask == 1, -100)).loss * mask.sum() / 1000
    expected.backward()

    gradients = ([weight.grad for weight in network.parameters()] for network in (ours, theirs))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-5)


def test_the_plan_marks_the_trained_part_and_a_run_counts_only_replies(base, posts, command, tmp_path):
    pl.DataFrame({"messages": chats(200)}).write_ndjson(file := tmp_path / "chats.jsonl")
    shown = command("pretrain", base, file, "--train-on", "replies", "--plan")[1]
    metrics = sr.pretrain(base, file, tmp_path / "run", train_on="replies", replay=posts, **QUICK)
    plan = metrics["plan"]

    assert any(f"⟦{each[1]['content']} </s>⟧" in shown for each in chats(200)[:3])
    replies = sum(len(message["content"].split()) + 1 for each in chats(200) for message in each[1::2])
    assert plan["tokens"] - plan["replay_tokens"] + plan["held_out_tokens"] == replies
    assert metrics["probes"][0]["change"] == "better"
    assert "only plain texts" in command("pretrain", base, posts, "--train-on", "replies", "--plan")[2]


def test_rendered_texts_get_a_notice_and_a_flag_keeps_their_tokens(base, command, tmp_path):
    tiny.table(100).select("<s> " + pl.col("text") + " </s>").write_csv(file := tmp_path / "rendered.csv")
    _, shown, notices = command("pretrain", base, file, "--plan", "--json", "--special-tokens")

    assert "add --special-tokens" in command("pretrain", base, file, "--plan")[2]
    assert "add --special-tokens" not in notices
    assert json.loads(shown)["example"] == f"<s>⟦{tiny.table(100)['text'][0]} </s>⟧"


@pytest.mark.parametrize(("lora", "tied"), [(None, True), (4, True), (4, False)])
def test_added_tokens_get_rows_that_are_trained(lora, tied, tmp_path):
    words = tiny.tokenizer("<s> $A")
    network = tiny.model("llama", transformers.AutoModelForCausalLM, vocab_size=len(words), tie_word_embeddings=tied)
    words.add_tokens(["gazpacho"])
    table = tiny.table(400).select(text="gazpacho " + pl.col("text"))
    sr.pretrain(tiny.saved(tmp_path / "base", network, words), table, tmp_path / "run", lora=lora, epochs=3, **QUICK)
    trained = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run" / "model")

    assert trained(torch.tensor([[words.bos_token_id]])).logits[0, -1].argmax() == len(words) - 1
    assert torch.equal(trained.lm_head.weight[:-1], network.lm_head.weight) == bool(lora)


def test_max_loss_keeps_the_last_checkpoint_within_it(base, posts, tmp_path):
    (strange := tmp_path / "strange.txt").write_text("\n".join(" ".join(tiny.STRANGE[row % 6 :]) for row in range(30)))
    settings = QUICK | {"probe": {"corpus": strange}, "dtype": "float32"}
    tight, fair, loose = (
        sr.pretrain(base, posts, tmp_path / str(limit), max_loss=limit, **settings) for limit in (1e-9, 0.2, 99)
    )

    def rise(metrics):
        return metrics["probes"][1]["value"] / metrics["probes"][1]["base"] - 1

    assert 0 < rise(fair) <= 0.2 < rise(loose)
    assert 0 == tight["training"]["kept_step"] < fair["training"]["kept_step"] < loose["training"]["kept_step"]
    assert loose["training"]["kept_step"] == loose["plan"]["steps"]
    assert "unchanged" in tight["verdict"][-1]
    torch.testing.assert_close(*(load_file(f"{each}/model.safetensors") for each in (base, tmp_path / "1e-09/model")))
    with pytest.raises(sr.StillroomError, match=r"--probe\.corpus"):
        sr.pretrain(base, posts, tmp_path / "run", max_loss=0.1)


def test_a_reply_of_no_weight_is_not_trained(tmp_path):
    source = causal(tiny.saved(tmp_path, model("llama"), tiny.tokenizer(chat_template=tiny.CHAT)), False)
    messages = chat("soup", "rice", "goal", "coach")
    messages[1]["weight"] = 0
    assert trained_words(source, Conversation(messages)) == "coach </s>"


def test_tools_that_are_no_json_are_refused(tmp_path):
    with pytest.raises(sr.StillroomError, match="are not JSON"):
        read([{"messages": chat(*"ab"), "tools": "search, weather"}], tmp_path)
