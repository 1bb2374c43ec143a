"""The user's table as a list of distinct texts, in a seeded random order, with whatever labels they have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.hashing import text_hashes
from stillroom.core.labels import LabelSet, declared_labels, resolve_labels
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tables.cells import as_text
from stillroom.core.tables.columns import choose_label_column, choose_text_columns, joined_texts, label_values
from stillroom.core.tables.names import LABEL_NAMES, is_usual, listed, name_key
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, read_table, source_name
from stillroom.data.votes import find_ballots, tally
from stillroom.distillation.settings import DistillSettings
from stillroom.llm.wording import Prompt, build_prompts

FEWEST_ROWS = 10
LONGEST_WORD, SAMPLED_ROWS = 12, 1000


@dataclass(frozen=True)
class Rows:
    source: str
    labels: LabelSet
    texts: list[str]
    cells: pl.DataFrame
    """The text columns as the user has them."""
    positions: np.ndarray
    """Where each text stands in the table, from 1; 0 for one that only the annotations hold."""
    lots: np.ndarray
    """From 0 to 1, drawn by the text alone and apart from its place in the order."""
    labelled_in_table: int
    """Before any annotations."""
    truth: np.ndarray
    """Each text's first label, or -1."""
    disputed: dict[int, list[int]]
    """Every label of the texts whose copies disagree."""
    examples: list[tuple[str, str]]
    """Few-shot texts and their labels' names."""
    votes: np.ndarray | None = None
    """`[rows, classes]`, if votes teach."""
    transfer: Sequence[str] = ()
    """Further distinct texts, in a seeded order. None is a row or an example."""

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def labelled(self) -> np.ndarray:
        return self.truth >= 0

    @property
    def wordless(self) -> bool:
        """Whether the texts, like DNA, have too few spaces to be made of words."""
        texts = self.texts[:SAMPLED_ROWS]
        return sum(map(len, texts)) > LONGEST_WORD * sum(len(text.split()) for text in texts)

    def texts_at(self, rows: np.ndarray) -> list[str]:
        return [self.texts[row] for row in rows]

    def prompts(self, settings: DistillSettings) -> list[Prompt]:
        descriptions = [label.description for label in self.labels.labels]
        return build_prompts(self.labels.names, descriptions, settings.question, settings.prompts.templates)

    def label_shares(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, classes]` for labelled rows. Copies that disagree share the row between their labels."""
        shares = np.eye(len(self.labels))[self.truth[rows]]
        for index, row in enumerate(rows):
            if votes := self.disputed.get(row):
                shares[index] = np.bincount(votes, minlength=len(self.labels)) / len(votes)
        return shares


def read_rows(table: Source, settings: DistillSettings) -> Rows:
    source, declared = source_name(table), declared_labels(settings.labels)
    frame = read_table(table, settings)
    whole, ballots = frame, None
    if settings.teacher == "votes" or settings.votes:
        apart = {name_key(name) for name in (*settings.text_column, settings.label_column or "")}
        ballots = find_ballots(
            whole.drop(n for n in whole.columns if name_key(n) in apart), settings.votes, declared, source
        )
        declared = declared or resolve_labels(None, ballots.spellings, source)
        notice(f"The votes are for {listed(declared.values)}.")
        frame = whole.drop(ballots.columns)

    columns = choose_text_columns(frame, settings, source)
    if ballots and settings.label_column is None:  # A rater who was left out is not the truth.
        frame = frame[[name for name in frame.columns if name in columns or is_usual(name, LABEL_NAMES)]]
    column = choose_label_column(frame, settings, source, columns, declared)
    given: list[str | None] = label_values(frame, column) if column else [None] * len(frame)

    sheets = [_read_labelled(path, columns, column, declared) for path in settings.annotations]
    for (_, values), path in zip(sheets, settings.annotations, strict=True):
        if declared:
            declared.encode(values, str(path))
    if declared is None and len(set(given) - {None}) < 2:
        given_anywhere = given + [value for _, values in sheets for value in values]
    else:
        given_anywhere = given
    labels = resolve_labels(declared, given_anywhere, source)

    parts = [_text_cells(frame, columns)]
    codes = [np.array(labels.encode(given, source))]
    for (cells, values), path in zip(sheets, settings.annotations, strict=True):
        parts.append(cells)
        codes.append(np.array(labels.encode(values, str(path))))
        notice(f"Read {counted(int((codes[-1] >= 0).sum()), 'label')} from {path}.")

    examples = []
    if shots := settings.prompts.examples:
        cells, values = _read_labelled(shots, columns, column, labels)
        pairs = zip(joined_texts(cells, columns), labels.encode(values, str(shots)), strict=True)
        examples = [(text, labels.names[code]) for text, code in pairs if text and code >= 0]

    votes = tally(whole, ballots, labels, source) if ballots else None
    rows = _distinct(
        source, labels, pl.concat(parts), np.concatenate(codes), len(frame), examples, votes, settings.seed
    )
    if len(rows) < FEWEST_ROWS:
        raise StillroomError(
            f"{source} has {counted(len(rows), 'distinct text')}, and distilling takes at least {FEWEST_ROWS};"
            " a few hundred work better. Add rows, or check --text-column."
        )
    notice(f"{counted(len(rows), 'distinct text')}, {rows.labelled.sum():,} labelled; {len(labels)} labels.")
    if settings.transfer:
        frame, found = _read_beside(settings.transfer, columns)
        fresh = unseen_texts(joined_texts(frame, found), rows, settings.seed)
        notice(f"Read {counted(len(fresh), 'further text')} from {settings.transfer}.")
        rows = replace(rows, transfer=fresh)
    return rows


def unseen_texts(texts: Sequence[str], rows: Rows, seed: int) -> list[str]:
    """The distinct texts that `rows` lacks, in a seeded order. So a held-out row never trains by another way in."""
    known = text_hashes(["", *rows.texts, *rows.transfer, *(text for text, _ in rows.examples)], seed)
    hashes, first = np.unique(text_hashes(texts, seed), return_index=True)
    return [texts[index] for index in first[~np.isin(hashes, known)]]


def _distinct(
    source: str,
    labels: LabelSet,
    cells: pl.DataFrame,
    codes: np.ndarray,
    table_rows: int,
    examples: list[tuple[str, str]],
    table_votes: np.ndarray | None,
    seed: int,
) -> Rows:
    texts = joined_texts(cells, cells.columns)
    if empty := texts[:table_rows].count(""):
        notice(f"Left out {counted(empty, 'row')} with no text.")

    # The teacher has been told the examples' answers, so they can measure nothing.
    hashes = text_hashes(texts, seed)
    usable = np.flatnonzero(~np.isin(hashes, text_hashes(["", *(text for text, _ in examples)], seed)))
    _, first, group = np.unique(hashes[usable], return_index=True, return_inverse=True)
    kept = usable[first]

    if strangers := int(((kept >= table_rows) & (codes[kept] >= 0)).sum()):
        warn(f"The table lacks {counted(strangers, 'annotated text')}. They are used as further labelled rows.")

    votes: dict[int, list[int]] = {}
    annotated: dict[int, list[int]] = {}
    for index in np.flatnonzero(codes[usable] >= 0):
        row = usable[index]
        (votes if row < table_rows else annotated).setdefault(int(group[index]), []).append(int(codes[row]))
    in_table = len(votes)
    votes |= {row: given[-1:] for row, given in annotated.items()}  # An annotation corrects what came before it.

    truth = np.full(len(kept), -1)
    truth[list(votes)] = [given[0] for given in votes.values()]
    disputed = {row: given for row, given in votes.items() if len(set(given)) > 1}
    positions = np.where(kept < table_rows, kept + 1, 0)
    lots, texts = hashes[kept] % 2**32 / 2**32, [texts[row] for row in kept]

    tallied = None
    if table_votes is not None:
        tallied = np.zeros((len(kept), len(labels)))
        np.add.at(tallied, group[usable < table_rows], table_votes[usable[usable < table_rows]])
        tallied[list(annotated)] = 0
    return Rows(source, labels, texts, cells[kept], positions, lots, in_table, truth, disputed, examples, tallied)


def _read_beside(path: Path, columns: tuple[str, ...]) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """A second table, and its text columns."""
    try:
        frame = read_table(path, TableOptions(), expected=columns)
        return frame, choose_text_columns(frame, TableOptions(), str(path), columns)
    except StillroomError as error:
        if "--" not in str(error):
            raise
        raise StillroomError(
            f"{error} Those flags reach only the main table, so save {path} with a header that has"
            f" {', '.join(columns)} instead."
        ) from error


def _read_labelled(
    path: Path, columns: tuple[str, ...], label_column: str | None, known: LabelSet | None
) -> tuple[pl.DataFrame, list[str | None]]:
    """A second table's texts, under the main table's column names, and its labels."""
    options, name = TableOptions(), str(path)
    frame, found = _read_beside(path, columns)
    if label_column in frame.columns and label_column not in found:
        options = replace(options, label_column=label_column)
    column = choose_label_column(frame, options, name, found, known)

    values = label_values(frame, column) if column else []
    if not any(values):
        raise StillroomError(f"{path} holds no labels. Fill in its label column, save it, and run again.")
    cells = _text_cells(frame, found).rename(dict(zip(found, columns, strict=False)))
    return cells.with_columns(pl.lit(None, pl.String).alias(lacking) for lacking in columns[len(found) :]), values


def _text_cells(frame: pl.DataFrame, columns: tuple[str, ...]) -> pl.DataFrame:
    return pl.DataFrame([as_text(frame[name]).alias(name) for name in columns])
