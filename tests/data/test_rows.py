import numpy as np
import polars as pl
import pytest
import tiny

from stillroom import StillroomError
from stillroom.distillation.rows import read_rows
from stillroom.distillation.settings import DistillSettings

LABELS = list(tiny.TOPICS)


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

    assert rows.demonstrations == [("hot soup", "food")]
    assert "Hot soup" not in rows.texts


def test_a_part_of_the_rows_holds_no_label_of_the_others():
    rows = rows_of(with_rows(("hot soup", "food"), ("hot soup", "sport")))
    others = rows[np.flatnonzero(np.array(rows.texts) != "hot soup")]

    assert rows.conflicts == {"hot soup": [1, 2]}
    assert (len(others), len(others.cells), others.conflicts) == (20, 20, {})
    assert (rows.without_labels().labelled.any(), rows.without_labels().conflicts) == (False, {})
