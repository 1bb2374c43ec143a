"""The first step: the table, its annotations and its side files, read as `Rows`."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.hashing import text_hashes
from stillroom.core.label_sets import MultiLabelSet
from stillroom.core.labels import LabelSet, declared_labels, resolve_labels
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tables.cells import as_text
from stillroom.core.tables.columns import choose_text_columns, joined_texts
from stillroom.core.tables.label_lists import Blanks, Cells, find_labels, refuse_lists, resolve_several
from stillroom.core.tables.names import LABEL_NAMES, is_usual, listed, name_key
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, read_table, source_name
from stillroom.data.rows import FEWEST_ROWS, Rows, distinct_rows, unseen_texts
from stillroom.data.sheet import blanks_in, holds_picked_labels
from stillroom.data.split import FEWEST_LABELS
from stillroom.data.task import NO_LABEL
from stillroom.data.votes import Ballots, find_ballots, tally
from stillroom.distillation.settings import DistillSettings
from stillroom.labelling.answers import AnswerStore
from stillroom.labelling.logged import LoggedTable, find_logged, warn_of_repeats
from stillroom.labelling.rows import UNASKED, UNTOLD
from stillroom.llm import log
from stillroom.trust.goal import Goal


class Input(NamedTuple):
    rows: Rows
    table: pl.DataFrame
    """The columns that the run uses."""
    options: TableOptions
    """They name the text and label columns of `table`."""
    logged: LoggedTable | None

    def goal(self, settings: DistillSettings) -> Goal:
        """Where no claim is given, logged answers with no true labels beside them are certified for agreement."""
        agreement = self.logged is not None and self.rows.counts.sampled < FEWEST_LABELS
        return settings.goal(self.rows.labels, otherwise=Goal.of_agreement() if agreement else Goal.of_error())


class _Labelled(NamedTuple):
    """Labels from outside the table, with their texts under the table's column names."""

    name: str
    cells: pl.DataFrame
    values: Cells
    picked: bool


def read_rows(table: Source, settings: DistillSettings) -> Rows:
    return read_input(table, settings).rows


