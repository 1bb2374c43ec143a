"""Where a table keeps its labels, whether a row has one or several, and what a blank among several means."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.label_sets import EMPTY_LIST, NONE, SEPARATORS, MultiLabelSet, list_items, readings, split
from stillroom.core.labels import LabelSet, clipped, label_key, resolve_labels
from stillroom.core.progress import counted, notice
from stillroom.core.tables.cells import as_text, stripped
from stillroom.core.tables.columns import choose_label_column, is_id, label_values
from stillroom.core.tables.names import LABEL_NAMES, PREDICTED_NAMES, is_usual, listed, name_key
from stillroom.core.tables.options import TableOptions

Cells = list[str | None]
Blanks = Literal["auto", "none", "unknown"]

MARKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False}
MOST_WITHOUT_LABELS = 0.5  # If more of the cells among the filled ones are blank, nobody may have looked at those rows.
UNLIKELY_RUN = 1e-4  # A run of blanks with less chance than this is a part of the table that was not labelled.
FEWEST_COMPOUNDS = 3
COMPOUND_SHARE = 0.02
READ_AS_NONE = "A blank among the labels of {} is read as: no label holds."
EXPLICIT = "explicit"
SAY_WHICH = (
    "If no label holds for those, add --blank-labels none. If nobody has labelled them, add --blank-labels unknown."
)
LIST_NAMES = frozenset({"tags", "topics", "categories", "intents", "classes"})
SEVERAL = "Add --multi-label if a row may have several labels."


@dataclass(frozen=True)
class LabelColumns:
    """The one column of labels or of lists, or else a column of 0 and 1 for each label."""

    source: str
    names: tuple[str, ...]
    several: bool
    blanks: Blanks = "auto"
    _said: set[str] = field(default_factory=set)

    @property
    def single(self) -> str | None:
        return self.names[0] if len(self.names) == 1 else None

    def cells(self, frame: pl.DataFrame) -> Cells:
        """Give each row's labels as a text for `LabelSet.encode`, or None where they are unknown."""
        if not self.several:
            return label_values(frame, self.names[0])
        cells = stripped(frame[self.single]) if self.single else self._marked(frame)
        return settle_blanks(cells, self.blanks, self.source, self._said)

    def _marked(self, frame: pl.DataFrame) -> Cells:
        columns = [[label_key(cell or "") for cell in as_text(frame[name])] for name in self.names]
        for name, cells in zip(self.names, columns, strict=True):
            if odd := next((cell for cell in cells if cell and cell not in MARKS), None):
                raise StillroomError(f'{self.source} has "{clipped(odd)}" in the column "{name}". Give 1 or 0.')

        has_zeros = any(MARKS.get(cell) is False for cells in columns for cell in set(cells))
        rows: Cells = []
        for row in zip(*columns, strict=True):
            given = [name for name, cell in zip(self.names, row, strict=True) if MARKS.get(cell)]
            rows.append((json.dumps(given) if has_zeros else _listing(given)) if any(row) else None)
        return rows


def find_labels(
    frame: pl.DataFrame,
    options: TableOptions,
    source: str,
    text_columns: Sequence[str],
    known: LabelSet | None,
    several: bool,
    blanks: Blanks = "auto",
) -> LabelColumns | None:
    """Take the column that the flag names, else the clear choice. None means that the table has no labels."""
    others = [name for name in frame.columns if name not in text_columns and name_key(name) not in PREDICTED_NAMES]
    marked = _marked_columns(frame, others, known) if options.label_column is None else []
    if marked and several:
        if not known and (rivals := [name for name in others if name_key(name) in LIST_NAMES]):
            raise StillroomError(
                f'The labels of {source} could be in the column "{rivals[0]}", or in {listed(marked)}. Name the first'
                " with --label-column, or list the others with --labels."
            )
        if known and (lacking := set(range(len(known))) - {known.positions()[label_key(name)] for name in marked}):
            raise StillroomError(
                f"{source} has a column of 0 and 1 for some labels, and none for"
                f" {listed(known.values[position] for position in sorted(lacking))}. Add one for each."
            )
        notice(f"Taking a label from each of the columns {listed(marked)}. To change that, use --labels.")
        return LabelColumns(source, tuple(marked), several, blanks)
    if marked and _marks_several(frame, marked):
        raise StillroomError(
            f"{source} seems to have a column of 0 and 1 for each label: {listed(marked)}. {SEVERAL} Otherwise name"
            " the labels' column with --label-column, or pass --label-column none."
        )

    if several:  # A list is compared with the labels by its first item.
        frame = frame.with_columns(_first_items(frame[name]) for name in others)
    column = choose_label_column(frame, options, source, text_columns, known)
    return LabelColumns(source, (column,), several, blanks) if column else None


def resolve_several(declared: LabelSet | None, cells: Cells, source: str) -> MultiLabelSet:
    """Settle the labels, from those declared and those that the cells list."""
    if declared:
        labels = MultiLabelSet(declared.labels)
        labels.encode(cells, source)
        return labels

    counts = Counter(cell for cell in cells if cell)
    separators = _separators([cell for cell in counts if list_items(cell) is None], source)
    words: Cells = []
    for cell, count in counts.items():
        items = list_items(cell)
        words += count * (split(cell, separators) if items is None else items)
    if not any(label_key(word or "") == NONE for cell in counts for word in list_items(cell) or ()):
        words = [word for word in words if label_key(word or "") != NONE]
    return MultiLabelSet(resolve_labels(None, words, source).labels)


