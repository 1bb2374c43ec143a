import json
import math
import re
from collections import Counter
from random import Random

import numpy as np
import polars as pl
import pytest
import tiny
import torch
import transformers
from scipy import stats

import stillroom as sr
from stillroom.core.tables.options import TableOptions
from stillroom.modeling.continuations import score_reference
from stillroom.pretraining.documents import causal
from stillroom.pretraining.probes.choices import prompted
from stillroom.pretraining.probes.measures import Measure, figures
from stillroom.pretraining.probes.puzzles import PUZZLES, Puzzle
from stillroom.pretraining.probes.questions import Question, read_questions
from stillroom.pretraining.probes.reader import Reader
from stillroom.pretraining.probes.retrieval import PREAMBLE, Retrieval, recall

EXPECTED = [Question("1", "Which?", ["soup", "rain", "goal"], 2), Question("2", "And?", ["fog", "rice"], 0)]


def test_bits_per_byte_agree_with_transformers_loss(teacher, tmp_path):
    texts = ["soup and bread today", "rain café", "goal " * 9 + "match"]
    (tmp_path / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
    model, words = transformers.AutoModelForCausalLM.from_pretrained(teacher), tiny.tokenizer("<s> $A")
    rows = [words(text, return_tensors="pt").input_ids for text in texts]
    windows = [ids[:, start : start + 7] for ids in rows for start in range(0, ids.numel() - 1, 6)]
    nats = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in windows)

    (found,) = sr.probe(teacher, corpus=tmp_path / "texts.txt", length=6)
    assert found["value"] == pytest.approx(nats / math.log(2) / len("".join(texts).encode()), rel=1e-5)


def test_each_question_is_scored_as_a_plain_pass_scores_it(command, teacher, base, tmp_path):
    choices, rows = list(tiny.TOPICS), tiny.table(40, seed=9)
    frame = rows.select(question="text", choices=pl.lit(choices), answer="label")
    frame.write_ndjson(tmp_path / "quiz.jsonl")
    files = "--choices", tmp_path / "quiz.jsonl", "--items", tmp_path / "items.csv", "--report", tmp_path / "page.html"
    status, said, _ = command("probe", teacher, "--against", base, *files)
    items = pl.read_csv(tmp_path / "items.csv")

    model, words = transformers.AutoModelForCausalLM.from_pretrained(teacher), tiny.tokenizer("<s> $A")
    endings = [words(choice).input_ids[1:] for choice in choices]
    scores = np.array(
        [score_reference(model, words(f"Question: {q}\nAnswer:").input_ids, endings) for q in rows["text"]]
    )
    truth = [choices.index(label) for label in rows["label"]]

    assert status == 0
    assert items.filter(metric="acc")["value"].to_list() == list(scores.argmax(1) == truth)
    assert items.filter(metric="acc_norm")["value"].to_list() == list((scores / [4, 5, 11]).argmax(1) == truth)
    assert "better" in said
    assert "quiz.jsonl" in (tmp_path / "page.html").read_text()


def lines(*rows):
    keys = ("question", "choices", "answer")
    return "\n".join(
        json.dumps(dict(zip(keys, (q.text, *row), strict=True))) for q, row in zip(EXPECTED, rows, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines((["soup", "rain", "goal"], 2), (["fog", "rice"], 0))),
        ("a.jsonl", lines((["soup", "rain", "goal"], 3), (["fog", "rice"], 1))),
        ("a.jsonl", lines((["soup", "rain", "goal"], "Goal"), (["fog", "rice"], "fog"))),
        (
            "a.jsonl",
            lines(
                ({"text": ["soup", "rain", "goal"], "label": ["A", "B", "C"]}, "C"),
                ({"text": ["fog", "rice"], "label": ["1", "2"]}, "1"),
            ),
        ),
        ("a.csv", "My quiz\n\nQuestion;A;B;C;Answer Key\nWhich?;soup;rain;goal;c\nAnd?;fog;rice;;A\n;;;;\n"),
        ("a.csv", "answer,option_3,option_2,option_1,question\nC,goal,rain,soup,Which?\nA,,rice,fog,And?\n"),
        ("a.tsv", 'question\tchoices\tlabel\nWhich?\t["soup","rain","goal"]\t2\nAnd?\t["fog","rice"]\t0\n'),
    ],
)
def test_each_layout_gives_the_same_questions(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_questions(tmp_path / name, TableOptions()) == EXPECTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lines((["a b", "c", "d"], 1), (["e", "f"], 1)), "may be positions from 0 or positions from 1"),
        (lines((["soup", "rain"], 0), (["fog", "rice"], 7)), '"7" in row 2'),
        (lines((["soup", "rain"], 0), (["fog"], 0)), "Row 2"),
        ('{"text": "soup"}', "Give the columns question"),
    ],
)
def test_unclear_questions_name_the_cause(tmp_path, content, words):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(sr.StillroomError, match=words):
        read_questions(tmp_path / "a.jsonl", TableOptions())


