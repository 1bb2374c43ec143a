"""`count`: each label's share of a table, from the model's predictions and a small random sample of true labels."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.hashing import text_hashes
from stillroom.core.labels import LabelSet
from stillroom.core.progress import counted, notice
from stillroom.core.run_folder import METRICS
from stillroom.core.settings import build
from stillroom.core.tables.columns import choose_text_columns, find_column, joined_texts
from stillroom.core.tables.label_lists import find_labels
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source, read_table
from stillroom.data.sheet import blanks_in, holds_picked_labels, is_sheet
from stillroom.data.task import NO_LABEL
from stillroom.inference.assessment import Figures
from stillroom.inference.classifier import Engine
from stillroom.inference.folder import locate
from stillroom.inference.groups import Groups
from stillroom.inference.settings import CountSettings
from stillroom.inference.streaming import OpenTable
from stillroom.inference.verdict import naming, percent
from stillroom.reports.results import check_report_name
from stillroom.trust.intervals import Moments, estimate_shares
from stillroom.trust.sampling import Features, easier, outputs_alike

MOST_SEEN = 0.05  # Any table repeats a few of a model's training texts, and a random sample of it does so too.
MOST_REPEATS = 0.02
MOST_STRANGERS = 0.1  # A labeller may have edited a few texts.


def count(model: str | Path, table: Source, **settings: Any) -> dict[str, Any]:
    """Estimate each label's share of `table`, and give what `stillroom count --json` prints.

    `settings` are the flags of `stillroom count`: `annotations="sample.csv", by="date"`.
    """
    return count_table(model, table, build(CountSettings, settings))


def count_table(model: str | Path, table: Source, settings: CountSettings) -> Figures:
    check_report_name(settings.report)
    engine = Engine(locate(model), settings.budget)
    opened = OpenTable.open(table, settings, engine)
    by = find_column(opened.first, settings.by, opened.name, "--by") if settings.by else None
    groups = Groups(by, by_month=True)
    tally = _read(engine, opened, groups, settings)
    figures = _figures(engine, tally, groups, settings.confidence)

    if settings.report:
        from stillroom.reports.pages import count_page  # It imports matplotlib, which is slow.

        with atomic_file(settings.report) as draft:
            draft.write_text(count_page(Path(opened.name).name, figures), encoding="utf-8")
        notice(f"Wrote {settings.report}.")
    return figures


class _Rows(NamedTuple):
    probabilities: np.ndarray
    novelty: np.ndarray
    groups: np.ndarray
    seen: np.ndarray
    keys: np.ndarray

    def where(self, wanted: np.ndarray) -> "_Rows":
        return _Rows(*(column[wanted] for column in self))


@dataclass
class _Tally:
    """The labelled rows are kept, and the others are only summed, so that a table of any length fits."""

    true: list[np.ndarray] = field(default_factory=list)
    predicted: list[np.ndarray] = field(default_factory=list)
    groups: list[np.ndarray] = field(default_factory=list)
    seen: int = 0
    """How many of the labelled rows trained or tuned the model."""
    others: dict[int, Moments] = field(default_factory=dict)
    """The probabilities of each group's rows without a label."""
    decided: dict[int, Moments] = field(default_factory=dict)
    """The decisions for all of each group's rows."""
    features: list[tuple[np.ndarray, ...]] = field(default_factory=list)
    """Each row's confidence, novelty and leading label, and whether it is labelled."""
    empty: int = 0
    misses_repeats: bool = False
    """Whether the sample was drawn from the distinct texts of a table that has many repeats."""


