import polars as pl
import pytest

from stillroom.core.errors import StillroomError
from stillroom.core.labels import declared_labels
from stillroom.core.tables.columns import (
    choose_label_column,
    choose_text_columns,
    find_column,
    joined_texts,
    label_values,
)
from stillroom.core.tables.options import TableOptions

PROSE = ["It broke at once", "I love this kettle", "Not what I ordered", "Works as it should"]
MOODS = ["bad", "good", "bad", "good"]
CODES = ["a1", "b2", "c3", "d4"]
BITS = [0, 1, 0, 1]


def text_columns(columns, remembered=(), **flags):
    return choose_text_columns(pl.DataFrame(columns), TableOptions(**flags), "t.csv", remembered)


def label_column(columns, known=None, **flags):
    frame = pl.DataFrame({"text": PROSE, **columns})
    return choose_label_column(frame, TableOptions(**flags), "t.csv", ["text"], declared_labels(known))


def test_a_column_is_found_in_any_case_or_the_choices_are_listed():
    frame = pl.DataFrame({"id": CODES, "Text": PROSE})
    assert find_column(frame, " text", "t.csv", "--text-column") == "Text"
    with pytest.raises(StillroomError, match=r'no column "txt". Its columns are id, Text. Choose one with --text-col'):
        find_column(frame, "txt", "t.csv", "--text-column")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"title": PROSE, "Text": PROSE}, "Text"),
        ({"subject": PROSE, "reviewBody": PROSE}, "reviewBody"),
        ({"id": CODES, "Beitrag": PROSE, "review": ["1", "2", "3", "4"]}, "Beitrag"),
        ({"番号": CODES, "本文": ["すぐに壊れてしまいました"] * 4}, "本文"),
        ({"user_id": CODES, "word": MOODS, "label": MOODS}, "word"),
    ],
)
def test_a_clear_text_column_is_chosen_aloud(columns, expected, capsys):
    assert text_columns(columns) == (expected,)
    assert expected in capsys.readouterr().err


@pytest.mark.parametrize(
    "columns", [{"a": PROSE, "b": PROSE}, {"id": CODES, "label": MOODS}, {"text": PROSE, "text_2": PROSE}]
)
def test_an_unclear_text_column_asks_for_the_flag(columns):
    with pytest.raises(StillroomError, match="--text-column"):
        text_columns(columns)


def test_flags_beat_the_models_columns_which_beat_the_usual_names():
    columns = {"text": PROSE, "Subject": PROSE, "body": PROSE}
    assert text_columns(columns, ["subject", "body"]) == ("Subject", "body")
    assert text_columns(columns, ["body"], text_column="subject") == ("Subject",)
    assert text_columns(columns, ["review"]) == ("text",)


def test_a_model_never_runs_silently_on_some_of_its_columns(capsys):
    with pytest.raises(StillroomError, match="lacks subject"):
        text_columns({"body": PROSE}, ["subject", "body"])
    text_columns({"text": PROSE}, ["subject", "body"])
    assert "Warning: The model was trained on subject, body" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("columns", "known", "expected"),
    [
        ({"id": CODES, "Label": MOODS, "category": MOODS}, None, "Label"),
        ({"id": CODES, "sentiment": MOODS}, None, "sentiment"),
        ({"mood": MOODS}, None, "mood"),
        ({"id": CODES, "mood": MOODS}, ["good", "bad"], "mood"),
        ({"label": BITS, "label_text": MOODS}, ["good", "bad"], "label_text"),
        ({"label": MOODS}, ["spam", "ham"], "label"),
        ({"user_id": BITS}, None, None),
        ({"category": MOODS}, ["spam", "ham"], None),
        ({"prediction": MOODS}, ["good", "bad"], None),
    ],
)
def test_only_a_column_that_clearly_holds_labels_is_taken(columns, known, expected):
    assert label_column(columns, known) == expected


@pytest.mark.parametrize(
    ("columns", "known"),
    [
        ({"topic": MOODS, "intent": MOODS}, None),
        ({"id": CODES, "channel": MOODS}, None),
        ({"id": CODES, "verified": BITS}, {0: "bad", 1: "good"}),
    ],
)
def test_an_unclear_label_column_asks_for_the_flag(columns, known):
    with pytest.raises(StillroomError, match="--label-column"):
        label_column(columns, known)


def test_none_ignores_the_labels_unless_a_column_has_that_name():
    assert label_column({"label": MOODS}, label_column="none") is None
    assert label_column({"None": MOODS}, label_column="none") == "None"


def test_the_text_cannot_be_its_own_label():
    with pytest.raises(StillroomError, match="both"):
        label_column({}, label_column="text")


def test_texts_join_their_filled_cells():
    frame = pl.DataFrame({"a": [" Hi ", None, " "], "b": ["one\r\ntwo", "three", None]})
    assert joined_texts(frame, ["a", "b"]) == ["Hi\none\ntwo", "three", ""]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1.0, 0.5, float("nan"), None], ["1", "0.5", None, None]),
        ([" NA ", "007", " ", "None"], ["NA", "007", None, "None"]),
        ([True, False, None], ["true", "false", None]),
        ([None], [None]),
    ],
)
def test_labels_of_any_type_become_strings(cells, expected):
    assert label_values(pl.DataFrame({"label": cells}), "label") == expected


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"awful": ["soup rice", "goal"]}, "pass --no-header"),
        ({"id": ["1", "2"], "author": ["Ann", "Bo"]}, "may be the wrong one"),
        ({"review_text": ["soup rice", "goal"]}, ""),
    ],
)
def test_a_doubtful_guess_at_the_texts_is_a_warning(columns, warning, capsys):
    choose_text_columns(pl.DataFrame(columns), TableOptions(), "t.csv", ["text"])
    printed = capsys.readouterr().err

    assert printed.startswith("Warning") == bool(warning)
    assert warning in printed
