import gzip
import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
import tiny

import stillroom as sr
from stillroom.core.tables.options import TableOptions
from stillroom.pretraining.corpus import Corpus, digest_of, store
from stillroom.pretraining.data_schedule import DataSchedule, Part
from stillroom.pretraining.documents import Tally, causal, documents
from stillroom.pretraining.layouts import Conversation
from stillroom.pretraining.plan import _inequality
from stillroom.pretraining.rendering import start_token, tokenised
from stillroom.pretraining.settings import PretrainSettings

CHAT = [{"role": "user", "content": "soup today"}, {"role": "assistant", "content": "rain"}]


def part(base, folder, texts, length=8, held_out=100):
    store(pl.DataFrame({"text": texts}), TableOptions(), causal(base, False), PretrainSettings(), folder)
    corpus = Corpus(folder)
    return Part("posts", corpus, *corpus.divided(length, held_out, "posts"))


def read(source, **options):
    tally = Tally()
    return list(documents(source, TableOptions(**options), tally)), tally


def test_empty_and_non_text_rows_are_counted_and_reported(tmp_path, capsys):
    cells = ["soup", "", None, "  ", 12, {"a": 1}, "bin\0ary", "12 apples", "[sic] rain"]
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"text": cell}) for cell in cells))

    assert read(tmp_path / "rows.jsonl") == (["soup", "12 apples", "[sic] rain"], Tally(3, empty=3, not_text=3))
    assert "3 empty rows, and 3 that held no text" in capsys.readouterr().err


def test_a_folder_gives_its_text_files_or_else_its_tables(tmp_path, capsys):
    (tmp_path / "deep" / ".git").mkdir(parents=True)
    (tmp_path / "a.TXT").write_bytes("one\r\n\r\ncafé\r\n".encode("utf-16"))
    (tmp_path / "deep" / "b.md.gz").write_bytes(gzip.compress(b"two, too"))
    (tmp_path / "deep" / "c.csv").write_text("text\nthree\n")
    for name in ("empty.txt", "photo.png", "deep/.git/HEAD.txt"):
        (tmp_path / name).touch()

    assert read(tmp_path) == (["one\n\ncafé", "two, too"], Tally(2, empty=1))
    assert "c.csv, photo.png" in capsys.readouterr().err
    assert read(tmp_path / "deep" / "b.md.gz")[0] == ["two, too"]
    (tmp_path / "d.tsv").write_text("text\n" + "four\n" * 50)
    assert read(tmp_path)[0] == ["four"] * 50 + ["three"]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"text": ["soup"], "messages": [3]}, ["soup"]),
        ({"text": ["soup", None], "messages": [None, json.dumps(CHAT)]}, ["soup", Conversation(CHAT)]),
        ({"messages": [repr(CHAT).replace("user", " User")]}, [Conversation(CHAT)]),
        (
            {"messages": ['[{"role": "user", "content": "a\\ud83d"}]']},
            [Conversation([{"role": "user", "content": "a\ufffd"}])],
        ),
    ],
)
def test_messages_as_people_save_them(columns, expected):
    assert read(pl.DataFrame(columns))[0] == expected


@pytest.mark.parametrize(("template", "expected"), [("<s> $A", "<s>"), ("$A", "<|endoftext|>")])
def test_a_text_starts_as_it_did_in_the_models_own_pretraining(template, expected):
    words = tiny.tokenizer(template)
    words.add_tokens(["<|endoftext|>"], special_tokens=True)
    assert words.convert_ids_to_tokens(start_token(words)) == expected


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_messages_go_through_the_chat_template(base, tmp_path, suffix):
    rows = [CHAT, [], [CHAT[0] | {"name": "x"}]]
    frame = pl.DataFrame(
        {"Messages": [json.dumps(row) for row in rows] if suffix == "csv" else rows, "note": ["a"] * 3}
    )
    {"jsonl": frame.write_ndjson, "parquet": frame.write_parquet, "csv": frame.write_csv}[suffix](
        tmp_path / f"c.{suffix}"
    )
    (found, tally), model = read(tmp_path / f"c.{suffix}"), causal(base, False)

    assert (found[0], tally) == (Conversation(CHAT), Tally(2, empty=1))
    assert tokenised(model, found, True)[0].ids == model.tokenizer.apply_chat_template(CHAT)["input_ids"]


