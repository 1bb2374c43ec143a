"""`to_label.xlsx`: a random sample for a person to label, large enough to yield a certificate."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.hashing import file_digest
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table
from stillroom.core.tables.writing import write_label_sheet
from stillroom.data.rows import Rows

USUAL_ROWS = 300
MOST_ROWS = 2000


@dataclass(frozen=True)
class Sheet:
    path: Path
    rows: int
    digest: str


def write_sheet(rows: Rows, wanted: int | None, out: Path, blank: str | None) -> Sheet | None:
    """Write the first unlabelled rows of the seeded order: a random sample, and one that the teacher has answered.

    `blank` is the digest of the sheet that the last run wrote, the only file that may be replaced.
    """
    chosen = np.flatnonzero(~rows.labelled)[: np.clip(wanted or 0, USUAL_ROWS, MOST_ROWS)]
    if not len(chosen):
        return None
    path = next(path for number in count(1) if _replaceable(path := _numbered(out, number), blank))
    label_column = "true label" if "label" in map(str.lower, rows.cells.columns) else "label"
    write_label_sheet(path, rows.cells[chosen], label_column, rows.labels.names)
    return Sheet(path, len(chosen), file_digest(path))


def filled_sheets(out: Path, text_columns: tuple[str, ...]) -> list[Path]:
    return [path for path in sorted(out.glob("to_label*.xlsx")) if _filled(path, text_columns)]


def _numbered(out: Path, number: int) -> Path:
    return out / ("to_label.xlsx" if number == 1 else f"to_label_{number}.xlsx")


def _replaceable(path: Path, blank: str | None) -> bool:
    is_open = path.with_name(f"~${path.name}").exists() or path.with_name(f".~lock.{path.name}#").exists()
    return not path.exists() or (path.is_file() and not is_open and file_digest(path) == blank)


def _filled(path: Path, text_columns: tuple[str, ...]) -> bool:
    try:
        frame = read_table(path, TableOptions(), text_columns)
    except StillroomError:
        return True
    return any(column.is_not_null().any() for column in frame if column.name not in text_columns)