class _Annotations:
    """Each of its rows labels one row of the table, which has the same text."""

    def __init__(self, path: Path, engine: Engine, columns: tuple[str, ...], settings: CountSettings) -> None:
        self.name = str(path)
        labels = engine.task.labels
        frame = read_table(path, TableOptions(), columns)
        if any(map(holds_picked_labels, frame.columns)):
            raise StillroomError(
                f"A model had a part in picking the rows of {path}, so they are no random sample. Label rows that were"
                " drawn at random from the table."
            )
        found = choose_text_columns(frame, TableOptions(), self.name, columns)
        options = TableOptions(label_column=settings.label_column if settings.label_column in frame.columns else None)
        self.is_sheet = is_sheet(path)
        blanks = blanks_in(path, settings.blank_labels)
        column = find_labels(frame, options, self.name, found, labels, labels.several, blanks)
        codes = labels.encode(column.cells(frame), self.name) if column else []

        self.waiting: dict[int, list[int]] = defaultdict(list)
        texts = joined_texts(frame, found)
        for text, key, code in zip(texts, text_hashes(texts, 0).tolist(), codes, strict=False):
            if text and code != NO_LABEL:
                self.waiting[key].append(code)
        self.total = self.unmatched
        if not self.total:
            raise StillroomError(f"{path} holds no labels. Fill in its label column, save it, and run again.")

    @property
    def unmatched(self) -> int:
        return sum(map(len, self.waiting.values()))

    def take(self, keys: np.ndarray) -> list[int]:
        """Label these rows. Where a text repeats, its labels go to random rows, so that no month or group is
        favoured."""
        codes = [NO_LABEL] * len(keys)
        for row in np.random.default_rng(0).permutation(len(keys)).tolist():
            if waiting := self.waiting.get(int(keys[row])):
                codes[row] = waiting.pop()
        return codes

    def require_matches(self, table: str) -> None:
        if self.unmatched > MOST_STRANGERS * self.total:
            raise StillroomError(
                f"{self.unmatched:,} of the {self.total:,} labelled rows of {self.name} are not in {table}, so they are"
                " no sample of it. Label rows that were drawn from it, or add those rows to it."
            )
        if self.unmatched:
            notice(f"Left out {counted(self.unmatched, 'row')} of {self.name} that {table} lacks.")


def _read(engine: Engine, opened: OpenTable, groups: Groups, settings: CountSettings) -> _Tally:
    task = engine.task
    labels = task.labels
    annotations = None
    column = None
    if settings.annotations:
        annotations = _Annotations(settings.annotations, engine, opened.text_columns, settings)
    else:
        first = opened.first.drop(groups.column) if groups.column and not settings.label_column else opened.first
        column = find_labels(
            first, settings, opened.name, opened.text_columns, labels, labels.several, settings.blank_labels
        )

    tally = _Tally()
    read = 0
    keys = []
    annotated = []  # These rows wait for the table's end, because a later row may have the same text.
    for chunk, scores in opened.scored(engine, watch_drift=False):
        filled = np.isfinite(scores.novelty)
        codes = labels.encode(column.cells(chunk), opened.name, read) if column else [NO_LABEL] * len(chunk)
        read += len(chunk)
        tally.empty += int((~filled).sum())
        chunk = chunk.filter(filled)
        texts = joined_texts(chunk, opened.text_columns)
        rows = _Rows(
            scores.probabilities[filled],
            scores.novelty[filled],
            groups.number(chunk),
            engine.seen(texts),
            text_hashes(texts, 0),
        )
        keys.append(rows.keys)
        waits = np.array([bool(annotations and key in annotations.waiting) for key in rows.keys.tolist()], bool)
        annotated.append(rows.where(waits))
        _add(tally, engine, rows.where(~waits), labels.array(codes)[filled][~waits])

    if tally.empty == read:
        raise StillroomError(f"{opened.name} has only empty texts. Check --text-column.")
    if annotations:
        rows = _Rows(*map(np.concatenate, zip(*annotated, strict=True)))
        _add(tally, engine, rows, labels.array(annotations.take(rows.keys)))
        annotations.require_matches(opened.name)
        distinct = len(np.unique(np.concatenate(keys)))
        tally.misses_repeats = annotations.is_sheet and distinct < (1 - MOST_REPEATS) * (read - tally.empty)
    return tally


def _add(tally: _Tally, engine: Engine, rows: _Rows, truth: np.ndarray) -> None:
    probabilities, novelty, groups, seen, _ = rows
    tally.seen += int(seen[truth != NO_LABEL].sum())
    task = engine.task
    labelled = truth != NO_LABEL
    decided = task.labels.indicators(task.decide(probabilities))
    tally.true.append(task.labels.indicators(truth[labelled]))
    tally.predicted.append(probabilities[labelled])
    tally.groups.append(groups[labelled])
    tally.features.append((task.confidence(probabilities), novelty, task.leading(probabilities), labelled))
    for group in np.unique(groups).tolist():
        own = groups == group
        for sums, values in ((tally.others, probabilities[own & ~labelled]), (tally.decided, decided[own])):
            sums[group] = sums[group] + Moments.of(values) if group in sums else Moments.of(values)


