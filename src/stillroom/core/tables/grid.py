"""From rows of cells, as a delimited file or a sheet holds them, to frames with named columns."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tables.names import TEXT_NAMES, distinct_names, is_usual, listed, name_key, name_words
from stillroom.core.tables.options import TableOptions

Row = tuple[int, list[str]]  # The line number, and the cells.

LEADING_ROWS = 200
MAX_TITLE_ROWS = 10


def filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def familiar(cell: str, options: TableOptions) -> bool:
    """Whether a cell is a usual name for a column, or one that a flag gives."""
    return is_usual(cell) or _flagged(cell, options)


def find_header(leading: Sequence[Row], options: TableOptions, name: str) -> Row:
    """Pick the header from the first rows that are not empty, passing over a title."""
    first = filled(leading[0][1])
    if options.no_header or any(_flagged(cell, options) for cell in first):
        return leading[0]
    if len(first) == 1 and is_usual(first[0], TEXT_NAMES):
        return leading[0]

    for position, (line, cells) in enumerate(leading[1:MAX_TITLE_ROWS], start=1):
        names = filled(cells)
        above = [filled(row) for _, row in leading[:position]]
        below = [filled(row) for _, row in leading[position + 1 :]]
        if len(first) > 1 and any(map(is_usual, first)) and len(names) <= len(first):
            break
        if not all(_could_be_name(cell) or _flagged(cell, options) for cell in names):
            continue

        wider = len(names) > max(map(len, above))
        known = sum(familiar(cell, options) for cell in names)
        alone = len(names) == 1 == max(map(len, above + below)) and line > leading[position - 1][0] + 1
        if known > 1 or (known and (wider or alone)):
            notice(f"{name}: the header is on line {line}, so what is above it was skipped.")
            return line, cells

        # A comma in prose has a space after it; one in a header seldom has.
        tabular = 2 * sum(len(row) > 1 for row in below) > len(below)
        if wider and tabular and len(first) == 1 and not any(cell.startswith(" ") for cell in names):
            raise StillroomError(
                f"{name} may have a title above its header: line {leading[0][0]} has one cell ({listed(first)}) and "
                f"line {line} has {len(names)} ({listed(names)}). Delete the title, or settle it with --text-column."
            )
    return leading[0]


def grid_chunks(
    rows: Iterator[Row], options: TableOptions, name: str, size: int, in_use: Sequence[int] = ()
) -> Iterator[pl.DataFrame]:
    """Make frames of String columns from rows that start at the header. An empty cell is null.

    `in_use` gives columns that are known to hold something, even if the leading rows do not show it.
    """
    leading = list(islice(rows, LEADING_ROWS))
    if not leading:
        return
    line, header = leading[0][0], leading[0][1] or [""]
    body = leading if options.no_header else leading[1:]
    sample = [cells for _, cells in body if filled(cells)]
    if not options.no_header:
        _require_header(line, header, sample, options, name)

    # Spreadsheets pad rows with empty columns, and some programs end each row of data with a delimiter.
    used = {i for cells in [header, *sample] for i, cell in enumerate(cells[: len(header)]) if cell.strip()}
    used.update(in_use)
    kept = range(min(used, default=0), max(used, default=0) + 1)
    widest = max(len(header), min(map(len, sample)) if len(sample) > 1 else 0)
    names = distinct_names(header[kept.start : kept.stop])
    if options.no_header:
        names = [str(number + 1) for number in range(len(kept))]
    elif len(set(given := [cell.strip() for cell in filled(header)])) < len(given):
        warn(f"{name} gives two columns the same name, so its columns are now {listed(names)}.")

    def fitted() -> Iterator[list[str | None]]:
        warned = False
        for line, cells in chain(body, rows):
            if not any(map(str.strip, cells)):
                if len(names) == 1:
                    yield [cells[0] or None if cells else None]
                continue
            stray = len(cells) > len(kept) and filled(cells[: kept.start] + cells[kept.stop :])
            if stray or len(cells) > widest or (options.no_header and len(cells) < kept.stop):
                raise _uneven(name, line, len(cells), len(names), options)
            if len(cells) < kept.stop and not warned:
                warned = True
                warn(
                    f"{name} has {counted(len(cells), 'cell')} on line {line:,}, where its header has {kept.stop}. "
                    "Missing cells are read as empty. If a text runs over several lines, put it in quotes."
                )
            if cells == header and len(names) > 1 and not options.no_header:
                notice(f"{name} repeats its header on line {line:,}, which was skipped.")
                continue
            yield [cell or None for cell in cells[kept.start : kept.stop]] + [None] * (
                kept.stop - max(len(cells), kept.start)
            )

    records = fitted()
    while batch := list(islice(records, size)):
        yield pl.DataFrame(dict(zip(names, zip(*batch, strict=True), strict=True)), dict.fromkeys(names, pl.String))


def _uneven(name: str, line: int, cells: int, columns: int, options: TableOptions) -> StillroomError:
    found = f"{cells} cells" if cells != columns else "a cell outside its columns"
    remedy = "Put quotes round a text that holds the delimiter, or give every column a name in the header."
    if options.no_header:
        remedy = "Put quotes round a text that holds the delimiter, or set --delimiter (none for one text a line)."
    return StillroomError(f"{name} has {found} on line {line:,}, but {counted(columns, 'column')}. {remedy}")


def _require_header(line: int, header: list[str], sample: list[list[str]], options: TableOptions, name: str) -> None:
    if any(_flagged(cell, options) for cell in header):
        return
    keys = [name_key(cell) for cell in header]
    if sample and any(keys == [str(start + i) for i in range(len(keys))] for start in (0, 1)):
        return  # The numbered columns of pandas, or of a table that was read with --no-header.

    rows = [cells for cells in sample if cells != header]
    recurs = [bool(key) and any(name_key(row[i]) == key for row in rows if i < len(row)) for i, key in enumerate(keys)]
    if any(is_usual(cell) and not again for cell, again in zip(header, recurs, strict=True)):
        return

    names = filled(header)
    words = name_words(names[0])
    lone_phrase = len(names) == 1 and " " in names[0].strip() and words and words[-1].rstrip("s") not in TEXT_NAMES
    if any(recurs) or lone_phrase or not all(map(_could_be_name, names)):
        raise StillroomError(
            f"{name} seems to have no header: line {line} looks like data ({listed(names)}). Add a row of column "
            "names, or pass --no-header. If that line is the header, name one of its columns with --text-column."
        )


def _flagged(cell: str, options: TableOptions) -> bool:
    key = name_key(cell)
    flags = {name_key(flag) for flag in (*options.text_column, options.label_column) if flag}
    return key in flags - {"none"} and not key.isdigit()


def _could_be_name(cell: str) -> bool:
    cell = cell.strip()
    sentence = len(cell) > 50 or len(cell.split()) > 4 or re.search(r" \w{4,}[.?]$|[!。！？]$", cell)
    return not sentence and not re.fullmatch(r"[\d.,:/ +-]*\d", cell)
