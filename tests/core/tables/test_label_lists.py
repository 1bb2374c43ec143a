"""Several labels a row, in each form in which people save them."""

import pandas as pd
import polars as pl
import pytest
import tiny

from stillroom import StillroomError
from stillroom.core.label_sets import list_items
from stillroom.core.tables.label_lists import settle_blanks
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings

TABLE = tiny.mixed_table(120)
EXPECTED = {text: sorted(labels) for text, labels in TABLE.rows()}


def read(table, **settings):
    rows = read_rows(table, DistillSettings(**{"multi_label": True} | settings))
    answers = (None if code < 0 else sorted(map(str.lower, rows.labels.answer(code))) for code in rows.truth)
    return dict(zip(rows.texts, answers, strict=True))


def joined(separator):
    return TABLE.with_columns(pl.col("labels").list.join(separator))


def marked(yes, no):
    columns = {label: [yes if label in labels else no for labels in TABLE["labels"]] for label in tiny.TOPICS}
    return pl.DataFrame({"id": range(len(TABLE)), "text": TABLE["text"], **columns})


def cells(*labels):
    return pl.DataFrame({"text": [f"text number {row}" for row in range(40)], "labels": (labels * 40)[:40]})


FORMS = {
    "semicolons": joined(";"),
    "commas": joined(", "),
    "bars, in capitals": joined(" | ").with_columns(pl.col("labels").str.to_uppercase()),
    "the word none": joined(";").with_columns(pl.col("labels").replace("", "None")),
    "python's lists": TABLE.with_columns(labels=pl.Series(list(map(str, TABLE["labels"].to_list())))),
    "numpy's lists": TABLE.with_columns(labels=pl.Series([str(each.to_numpy()) for each in TABLE["labels"]])),
    "0 and 1": marked(1, 0),
    "0.0 and 1.0": marked(1.0, 0.0),
    "true and false": marked(True, False),
    "crosses": marked("x", None),
}


@pytest.mark.parametrize("labels", [None, list(tiny.TOPICS)], ids=["found", "declared"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_csv_file_gives_the_same_rows(form, labels, tmp_path):
    FORMS[form].write_csv(tmp_path / "table.csv")

    assert read(tmp_path / "table.csv", labels=labels) == EXPECTED


def test_lists_are_read_from_frames_parquet_and_json_lines(tmp_path):
    TABLE.write_parquet(tmp_path / "table.parquet")
    TABLE.write_ndjson(tmp_path / "table.jsonl")

    for table in (TABLE, pd.DataFrame(TABLE.to_dict(as_series=False)), *tmp_path.iterdir()):
        assert read(table) == EXPECTED


@pytest.mark.parametrize("labels", [None, list(tiny.TOPICS)], ids=["found", "declared"])
@pytest.mark.parametrize("table", [TABLE, joined(";"), joined(","), FORMS["python's lists"], marked(1, 0)])
def test_without_the_flag_such_a_table_gets_a_message_that_names_it(table, labels):
    with pytest.raises(StillroomError, match="--multi-label"):
        read_rows(table, DistillSettings(labels=labels))


@pytest.mark.parametrize(
    "labels", [("arts, culture", "sport"), ("billing|fee", "billing|refund", "tech|login", "tech|crash")]
)
def test_single_labels_may_hold_a_separator(labels):
    assert sorted(read_rows(cells(*labels), DistillSettings()).labels.values) == sorted(labels)


def test_a_cell_that_could_be_split_two_ways_is_refused_until_the_labels_settle_it():
    table = cells("arts, culture;sport", "sport", "arts, culture")
    with pytest.raises(StillroomError, match=r"could be split two ways.*--labels"):
        read(table)
    with pytest.raises(StillroomError, match=r'could be \["arts", "culture", "sport"\] or|or \["arts", "culture", "sp'):
        read(table, labels=["arts", "culture", "arts, culture", "sport"])

    assert read(table, labels=["arts, culture", "sport"])["text number 0"] == ["arts, culture", "sport"]


def test_separators_may_be_mixed_where_every_piece_is_plainly_a_label():
    assert list(map(read(cells("a;b", "b,c", "a", "c")).get, ["text number 0", "text number 1"])) == [
        ["a", "b"],
        ["b", "c"],
    ]


def test_an_unknown_label_is_named_with_its_row():
    with pytest.raises(StillroomError, match=r'"a;z" in data row 2, and "z" is none of the labels a, b'):
        read(cells("a", "a;z"), labels=["a", "b"])


def test_a_run_of_blanks_at_the_end_is_not_labelled_and_a_blank_among_the_labels_is_none():
    table = joined(";").with_columns(labels=pl.when(pl.int_range(120) < 60).then("labels"))
    answers = read(table)

    assert [answers[text] for text in TABLE["text"][:55]] == [EXPECTED[text] for text in TABLE["text"][:55]]
    assert [answers[text] for text in TABLE["text"][60:]] == [None] * 60
    assert None not in read(table, blank_labels="none").values()


def test_a_blank_beside_lists_is_not_labelled():
    assert set(map(str, read(cells('["a", "b"]', "[]", None)).values())) == {"['a', 'b']", "[]", "None"}


def test_mostly_blank_cells_need_the_flag():
    table = cells("a;b", None, None, None, "a", None, None, None)
    with pytest.raises(StillroomError, match="--blank-labels none"):
        read(table)

    assert list(read(table, blank_labels="unknown").values()).count(None) == 30
    assert list(read(table, blank_labels="none").values()).count([]) == 30


def test_a_column_of_zeros_is_still_a_label_and_a_stray_value_is_named():
    assert "never" in read_rows(marked(1, 0).with_columns(never=0), DistillSettings(multi_label=True)).labels.values
    with pytest.raises(StillroomError, match='"2" in the column "food"'):
        read(marked(1, 0).with_columns(food=2), labels=list(tiny.TOPICS))


@pytest.mark.parametrize(("name", "blanks"), [("sample.csv", "auto"), ("to_label.csv", "none")])
def test_a_blank_in_annotations_can_say_that_no_label_holds(name, blanks, tmp_path):
    joined(";").write_csv(tmp_path / name)

    assert read(TABLE.select("text"), annotations=tmp_path / name, blank_labels=blanks) == EXPECTED


def test_a_blank_means_the_same_in_every_chunk():
    said = set()
    settle_blanks(["a", "none"], "auto", "The table", said)
    assert settle_blanks(["a", None, "b"], "auto", "The table", said) == ["a", None, "b"]

    said = set()
    assert settle_blanks(["a", None, "b"], "auto", "The table", said) == ["a", "[]", "b"]
    with pytest.raises(StillroomError, match="--blank-labels"):
        settle_blanks(["a", "none"], "auto", "The table", said)


def test_flags_beside_a_column_of_tags_are_not_taken_for_the_labels():
    table = joined(";").rename({"labels": "Tags"}).with_columns(vip=1, paid=0)

    with pytest.raises(StillroomError, match='"Tags", or in'):
        read(table)
    assert read(table, label_column="Tags") == EXPECTED


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("['ISO 9001 2015']", ["ISO 9001 2015"]),
        ("['card' 'fees, other']", ["card", "fees, other"]),
        ("[1 22]", ["1", "22"]),
    ],
)
def test_the_items_of_a_saved_list_keep_their_spaces_and_commas(cell, items):
    assert list_items(cell) == items
