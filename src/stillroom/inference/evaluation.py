"""A model measured on a labelled table."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet, label_key
from stillroom.core.metrics import Scored, auroc
from stillroom.core.progress import counted, notice
from stillroom.core.tables.columns import choose_label_column, find_column, joined_texts, label_values
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source
from stillroom.data.record import RoleRecord
from stillroom.data.task import NO_LABEL
from stillroom.inference.assessment import Figures, overall, per_class, per_group, weak_spots
from stillroom.inference.classifier import Engine
from stillroom.inference.policy import GRAPH
from stillroom.inference.settings import EvaluateSettings
from stillroom.inference.streaming import OpenTable
from stillroom.inference.verdict import naming, percent

MOST_GROUPS = 1000


@dataclass(frozen=True)
class Evaluation:
    source: str
    figures: Figures
    scored: Scored
    verdict: list[str]


def evaluate_table(engine: Engine, table: Source, settings: EvaluateSettings) -> Evaluation:
    """Measure on the rows that the model has not seen. If it has seen them all, measure on those, and say so."""
    labels = engine.task.labels
    opened = OpenTable.open(table, settings, engine)
    column = choose_label_column(opened.first, settings, opened.name, opened.text_columns, labels)
    if column is None:
        raise StillroomError(f"{opened.name} has no labels to measure against. Name their column with --label-column.")
    _truth(opened.first, column, labels, opened.name, 0)
    by = find_column(opened.first, settings.by, opened.name, "--by") if settings.by else None
    unfamiliar = _open_unfamiliar(settings, engine)

    groups = _Groups()
    record = RoleRecord.load(engine.folder.resolve().parent, engine.manifest.sha256[GRAPH])
    rows = _measure(engine, opened, column, by, groups, record)
    seen = int(rows.seen.sum())
    all_seen = seen == len(rows.scored)
    if not all_seen:
        rows = rows[~rows.seen]

    scored = rows.scored
    answered = engine.policy.rule.answers(scored.confidence, rows.novelty)
    figures: Figures = overall(scored, answered) | {"per_class": per_class(scored, answered, labels.values)}
    if seen:
        figures["seen"] = {"rows": seen, "left_out": not all_seen}
    if by:
        figures["by"] = {
            "column": by,
            "groups": per_group(scored, answered, rows.groups, groups.spellings, labels.values),
        }
    if unfamiliar:
        strange = np.concatenate([scores.novelty for _, scores in unfamiliar.scored(engine, watch_drift=False)])
        if not len(strange := strange[np.isfinite(strange)]):
            raise StillroomError(f"{unfamiliar.name} has only empty texts. Give --unfamiliar a table with some.")
        figures["novelty_auroc"], figures["intervals"]["novelty_auroc"] = auroc(rows.novelty, strange)
    return Evaluation(Path(opened.name).name, figures, scored, _verdict(figures, engine.policy.certificate.max_error))


@dataclass(frozen=True)
class _Measured:
    """The rows that have both a text and a label."""

    scored: Scored
    novelty: np.ndarray
    groups: np.ndarray
    seen: np.ndarray
    """This marks the rows that trained or tuned the model."""

    def __getitem__(self, rows: np.ndarray) -> "_Measured":
        return _Measured(self.scored[rows], self.novelty[rows], self.groups[rows], self.seen[rows])


def _measure(
    engine: Engine, opened: OpenTable, column: str, by: str | None, groups: "_Groups", record: RoleRecord | None
) -> _Measured:
    parts = []
    read = 0
    for chunk, scores in opened.scored(engine):
        truth = _truth(chunk, column, engine.task.labels, opened.name, read)
        read += len(chunk)
        usable = (truth != NO_LABEL) & np.isfinite(scores.novelty)
        chunk = chunk.filter(usable)
        seen = record.seen(joined_texts(chunk, opened.text_columns)) if record else np.zeros(len(chunk), bool)
        scored = engine.task.scored(scores.probabilities[usable], truth[usable])
        parts.append((scores.novelty[usable], groups.number(chunk, by), seen, *vars(scored).values()))
    novelty, numbers, seen, *columns = map(np.concatenate, zip(*parts, strict=True))

    if not len(novelty):
        raise StillroomError(
            f'No row of {opened.name} has both a text and a label in "{column}". Check --label-column.'
        )
    if read > len(novelty):
        notice(f"Left out {counted(read - len(novelty), 'row')} with no label or no text.")
    return _Measured(Scored(*columns), novelty, numbers, seen)


class _Groups:
    """Numbers the values of the `--by` column as they appear. As with labels, letter case does not count."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.spellings: list[str] = []

    def number(self, chunk: pl.DataFrame, column: str | None) -> np.ndarray:
        if column is None:
            return np.zeros(len(chunk), int)
        values = [value or "(empty)" for value in label_values(chunk, column)]
        for value in dict.fromkeys(values):
            if self.numbers.setdefault(label_key(value), len(self.spellings)) == len(self.spellings):
                self.spellings.append(value)
        if len(self.spellings) > MOST_GROUPS:
            raise StillroomError(f'"{column}" has more than {MOST_GROUPS:,} values. Give --by a column with fewer.')
        return np.array([self.numbers[label_key(value)] for value in values], dtype=int)


def _truth(chunk: pl.DataFrame, column: str, labels: LabelSet, source: str, rows_before: int) -> np.ndarray:
    return np.array(labels.encode(label_values(chunk, column), source, rows_before))


def _open_unfamiliar(settings: EvaluateSettings, engine: Engine) -> OpenTable | None:
    """The table flags describe the main table. They apply to this one only where it cannot be read without them."""
    if settings.unfamiliar is None:
        return None
    try:
        return OpenTable.open(settings.unfamiliar, TableOptions(), engine)
    except StillroomError:
        return OpenTable.open(settings.unfamiliar, replace(settings, label_column=None), engine)


def _verdict(figures: Figures, max_error: float) -> list[str]:
    sentences = _findings(figures, max_error)
    if (seen := figures.get("seen")) is None:
        return sentences
    rows = counted(seen["rows"], "row")
    if seen["left_out"]:
        return [*sentences, f"These figures leave out {rows} that the model was trained or tuned on."]
    return [
        f"The model was trained or tuned on all {rows} here, so these figures flatter it. Evaluate it on other rows.",
        *sentences,
    ]


def _findings(figures: Figures, max_error: float) -> list[str]:
    error = figures["accepted_error"]
    overview = f"Answered or not, it gets {figures['accuracy']:.1%} of the {counted(figures['rows'], 'row')} right."
    if error is None:
        return ["It sets every one of these rows aside.", overview]

    sentences = [f"It answers {figures['coverage']:.0%} of these rows, and {error:.1%} of those are wrong.", overview]
    if figures["intervals"]["accepted_error"][0] > max_error:
        sentences.append(f"That error is clearly above the model's limit of {percent(max_error)}.")
    sentences += naming("Do not rely on it for", weak_spots(figures["per_class"], max_error))
    if by := figures.get("by"):
        sentences += naming(f"Do not rely on it where {by['column']} is", weak_spots(by["groups"], max_error))
    return sentences
