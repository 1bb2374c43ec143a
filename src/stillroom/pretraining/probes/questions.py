"""Multiple-choice questions from a table, in the layouts that they are published in."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.tables.cells import as_text
from stillroom.core.tables.names import listed, name_key, name_words
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table

LAYOUT = "Give the columns question, choices (a list, or one column each: A, B, C…) and answer."
_CHOICE_COLUMN = re.compile(r"(choice|option)?[a-j]|(choice|option)\d\d?")


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    choices: list[str]
    answer: int


@dataclass(frozen=True)
class _Row:
    number: int
    choices: list[str]
    keys: list[str]
    """What the file itself calls the choices, if anything."""
    answer: str


def read_questions(path: Path, options: TableOptions) -> list[Question]:
    frame = read_table(path, options, expected=("question",))
    columns = {"".join(name_words(name)): name for name in frame.columns}

    def cells(*names: str) -> list[str]:
        found = next((columns[name] for name in names if name in columns), None)
        return [(cell or "").strip() for cell in as_text(frame[found])] if found else []

    texts, answers, lists = cells("question"), cells("answer", "answerkey", "label"), cells("choices", "options")
    spread = [
        cells(name) for name in sorted(columns, key=lambda name: (len(name), name)) if _CHOICE_COLUMN.fullmatch(name)
    ]
    if not (texts and answers and (lists or spread)):
        raise StillroomError(f"{path} has the columns {listed(frame.columns)}. {LAYOUT}")

    rows = []
    for index in (~frame.select(pl.all_horizontal(pl.all().is_null())).to_series()).arg_true():
        choices, keys = _listed(lists[index]) if lists else ([column[index] for column in spread], [])
        while choices and not choices[-1]:
            choices.pop()
        if len(choices) < 2 or not (all(choices) and texts[index]):
            raise StillroomError(
                f"Row {index + 1:,} of {path} lacks a question, or two or more whole choices. {LAYOUT}"
            )
        rows.append(_Row(index + 1, choices, keys, answers[index]))

    ids = cells("id") or [""] * len(texts)
    return [
        Question(ids[row.number - 1] or str(row.number), texts[row.number - 1], row.choices, answer)
        for row, answer in zip(rows, _answers(rows, path), strict=True)
    ]


def _listed(cell: str) -> tuple[list[str], list[str]]:
    """From a list of texts, a list of {label, text}, or {label: [...], text: [...]}."""
    try:
        value = json.loads(cell)
        if isinstance(value, list) and all(isinstance(each, dict) for each in value):
            value = {"text": [each["text"] for each in value], "label": [each.get("label") for each in value]}
        texts, keys = (value["text"], value.get("label") or []) if isinstance(value, dict) else (value, [])
        texts = [str("" if text is None else text).strip() for text in texts] if isinstance(texts, list) else []
        return texts, [str(key).strip() for key in keys]
    except (ValueError, KeyError, TypeError):
        return [], []


def _answers(rows: list[_Row], path: Path) -> list[int]:
    """The answers are read in the one way that fits every row."""
    ways: dict[str, Callable[[_Row], list[str]]] = {
        "the choices' own labels": lambda row: row.keys,
        "positions from 0": lambda row: [str(place) for place in range(len(row.choices))],
        "positions from 1": lambda row: [str(place + 1) for place in range(len(row.choices))],
        "letters": lambda row: list(ascii_lowercase),
        "the choices' texts": lambda row: row.choices,
    }
    readings = {
        way: [_place(row.answer, names(row)[: len(row.choices)]) for row in rows] for way, names in ways.items()
    }

    fitting = {way: answers for way, answers in readings.items() if -1 not in answers}
    if not fitting:
        row = rows[min(readings.values(), key=lambda answers: answers.count(-1)).index(-1)]
        raise StillroomError(
            f'The answer "{row.answer}" in row {row.number:,} of {path} is none of its {len(row.choices)} choices.'
            " Give every answer in one way: as a position from 0, a letter, or the choice's text."
        )
    first, *others = fitting.values()
    if any(other != first for other in others) and next(iter(ways)) not in fitting:
        raise StillroomError(f"The answers in {path} may be {' or '.join(fitting)}. Give them as letters: A, B, C…")
    return first


def _place(answer: str, names: list[str]) -> int:
    """-1 if it is not there. Letter case counts only where it tells names apart, as in CO and Co."""
    alike = [place for place, name in enumerate(names) if name_key(name) == name_key(answer)]
    return names.index(answer) if answer in names else alike[0] if len(alike) == 1 else -1
