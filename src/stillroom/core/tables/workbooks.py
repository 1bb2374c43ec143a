"""Reading one sheet of a workbook. It is loaded whole, and every cell is read as the text that its user sees."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile, is_zipfile

import fastexcel
import polars as pl
from xlsxwriter.utility import xl_rowcol_to_cell

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tables.columns import is_id
from stillroom.core.tables.grid import LEADING_ROWS, Row, familiar, filled, find_header, grid_chunks
from stillroom.core.tables.names import TEXT_NAMES, is_usual, listed, name_key
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.sheet_markup import Markup, Place, read_markup
from stillroom.core.tables.streams import damaged

Columns = dict[int, pl.Series]  # By their place in the sheet, from 0.


def workbook_chunks(path: Path, options: TableOptions, name: str, size: int) -> Iterator[pl.DataFrame]:
    try:
        book = fastexcel.read_excel(path.read_bytes())
        if (sheet := _chosen_sheet(book, options.sheet, name)) is None:
            return
        columns = _columns(book, sheet)
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        raise damaged(name, "readable XLSX", error) from error

    markup = _markup(path, sheet.name, name)
    dates = {place: (_cell(columns, place) or "").removesuffix(" 00:00:00") for place in markup.dates}
    _put(columns, markup.shown | dates | dict.fromkeys(markup.uncalculated))
    leading = list(islice((row for row in _rows(columns) if filled(row[1])), LEADING_ROWS))
    start = find_header(leading, options, name)[0] if leading else 1
    _report_uncalculated(columns, markup, start, options, name)
    _fill_merged(columns, markup, start - options.no_header, name)

    # A column of notes with no heading may start far down, and must not be taken for padding.
    sizes = (column.slice(start - 1).str.strip_chars().str.len_bytes().sum() for column in columns.values())
    used = [place for place, size in enumerate(sizes) if size]
    if leading:
        yield from grid_chunks(islice(_rows(columns), start - 1, None), options, name, size, used)


def _markup(path: Path, title: str, name: str) -> Markup:
    """fastexcel also reads the older and the OpenDocument formats, whose values are taken as it gives them."""
    if not is_zipfile(path):
        return Markup()
    try:
        with ZipFile(path) as archive:
            return read_markup(path, title) if "_rels/.rels" in archive.namelist() else Markup()
    except (BadZipFile, ParseError, LookupError, ValueError, StopIteration):
        warn(f"The formats of {name} cannot be read, so its times, leading zeros and merged cells may be read wrongly.")
        return Markup()


def _chosen_sheet(book: fastexcel.ExcelReader, wanted: str | None, name: str) -> fastexcel.ExcelSheet | None:
    def load(title: str) -> fastexcel.ExcelSheet:
        return book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")

    titles = book.sheet_names
    if wanted is not None:
        choices = {str(i): title for i, title in enumerate(titles, start=1)} | {name_key(t): t for t in titles}
        if (key := name_key(str(wanted))) not in choices:
            raise StillroomError(
                f'{name} has no sheet "{wanted}". Its sheets are {listed(titles)}. Choose one with --sheet.'
            )
        return load(choices[key])

    sheets = [sheet for sheet in map(load, titles) if sheet.visible == "visible" and sheet.height and sheet.width]
    if len(sheets) > 1:
        raise StillroomError(
            f"{name} has several sheets with data: {listed(sheet.name for sheet in sheets)}. Choose one with --sheet."
        )
    return sheets[0] if sheets else None


def _columns(book: fastexcel.ExcelReader, sheet: fastexcel.ExcelSheet) -> Columns:
    """fastexcel rounds a number to nine decimals when it reads it as text, so put back what that lost."""
    texts = sheet.to_polars()
    numbers = book.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = {}
    for about, text, number in zip(sheet.selected_columns, texts, numbers, strict=True):
        rounded = ((text.cast(pl.Float64, strict=False) != number) & number.is_finite()).arg_true()
        exact = [f"{value:.15g}" for value in number.gather(rounded)]
        columns[about.absolute_index] = text.scatter(rounded, exact) if exact else text
    return columns


def _rows(columns: Columns) -> Iterator[Row]:
    rows = pl.DataFrame(list(columns.values())).iter_rows()
    return ((number, [cell or "" for cell in row]) for number, row in enumerate(rows, start=1))


def _cell(columns: Columns, place: Place) -> str | None:
    row, column = place
    return columns[column][row] if column in columns and row < len(columns[column]) else None


def _put(columns: Columns, cells: dict[Place, str | None]) -> None:
    by_column = defaultdict[int, dict[int, str | None]](dict)
    for (row, column), cell in sorted(cells.items()):
        if column in columns and row < len(columns[column]):
            by_column[column][row] = cell
    for column, changed in by_column.items():
        columns[column] = columns[column].scatter(list(changed), pl.Series(list(changed.values()), dtype=pl.String))


def _fill_merged(columns: Columns, markup: Markup, first_row: int, name: str) -> None:
    """Give every row of a merged range its value. A merged title or heading stays as it is."""
    cells = {
        (row, column): _cell(columns, (top, column))
        for (top, column), last in markup.merged
        if top >= first_row
        for row in range(top + 1, min(last + 1, len(columns.get(column, ()))))
    }
    if cells:
        _put(columns, cells)
        notice(f"{name} has merged cells, so {counted(len(cells), 'cell')} took the value of the one above.")


def _report_uncalculated(columns: Columns, markup: Markup, start: int, options: TableOptions, name: str) -> None:
    """It is an error where such formulas are all that a column of texts or labels holds."""
    missing = markup.uncalculated
    for column in {column for _, column in missing + markup.blank}:
        heading = _cell(columns, (start - 1, column)) or ""
        is_empty = column not in columns or not columns[column].slice(start).str.len_bytes().sum()
        is_needed = is_usual(heading, TEXT_NAMES) or len(columns) < 2
        if is_empty and (is_needed or (missing and familiar(heading, options) and not is_id(heading))):
            raise StillroomError(
                _uncalculated(sorted(place for place in {*missing, *markup.blank} if place[1] == column), name)
            )
    if missing:
        warn(f"{_uncalculated(missing, name)} They are read as empty.")


def _uncalculated(places: list[Place], name: str) -> str:
    return (
        f"{name} has {counted(len(places), 'formula')} with no saved result, the first in"
        f" {xl_rowcol_to_cell(*places[0])}. Open it in a spreadsheet and save it, which calculates them."
    )
