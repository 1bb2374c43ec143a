"""Rows, their roles, and what the teacher is asked."""

import numpy as np
import polars as pl
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from stillroom import StillroomError
from stillroom.data.split import assign_roles, certifying_count, labels_for, split_labelled
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings

LABELS = list(tiny.TOPICS)
LOTS = np.random.default_rng(0).random(20_000)


def rows_of(table, **settings):
    return read_rows(table, DistillSettings(**settings))


def with_rows(*extra, rows=20):
    return pl.concat([tiny.table(rows), pl.DataFrame(list(extra), tiny.table(1).schema, orient="row")])


def test_the_order_of_the_table_does_not_matter_and_the_seed_does():
    table = tiny.table(50)

    assert rows_of(table).texts == rows_of(table.reverse()).texts != rows_of(table, seed=1).texts


def test_copies_are_one_row_and_share_their_labels():
    rows = rows_of(with_rows(("Hot soup", None), ("hot  SOUP", "Food "), ("hot soup", "sport"), ("", "food")))
    row = rows.texts.index("Hot soup")

    assert len(rows) == 21
    assert (rows.positions[row], rows.labels.values[rows.truth[row]]) == (21, "food")
    assert rows.label_shares(np.array([row])).tolist() == [[0, 0.5, 0.5]]


def test_an_annotation_adds_or_corrects_a_label(tmp_path, capsys):
    (tmp_path / "more.csv").write_text("text,label\nhot soup,FOOD\nfast goal,sport\nthin fog,\nnew rice,food\n")
    table = with_rows(("hot soup", "sport"), ("fast goal", None), ("thin fog", None))
    rows = rows_of(table, labels=LABELS, annotations=tmp_path / "more.csv")

    assert [rows.truth[rows.texts.index(text)] for text in ("hot soup", "fast goal", "thin fog", "new rice")] == [
        0,
        1,
        -1,
        0,
    ]
    assert "lacks 1 annotated text" in capsys.readouterr().err


@pytest.mark.parametrize(("cell", "message"), [("", "holds no labels"), ("fod", 'more.csv has the label "fod"')])
def test_bad_annotations_are_refused_by_name(tmp_path, cell, message):
    (tmp_path / "more.csv").write_text(f"text,label\nhot soup,{cell}\n")
    with pytest.raises(StillroomError, match=message):
        rows_of(tiny.table(20), annotations=tmp_path / "more.csv")


def test_few_shot_examples_are_never_rows(tmp_path):
    (tmp_path / "shots.csv").write_text("text,label\nhot soup,food\n")
    rows = rows_of(with_rows(("Hot soup", "food")), prompts={"examples": tmp_path / "shots.csv"})

    assert rows.examples == [("hot soup", "food")]
    assert "Hot soup" not in rows.texts


@given(st.integers(10, 3000), st.floats(0, 1), st.booleans())
def test_every_usable_row_has_exactly_one_role(count, share, teacher):
    labelled = np.arange(count) < max(share * count, 0 if teacher else 10)
    roles = assign_roles(labelled, LOTS[count:], np.full(count, teacher))

    usable = np.flatnonzero(labelled | teacher)
    assert sorted(np.r_[roles.training, roles.tuning, roles.certifying]) == list(usable)
    assert min(map(len, (roles.training, roles.tuning, roles.certifying))) > 0
    assert set(labelled[roles.certifying]) == {roles.against_labels}
    assert labelled[roles.tuning].any() == roles.against_labels


def test_the_certifying_rows_do_not_depend_on_the_teacher():
    labelled = np.arange(2000) % 7 == 0
    taught, alone = (assign_roles(labelled, LOTS, np.full(2000, teacher)) for teacher in (True, False))

    np.testing.assert_array_equal(taught.certifying, alone.certifying)


@given(st.integers(100, 5000), st.integers(1, 5000))
def test_more_labels_never_make_a_certifying_row_of_one_that_was_learned_from(before, added):
    first, second = (split_labelled(np.arange(20_000) < count, LOTS) for count in (before, before + added))

    assert not set(first[1]) & set(second[0])
    assert abs(len(first[0]) - certifying_count(before)) < 4 * certifying_count(before) ** 0.5


@given(st.integers(4, 5000))
def test_the_labels_asked_for_yield_the_certifying_rows(wanted):
    assert wanted <= certifying_count(labels_for(wanted) + 1) <= wanted + 1
