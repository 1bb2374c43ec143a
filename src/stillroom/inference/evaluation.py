"""A model measured on a labelled table."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet
from stillroom.core.metrics import Scored, auroc
from stillroom.core.progress import counted, notice
from stillroom.core.tables.columns import find_column, joined_texts
from stillroom.core.tables.label_lists import LabelColumns, find_labels
from stillroom.core.tables.options import TableOptions
from stillroom.core.tables.reading import Source
from stillroom.data.languages import SAMPLED_TEXTS, UNCLEAR, languages_of, main_languages
from stillroom.data.task import NO_LABEL
from stillroom.inference.assessment import (
    Figures,
    overall,
    per_class,
    per_group,
    per_language,
    weak_languages,
    weak_spots,
)
from stillroom.inference.classifier import Engine
from stillroom.inference.comparison import Comparison, OtherColumn, open_other
from stillroom.inference.groups import Groups
from stillroom.inference.settings import EvaluateSettings
from stillroom.inference.streaming import OpenTable
from stillroom.inference.verdict import MISMATCH, naming, percent, promise
from stillroom.inference.weakness import Weakness, weakest_label
from stillroom.trust.certificate import Certificate

MOST_MISTAKES_KEPT = 5000  # Only so many texts are held as examples, however long the table is.
EXAMPLE_CHARACTERS = 1000


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """The first screen of the report."""

    good: bool
    usable: str
    reasons: list[str]
    errors: list[str]
    advice: list[str]


@dataclass(frozen=True)
class Evaluation:
    source: str
    figures: Figures
    scored: Scored
    verdict: list[str]
    outlook: Outlook
    weakness: Weakness | None


def evaluate_table(engine: Engine, table: Source, settings: EvaluateSettings) -> Evaluation:
    """Measure on the rows that the model has not seen. If it has seen them all, measure on those, and say so."""
    labels = engine.task.labels
    opened = OpenTable.open(table, settings, engine)
    other = open_other(settings.against, labels, opened, settings) if settings.against else None
    comparison = Comparison(other, labels) if other else None
    first = opened.first.drop(other.column) if isinstance(other, OtherColumn) else opened.first
    column = find_labels(
        first, settings, opened.name, opened.text_columns, labels, labels.several, settings.blank_labels
    )
    if column is None:
        raise StillroomError(f"{opened.name} has no labels to measure against. Name their column with --label-column.")
    _truth(opened.first, column, labels, opened.name, 0)
    by = find_column(opened.first, settings.by, opened.name, "--by") if settings.by else None
    unfamiliar = _open_unfamiliar(settings, engine)

    groups = Groups(by)
    rows = _measure(engine, opened, column, groups, comparison)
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
    if languages := per_language(scored, answered, rows.languages.tolist(), labels.values):
        figures["languages"] = languages
    if comparison:
        figures["against"] = comparison.figures()
    if unfamiliar:
        strange = np.concatenate([scores.novelty for _, scores in unfamiliar.scored(engine, watch_drift=False)])
        if not len(strange := strange[np.isfinite(strange)]):
            raise StillroomError(f"{unfamiliar.name} has only empty texts. Give --unfamiliar a table with some.")
        figures["novelty_auroc"], figures["intervals"]["novelty_auroc"] = auroc(rows.novelty, strange)

    certificate = engine.policy.certificate
    errors, caveats = _findings(figures, certificate)
    verdict = _verdict(figures, [*errors, *caveats])
    outlook = _outlook(figures, certificate, errors, [sentence for sentence in verdict if sentence not in errors])
    weakness = weakest_label(scored, answered, rows.mistakes.tolist(), labels.values)
    return Evaluation(Path(opened.name).name, figures, scored, verdict, outlook, weakness)


@dataclass(frozen=True)
class _Measured:
    """The rows that have both a text and a label."""

    scored: Scored
    novelty: np.ndarray
    groups: np.ndarray
    languages: np.ndarray
    seen: np.ndarray
    """This marks the rows that trained or tuned the model."""
    mistakes: np.ndarray
    """The text of each row that the model gets wrong, or None."""

    def __getitem__(self, rows: np.ndarray) -> "_Measured":
        return _Measured(*(column[rows] for column in vars(self).values()))


def _measure(
    engine: Engine, opened: OpenTable, column: LabelColumns, groups: Groups, comparison: Comparison | None
) -> _Measured:
    task = engine.task
    sample = opened.first.gather_every(len(opened.first) // SAMPLED_TEXTS + 1)
    in_several_languages = len(main_languages(languages_of(joined_texts(sample, opened.text_columns)))) > 1
    parts = []
    read = 0
    room = MOST_MISTAKES_KEPT
    for chunk, scores in opened.scored(engine):
        truth = _truth(chunk, column, task.labels, opened.name, read)
        usable = (truth != NO_LABEL) & np.isfinite(scores.novelty)
        texts = joined_texts(chunk, opened.text_columns)
        seen = engine.seen(texts)
        if comparison:
            comparison.add(chunk, usable, seen, task.decide(scores.probabilities), truth, texts, read + 1)
        read += len(chunk)

        texts = list(compress(texts, usable))
        scored = task.scored(scores.probabilities[usable], truth[usable])
        mistakes = np.full(len(texts), None)
        for row in np.flatnonzero(scored.wrong)[:room]:
            mistakes[row] = texts[row][:EXAMPLE_CHARACTERS]
            room -= 1
        languages = np.array(languages_of(texts) if in_several_languages else [UNCLEAR] * len(texts), object)
        about = (scores.novelty[usable], groups.number(chunk.filter(usable)), languages, seen[usable], mistakes)
        parts.append((*about, *vars(scored).values()))

    novelty, numbers, languages, seen, mistakes, *columns = map(np.concatenate, zip(*parts, strict=True))
    if not len(novelty):
        raise StillroomError(
            f'No row of {opened.name} has both a text and a label in "{column.names[0]}". Check --label-column.'
        )
    if read > len(novelty):
        notice(f"Left out {counted(read - len(novelty), 'row')} with no label or no text.")
    return _Measured(type(scored)(*columns), novelty, numbers, languages, seen, mistakes)


def _truth(chunk: pl.DataFrame, column: LabelColumns, labels: LabelSet, source: str, rows_before: int) -> np.ndarray:
    return labels.array(labels.encode(column.cells(chunk), source, rows_before))


def _open_unfamiliar(settings: EvaluateSettings, engine: Engine) -> OpenTable | None:
    """The table flags describe the main table. They apply to this one only where it cannot be read without them."""
    if settings.unfamiliar is None:
        return None
    try:
        return OpenTable.open(settings.unfamiliar, TableOptions(), engine)
    except StillroomError:
        return OpenTable.open(settings.unfamiliar, replace(settings, label_column=None), engine)


def _over_limit(figures: Figures, max_error: float | None) -> bool:
    return bool(max_error and figures["accepted_error"] and figures["intervals"]["accepted_error"][0] > max_error)


def _outlook(figures: Figures, certificate: Certificate, errors: list[str], caveats: list[str]) -> Outlook:
    certify = "Give such rows to `stillroom certify RUN TABLE`, which sets a threshold for them and tests it."
    good = False
    if not figures.get("seen", {}).get("left_out", True):
        usable = "These rows cannot tell."
        advice = ["Evaluate it on rows that it has not seen."]
    elif figures["accepted_error"] is None or _over_limit(figures, certificate.max_error):
        usable = "Not on rows like these."
        advice = ["Label a random sample of rows like these.", f"{certify} If that fails, distil again with them."]
    elif certificate.certified and certificate.against == "labels":
        good = True
        usable = "Yes, for the rows that it answers."
        advice = ["Go on using it, and have somebody decide the rows that it sets aside."]
    else:
        usable = "Not yet: it has no certificate against true labels."
        advice = ["Get one from a random sample of labelled rows.", certify]
    reasons = [*caveats, f"Its certificate, which is from other rows, says: {promise(certificate)}"]
    return Outlook(good=good, usable=usable, reasons=reasons, errors=errors, advice=advice)


def _verdict(figures: Figures, sentences: list[str]) -> list[str]:
    if (seen := figures.get("seen")) is None:
        return sentences
    rows = counted(seen["rows"], "row")
    if seen["left_out"]:
        return [*sentences, f"These figures leave out {rows} that the model was trained or tuned on."]
    return [
        f"The model was trained or tuned on all {rows} here, so these figures flatter it. Evaluate it on other rows.",
        *sentences,
    ]


def _findings(figures: Figures, certificate: Certificate) -> tuple[list[str], list[str]]:
    """Give the sentences on how often the model is wrong, and those on where it should not be relied on."""
    error = figures["accepted_error"]
    overview = f"Answered or not, it gets {figures['accuracy']:.1%} of the {counted(figures['rows'], 'row')} right."
    if certificate.several_labels:
        overview = (
            f"Answered or not, its {counted(figures['rows'], 'row')} have a micro F1 of {figures['micro_f1']:.3f} and a"
            f" macro F1 of {figures['macro_f1']:.3f}."
        )
    if error is None:
        return ["It sets every one of these rows aside.", overview], []

    tolerated = certificate.goal.tolerated_error
    caveats = []
    if _over_limit(figures, certificate.max_error):
        caveats.append(f"Its error here is clearly above the model's limit of {percent(tolerated)}.")
    caveats += naming("Do not rely on it for", weak_spots(figures["per_class"], tolerated))
    caveats += naming("Do not rely on it in", weak_languages(figures.get("languages", {}), tolerated))
    if by := figures.get("by"):
        caveats += naming(f"Do not rely on it where {by['column']} is", weak_spots(by["groups"], tolerated))
    wrong = f"their {MISMATCH} is {error:.1%}" if certificate.several_labels else f"{error:.1%} of those are wrong"
    return [f"It answers {figures['coverage']:.0%} of these rows, and {wrong}.", overview], caveats
