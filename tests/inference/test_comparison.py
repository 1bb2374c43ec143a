"""`evaluate --against`."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
import tiny
from sklearn.metrics import f1_score

import stillroom as sr
from stillroom.inference.classifier import Engine

ROWS = 400


@pytest.fixture(scope="module")
def table(toy_run):
    """The model has seen none of its rows. `old` is wrong on every fifth."""
    table = tiny.table(2 * ROWS, seed=21)
    table = table.filter(~Engine(toy_run / "model").seen(table["text"].to_list())).head(ROWS)
    wrong = pl.col("label").replace(dict(zip(tiny.TOPICS, np.roll(list(tiny.TOPICS), 1), strict=True)))
    return table.with_columns(old=pl.when(pl.int_range(ROWS) % 5 == 0).then(wrong).otherwise("label"))


@pytest.fixture
def compare(toy_run, command, tmp_path):
    def run(table, other, *flags, model=toy_run):
        table.write_parquet(tmp_path / "test.parquet")
        status, out, err = command("evaluate", model, tmp_path / "test.parquet", "--against", other, "--json", *flags)
        return json.loads(out)["against"] if status == 0 else err

    return run


def relabelled(run, folder, labels):
    path = shutil.copytree(run / "model", folder / "other") / "stillroom.json"
    fields = json.loads(path.read_text())
    path.write_text(json.dumps(fields | {"labels": [{"value": label} for label in labels]}))
    return path.parent


def test_beside_a_column_it_gives_the_difference_each_label_and_the_rows_that_flipped(
    compare, table, toy_run, tmp_path
):
    against = compare(table, "OLD", "--report", tmp_path / "page.html")
    said = sr.Classifier.from_pretrained(toy_run).predict(table)["prediction"]
    right, was_right = ((column == table["label"]).to_numpy() for column in (said, table["old"]))
    old_f1 = f1_score(table["label"], table["old"], labels=list(tiny.TOPICS), average=None)

    assert against["difference"] == pytest.approx(right.mean() - 0.8)
    assert 0 < against["low"] < against["difference"] < against["high"]
    assert against["verdict"][0].startswith('It is better than the column "old"')
    assert [each["other_f1"] for each in against["per_class"].values()] == pytest.approx(old_f1)
    assert [row["row"] - 1 for row in against["flipped"]] == np.flatnonzero(right != was_right).tolist()
    assert against["verdict"][1] in (tmp_path / "page.html").read_text()


def test_the_text_leads_with_the_verdict(table, toy_run, command, tmp_path):
    table.write_csv(tmp_path / "test.csv")
    out = command("evaluate", toy_run, tmp_path / "test.csv", "--against", "old")[1]

    assert out.startswith("It is better than")
    assert "Rows on which it does better:" in out


def test_a_model_is_no_better_than_itself_and_seen_rows_are_left_out(compare, toy_run):
    against = compare(tiny.table(tiny.TOY_ROWS), toy_run)

    assert (against["difference"], against["flipped"]) == (0, [])
    assert against["low"] < 0 < against["high"]
    assert "do not show" in against["verdict"][0]
    assert "trained or tuned one of the two" in against["verdict"][-1]


def test_labels_are_matched_by_name_and_a_difference_in_them_is_named(compare, table, toy_run, tmp_path):
    other = relabelled(toy_run, tmp_path, ["FOOD", "Sport", "storms"])
    against = compare(table.drop("old"), other)

    assert against["other_accuracy"] == pytest.approx((table["label"] != "bad weather").mean(), abs=0.03)
    assert "lacks the labels bad weather" in against["verdict"][2]
    assert "has storms" in against["verdict"][3]


def test_blank_answers_are_left_out_and_unreadable_ones_are_wrong(compare, table):
    answers = pl.Series([None, "No idea.", *(f"It is about {label}." for label in table["label"][2:])])
    against = compare(table.with_columns(old=answers), "old")

    assert (against["rows"], against["other_accuracy"]) == (ROWS - 1, pytest.approx(1 - 1 / (ROWS - 1)))


def test_what_cannot_be_compared_gets_a_message(compare, table, toy_run, several_run, tmp_path):
    assert "no label in common" in compare(table, relabelled(toy_run, tmp_path, "abc"), "--label-column", "label")
    assert "several labels a row" in compare(table, several_run)
    assert "neither a model folder nor a column" in compare(table, "older")
    assert "No answer of the column" in compare(table.with_columns(old=pl.lit("cinema")), "old")


def test_with_several_labels_the_difference_is_in_the_jaccard_index(compare, several_run):
    table = tiny.mixed_table(300, seed=21).with_columns(old=pl.col("labels").list.head(1))
    against = compare(table, "old", model=several_run)

    assert against["other_accuracy"] == pytest.approx((1 / table["labels"].list.len().clip(1)).mean())
    assert against["low"] > 0


@pytest.mark.parametrize("cell", ['["food", "bogus"]', "food; bogus"])
def test_an_invented_label_in_a_column_counts_against_it(several_run, command, tmp_path, cell):
    table = tiny.mixed_table(30, seed=77).with_columns(labels=pl.lit("food"), old=pl.lit(cell))
    table.write_csv(tmp_path / "rows.csv")
    flags = ["--label-column", "labels", "--against", "old", "--json"]

    assert (
        json.loads(command("evaluate", several_run, tmp_path / "rows.csv", *flags)[1])["against"]["other_accuracy"]
        == 0.5
    )
