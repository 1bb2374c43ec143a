import json
from pathlib import Path

import polars as pl
import pyarrow.dataset
import pytest
import tiny
from polars.testing import assert_frame_equal

import stillroom as sr
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table
from stillroom.inference import streaming
from stillroom.inference.classifier import Engine

TABLE = tiny.table(240, seed=4).with_row_index("id")


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streaming, "CHUNK_ROWS", 15)
    for number, part in enumerate(TABLE.iter_slices(20)):
        part.write_parquet(f"table/part-{number}.parquet", mkdir=True)
    TABLE.clear().write_parquet("table/part-12.parquet")
    for name in "_SUCCESS", ".part-0.parquet.crc", "README.md":
        Path("table", name).write_text("notes")


def test_a_folder_is_its_files_in_their_natural_order():
    TABLE[:20].select(pl.col("label"), "text", pl.col("id").cast(pl.Int8)).write_parquet("table/part-13.parquet")
    assert read_table("table", TableOptions()).rows() == pl.concat([TABLE, TABLE[:20]]).rows()


def test_linked_folders_are_read_once():
    Path("days").mkdir()
    Path("days/day=1").symlink_to("../table")
    Path("table/again").symlink_to("../days")

    assert read_table("days", TableOptions()).equals(TABLE.with_columns(day=pl.lit("1")))


@pytest.mark.parametrize("values", [(2**60 + 1, 0.5), ({"a": 1}, {"b": "x"})])
def test_a_value_that_the_common_type_would_change_is_refused(values):
    for name, value in zip("ab", values, strict=True):
        pl.DataFrame({"id": [value]}).write_parquet(f"mixed/{name}.parquet", mkdir=True)
    with pytest.raises(sr.StillroomError, match="Write them alike"):
        read_table("mixed", TableOptions())


def test_a_table_with_a_log_of_deletions_is_refused():
    Path("table/_delta_log").mkdir()
    with pytest.raises(sr.StillroomError, match="Delta"):
        read_table("table", TableOptions())


def test_a_resumed_run_reads_the_column_that_it_began_with(command, toy_run):
    pl.DataFrame({"one": ["fog"], "two": ["the soup was rice"]}).write_parquet("odd/a.parquet", mkdir=True)
    pl.DataFrame({"one": ["the fog was hail"], "two": ["soup rice"]}).write_parquet("odd/b.parquet")
    command("predict", toy_run, "odd", "--out", "scored")
    Path("scored/b.parquet").unlink()
    command("predict", toy_run, "odd", "--out", "scored")

    assert pl.read_parquet("scored")["prediction"].to_list() == ["food", "food"]


def test_partitions_in_folder_names_are_columns_and_stay_partitions(command, toy_run):
    shops = TABLE.with_columns(shop=pl.Series(["a b/c", None, "007"] * 80))
    pyarrow.dataset.write_dataset(
        shops.to_arrow(), "shops", format="parquet", partitioning=["shop"], partitioning_flavor="hive"
    )
    assert read_table("shops", TableOptions()).sort("id").equals(shops)

    assert command("predict", toy_run, "shops", "--out", "scored")[0] == 0
    for read in (
        pl.read_parquet("scored"),
        pl.DataFrame(pyarrow.dataset.dataset("scored", partitioning="hive").to_table()),
    ):
        assert read.sort("id").select(shops.columns).equals(shops)
        assert read["prediction"].null_count() == 0


def test_a_stopped_run_keeps_its_finished_files_and_goes_on(command, toy_run, monkeypatch):
    score, scored = Engine.score, []

    def tiring(self, texts):
        scored.extend(texts)
        if len(scored) == 80:
            scored.clear()
            monkeypatch.setattr(Engine, "score", score)
            raise KeyboardInterrupt
        return score(self, texts)

    monkeypatch.setattr(Engine, "score", tiring)
    assert command("predict", toy_run, "table", "--out", "scored")[0] == 130
    assert len(list(Path("scored").glob("*.parquet"))) == 3

    _, printed, notices = command("predict", toy_run, "table", "--out", "scored", "--json")
    assert (json.loads(printed)["rows"], "already has 3 of its 12 files" in notices) == (180, True)
    expected = TABLE.hstack(sr.Classifier.from_pretrained(toy_run).predict(TABLE))
    assert_frame_equal(read_table("scored", TableOptions()), expected, abs_tol=1e-4)
    assert command("predict", toy_run, "table", "--out", "scored")[0] == 0


def test_results_of_other_settings_or_rows_are_never_mixed_in(command, toy_run):
    command("predict", toy_run, "table", "--out", "scored")
    refusals = [command("predict", toy_run, "table", "--out", "scored", "--probabilities")]
    TABLE[:5].write_parquet("table/part-0.parquet")
    refusals.append(command("predict", toy_run, "table", "--out", "scored"))

    assert [(status, "Give --out a new folder" in message) for status, _, message in refusals] == [(2, True)] * 2


@pytest.mark.parametrize(
    ("stranger", "out", "cause"),
    [
        (TABLE.drop("text"), "scored", "only one has text"),
        (TABLE.with_columns(pl.concat_list("text"), id=pl.struct("id")), "scored", "disagree on a type"),
        (TABLE.with_columns(pl.col("id").cast(pl.Date)), "scored", "disagree on a type"),
        (b"half a file", "scored", "part-99.parquet is damaged"),
        (TABLE, "table/scored.parquet", "inside table"),
    ],
)
def test_a_bad_folder_is_refused_before_any_work(command, toy_run, stranger, out, cause):
    path = Path("table/part-99.parquet")
    path.write_bytes(stranger) if isinstance(stranger, bytes) else stranger.write_parquet(path)
    status, _, message = command("predict", toy_run, "table", "--out", out)

    assert (status, cause in message, Path(out).exists()) == (2, True, False), message