def refuse_lists(cells: Cells, declared: LabelSet | None, source: str) -> None:
    """Refuse cells that list several labels, where each would otherwise be taken for one label of its own."""
    counts = Counter(cell for cell in cells if cell)
    if declared:
        positions = declared.positions()
        lists = [cell for cell in counts if label_key(cell) not in positions and readings(cell, positions) - {0}]
    else:
        lists = _compounds(counts)
    if lists:
        otherwise = "Otherwise correct such cells" + ("." if declared else ", or list the labels with --labels.")
        raise StillroomError(f'{source} has lists of labels, such as "{clipped(lists[0])}". {SEVERAL} {otherwise}')


def settle_blanks(cells: Cells, blanks: Blanks, source: str, said: set[str]) -> Cells:
    """Give an empty list for each blank that says that no label holds. The others stay unknown.

    `said` holds what earlier chunks of the table showed, so that all are read alike and each notice is given once.
    """
    blank = np.array([cell is None for cell in cells], bool)
    if blanks != "auto":
        return [cell or EMPTY_LIST for cell in cells] if blanks == "none" else cells
    # Whoever writes lists, or the word for none, leaves a cell blank only where the row was not looked at.
    if any(cell and _is_explicit(cell) for cell in set(cells)):
        if READ_AS_NONE in said:
            raise StillroomError(
                f"{source} has blanks in place of labels, and further on has lists or none. {SAY_WHICH}"
            )
        said.add(EXPLICIT)
    if blank.all() or not blank.any() or EXPLICIT in said:
        return cells

    filled = np.flatnonzero(~blank)
    first, last = int(filled[0]), int(filled[-1])
    share = (blank[first:last].sum() + 1) / (last - first + 3)
    if share > MOST_WITHOUT_LABELS:
        raise StillroomError(
            f"{source} has a blank in place of labels in {blank.sum():,} of {counted(len(cells), 'row')}. {SAY_WHICH}"
        )
    unknown = np.zeros(len(cells), bool)
    unknown[:first] = share**first < UNLIKELY_RUN
    unknown[last + 1 :] = share ** (len(cells) - last - 1) < UNLIKELY_RUN

    for rows, meaning in (
        (blank & ~unknown, READ_AS_NONE),
        (unknown, "The run of blanks at an end of {} is read as: not labelled yet."),
    ):
        if rows.any() and meaning not in said:
            said.add(meaning)
            notice(f"{meaning.format(source)} To change that, use --blank-labels.")
    return [cell or (None if is_unknown else EMPTY_LIST) for cell, is_unknown in zip(cells, unknown, strict=True)]


def _is_explicit(cell: str) -> bool:
    return label_key(cell) == NONE or (cell.startswith("[") and cell.endswith("]"))


def _listing(names: list[str]) -> str:
    """Where only the labels that hold are marked, a row with no mark is as open to doubt as a blank cell."""
    return json.dumps(names) if set("".join(names)) & set(SEPARATORS) else ";".join(names)


def _first_items(column: pl.Series) -> pl.Series:
    def first(cell: str) -> str | None:
        items = list_items(cell)
        return next(iter(split(cell, SEPARATORS) if items is None else items), None)

    cells = stripped(column)
    firsts = {cell: cell and first(cell) for cell in set(cells)}
    return pl.Series(column.name, [firsts[cell] for cell in cells], pl.String)


def _marked_columns(frame: pl.DataFrame, others: Sequence[str], known: LabelSet | None) -> list[str]:
    """Give the columns of 0 and 1, if there are several and no column is named for the labels."""
    if any(is_usual(name, LABEL_NAMES) and not (known and label_key(name) in known.positions()) for name in others):
        return []

    def holds_marks(name: str) -> bool:
        keys = {label_key(cell or "") for cell in as_text(frame[name]).unique()} - {""}
        return bool(keys) and keys <= MARKS.keys() and not is_id(name)

    if known:
        names = [name for name in others if label_key(name) in known.positions()]
        names = names if any(map(holds_marks, names)) else []
    else:
        names = list(filter(holds_marks, others))
    return names if len(names) > 1 else []


def _marks_several(frame: pl.DataFrame, names: Sequence[str]) -> bool:
    marks = [[MARKS.get(label_key(cell or ""), False) for cell in as_text(frame[name])] for name in names]
    return bool((np.sum(marks, axis=0) > 1).any())


def _separators(cells: Sequence[str], source: str) -> str:
    """Several separators may be mixed only if every piece also occurs where there is no doubt about it."""
    used = "".join(separator for separator in SEPARATORS if any(separator in cell for cell in cells))
    if len(used) < 2:
        return used
    main = used[0]  # A label's own name is likelier to hold a comma than a semicolon.
    pieces = [split(piece, used) for cell in cells for piece in split(cell, main)]
    alone = {label_key(piece[0]) for piece in pieces if len(piece) == 1}
    for cell in cells:
        if not {label_key(part) for part in split(cell, used)} <= alone:
            raise StillroomError(
                f'{source} has "{clipped(cell)}", which could be split two ways, since its cells hold both "{main}" and'
                f' "{used[1]}". List the labels with --labels.'
            )
    return used


def _compounds(counts: Counter[str]) -> list[str]:
    """Give the cells that combine labels. One name with a comma in it, or a path such as "billing|fee", does not."""
    parts = {cell: [label_key(part) for part in list_items(cell) or split(cell, SEPARATORS)] for cell in counts}
    alone = {each[0] for each in parts.values() if len(each) == 1}
    compounds = [cell for cell, each in parts.items() if len(each) > 1]
    lengths = {len(each) for each in parts.values()}
    if len(lengths) > 1 and 2 * len(set(chain.from_iterable(parts.values()))) <= len(compounds):
        return compounds

    combined = [cell for cell in compounds if set(parts[cell]) <= alone]
    common = sum(counts[cell] for cell in combined) >= COMPOUND_SHARE * counts.total()
    return combined if common or len(combined) >= FEWEST_COMPOUNDS else []
