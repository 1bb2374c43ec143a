"""Files as programs and people really save them."""

import datetime as dt
import io
import json
import sys

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from stillroom.core.errors import StillroomError
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table

ROWS = [{"text": "one", "label": "a"}, {"text": "two", "label": None}]
COLUMNS = {"text": ["one", "two"], "label": ["a", None]}


def workbook(rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [json.dumps(ROWS), "\ufeff\n" + json.dumps(ROWS, indent=2), "[" + ",\n".join(map(json.dumps, ROWS)) + "]"],
)
def test_a_json_array_is_a_table_from_a_file_or_a_pipe(read, monkeypatch, content):
    assert read(content, "table.json") == COLUMNS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert read_table("-", TableOptions()).to_dict(as_series=False) == COLUMNS


def test_a_json_array_of_strings_is_a_column_of_texts(read):
    assert read('["one", "two"]', "table.json") == {"text": ["one", "two"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pd.DataFrame(ROWS).to_json(), 'orient="records"'),
        (json.dumps({"count": 2, "data": ROWS}, indent=2), 'one object, with the keys "?count'),
        (json.dumps({"count": 2, "data": ROWS}), "one object"),
        (json.dumps(COLUMNS), "one object"),
        (json.dumps([ROWS[0], 3]), "not all objects"),
        ('[\n{"text": "one"},\n{"text": }\n]', "Line 3 "),
        ("[]", "is empty"),
    ],
)
def test_other_json_is_named(read, content, message):
    with pytest.raises(StillroomError, match=message):
        read(content, "table.json")


@pytest.mark.parametrize("content", ['{"text": "a"}\n{"text": NaN}\n', '[{"text": "a"}, {"text": NaN}]'])
def test_nan_is_an_empty_text(read, content):
    assert read(content, "table.json") == {"text": ["a", None]}


@pytest.mark.parametrize("place", [3, 301])
def test_a_column_with_no_name_exists_wherever_its_first_cell_is(read, capsys, place):
    lines = ["kind,body,,,"] + [f"a,text {number},,," for number in range(400)]
    lines[place] = "b,first,second,third,fourth"
    table = read("\n".join(lines))
    assert [cells[place - 1] for cells in table.values()] == ["b", "first", "second", "third", "fourth"]
    assert "spill over" in capsys.readouterr().err


@pytest.mark.parametrize("lines_before", [3, 200_000])
def test_one_stray_byte_in_utf8_is_named_by_its_line(read, lines_before):
    content = ("text\n" + "crème brûlée\n" * lines_before).encode() + b"caf\xe9\n" + "thé\n".encode()
    with pytest.raises(StillroomError, match=f"on line {lines_before + 2:,}.*--encoding"):
        read(content)


@pytest.mark.parametrize("text", ["café", "спасибо"])
def test_little_utf8_among_several_stray_bytes_is_refused_too(read, text):
    with pytest.raises(StillroomError, match="on line 3"):
        read(f"text\n{text}\n".encode() + b"\x93a\x94 \x93b\x94\n")


@pytest.mark.parametrize("text", ["„Gruß“ für Jürgen", "«CAFÉ»", "«\xa0été\xa0»"])
def test_windows_text_in_which_some_bytes_happen_to_be_utf8_is_still_read(read, text):
    assert read(f"text\n{text}\n".encode("cp1252")) == {"text": [text]}


@pytest.mark.parametrize(
    ("value", "code", "seen"),
    [
        (dt.time(9, 30), "hh:mm", "09:30"),
        (dt.time(21, 30, 5), "h:mm:ss AM/PM", "21:30:05"),
        (dt.timedelta(hours=36), "[h]:mm", "36:00"),
        (dt.timedelta(hours=36), "[h]:mm:ss", "36:00:00"),
        (dt.date(2024, 1, 2), "mm-dd-yy", "2024-01-02"),
        (dt.date(2024, 1, 2), "[$-407]d\\.\\ mmmm\\ yyyy;@", "2024-01-02"),
        (dt.datetime(2024, 1, 2), "yyyy-mm-dd hh:mm", "2024-01-02 00:00:00"),
        (1.5, "h:mm", "12:00"),
        (-0.1, "[h]:mm", "-02:24"),
        (83.4 / 86_400, "mm:ss.0", "00:01:23.400"),
        (0.25, "0.0_h", "0.25"),
        (501, "00000", "00501"),
        (5011234, "00000\\-0000", "00501-1234"),
        (1234567, "00000", "1234567"),
        (0.5, '0.0 "hours"', "0.5"),
        (0.25, "0%", "0.25"),
    ],
)
def test_a_workbooks_cell_is_what_its_user_sees(read, value, code, seen):
    def formatted(sheet):
        sheet["D3"].number_format = code

    content = workbook([[], [None, None, "text", "kept"], [None, None, "one", value]], formatted)
    assert read(content, "table.xlsx") == {"text": ["one"], "kept": [seen]}


def test_every_row_of_a_merged_range_has_its_value(read, capsys):
    def merged(sheet):
        sheet.merge_cells("A1:B1")
        sheet.merge_cells("B3:B5")

    rows = [["Survey"], ["text", "label"], ["one", "a"], ["two"], ["three"], ["four"]]
    assert read(workbook(rows, merged), "table.xlsx")["label"] == ["a", "a", "a", None]
    assert "2 cells took the value" in capsys.readouterr().err


def by_xlsxwriter(rows):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    return file.getvalue()


@pytest.mark.parametrize("write", [workbook, by_xlsxwriter])
def test_formulas_that_were_never_calculated_are_named(read, capsys, write):
    with pytest.raises(StillroomError, match="2 formulas with no saved result, the first in B2"):
        read(write([["id", "text"], [1, '=A2&" one"'], [2, '=A3&" two"']]), "table.xlsx")

    assert read(write([["text", "twice"], ["one", "=A2&A2"]]), "table.xlsx") == {"text": ["one"], "twice": [None]}
    assert "read as empty" in capsys.readouterr().err


def test_saved_results_of_formulas_are_read_even_where_they_are_zero_or_empty(read):
    def written(texts):
        with xlsxwriter.Workbook(file := io.BytesIO()) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["text", "label"])
            for row, text in enumerate(texts, start=1):
                sheet.write_formula(row, 0, "=C1", None, text)
                sheet.write_formula(row, 1, "=MOD(ROW(),2)", None, row % 2)
        return file.getvalue()

    assert read(written(["one", "two"]), "table.xlsx") == {"text": ["one", "two"], "label": ["1", "0"]}
    with pytest.raises(StillroomError, match="no saved result, the first in A2"):
        read(written(["", ""]), "table.xlsx")