def solve(prompt):
    """From the prompt's words alone."""
    _, text, question = prompt.split("\n")
    if "code for" in question or "codes for" in question:
        return [n for name in re.findall(r"the (\w+)", question) for n in re.findall(rf"the {name} is (\d+)", text)]
    if "variables" in question:
        known = re.findall(r"\d{5}", question)
        for name, value in re.findall(r"Let (\w+) = (\w+)", text):
            known += [name] * (value in known)
        return known[1:]
    count, ranked = int(question.split()[1]), Counter(re.findall(r"[a-z]+", text)).most_common()
    assert ranked[count - 1][1] > ranked[count][1]
    return [word for word, _ in ranked[:count]]


@pytest.mark.parametrize("name", PUZZLES)
@pytest.mark.parametrize("size", [1, 50, 9000])
def test_every_puzzle_has_the_answer_that_a_solver_finds(name, size):
    for seed in range(5):
        puzzle = PUZZLES[name](Random(seed), size)
        assert solve(puzzle.prompt) == puzzle.answers


def test_puzzles_fill_the_length(base):
    model = causal(base, False)
    for puzzles in Retrieval.generated([model], 200, 3, seed=0).puzzles.values():
        assert all(185 < len(prompted(model, each.prompt + each.ending)) + PREAMBLE <= 200 for each in puzzles)


def test_recall_takes_whole_words_after_any_preamble():
    assert recall(Puzzle("", ["1234567", "ABCD", "otter"]), "Sure! They are abcd, 12345678 and otters.") == 1 / 3


def test_batched_writing_agrees_with_one_prompt_at_a_time(teacher):
    reader = Reader(causal(teacher, False), torch.device("cpu"))
    prompts = [prompted(reader.source, f"Topic ? {'so ' * 20}{text}\nAnswer:") for text in tiny.table(12)["text"]]
    assert reader.continuations(prompts, 3) == [reader.continuations([prompt], 3)[0] for prompt in prompts]


def test_the_intervals_hold_their_level():
    random, items, covered = np.random.default_rng(0), [""] * 100, []
    for _ in range(1000):
        sizes, hard = random.integers(20, 200, 100), random.random(100)
        before = sizes * (2 + hard)
        after = before + sizes * 0.1 + random.normal(0, np.sqrt(sizes))
        bits = figures(*(Measure("", "bits_per_byte", items, scores, sizes) for scores in (after, before)))
        right = (hard + random.normal(0, 0.05, 100) < 0.6, hard < 0.5)
        share = figures(*(Measure.share("", "acc", items, scores) for scores in right))
        cases = (bits["paired"], 0.1), (bits["interval"], 2.6), (share["paired"], 0.1), (share["interval"], 0.6)
        covered.append([low < truth < high for (low, high), truth in cases])

    assert np.mean(covered, 0) == pytest.approx([0.95] * 4, abs=0.025)
    assert share["interval"] == pytest.approx(stats.binomtest(int(right[0].sum()), 100).proportion_ci(method="wilson"))


def test_a_model_does_not_differ_from_itself(base):
    results = sr.probe(base, against=base, samples=2, length=150)
    assert [(each["difference"], each["change"]) for each in results] == [(0, "unclear")] * 14


def test_listing_every_variable_is_no_answer():
    puzzle = PUZZLES["variable tracking"](Random(0), 5)
    assert recall(puzzle, " ".join(re.findall(r"Let (\w+)", puzzle.prompt))) <= 0.25
    assert recall(puzzle, f"{puzzle.ending}. The others are {puzzle.decoys}") == 1


def test_letter_case_tells_choices_apart(tmp_path):
    (tmp_path / "a.jsonl").write_text(lines((["CO", "Co"], "Co"), (["fog", "rice"], "FOG")))
    assert [question.answer for question in read_questions(tmp_path / "a.jsonl", TableOptions())] == [1, 0]
