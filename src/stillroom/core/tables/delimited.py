"""CSV and its kin, and files with one text a line. Free text defeats sniffers, so the header picks the delimiter."""

import csv
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import polars as pl

from stillroom.core.errors import StillroomError, writing
from stillroom.core.progress import notice, warn
from stillroom.core.tables.grid import LEADING_ROWS, MAX_TITLE_ROWS, Row, familiar, filled, find_header, grid_chunks
from stillroom.core.tables.names import listed
from stillroom.core.tables.options import MAX_CELL_CHARACTERS, TableOptions

DELIMITERS = "\t,;|"
_NO_DELIMITER = "\ud800"  # Half of a surrogate pair, which decoded text never holds.


def delimited_chunks(lines: Iterator[str], options: TableOptions, name: str, size: int) -> Iterator[pl.DataFrame]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    head = _head(lines)
    delimiter = _NO_DELIMITER if options.delimiter == "none" else options.delimiter
    hint = re.fullmatch(r'"?sep=(.)"?[,;\t]*[\r\n]*', head[0], re.IGNORECASE) if head else None
    if hint:
        head[0] = "\n"
        delimiter = delimiter or hint[1]

    leading = list(_leading_rows(head, delimiter, options))
    if not leading:
        return
    start, header = find_header(leading, options, name)
    if not delimiter:
        delimiter, *rivals = _best_splits(head[start - 1 :], None, options)
        if rivals:
            raise StillroomError(
                f"Line {start} of {name} could be split at {delimiter!r} or at {rivals[0]!r}. Choose with --delimiter."
            )
    if options.no_header and len(header) == 1 and not hint:
        start = 1

    padded = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:]) and not options.no_header
    rows = _rows(chain(head[start - 1 :], lines), start, _dialect(delimiter, options, padded), name)
    if header[0].strip() and header[-1].strip():
        yield from grid_chunks(rows, options, name, size)
        return

    # Whether a column with no name exists depends on every row, so the rows wait in a file until all have been seen.
    with tempfile.TemporaryFile("w+", encoding="ascii") as waiting:
        used: set[int] = set()
        with writing(f"a copy of {name} in {tempfile.gettempdir()}"):
            for line, cells in rows:
                used.update(place for place, cell in enumerate(cells[: len(header)]) if cell.strip())
                print(json.dumps([line, cells]), file=waiting)
            waiting.seek(0)
        if not options.no_header and not header[max(used)].strip():
            notice(
                f"{name} has cells in columns with no name, at the right. Some texts may hold {delimiter!r} without"
                " quotes, and spill over into them."
            )
        yield from grid_chunks(map(json.loads, waiting), options, name, size, sorted(used))


def line_chunks(lines: Iterator[str], options: TableOptions, name: str, size: int) -> Iterator[pl.DataFrame]:
    """Read one text a line, unless one of the first lines is plainly a header: spreadsheets save tables as .txt too."""
    head = _head(lines)
    lines = chain(head, lines)
    is_header = False
    for place, (line, cells) in enumerate(islice(_leading_rows(head, None, options), MAX_TITLE_ROWS)):
        known = sum(familiar(cell, options) for cell in cells if not cell.startswith(" "))
        # Below a title it takes more evidence, since any one of several texts may be a short list.
        evident = known > (0 if not place or "\t" in head[line - 1] else 1)
        is_header = (
            len(cells) > 1 and evident and all(len(cell.split()) < 4 for cell in cells) and not options.no_header
        )
        if is_header:
            if known < len(cells) and options.delimiter is None:
                warn(
                    f"Reading {name} as a table with the columns {listed(cells)}. For one text a line, pass"
                    " --no-header."
                )
            break
    if is_header or options.delimiter not in (None, "none"):
        yield from delimited_chunks(lines, options, name, size)
        return

    column = "1" if options.no_header else "text"
    while batch := [line.rstrip("\r\n") or None for line in islice(lines, size)]:
        yield pl.DataFrame({column: batch}, {column: pl.String})


def _head(lines: Iterator[str]) -> list[str]:
    head: list[str] = []
    content = 0
    while content < LEADING_ROWS and (line := next(lines, None)) is not None:
        head.append(line)
        content += bool(head[-1].strip(DELIMITERS + ' "\r\n')) or content > 0
    return head


def _dialect(delimiter: str, options: TableOptions, padded: bool = False) -> dict[str, Any]:
    quoting = (
        {"quoting": csv.QUOTE_NONE, "quotechar": None} if options.quote == "none" else {"quotechar": options.quote}
    )
    return {"delimiter": delimiter, "strict": True, "skipinitialspace": padded, **quoting}


def _best_splits(lines: list[str], given: str | None, options: TableOptions) -> dict[str, tuple[list[str], int]]:
    """Give the delimiters that best split the first row, each with its cells and the lines that they take up."""
    splits = {}
    for delimiter in given or DELIMITERS.replace(options.quote, ""):
        reader = csv.reader(lines, **_dialect(delimiter, options))
        try:
            cells = next(reader)
        except csv.Error:
            continue
        if len(cells) > 1 or given or delimiter == "\t":
            splits[delimiter if len(cells) > 1 or given else _NO_DELIMITER] = cells, reader.line_num
    if not splits:
        # The quoting is broken, which the strict reading will report with its line.
        delimiter = given or max(_NO_DELIMITER + DELIMITERS, key=lines[0].count)
        return {delimiter: (lines[0].rstrip("\r\n").split(delimiter), 1)}

    def merit(delimiter: str) -> tuple[bool, int, bool, int]:
        cells = splits[delimiter][0]
        known = 0 if options.no_header else sum(familiar(cell, options) for cell in cells)
        return len(cells) > 1, known, delimiter == "\t", len(cells)

    best = max(map(merit, splits))
    return {delimiter: split for delimiter, split in splits.items() if merit(delimiter) == best}


def _leading_rows(head: list[str], delimiter: str | None, options: TableOptions) -> Iterator[Row]:
    """Split each row as though it were the header, since a title above the real one has no say in the delimiter."""
    position = 0
    while position < len(head):
        cells, length = next(iter(_best_splits(head[position : position + LEADING_ROWS], delimiter, options).values()))
        if filled(cells):
            yield position + 1, cells
        position += length


def _rows(lines: Iterable[str], start: int, dialect: dict[str, Any], name: str) -> Iterator[Row]:
    reader = csv.reader(lines, **dialect)
    line = start
    warned = False
    try:
        for cells in reader:
            following = start + reader.line_num
            if following > line + 1 and not warned and _swallows_rows(cells, dialect["delimiter"]):
                warned = True
                warn(
                    f"{name}: a quote joins lines {line:,} to {following - 1:,} into one row. "
                    "If they are separate rows and the quote is part of a text, pass --quote none."
                )
            yield line, cells
            line = following
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a cell of more than {MAX_CELL_CHARACTERS:,} characters (the limit), or a quote that never closes,"
        else:
            cause = "a quote that does not close at the end of its cell"
        raise StillroomError(
            f"{name} has {cause} in the row that starts on line {line:,}. If quotes are part of the texts, pass "
            '--quote none. Otherwise correct that row: inside a quoted cell, a quote is written "".'
        ) from error


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether each line of a row would be a whole row by itself, as when two stray quotes happen to pair up."""
    return all(line.count(delimiter) == len(cells) - 1 for line in re.split(r"[\r\n]+", delimiter.join(cells)))