def test_a_text_that_spells_the_end_token_does_not_end(base):
    ((tokens, _),) = tokenised(causal(base, False), ["soup </s> rain"], closed=True)
    assert [tokens[0], tokens[-1], tokens.count(3)] == [2, 3, 1]


def test_every_token_is_trained_on_or_held_out_and_copies_stay_together(base, tmp_path):
    texts = tiny.table(300)["text"].to_list() * 2
    own = part(base, tmp_path, texts, length=4)
    trained, held = ([piece.tokens for piece in own.corpus.read(spans)] for spans in (own.training, own.held_out))
    expected = Counter(token for text in texts for token in [*map(tiny.VOCABULARY.index, text.split()), 3])

    assert Counter(int(token) for span in trained + held for token in span[1:]) == expected
    assert 100 <= own.held_out.tokens < 120
    assert all(count % 2 == 0 for count in Counter(span.tobytes() for span in held).values())
    assert own.corpus.digest == digest_of(pl.DataFrame({"text": texts}), TableOptions())


def test_one_long_document_is_enough_and_one_short_one_is_not(base, tmp_path):
    own = part(base, tmp_path / "long", ["soup " * 400])
    assert (own.training.tokens, own.held_out.tokens) == (377, 24)
    with pytest.raises(sr.StillroomError, match="too little text"):
        part(base, tmp_path / "short", ["soup"] * 5)


def test_every_token_weighs_the_same_in_the_last_short_step_too(base, tmp_path):
    own = part(base, tmp_path, tiny.table(300)["text"].to_list())
    data_schedule = DataSchedule([own], PretrainSettings(tokens_per_step=400, epochs=2))
    steps = [data_schedule.pieces(step, "token") for step in range(len(data_schedule))]
    sizes = [sum(map(len, pieces)) for pieces in steps]

    assert {piece.weight for pieces in steps for piece in pieces} == {1 / 400}
    assert all(abs(size - 400) < 8 for size in sizes[:-1])
    assert sizes[-1] < 390
    assert sorted(data_schedule.spans.starts) == sorted([*own.training.starts] * 2)
    assert np.ptp([piece.weight * len(piece) for piece in data_schedule.pieces(0, "document")]) < 1e-12


def test_replay_takes_its_share_all_through_the_run(base, tmp_path):
    general = [" ".join(np.random.default_rng(row).choice(tiny.STRANGE, 7)) for row in range(30)]
    parts = [part(base, tmp_path / "a", tiny.table(600)["text"].to_list()), part(base, tmp_path / "b", general)]
    data_schedule = DataSchedule(parts, PretrainSettings(tokens_per_step=500, replay="general.txt", replay_share=0.25))

    assert data_schedule.tokens_from[0] == parts[0].training.tokens
    for step in range(len(data_schedule) - 1):
        replayed = [p for p in data_schedule.pieces(step, "token") if tiny.VOCABULARY[p.tokens[1]] in tiny.STRANGE]
        assert sum(map(len, replayed)) == pytest.approx(125, abs=16)


def test_the_inequality_of_weights_agrees_with_its_definitions():
    weights, counts = np.array([0.5, 0.1, 0.25]), np.array([2, 10, 4])
    each = weights.repeat(counts)
    gini, kish = np.abs(each[:, None] - each).mean() / (2 * each.mean()), each.mean() ** 2 / (each**2).mean()
    assert _inequality(weights, counts) == pytest.approx({"ratio": 5, "gini": gini, "effective": kish})