def _figures(engine: Engine, tally: _Tally, groups: Groups, confidence: float) -> Figures:
    labels = engine.task.labels
    true, predicted, numbers = map(np.concatenate, (tally.true, tally.predicted, tally.groups))
    # A model is right about its own training labels more often than about others, so those cannot show its bias.
    flattered = tally.seen > MOST_SEEN * len(true) and _had_true_labels(engine)
    nothing = Moments.of(predicted[:0])

    def of(members: list[int]) -> Figures:
        rows = np.isin(numbers, members)
        decided = sum((tally.decided[group] for group in members), nothing)
        others = nothing if flattered else sum((tally.others[group] for group in members), nothing)
        shares = _shares(labels, true[rows], predicted[rows], others, decided, confidence)
        return {"rows": decided.rows, "labelled": int(rows.sum()), "shares": shares}

    figures = of(list(tally.decided)) | {"confidence": confidence}
    if groups.column:
        in_order = sorted(enumerate(groups.spellings), key=lambda pair: _natural_key(pair[1]))
        figures["by"] = {"column": groups.column, "groups": {name: of([number]) for number, name in in_order}}
    return figures | {"verdict": [_headline(figures), *_caveats(figures, tally, flattered)]}


def _shares(
    labels: LabelSet, true: np.ndarray, predicted: np.ndarray, others: Moments, decided: Moments, confidence: float
) -> Figures:
    raw = decided.mean.tolist()
    columns: list[Any] = [raw, [None] * len(labels), [None] * len(labels)]
    if len(true):
        columns = [each.tolist() for each in estimate_shares(true, predicted.astype(float), others, confidence)]
    rows = zip(labels.values, *columns, raw, strict=True)
    return {label: dict(zip(("estimate", "low", "high", "raw"), values, strict=True)) for label, *values in rows}


def _headline(figures: Figures) -> str:
    rows = counted(figures["rows"], "row")
    if not figures["labelled"]:
        return (
            f"These are the model's raw shares of {rows}, and they may be biased. For shares with intervals, label a"
            " random sample of a few hundred rows, and give it with --annotations."
        )
    return (
        f"These are the shares of {rows}, corrected by {counted(figures['labelled'], 'true label')}. Each interval"
        f" holds with {percent(figures['confidence'])} confidence, however wrong the model is, if those are a random"
        " sample."
    )


def _caveats(figures: Figures, tally: _Tally, flattered: bool) -> list[str]:
    *columns, labelled = map(np.concatenate, zip(*tally.features, strict=True))
    sample, others = (Features(*(each[rows] for each in (*columns, 0 * labelled))) for rows in (labelled, ~labelled))

    sentences = []
    if flattered:
        sentences.append(
            f"{tally.seen:,} of the labelled rows trained or tuned the model, so the shares rest on the labels alone."
            " Labels that it has not learned from would give narrower intervals."
        )
    elif easier(sample, others) or not outputs_alike(sample, others):
        sentences.append(
            "The labelled rows are clearly unlike the others, so they are no random sample, and the intervals may be"
            " wrong."
        )
    if tally.misses_repeats:
        sentences.append(
            "A sheet has each text once, and this table repeats many, so the intervals may be wrong. Label rows that"
            " were drawn at random from the table, repeats included."
        )
    if figures["labelled"] and "by" in figures:
        bare = [f'"{name}"' for name, group in figures["by"]["groups"].items() if not group["labelled"]]
        sentences += naming("These groups have no labelled row, so their shares are raw, and may be biased:", bare)
    if tally.empty:
        sentences.append(f"The shares leave out {counted(tally.empty, 'row')} with no text.")
    return sentences


def _had_true_labels(engine: Engine) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return bool(json.loads((engine.folder.resolve().parent / METRICS).read_bytes())["rows"]["labelled"])
    return True


def _natural_key(name: str) -> list[str]:
    """Put week 2 before week 10."""
    return [part.zfill(20) if part.isdigit() else part.casefold() for part in re.split(r"(\d+)", name)]
