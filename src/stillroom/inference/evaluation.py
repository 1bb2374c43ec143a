"""A model measured on a labelled table."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet, label_key
from stillroom.core.metrics import Scored, auroc
from stillroom.core.progress import counted, notice
from stillroom.core.tables.columns import choose_label_column, find_column, label_values
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source
from stillroom.inference.assessment import Figures, overall, per_class, per_group, weak_spots
from stillroom.inference.classifier import Engine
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
    labels, rule = engine.manifest.labels, engine.manifest.rule
    opened = OpenTable.open(table, settings, engine)
    column = choose_label_column(opened.first, settings, opened.name, opened.text_columns, labels)
    if column is None:
        raise StillroomError(f"{opened.name} has no labels to measure against. Name their column with --label-column.")
    _truth(opened.first, column, labels, opened.name, 0)
    by = find_column(opened.first, settings.by, opened.name, "--by") if settings.by else None
    strangers = _open_unfamiliar(settings, engine)

    parts, names, seen = [], _Groups(), 0
    for chunk, scores in opened.scored(engine):
        truth = _truth(chunk, column, labels, opened.name, seen)
        usable = (truth >= 0) & np.isfinite(scores.novelty)
        groups = names.number(chunk.filter(usable), by)
        parts.append(
            (scores.novelty[usable], groups, *vars(Scored.of(scores.probabilities[usable], truth[usable])).values())
        )
        seen += len(chunk)
    novelty, groups, *columns = map(np.concatenate, zip(*parts, strict=True))
    scored = Scored(*columns)

    if not len(scored):
        raise StillroomError(
            f'No row of {opened.name} has both a text and a label in "{column}". Check --label-column.'
        )
    if seen > len(scored):
        notice(f"Left out {counted(seen - len(scored), 'row')} with no label or no text.")

    answered = rule.answers(scored.confidence, novelty)
    figures: Figures = overall(scored, answered) | {"per_class": per_class(scored, answered, labels.values)}
    if by:
        figures["by"] = {"column": by, "groups": per_group(scored, answered, groups, names.spellings, labels.values)}
    if strangers:
        strange = np.concatenate([scores.novelty for _, scores in strangers.scored(engine, watch_drift=False)])
        if not len(strange := strange[np.isfinite(strange)]):
            raise StillroomError(f"{strangers.name} has only empty texts. Give --unfamiliar a table with some.")
        figures["novelty_auroc"], figures["intervals"]["novelty_auroc"] = auroc(novelty, strange)
    return Evaluation(Path(opened.name).name, figures, scored, _verdict(figures, engine.manifest.certificate.max_error))


class _Groups:
    """Numbers the values of the `--by` column as they appear. As with labels, letter case does not count."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.spellings: list[str] = []

    def number(self, chunk: pl.DataFrame, column: str | None) -> np.ndarray:
        values = [value or "(empty)" for value in label_values(chunk, column)] if column else []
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
