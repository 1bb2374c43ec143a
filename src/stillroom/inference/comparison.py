"""`evaluate --against`: a model beside another model, or beside a column of answers, on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.core import hub
from stillroom.core.errors import StillroomError
from stillroom.core.label_sets import SEPARATORS, list_items, readings, split
from stillroom.core.labels import LabelSet, label_key
from stillroom.core.progress import counted
from stillroom.core.tables.cells import stripped
from stillroom.core.tables.columns import choose_text_columns, find_column, joined_texts
from stillroom.core.tables.label_lists import settle_blanks
from stillroom.core.tables.names import listed, matching
from stillroom.inference.assessment import Figures
from stillroom.inference.classifier import Engine
from stillroom.inference.folder import locate
from stillroom.inference.settings import EvaluateSettings
from stillroom.inference.streaming import OpenTable
from stillroom.llm.listed_replies import bare_list, reader_of
from stillroom.llm.replies import Reply
from stillroom.trust.intervals import paired_interval

CONFIDENCE = 0.95
MOST_FLIPPED = 1000  # Only so many of the rows that flipped are listed. All are counted.
EXAMPLE_CHARACTERS = 1000


@dataclass(frozen=True)
class OtherAnswers:
    """What the other side said of some rows, in terms of the model's own labels."""

    given: np.ndarray
    """`[rows, labels]`."""
    strangers: np.ndarray
    """How many further labels it gave, which the model does not have."""
    shown: list[str | None]
    """It is None for a row that has no answer."""
    seen: np.ndarray


class OtherModel:
    def __init__(self, name: str, labels: LabelSet, table: OpenTable, settings: EvaluateSettings) -> None:
        self.name = name
        self.engine = Engine(locate(name))
        theirs = self.engine.task.labels
        if theirs.several != labels.several:
            raise StillroomError(
                f"One of the two models gives several labels a row and the other gives one, so {name} cannot be"
                " compared with this one. Distil both with --multi-label, or neither."
            )
        positions = labels.positions()
        places = [positions.get(label_key(each.value), positions.get(label_key(each.name))) for each in theirs.labels]
        self._to_ours = np.array([[place == own for own in range(len(labels))] for place in places], int)
        if not self._to_ours.any():
            raise StillroomError(
                f"The two models have no label in common: {name} has {listed(theirs.values)}, and this one has"
                f" {listed(labels.values)}. Compare models of the same task."
            )
        self._labels = labels
        self._columns = table.text_columns
        if self.engine.manifest.text_columns != table.text_columns and not settings.text_column:
            self._columns = choose_text_columns(table.first, settings, table.name, self.engine.manifest.text_columns)

    def answers(self, chunk: pl.DataFrame) -> OtherAnswers:
        task = self.engine.task
        texts = joined_texts(chunk, self._columns)
        codes = task.decide(self.engine.score(texts)[0].probabilities)
        theirs = task.labels.indicators(codes)
        return OtherAnswers(
            given=theirs @ self._to_ours > 0,
            strangers=theirs[:, ~self._to_ours.any(1)].sum(1),
            shown=[task.labels.shown(code) if text else None for code, text in zip(codes, texts, strict=True)],
            seen=self.engine.seen(texts),
        )

    def caveats(self, strange_rows: int) -> list[str]:
        lacking = np.array(self._labels.values)[~self._to_ours.any(0)].tolist()
        further = np.array(self.engine.task.labels.values)[~self._to_ours.any(1)].tolist()
        sentences = [f"{self.name} lacks the labels {listed(lacking)}, so it misses every row of those."] * bool(
            lacking
        )
        if further:
            rows = counted(strange_rows, "row")
            sentences.append(f"Only {self.name} has {listed(further)}. That counts as wrong, on {rows}.")
        return sentences


class OtherColumn:
    """Its cells are read as an LLM's replies are: labels, lists, JSON, or sentences that name a label."""

    def __init__(self, column: str, labels: LabelSet, settings: EvaluateSettings) -> None:
        self.column = column
        self.name = f'the column "{column}"'
        self._labels = labels
        self._blanks = settings.blank_labels
        self._reader = reader_of(labels)
        self._notices: set[str] = set()

    def answers(self, chunk: pl.DataFrame) -> OtherAnswers:
        cells = stripped(chunk[self.column])
        if self._labels.several:
            cells = settle_blanks(cells, self._blanks, self.name, self._notices)
        named = {cell: self._reader.named(Reply(cell)) if cell else None for cell in set(cells)}
        codes = self._labels.array(-1 if (code := named[cell]) is None else code for cell in cells)
        shown = [self._labels.shown(code) if code >= 0 else cell for code, cell in zip(codes, cells, strict=True)]
        unknown = {cell: self._unknown_items(cell) for cell in set(cells)}
        strangers = np.maximum(codes < 0, [unknown[cell] for cell in cells]).astype(int)
        return OtherAnswers(self._labels.indicators(codes), strangers, shown, np.zeros(len(cells), bool))

    def _unknown_items(self, cell: str | None) -> int:
        if not (cell and self._labels.several) or readings(cell, self._labels.positions()):
            return 0
        listing = bare_list(cell) or ""
        return sum(
            self._reader.exact(item) is None for item in list_items(listing) or split(listing.strip("[]"), SEPARATORS)
        )

    def caveats(self, strange_rows: int) -> list[str]:
        return [
            f"In {counted(strange_rows, 'row')}, {self.name} names no label, or an unknown one. That counts as wrong."
        ] * bool(strange_rows)


