import gzip
import io
import json
import subprocess
import sys

import openpyxl
import pandas as pd
import polars as pl
import pytest

from stillroom.core.errors import StillroomError
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_chunks, read_table

FRAME = pl.DataFrame({"text": ["one", "two", "three"], "label": ["007", "NA", None]})
DEFAULTS = TableOptions()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
    book.save(file := io.BytesIO())
    return file.getvalue()


def encoded(suffix):
    if suffix == "xlsx":
        return workbook(data=[FRAME.columns, *FRAME.rows()])
    getattr(FRAME, f"write_{suffix}")(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet", "xlsx"])
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("piped", [False, True])
def test_every_format_comes_in_chunks_from_a_file_or_a_pipe(saved, monkeypatch, suffix, zipped, piped):
    content = gzip.compress(encoded(suffix)) if zipped else encoded(suffix)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    source = "-" if piped else saved(content, f"table[1].{suffix}" + ".gz" * zipped)

    chunks = list(read_chunks(source, DEFAULTS, rows=2))
    assert [chunk.height for chunk in chunks] == [2, 1]
    assert pl.concat(chunks).equals(FRAME)


def test_the_first_chunk_of_a_pipe_comes_before_the_rest_is_read(monkeypatch):
    pipe = io.BytesIO(b"text\n" + b"some words\n" * 500_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    next(read_chunks("-", DEFAULTS))
    assert pipe.tell() < 2_000_000


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_arrow])
def test_frames_keep_their_types(convert):
    frame = FRAME.with_columns(stars=pl.Series([1, 2, 3]), score=pl.Series([0.5, None, 1]))
    table = read_table(convert(frame), DEFAULTS)
    assert (table.schema, table.rows()) == (frame.schema, frame.rows())


def test_a_pandas_column_of_mixed_objects_becomes_text():
    assert read_table(pd.DataFrame({0: ["a", 5, None]}), DEFAULTS)["0"].to_list() == ["a", "5", None]


def test_json_lines_keep_values_and_late_keys(saved):
    records = [
        {"text": "a", "id": 2**60 + 1, "score": 1, "tags": [], "meta": None, "late": None},
        {"text": "b", "id": 2, "score": 0.5, "tags": [{"k": 1.5}, {"k": 2}], "meta": {"by": ["x"]}, "late": True},
    ]
    path = saved("\n\n".join(json.dumps({k: v for k, v in r.items() if v is not None}) for r in records), "a.jsonl")
    table = pl.concat(read_chunks(path, DEFAULTS, rows=1))
    assert table.to_dicts() == records


def test_json_values_of_several_types_become_text(read):
    assert read('{"a": 1}\n{"a": "007"}\n{"a": [true]}\n', "a.jsonl") == {"a": ["1", "007", "[true]"]}


def test_half_an_emoji_in_json_is_replaced(read):
    assert read(r'{"text": "\ud83d\ude00 \ud83d"}', "a.jsonl") == {"text": ["😀 \ufffd"]}


@pytest.mark.parametrize("line", ['{"text": ', "[1]"])
def test_a_bad_json_line_is_refused_by_its_number(read, line):
    with pytest.raises(StillroomError, match="Line 2"):
        read('{"text": "a"}\n' + line, "a.jsonl")


def test_a_sheet_is_read_as_text_below_its_title(read):
    rows = [[], [None, "Tickets"], [], [None, "text", "label"], [None, "007", 1.0], [], [None, "NULL", 1.25e-11]]
    assert read(workbook(data=rows, hidden=[["x"]]), "a.xlsx") == {"text": ["007", "NULL"], "label": ["1", "1.25e-11"]}


def test_a_sheet_keeps_an_unnamed_column_that_starts_far_down(read):
    rows = [["text", "label"], *[["a", "b"]] * 300, ["c", "d", "note"]]
    assert read(workbook(data=rows), "a.xlsx")["column_3"][-1] == "note"


def test_one_of_several_sheets_must_be_chosen(read):
    content = workbook(Train=[["text"], ["a"]], Test=[["text"], ["b"]])
    for flags in ({}, {"sheet": "other"}):
        with pytest.raises(StillroomError, match=r"Train, Test.*--sheet"):
            read(content, "a.xlsx", **flags)
    assert read(content, "a.xlsx", sheet="test") == {"text": ["b"]}


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "xlsx"])
def test_a_file_cut_short_is_called_damaged(read, suffix):
    content = gzip.compress(encoded("csv")) if suffix == "csv.gz" else encoded(suffix)
    with pytest.raises(StillroomError, match="damaged"):
        read(content[:-30], f"a.{suffix}")


@pytest.mark.parametrize(
    ("content", "name"), [("", "a.parquet"), ("text,label\n", "a.csv"), ("\n", "a.jsonl"), ("\n", "a.csv")]
)
def test_an_empty_table_is_refused(read, content, name):
    with pytest.raises(StillroomError, match="no rows"):
        read(content, name)


def test_what_is_not_a_table_is_named(tmp_path):
    for source, cause in [(tmp_path, "is a folder"), (tmp_path / "a.csv", "does not exist"), (["a"], "is a list")]:
        with pytest.raises(StillroomError, match=cause):
            read_table(source, DEFAULTS)


@pytest.mark.parametrize("flags", [{"delimiter": ",,"}, {"delimiter": '"'}, {"quote": ""}, {"encoding": "rot13"}])
def test_a_bad_option_names_its_flag(flags):
    with pytest.raises(StillroomError, match=f"--{next(iter(flags))}"):
        TableOptions(**flags)


def test_options_accept_what_people_type():
    assert TableOptions(text_column="a", delimiter="tab") == TableOptions(text_column=["a"], delimiter="\\t")


def test_options_and_labels_load_without_polars():
    code = "import sys, stillroom.core.tables.options, stillroom.core.labels; sys.exit('polars' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
