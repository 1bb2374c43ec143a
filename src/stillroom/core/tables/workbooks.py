"""Reading one sheet of a workbook. It is loaded whole, and every cell is read as text."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import fastexcel
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.tables.grid import LEADING_ROWS, Row, filled, find_header, grid_chunks
from stillroom.core.tables.names import listed, name_key
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.streams import damaged


def workbook_chunks(path: Path, options: TableOptions, name: str, size: int) -> Iterator[pl.DataFrame]:
    try:
        cells = _chosen_sheet(fastexcel.read_excel(path.read_bytes()), options.sheet, name)
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        raise damaged(name, "readable XLSX", error) from error

    def rows() -> Iterator[Row]:
        return ((number, [cell or "" for cell in row]) for number, row in enumerate(cells.iter_rows(), start=1))

    if leading := list(islice((row for row in rows() if filled(row[1])), LEADING_ROWS)):
        start, _ = find_header(leading, options, name)
        # A column of notes with no heading may start far down, and must not be taken for padding.
        body = cells.slice(start - 1)
        used = [i for i, column in enumerate(body) if column.str.strip_chars().str.len_bytes().sum()]
        yield from grid_chunks(islice(rows(), start - 1, None), options, name, size, used)


def _chosen_sheet(book: fastexcel.ExcelReader, wanted: str | None, name: str) -> pl.DataFrame:
    def load(title: str) -> fastexcel.ExcelSheet:
        return book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")

    titles = book.sheet_names
    if wanted is not None:
        choices = {str(i): title for i, title in enumerate(titles, start=1)} | {name_key(t): t for t in titles}
        if (key := name_key(str(wanted))) not in choices:
            raise StillroomError(
                f'{name} has no sheet "{wanted}". Its sheets are {listed(titles)}. Choose one with --sheet.'
            )
        return _cells(book, load(choices[key]))

    sheets = [sheet for sheet in map(load, titles) if sheet.visible == "visible" and sheet.height and sheet.width]
    if len(sheets) > 1:
        raise StillroomError(
            f"{name} has several sheets with data: {listed(sheet.name for sheet in sheets)}. Choose one with --sheet."
        )
    return _cells(book, sheets[0]) if sheets else pl.DataFrame()


def _cells(book: fastexcel.ExcelReader, sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """fastexcel rounds a number to nine decimals when it reads it as text, so put back what that lost."""
    texts = sheet.to_polars()
    numbers = book.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        rounded = ((text.cast(pl.Float64, strict=False) != number) & number.is_finite()).arg_true()
        exact = [f"{value:.15g}" for value in number.gather(rounded)]
        columns.append(text.scatter(rounded, exact) if exact else text)
    return pl.DataFrame(columns)
