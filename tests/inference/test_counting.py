"""`count`."""

import datetime
import json

import numpy as np
import polars as pl
import pytest
import tiny
from ppi_py import ppi_mean_pointestimate

import stillroom as sr
from stillroom.inference import streaming

ROWS = 3000
SAMPLE = 300
DAYS = [datetime.date(2026, 1, 1) + datetime.timedelta(days=row % 90) for row in range(ROWS)]


@pytest.fixture(scope="module")
def table():
    """Half of the texts about sport are truly food, which the model cannot know."""
    table = tiny.table(2 * ROWS, seed=31).unique("text", maintain_order=True).head(ROWS)
    mistaken = (pl.col("label") == "sport") & pl.Series(np.random.default_rng(0).random(ROWS) < 0.5)
    return table.with_columns(label=pl.when(mistaken).then(pl.lit("food")).otherwise("label"), date=pl.Series(DAYS))


def partly(table, labelled=SAMPLE):
    return table.with_columns(label=pl.when(pl.int_range(len(table)) < labelled).then("label"))


def test_the_interval_holds_the_share_that_the_raw_count_misses(table, toy_run):
    shares = sr.count(toy_run, partly(table))["shares"]
    food = sr.Classifier.from_pretrained(toy_run).predict_proba(table)[:, 0].astype(float)
    true = (table["label"] == "food").to_numpy()

    assert shares["food"]["raw"] < shares["food"]["low"] < true.mean() < shares["food"]["high"]
    assert shares["food"]["estimate"] == pytest.approx(
        ppi_mean_pointestimate(1.0 * true[:SAMPLE], food[:SAMPLE], food[SAMPLE:]).item(), abs=1e-5
    )


def test_annotations_a_column_and_small_chunks_give_the_same(table, toy_run, command, tmp_path, monkeypatch):
    expected = sr.count(toy_run, partly(table), by="date")
    table.drop("label").write_csv(tmp_path / "all.csv")
    table.head(SAMPLE).drop("date").reverse().write_csv(tmp_path / "sample.csv", separator=";")
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 170)
    flags = ["--annotations", tmp_path / "sample.csv", "--by", "date", "--json"]
    found = json.loads(command("count", toy_run, tmp_path / "all.csv", *flags)[1])

    assert found["verdict"] == expected["verdict"]
    for ours, theirs in zip(
        [found, *found["by"]["groups"].values()], [expected, *expected["by"]["groups"].values()], strict=True
    ):
        assert ours["shares"]["sport"] == pytest.approx(theirs["shares"]["sport"], abs=1e-4)


def test_with_no_labels_the_shares_are_raw_and_said_to_be(table, toy_run, command, tmp_path):
    table.drop("label").write_csv(tmp_path / "all.csv")
    shares = sr.count(toy_run, tmp_path / "all.csv")["shares"]
    said = sr.Classifier.from_pretrained(toy_run).predict(table)["prediction"]

    assert shares["food"] == pytest.approx(
        {"estimate": (said == "food").mean(), "raw": (said == "food").mean(), "low": None, "high": None}
    )
    assert "may be biased" in command("count", toy_run, tmp_path / "all.csv")[1]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%dT10:00:00Z", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%y", "%m/%d/%Y 09:30"]
)
def test_dates_are_grouped_by_month(table, toy_run, form):
    groups = sr.count(
        toy_run, partly(table).head(360).with_columns(pl.col("date").cast(pl.Datetime).dt.strftime(form)), by="date"
    )["by"]["groups"]

    assert {month: group["rows"] for month, group in groups.items()} == {"2026-01": 124, "2026-02": 112, "2026-03": 124}


def test_dates_that_could_be_read_two_ways_are_refused(table, toy_run):
    with pytest.raises(sr.StillroomError, match="the day or the month"):
        sr.count(toy_run, table.head(12).with_columns(pl.col("date").dt.strftime("%d/%m/%Y")), by="date")


def test_a_group_with_no_labelled_row_is_raw_and_named(table, toy_run, tmp_path):
    weeks = pl.Series([f"week {10 if row > 2000 else 2}" for row in range(ROWS)])
    figures = sr.count(toy_run, partly(table).with_columns(week=weeks), by="week", report=tmp_path / "page.html")
    labelled, bare = figures["by"]["groups"].values()

    assert (labelled["labelled"], bare["labelled"], bare["shares"]["food"]["low"]) == (SAMPLE, 0, None)
    assert '"week 10"' in figures["verdict"][-1]
    assert (tmp_path / "page.html").read_text().count("<img") == 1 + len(tiny.TOPICS)


def test_a_sample_that_is_plainly_not_random_is_named(table, toy_run):
    assert "no random sample" in sr.count(toy_run, partly(table.sort("label")))["verdict"][1]


def test_labels_that_trained_the_model_do_not_narrow_the_interval(several_run):
    own, fresh = (tiny.mixed_table(3000, seed).rename({"labels": "label"}) for seed in (0, 5))
    trained, unseen = (
        sr.count(several_run, partly(each))
        for each in (pl.concat([tiny.mixed_table(1400).rename({"labels": "label"}), own]), fresh)
    )
    widths = [each["shares"]["food"]["high"] - each["shares"]["food"]["low"] for each in (trained, unseen)]

    assert "labels alone" in trained["verdict"][1]
    assert widths[1] < 0.5 * widths[0]
    assert unseen["shares"]["food"]["estimate"] == pytest.approx(fresh["label"].list.contains("food").mean(), abs=0.02)


def test_picked_labels_and_those_of_another_table_are_refused(table, toy_run, tmp_path):
    table.head(50).rename({"label": "picked label"}).write_csv(tmp_path / "picked.csv")
    tiny.table(50, seed=77).write_csv(tmp_path / "other.csv")

    for name, message in (("picked.csv", "no random sample"), ("other.csv", "no sample of it")):
        with pytest.raises(sr.StillroomError, match=message):
            sr.count(toy_run, table.head(200), annotations=tmp_path / name)


def test_the_labels_of_a_repeated_text_are_spread_over_its_months(table, toy_run, tmp_path):
    repeated = (pl.int_range(ROWS) % 5) < 2
    table = table.with_columns(
        pl.when(repeated).then(pl.col(name).first()).otherwise(name) for name in ("text", "label")
    )
    table = table.sort("date")
    for name in "sample.csv", "to_label.csv":
        table.sample(SAMPLE, seed=0).drop("date").write_csv(tmp_path / name)
    found, from_sheet = (
        sr.count(toy_run, table.drop("label"), annotations=tmp_path / name, by="date")
        for name in ("sample.csv", "to_label.csv")
    )

    assert all(75 < group["labelled"] < 125 for group in found["by"]["groups"].values())
    assert "repeats many" in " ".join(from_sheet["verdict"])
    assert "repeats many" not in " ".join(found["verdict"])
