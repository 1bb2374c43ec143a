import json
import re

import polars as pl
import pytest

from stillroom.generation.causal import CausalSampler

SCHEMA = {
    "type": "object",
    "properties": {"n": {"enum": [1, "é", [None]]}},
    "required": ["n"],
    "additionalProperties": False,
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mail.csv").write_text("Id;Body\n007;the cat\n8;\n9;a {mat}\n10;once upon a time\n11;ab\n")
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    return tmp_path


@pytest.fixture
def prompts(monkeypatch):
    seen, encode = [], CausalSampler.encode
    monkeypatch.setattr(CausalSampler, "encode", lambda self, prompt: (seen.append(prompt), encode(self, prompt))[1])
    return seen


def lines(text):
    return [json.loads(line) for line in text.strip().split("\n")]


def test_samples_are_printed_plainly_or_as_json(command, folders, files):
    status, printed, _ = command("generate", folders["causal"], "--regex", r"-?\d{3}", "--samples", 4)
    assert status == 0
    assert re.fullmatch(r"(-?\d{3}\n){4}", printed)

    (line,) = lines(command("generate", folders["masked"], "--schema", "schema.json", "--json")[1])
    assert line == {"text": line["text"], "value": json.loads(line["text"]), "forced": line["forced"]}
    _, printed, said = command(
        "generate", folders["continuous"], "--regex", "zzz", "--json", "--guidance.scale", 0, "--steps", 2
    )
    assert lines(printed) == [{"text": "zzz", "forced": False, "matched_unaided": False}]
    assert "0 of 1 sample matched before the last step" in said


def test_a_table_keeps_its_rows_and_gains_the_values(command, folders, files, prompts):
    arguments = "generate", folders["causal"], "mail.csv", "--schema", "schema.json", "--max-tokens", 20
    status, _, said = command(*arguments, "--prompt", 'As {"n": {"a": 1}} {{x}}: {body}', "--out", "out.jsonl")
    rows = lines((files / "out.jsonl").read_text(encoding="utf-8"))

    assert (status, prompts[1]) == (0, 'As {"n": {"a": 1}} {x}: a {mat}')
    assert [row["Id"] for row in rows] == ["007", "8", "9", "10", "11"]
    assert [row["value"] for row in rows] == [row["text"] and json.loads(row["text"]) for row in rows]
    assert [row["text"] is None for row in rows] == [False, True, False, False, False]
    assert "1 row with no text" in said

    command(
        *arguments, "--prompt", "Read:", "--text-column", "body", "--samples", 2, "--prefix", "x_", "--out", "out.csv"
    )
    table = pl.read_csv(files / "out.csv")
    assert (table.columns, len(table), prompts[-1]) == (
        ["Id", "Body", "x_text", "x_value", "x_forced"],
        10,
        "Read:\n\nab",
    )


def test_a_stopped_run_resumes_to_the_same_file(command, folders, files, monkeypatch):
    arguments = "generate", folders["causal"], "mail.csv", "--prompt", "{body}", "--regex", "[a-z]{9}", "--samples", 2
    arguments += "--batch-size", 3, "--out"
    command(*arguments, "whole.csv")

    draw, drawn = CausalSampler.draw, []

    def stopping(self, prompts):
        drawn.append(len(prompts))
        if len(drawn) == 3:
            raise KeyboardInterrupt
        return draw(self, prompts)

    monkeypatch.setattr(CausalSampler, "draw", stopping)
    assert command(*arguments, "out.csv")[0] == 130
    with (files / ".out.csv.progress").open("a") as journal:
        journal.write('\n["cut sho')
    assert "Resuming after 6 of 8 samples" in command(*arguments, "./out.csv", "--device", "cpu")[2]

    assert drawn == [3, 3, 2, 2]
    assert (files / "out.csv").read_bytes() == (files / "whole.csv").read_bytes()
    assert not list(files.glob(".*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give one constraint"),
        (["--regex", "a", "--schema", "schema.json"], "Give one constraint"),
        (["--schema", "missing.json"], "Cannot read missing.json"),
        (["--schema", "mail.csv"], "not JSON"),
        (["--regex", "("], "Cannot read the pattern"),
        (["mail.csv", "--regex", "a", "--prompt", "{subject}"], 'no column "subject". Its columns are Id, Body'),
        (["mail.csv", "--regex", "a", "--prompt", "{body}", "--max-tokens", "399"], "the shortest prompt takes"),
        (["mail.csv", "--regex", "a", "--flat"], "--flat needs a schema"),
        (["mail.csv", "--regex", "a", "--endpoint", "http://127.0.0.1:9/v1", "--prompt", "{body}"], "takes a schema"),
        (["mail.csv", "--schema", "schema.json", "--prompt", "{body}", "--examples", "mail.csv"], "has no outputs"),
        (["mail.csv", "--regex", "a", "--prompt", "{ Q1: why }"], 'no column "Q1: why"'),
        (["mail.csv", "--regex", "a", "--out", "mail.csv"], "would replace"),
        (["mail.csv", "--regex", "a", "--out", "out.doc"], "Cannot tell which format"),
        (["clash.csv", "--regex", "a"], "--prefix new_"),
    ],
)
def test_a_mistake_gets_one_message(command, folders, files, arguments, message):
    (files / "clash.csv").write_text("text\nthe cat\n")
    status, printed, said = command("generate", folders["causal"], *arguments)
    assert (status, printed) == (2, "")
    assert message in said