def open_other(wanted: str, labels: LabelSet, table: OpenTable, settings: EvaluateSettings) -> OtherModel | OtherColumn:
    is_folder = Path(wanted).expanduser().is_dir()
    if matching(table.first.columns, wanted):
        if is_folder:
            raise StillroomError(
                f'"{wanted}" is both a column of {table.name} and a folder. For the folder, give --against ./{wanted}.'
                " For the column, run the command elsewhere."
            )
        return OtherColumn(find_column(table.first, wanted, table.name, "--against"), labels, settings)
    if not is_folder and "/" not in hub.split(wanted)[0]:
        raise StillroomError(
            f'"{wanted}" is neither a model folder nor a column of {table.name}, whose columns are'
            f" {listed(table.first.columns)}. Give --against one of those."
        )
    return OtherModel(wanted, labels, table, settings)


@dataclass
class Comparison:
    """It is added to a chunk at a time. Every row counts, whether or not a model would set it aside."""

    other: OtherModel | OtherColumn
    labels: LabelSet
    scores: list[np.ndarray] = field(default_factory=list)
    """Each row's score, from 0 to 1, for the model and for the other side."""
    tallies: np.ndarray | int = 0
    """`[side, kind, label]`: the hits, and the rows that have or get each label."""
    flipped: list[Figures] = field(default_factory=list)
    seen: int = 0
    unanswered: int = 0
    strange: int = 0

    def add(
        self,
        chunk: pl.DataFrame,
        usable: np.ndarray,
        seen: np.ndarray,
        own: np.ndarray,
        truth: np.ndarray,
        texts: Sequence[str],
        first_row: int,
    ) -> None:
        """`own` and `truth` are codes for all the chunk's rows. `seen` marks those that shaped the model."""
        theirs = self.other.answers(chunk)
        answered = np.array([each is not None for each in theirs.shown], bool)
        seen = usable & answered & (seen | theirs.seen)
        rows = np.flatnonzero(usable & answered & ~seen)
        self.seen += int(seen.sum())
        self.unanswered += int((usable & ~answered).sum())
        self.strange += int((theirs.strangers[rows] > 0).sum())

        true = self.labels.indicators(truth[rows])
        given = np.stack([self.labels.indicators(own[rows]), theirs.given[rows]])
        union = (given | true).sum(2) + np.outer([0, 1], theirs.strangers[rows])
        scores = np.where(union > 0, (given & true).sum(2) / union.clip(min=1), 1.0)
        self.scores.append(scores)
        self.tallies += np.stack([(given & true).sum(1), given.sum(1) + true.sum(0)], axis=1)

        changes = scores[0] - scores[1]
        for place in np.flatnonzero(changes)[: MOST_FLIPPED - len(self.flipped)]:
            row = int(rows[place])
            answers = {"truth": self.labels.shown(truth[row]), "prediction": self.labels.shown(own[row])}
            about = {
                "row": first_row + row,
                "text": texts[row][:EXAMPLE_CHARACTERS],
                "better": bool(changes[place] > 0),
            }
            self.flipped.append(about | answers | {"other": theirs.shown[row]})

    def figures(self) -> Figures:
        own, theirs = np.hstack(self.scores)
        self._require_rows(len(own))
        differences = own - theirs
        low, high = paired_interval(differences, CONFIDENCE)
        assert isinstance(self.tallies, np.ndarray)
        f1 = 2 * self.tallies[:, 0] / self.tallies[:, 1].clip(min=1)
        result: Figures = {
            "other": self.other.name,
            "rows": len(own),
            "accuracy": float(own.mean()),
            "other_accuracy": float(theirs.mean()),
            "difference": float(differences.mean()),
            "low": low,
            "high": high,
            "confidence": CONFIDENCE,
            "better_rows": int((differences > 0).sum()),
            "worse_rows": int((differences < 0).sum()),
            "per_class": {
                label: {"f1": first, "other_f1": second, "difference": first - second}
                for label, first, second in zip(self.labels.values, *f1.tolist(), strict=True)
            },
            "flipped": self.flipped,
        }
        return result | {"verdict": [*self._verdict(result), *self._caveats()]}

    def _require_rows(self, rows: int) -> None:
        if not rows:
            cause = "trained or tuned one of the two" if self.seen else f"has no answer from {self.other.name}"
            raise StillroomError(f"Every labelled row {cause}, so none can compare them. Give other rows.")
        if self.strange == rows and not np.hstack(self.scores)[1].any():
            raise StillroomError(
                f"No answer of {self.other.name} is one of the labels {listed(self.labels.values)}. Check --against."
            )

    def _verdict(self, result: Figures) -> list[str]:
        name = self.other.name
        finding = f"These rows do not show that it is better or worse than {name}"
        if result["low"] > 0 or result["high"] < 0:
            finding = f"It is {'better' if result['low'] > 0 else 'worse'} than {name}"
        measure = "mean Jaccard index" if self.labels.several else "accuracy"
        difference, low, high = (f"{100 * result[key]:+.1f}" for key in ("difference", "low", "high"))
        return [
            f"{finding}: its {measure} is {result['accuracy']:.1%} against {result['other_accuracy']:.1%}, a"
            f" difference of {difference} points ({CONFIDENCE:.0%} interval {low} to {high}).",
            f"Of {counted(result['rows'], 'row')}, it does better on {result['better_rows']:,} and worse on"
            f" {result['worse_rows']:,}. That counts the rows that it would set aside too.",
        ]

    def _caveats(self) -> list[str]:
        causes = {
            "that trained or tuned one of the two": self.seen,
            f"with no answer in {self.other.name}": self.unanswered,
        }
        left_out = [
            f"The comparison leaves out {counted(rows, 'row')} {cause}." for cause, rows in causes.items() if rows
        ]
        return [*self.other.caveats(self.strange), *left_out]
