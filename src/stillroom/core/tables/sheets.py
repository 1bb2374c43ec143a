"""Writing XLSX, a row at a time. Text is always typed as text, so no cell becomes a formula, a link or a number."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from stillroom.core.errors import StillroomError
from stillroom.core.files import scratch_folder
from stillroom.core.progress import counted, warn
from stillroom.core.tables.cells import as_text

MAX_ROWS = 1_048_575
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767

_REMEDY = "Write .csv, .jsonl or .parquet instead."


@contextmanager
def sheet_writer(path: Path, name: str) -> Iterator[Callable[[pl.DataFrame], None]]:
    with _workbook(path) as book:
        sheet = book.add_worksheet()
        done = 0

        def write(frame: pl.DataFrame) -> None:
            nonlocal done
            _check_size(done + frame.height, frame.width, name)
            if not done:
                _write_header(book, sheet, frame.columns)
            for cells in zip(*map(_sheet_values, frame), strict=True):
                done += 1
                for position, cell in enumerate(cells):
                    if isinstance(cell, str) and not _fits(cell):
                        raise StillroomError(
                            f'Cannot write {name}: row {done:,} of "{frame.columns[position]}" is longer than the '
                            f"{MAX_CHARACTERS:,} characters that an XLSX cell holds. {_REMEDY}"
                        )
                    _write_cell(sheet, done, position, cell)

        yield write


def fill_label_sheet(
    path: Path, name: str, frame: pl.DataFrame, label_column: str, labels: Sequence[str], several: bool
) -> None:
    frame = frame.drop(label_column, strict=False)
    rows = [row for row in zip(*map(as_text, frame), strict=True) if all(_fits(cell or "") for cell in row)]
    if len(rows) < frame.height:
        warn(f"{name} leaves out {counted(frame.height - len(rows), 'row')} with more text than an XLSX cell holds.")
    _check_size(len(rows), frame.width + 1, name)

    with _workbook(path) as book:
        sheet, choices = book.add_worksheet("To label"), book.add_worksheet("Labels")
        text = book.add_format({"num_format": "@", "valign": "top"})
        # Not the "@" format: Excel shows a long text in it as ####.
        wrapped = book.add_format({"text_wrap": True, "valign": "top"})

        for position in range(frame.width):
            longest = max((len(row[position] or "") for row in rows), default=0)
            sheet.set_column(position, position, min(max(longest + 2, 14), 90), wrapped)
        sheet.set_column(frame.width, frame.width, 28, text)
        _write_header(book, sheet, [*frame.columns, label_column])
        for number, row in enumerate(rows, start=1):
            for position, cell in enumerate(row):
                _write_cell(sheet, number, position, cell, wrapped)
            sheet.write_blank(number, frame.width, None, text)

        # A list typed into the rule itself is split at commas and capped at 255 characters.
        for number, label in enumerate(labels):
            _write_cell(choices, number, 0, label, text)
        rule: dict[str, Any] = {"validate": "list", "source": f"=Labels!$A$1:$A${len(labels)}"}
        if several:  # The list only suggests, since a cell may hold more than one of its entries.
            hint = "Put ; between the labels. If no label holds, write none. A blank row counts as skipped."
            rule |= {"show_error": False, "input_message": hint}
        choices.hide()
        sheet.data_validation(1, frame.width, max(len(rows), 1), frame.width, rule)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    with scratch_folder(path) as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        try:
            yield book
            book.close()
        except FileCreateError as error:
            raise error.args[0] from None
        finally:
            for sheet in book.worksheets():
                with suppress(OSError):
                    sheet.row_data_fh.close()


def _check_size(rows: int, columns: int, name: str) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise StillroomError(
            f"Cannot write {name}: an XLSX sheet holds {MAX_ROWS:,} rows of {MAX_COLUMNS:,} columns, "
            f"and this table has more. {_REMEDY}"
        )


def _fits(text: str) -> bool:
    """Excel counts UTF-16 units, so an emoji is two characters."""
    return 2 * len(text) <= MAX_CHARACTERS or len(text.encode("utf-16-le")) <= 2 * MAX_CHARACTERS


def _sheet_values(column: pl.Series) -> list[Any]:
    if column.dtype.is_float():
        # By way of text, or a float32 0.1 would show as 0.100000001.
        numbers = column.fill_nan(None).cast(pl.String).cast(pl.Float64)
        return [cell if cell is None or math.isfinite(cell) else str(cell) for cell in numbers]
    if column.dtype.is_integer():
        # A spreadsheet keeps 15 digits, which would change a long id.
        return [cell if cell is None or abs(cell) < 10**15 else str(cell) for cell in column]
    return (column if column.dtype == pl.Boolean else as_text(column)).to_list()


def _write_header(book: Any, sheet: Any, names: Sequence[str]) -> None:
    bold = book.add_format({"bold": True})
    for position, name in enumerate(names):
        _write_cell(sheet, 0, position, name, bold)
    sheet.freeze_panes(1, 0)


def _write_cell(sheet: Any, row: int, column: int, cell: Any, style: Any = None) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif isinstance(cell, int | float):
        sheet.write_number(row, column, cell)
    elif cell and cell.startswith("<r>") and cell.endswith("</r>"):
        # XlsxWriter would take this for its own markup and copy it into the file unescaped.
        sheet.write_rich_string(row, column, cell[:1], cell[1:2], cell[2:], *([style] if style else []))
    elif cell:
        sheet.write_string(row, column, cell, style)