def read_input(table: Source, settings: DistillSettings, run: Path | None = None, name: str | None = None) -> Input:
    """Labels that were entered to improve the model in `run` are read too. Messages call the table `name`."""
    source = name or source_name(table)
    several = settings.multi_label
    declared = declared_labels(settings.labels)
    if declared and several:
        declared = MultiLabelSet(declared.labels)
    frame = whole = read_table(table, settings)

    logged = find_logged(
        whole, settings.teacher_column, source, declared, several=several, blanks=settings.blank_labels
    )
    if logged:
        settings.refuse_other_teachers("logged answers")
        frame = logged.frame
        if logged.conversation and not settings.text_column:
            settings = replace(settings, text_column=(log.TEXT,))

    ballots = None
    if settings.teacher == "votes" or settings.votes:
        ballots = _find_votes(whole, settings, settings.votes, declared, source)
        declared = declared or resolve_labels(None, ballots.spellings, source)
        notice(f"The votes are for {listed(declared.values)}.")
        frame = whole.drop(ballots.columns)

    columns = choose_text_columns(frame, settings, source)
    if ballots and settings.label_column is None:  # A rater who was left out is not the truth.
        frame = frame[[name for name in frame.columns if name in columns or is_usual(name, LABEL_NAMES)]]
    found = find_labels(frame, settings, source, columns, declared, several, settings.blank_labels)
    column = found.single if found else None
    given: Cells = found.cells(frame) if found else [None] * len(frame)
    if found and not column and not declared:  # A label that no row has still has its column.
        declared = resolve_several(declared_labels(found.names), given, source)
    sheets = [
        _read_labelled(path, columns, column, declared, several, settings.blank_labels) for path in settings.annotations
    ]
    if logged and not declared:
        declared = _resolve(None, [*given, *logged.spellings(source, several)], source, several)
    labels = _settle_labels(declared, given, sheets, source, several)

    votes = tally(whole, ballots, labels, source) if ballots else None
    sampled_answers = None
    replied = None
    unsampled: list[tuple[str, int]] = []
    if logged:
        answers = _logged_answers(logged, labels, source)
        unsampled = list(
            zip(joined_texts(frame.filter(~logged.random), columns), answers[~logged.random].tolist(), strict=True)
        )
        frame = frame.filter(logged.random)
        warn_of_repeats(joined_texts(frame, columns))
        given = list(compress(given, logged.random))
        sampled_answers = np.maximum(answers[logged.random], NO_LABEL)
        replied = answers[logged.random] != UNASKED
    if run:
        sheets = [*_entered_picks(AnswerStore(run, labels), frame, columns), *sheets]

    codes = [labels.array(labels.encode(given, source))]
    for sheet in sheets:
        codes.append(labels.array(labels.encode(sheet.values, sheet.name)))
        count = int((codes[-1] != NO_LABEL).sum())
        notice(f"Read {counted(count, 'picked label' if sheet.picked else 'label')} from {sheet.name}.")

    rows = distinct_rows(
        source=source,
        labels=labels,
        cells=pl.concat([_text_cells(frame, columns), *(sheet.cells for sheet in sheets)]),
        codes=np.concatenate(codes),
        picked=np.repeat([False, *(sheet.picked for sheet in sheets)], [len(each) for each in codes]),
        table_rows=len(frame),
        votes=votes,
        logged=sampled_answers,
        replied=replied,
        demonstrations=_read_demonstrations(settings.prompts.examples, columns, column, labels),
        seed=settings.seed,
    )
    _require_enough(rows)
    if unsampled:
        named = {text: answer for text, answer in unsampled if answer >= 0}
        rows = replace(rows, unsampled=[(text, named[text]) for text in unseen_texts(list(named), settings.seed, rows)])
        notice(f"{counted(len(rows.unsampled), 'further text')} are marked as no random sample, so they only train.")
    notice(f"{counted(len(rows), 'distinct text')}, {rows.counts.labelled:,} labelled; {len(labels)} labels.")
    if settings.transfer:
        rows = _with_transfer(rows, settings.transfer, settings.seed)

    used = [*columns, *(found.names if found else ()), *(ballots.columns if ballots else ())]
    used += [name for name in whole.columns if logged and name not in logged.frame.columns]
    options = TableOptions(text_column=columns, label_column=column if found else "none")
    return Input(rows, _text_cells(whole, tuple(used)), options, logged)


def _logged_answers(logged: LoggedTable, labels: LabelSet, source: str) -> np.ndarray:
    answers = logged.answers(labels)
    if len(unnamed := np.flatnonzero(answers == UNTOLD)):
        example = " ".join(str(logged.replies[unnamed[0]]).split())[:80]
        warn(f'{len(unnamed):,} of the answers in "{logged.column}" name no label, or several. One is "{example}".')
    if (usable := int((logged.random & (answers >= 0)).sum())) < FEWEST_ROWS:
        remedy = "Check --teacher-column and --labels."
        if (answers >= 0).sum() >= FEWEST_ROWS:
            remedy = "Rows that a model set aside can train, but never certify. Log with --audit, or with no model."
        raise StillroomError(
            f"{source} has {counted(usable, 'row')} that are a random sample and whose answer names a label, and"
            f" distilling takes at least {FEWEST_ROWS}. {remedy}"
        )
    return answers


