"""The workbooks in a run folder for a person to fill in."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.hashing import file_digest
from stillroom.core.labels import LabelSet
from stillroom.core.tables.label_lists import Blanks
from stillroom.core.tables.names import name_words
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table
from stillroom.core.tables.writing import write_label_sheet

TO_LABEL = "to_label"
TO_IMPROVE = "to_improve"
PICKED_COLUMN = "picked label"  # Labels under this heading are never taken for a random sample of the table.


@dataclass(frozen=True)
class Sheet:
    path: Path
    rows: int
    digest: str


def write_sheet(
    cells: pl.DataFrame, labels: LabelSet, out: Path, stem: str, picked: bool, blank: str | None
) -> Sheet | None:
    """Write the rows `cells`, which are `picked` if a model had any part in choosing them.

    `blank` is the digest of the sheet that was last written, the only file that may be replaced.
    """
    if cells.is_empty():
        return None
    path = next(path for number in count(1) if _replaceable(path := _numbered(out, stem, number), blank))
    plain_column = "true label" if "label" in map(str.lower, cells.columns) else "label"
    write_label_sheet(path, cells, PICKED_COLUMN if picked else plain_column, labels.names, labels.several)
    return Sheet(path, len(cells), file_digest(path))


def filled_sheets(out: Path, stem: str, text_columns: tuple[str, ...]) -> list[Path]:
    return [path for path in sorted(out.glob(f"{stem}*.xlsx")) if _filled(path, text_columns)]


def holds_picked_labels(column: str | None) -> bool:
    return name_words(column or "") == PICKED_COLUMN.split()


def _numbered(out: Path, stem: str, number: int) -> Path:
    return out / (f"{stem}.xlsx" if number == 1 else f"{stem}_{number}.xlsx")


def _replaceable(path: Path, blank: str | None) -> bool:
    is_open = path.with_name(f"~${path.name}").exists() or path.with_name(f".~lock.{path.name}#").exists()
    return not path.exists() or (path.is_file() and not is_open and file_digest(path) == blank)


def _filled(path: Path, text_columns: tuple[str, ...]) -> bool:
    try:
        frame = read_table(path, TableOptions(), text_columns)
    except StillroomError:
        return True
    return any(column.is_not_null().any() for column in frame if column.name not in text_columns)


def is_sheet(path: str | Path) -> bool:
    return Path(path).name.lower().startswith((TO_LABEL, TO_IMPROVE))


def blanks_in(path: str | Path, asked: Blanks) -> Blanks:
    """A sheet's instructions say that a blank is a skipped row."""
    return "unknown" if asked == "auto" and is_sheet(path) else asked
