"""What a run folder remembers: the ledger of its labelling loop, and the rows that its model has seen."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
import tiny

import stillroom as sr
from stillroom.data.record import RECORD, RoleRecord
from stillroom.distillation.rows import read_rows
from stillroom.distillation.run_folder import DistillationFolder, inherited_ledger
from stillroom.distillation.settings import DistillSettings
from stillroom.inference.folder import Manifest

TABLE = tiny.table(tiny.TOY_ROWS)
TEXTS = TABLE["text"].to_list()
RELEASED = Path(__file__).parents[1] / "promises" / "stored" / "classifier-1"


def test_each_round_of_labels_is_a_later_look_and_a_repeated_round_is_not(encoder, tmp_path):
    settings = {"teacher": "labels", "student": encoder, "training": {"epochs": 1}}
    looks = []
    for labels in (250, 250, 400):
        sr.distill(tiny.table(400, labelled=labels), tmp_path, **settings)
        looks.append(json.loads((tmp_path / "metrics.json").read_text())["look"])

    assert [look["number"] for look in looks] == [1, 1, 2]
    assert [look["tested_at"] for look in looks] == pytest.approx([1 - 0.7 * risk for risk in (0.06, 0.06, 0.02)])
    assert [look.risk for look in Manifest.load(tmp_path / "model").ledger.looks] == pytest.approx([0.06, 0.02])
    assert "look 2" in (tmp_path / "report.html").read_text()


def test_a_sheet_brings_the_ledger_of_its_run_to_another_folder(toy_run, tmp_path):

    rows = read_rows(TABLE, DistillSettings())
    with_sheet = DistillationFolder(tmp_path / "new", [toy_run / "to_label.xlsx"]).begin(rows, 0)

    assert with_sheet == Manifest.load(toy_run / "model").ledger
    assert len(with_sheet.looks) == 1
    assert DistillationFolder(tmp_path / "new", []).begin(rows, 0).looks == ()


def test_another_table_starts_a_loop_of_its_own_and_a_grown_one_does_not(toy_run):
    other = [f"{text} again" for text in TEXTS]

    assert len(inherited_ledger([toy_run, toy_run], TEXTS + other).looks) == 1
    assert inherited_ledger([toy_run], other).looks == ()


def test_further_texts_do_not_make_the_same_table_look_like_another():
    further = [f"further {number}" for number in range(4000)]
    record = RoleRecord.of({"training": TEXTS[:300], "audit": TEXTS[300:400], "further": further})

    assert record.share_among(TEXTS) == 1
    assert record.seen([further[0], "new"]).tolist() == [True, False]


def test_a_filled_in_sheet_may_be_named_from_the_home_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(RELEASED.with_name("to_label.xlsx"), tmp_path)
    DistillationFolder(tmp_path, [Path("~/to_label.xlsx")]).begin(read_rows(TABLE, DistillSettings()), 0)

    assert "has been worked on" not in caplog.text


def test_a_run_of_format_1_counts_as_the_first_look(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "model")

    assert inherited_ledger([tmp_path], TEXTS).number("labels") == 2


def test_a_damaged_manifest_does_not_stop_the_rerun_that_mends_it(toy_run, tmp_path, caplog):
    run = shutil.copytree(toy_run, tmp_path / "run")
    (run / "model/stillroom.json").write_text("{")

    assert inherited_ledger([run], TEXTS).looks == ()
    assert "does not allow for" in caplog.text


@pytest.mark.parametrize("place", [".", "model"])
def test_evaluate_leaves_out_the_rows_that_the_model_has_seen(command, toy_run, tmp_path, place):
    TABLE.with_columns(pl.col("text").str.to_uppercase()).write_csv(tmp_path / "same.csv")
    rows = json.loads((toy_run / "metrics.json").read_text())["rows"]
    figures = json.loads(command("evaluate", toy_run / place, tmp_path / "same.csv", "--json")[1])
    copies = len(TABLE) - rows["distinct"]

    assert figures["rows"] + figures["seen"]["rows"] == len(TABLE)
    assert rows["certifying"] <= figures["rows"] <= rows["certifying"] + copies
    assert f"leave out {figures['seen']['rows']} rows" in command("evaluate", toy_run, tmp_path / "same.csv")[1]


def test_evaluate_on_seen_rows_alone_says_first_that_they_flatter(command, toy_run, tmp_path):

    record = RoleRecord(pl.read_parquet(toy_run / RECORD))
    TABLE.filter(record.seen(TEXTS)).head(50).write_csv(tmp_path / "seen.csv")

    assert command("evaluate", toy_run, tmp_path / "seen.csv")[1].startswith("The model was trained or tuned on all 50")


def test_a_record_that_is_damaged_or_another_models_is_not_used(command, toy_run, tmp_path):
    TABLE.write_csv(table := tmp_path / "same.csv")
    shutil.copytree(RELEASED, tmp_path / "model")
    shutil.copy(toy_run / RECORD, tmp_path)
    assert "seen" not in json.loads(command("evaluate", tmp_path, table, "--json")[1])

    (tmp_path / RECORD).write_bytes(b"PAR1")
    status, _, notices = command("evaluate", tmp_path, table)
    assert (status, "roles.parquet is damaged" in notices) == (0, True)
