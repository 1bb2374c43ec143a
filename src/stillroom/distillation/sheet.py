"""`to_label.xlsx`: a random sample for a person to label, large enough to yield a certificate."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import read_table
from stillroom.core.tables.writing import write_label_sheet
from stillroom.distillation.roles import labels_for
from stillroom.distillation.rows import Rows
from stillroom.inference.abstention import Certificate
from stillroom.inference.certification import Evidence, Outlook

USUAL_ROWS, MOST_ROWS = 300, 2000


@dataclass(frozen=True)
class Sheet:
    path: Path
    rows: int


def labels_wanted(certificate: Certificate, evidence: Evidence, labelled: int) -> int | None:
    """About how many more labels would certify the model against true labels; None if no affordable number would."""
    if certificate.against == "labels" and certificate.certified:
        return 0
    if certificate.against == "teacher":
        # Agreement flatters the model. Its own probabilities, which carry the teacher's doubt, are the better guide.
        evidence = Evidence(evidence.confidence, evidence.novelty, np.full(len(evidence), np.nan))
    had = certificate.rows if certificate.against == "labels" else 0
    needed = Outlook.of(evidence).rows_needed(certificate.max_error, certificate.confidence, more_than=had)
    return None if needed is None else max(50, 50 * -(-(labels_for(needed) - labelled) // 50))


def write_sheet(rows: Rows, wanted: int | None, out: Path) -> Sheet | None:
    """The first unlabelled rows of the seeded order: a random sample, and one that the teacher has answered."""
    chosen = np.flatnonzero(~rows.labelled)[: np.clip(wanted or 0, USUAL_ROWS, MOST_ROWS)]
    if not len(chosen):
        return None
    path = next(path for number in count(1) if not _in_use(path := _numbered(out, number), rows))
    label_column = "true label" if "label" in map(str.lower, rows.cells.columns) else "label"
    write_label_sheet(path, rows.cells[chosen], label_column, rows.labels.values)
    return Sheet(path, len(chosen))


def filled_sheets(rows: Rows, out: Path) -> list[Path]:
    return [path for path in sorted(out.glob("to_label*.xlsx")) if _in_use(path, rows)]


def _numbered(out: Path, number: int) -> Path:
    return out / ("to_label.xlsx" if number == 1 else f"to_label_{number}.xlsx")


def _in_use(path: Path, rows: Rows) -> bool:
    """Whether the file may hold somebody's work: anything but a blank sheet of this table's that nobody has open."""
    if not path.exists():
        return False
    if path.with_name(f"~${path.name}").exists() or path.with_name(f".~lock.{path.name}#").exists():
        return True
    columns = tuple(rows.cells.columns)
    try:
        frame = read_table(path, TableOptions(), columns)
    except StillroomError:
        return True
    return any(column.is_not_null().any() for column in frame if column.name not in columns)