def _entered_picks(store: AnswerStore, frame: pl.DataFrame, columns: tuple[str, ...]) -> list[_Labelled]:
    """Give the page's labels of picked rows, for those texts that the table has."""
    if others := store.count_under_other_labels():
        warn(f"{store.path} has {counted(others, 'answer')} for another set of labels. They are kept, and not used.")
    answers = [each for each in store.read().values() if each.purpose == "improve" and each.truth != NO_LABEL]
    if not answers:
        return []

    places = dict(zip(text_hashes(joined_texts(frame, columns), 0), range(len(frame)), strict=True))
    hashes = text_hashes([answer.text for answer in answers], 0)
    found = {places[key]: answer.truth for key, answer in zip(hashes, answers, strict=True) if key in places}
    values: Cells = [store.labels.cell(truth) for truth in found.values()]
    return [_Labelled("the labelling page", _text_cells(frame[list(found)], columns), values, True)] if found else []


def _find_votes(
    frame: pl.DataFrame, options: TableOptions, wanted: tuple[str, ...], declared: LabelSet | None, source: str
) -> Ballots:
    taken = {name_key(name) for name in (*options.text_column, options.label_column or "")}
    return find_ballots(frame.drop(name for name in frame.columns if name_key(name) in taken), wanted, declared, source)


def _settle_labels(
    declared: LabelSet | None, given: Cells, sheets: list[_Labelled], source: str, several: bool
) -> LabelSet:
    """Annotations help to name the labels only where neither `--labels` nor the table does."""
    if declared:
        for sheet in sheets:
            declared.encode(sheet.values, sheet.name)
    elif len(set(given) - {None}) < 2:
        given = given + [value for sheet in sheets for value in sheet.values]
    return _resolve(declared, given, source, several)


def _resolve(declared: LabelSet | None, cells: Cells, source: str, several: bool) -> LabelSet:
    if several:
        return resolve_several(declared, cells, source)
    refuse_lists(cells, declared, source)
    return resolve_labels(declared, cells, source)


def _read_demonstrations(
    path: Path | None, columns: tuple[str, ...], label_column: str | None, labels: LabelSet
) -> list[tuple[str, str]]:
    if path is None:
        return []
    _, cells, values, _ = _read_labelled(path, columns, label_column, labels, several=False)
    pairs = zip(joined_texts(cells, columns), labels.encode(values, str(path)), strict=True)
    return [(text, labels.names[code]) for text, code in pairs if text and code != NO_LABEL]


def _require_enough(rows: Rows) -> None:
    if len(rows) < FEWEST_ROWS:
        raise StillroomError(
            f"{rows.source} has {counted(len(rows), 'distinct text')}, and distilling takes at least {FEWEST_ROWS};"
            " a few hundred work better. Add rows, or check --text-column."
        )


def _with_transfer(rows: Rows, path: Path, seed: int) -> Rows:
    frame, found = _read_beside(path, tuple(rows.cells.columns))
    fresh = unseen_texts(joined_texts(frame, found), seed, rows)
    notice(f"Read {counted(len(fresh), 'further text')} from {path}.")
    return replace(rows, transfer=fresh)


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
    path: Path,
    columns: tuple[str, ...],
    label_column: str | None,
    known: LabelSet | None,
    several: bool,
    blanks: Blanks = "auto",
) -> _Labelled:
    options = TableOptions()
    name = str(path)
    frame, found = _read_beside(path, columns)
    label_column = next(filter(holds_picked_labels, frame.columns), label_column)
    if label_column in frame.columns and label_column not in found:
        options = replace(options, label_column=label_column)
    label_columns = find_labels(frame, options, name, found, known, several, blanks_in(path, blanks))
    values = label_columns.cells(frame) if label_columns else []
    if not label_columns or not any(values):
        raise StillroomError(f"{path} holds no labels. Fill in its label column, save it, and run again.")
    cells = _text_cells(frame, found).rename(dict(zip(found, columns, strict=False)))
    cells = cells.with_columns(pl.lit(None, pl.String).alias(lacking) for lacking in columns[len(found) :])
    return _Labelled(name, cells, values, holds_picked_labels(label_columns.single))


def _text_cells(frame: pl.DataFrame, columns: tuple[str, ...]) -> pl.DataFrame:
    return pl.DataFrame([as_text(frame[name]).alias(name) for name in columns])
