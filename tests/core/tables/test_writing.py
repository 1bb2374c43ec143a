import datetime
import decimal
import errno

import openpyxl
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stillroom.core.errors import StillroomError
from stillroom.core.tables import sheets
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table
from stillroom.core.tables.writing import table_writer, write_label_sheet

SUFFIXES = ["csv", "TSV.gz", "jsonl", "parquet", "xlsx"]
FRAME = pl.DataFrame({"text": ["one", "two"], "candidates": [["é", "b"], []]})
AWKWARD = ["=1+1", "https://example.com", "007", "<r>a & b</r>", "{=A1}", " two\nlines ", "_x0041_"]


def write(target, *frames):
    with table_writer(target) as append:
        for frame in frames:
            append(frame)


def read(path):
    return read_table(path, TableOptions())


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=10, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(st.characters(codec="utf-8") | st.sampled_from(',"\t\r\n')).map("a{}".format), min_size=2))
def test_texts_survive_a_round_trip_in_chunks(tmp_path, suffix, texts):
    frame = pl.DataFrame({"text": texts, "a;b;c": texts})
    write(path := tmp_path / f"out.{suffix}", frame[:1], frame[1:])
    assert read(path).equals(frame)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_kind_of_column_can_be_written(tmp_path, suffix):
    moment = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)
    cells = [moment, moment.time(), moment - moment, b"\xff", [b"a"], {"at": moment}, decimal.Decimal("-1.5"), None]
    frame = pl.DataFrame({f"c{i}": [cell] for i, cell in enumerate([*cells, float("inf"), 2**60, True])})
    frame = frame.with_columns(text=pl.lit("a", pl.Categorical), thing=pl.Series([object()]))
    write(path := tmp_path / f"out.{suffix}", frame)
    assert read(path).shape == frame.shape


def test_parquet_takes_a_column_that_is_null_at_first(tmp_path):
    write(path := tmp_path / "out.parquet", FRAME.with_columns(reason=None), FRAME.with_columns(reason=pl.lit("a")))
    assert read(path)["reason"].to_list() == [None, None, "a", "a"]


def test_standard_output_gets_csv_with_lists_as_json(capsys):
    write(None, FRAME[:1], FRAME[1:])
    assert capsys.readouterr().out == 'text,candidates\none,"[""é"", ""b""]"\ntwo,[]\n'


def test_csv_guards_what_a_spreadsheet_would_run(tmp_path, capsys):
    risky, safe = ["=1+1", "+A1", "-2+3", "@sum", "\tx", "\rx"], ["-5", "-1.5e3", "+1", "-", "a=b"]
    write(path := tmp_path / "out.csv", pl.DataFrame({"=name": risky + safe}))
    assert read(path).to_dict(as_series=False) == {"'=name": ["'" + text for text in risky] + safe}
    assert "7 cells" in capsys.readouterr().err


def test_xlsx_types_text_as_text_and_numbers_as_numbers(tmp_path):
    frame = pl.DataFrame({"text": AWKWARD}).with_columns(p=pl.lit(0.1, pl.Float32), id=2**60)
    write(path := tmp_path / "out.xlsx", frame)
    for text, number, long in openpyxl.load_workbook(path).active.iter_rows(min_row=2):
        assert (text.data_type, text.hyperlink, number.value, long.value) == ("s", None, 0.1, str(2**60))
    assert read(path)["text"].to_list() == AWKWARD


def test_xlsx_refuses_what_it_cannot_hold(tmp_path, monkeypatch):
    with pytest.raises(StillroomError, match="32,767"):
        write(tmp_path / "out.xlsx", pl.DataFrame({"text": ["a" * 32_768]}))
    monkeypatch.setattr(sheets, "MAX_ROWS", 3)
    with pytest.raises(StillroomError, match="3 rows"):
        write(tmp_path / "out.xlsx", FRAME, FRAME)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["out.pdf", "out", "out.xlsx.gz", ""])
def test_a_bad_target_is_refused_before_any_work(tmp_path, name):
    with pytest.raises(StillroomError, match=r"\.csv"), table_writer(tmp_path / name):
        pytest.fail("The work began.")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("failure", "seen"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "Full"), StillroomError)]
)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, suffix, failure, seen):
    def fail_midway():
        with table_writer(path) as append:
            append(FRAME)
            raise failure

    (path := tmp_path / f"out.{suffix}").write_text("old")
    with pytest.raises(seen):
        fail_midway()
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_a_label_sheet_reads_back_empty_or_filled_in(tmp_path):
    labels = [f"kind {i}, or so" for i in range(150)]
    texts = AWKWARD[:-1]
    write_label_sheet(path := tmp_path / "sheet.xlsx", pl.DataFrame({"text": texts}), "label", labels)
    assert read(path).rows() == [(text, None) for text in texts]

    book = openpyxl.load_workbook(path)
    assert book.active.data_validations.dataValidation[0].formula1 == "Labels!$A$1:$A$150"
    assert [cell.value for cell in book["Labels"]["A"]] == labels
    book.active["B2"] = labels[7]
    book.save(path)
    assert read(path).rows() == [(text, labels[7] if text == texts[0] else None) for text in texts]


def test_a_label_sheet_leaves_out_a_text_that_it_would_have_to_cut(tmp_path, capsys):
    write_label_sheet(path := tmp_path / "sheet.xlsx", pl.DataFrame({"text": ["a" * 40_000, "b"]}), "label", ["x", "y"])
    assert read(path)["text"].to_list() == ["b"]
    assert "leaves out 1 row" in capsys.readouterr().err
