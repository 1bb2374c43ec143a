"""Columns of raters' labels, or of counts for each label, as votes. A rater may be another model."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet, label_key
from stillroom.core.progress import notice
from stillroom.core.tables.cells import as_text
from stillroom.core.tables.columns import find_column
from stillroom.core.tables.names import listed, name_key

_COUNTS = re.compile(r"(?:.*?[ _.-])??(?:votes|p)[ _.:-]+(.+)|(.+?)[ _.-]+votes", re.IGNORECASE)
_OTHER_COUNTS = re.compile(r"(?:n|num|count|prob)[ _.:-]+(.+)|(.+?)[ _.-]+count", re.IGNORECASE)
_RATER = re.compile(r"(?:rater|annotator|judge|labell?er|coder|vote|label)[ _.-]*(?:\d+|(?<=[ _.-])[a-z])|votes", re.I)
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+|0,\d+|\d+,(?!\d{3}$)\d+)(?:e[+-]?\d+)?", re.IGNORECASE)
_NO_LABELS = {"total", "sum", "all", "count", "n", "num", "value"}
_MISSING = {"na", "n/a", "nan", "null", "none", "-", "?"}
_FORMS = "Name columns of counts votes_<label> and raters' columns rater_1, rater_2, or list them after --votes."


@dataclass(frozen=True)
class Ballots:
    counts: dict[str, str]
    """The columns of counts or probabilities, each with its label as the header spells it."""
    raters: dict[str, list[list[str]]]
    """The columns of labels, with those in each cell: none, one, or a list's."""

    @property
    def columns(self) -> list[str]:
        return [*self.counts, *self.raters]

    @property
    def spellings(self) -> list[str]:
        return [*self.counts.values(), *(vote for cells in self.raters.values() for cell in cells for vote in cell)]


def find_ballots(frame: pl.DataFrame, wanted: Sequence[str], known: LabelSet | None, source: str) -> Ballots:
    """The columns that `wanted` names, with * for anything, or else those whose names say that they hold votes."""
    chosen = [name for pattern in wanted for name in _matching(frame, pattern, source)]
    counts = {}
    raters = {}
    for name in dict.fromkeys(chosen) or frame.columns:
        cells = [cell for cell in _cells(frame[name]) if cell]
        numeric = bool(cells) and all(_NUMBER.fullmatch(cell) for cell in cells)
        match = _COUNTS.fullmatch(name) or (_OTHER_COUNTS.fullmatch(name) if wanted and numeric else None)
        if match and not (wanted and cells and not any(_NUMBER.fullmatch(cell) for cell in cells)):
            label = match[1] or match[2]
            if name_key(label) not in _NO_LABELS or (known and label_key(label) in known.positions()):
                counts[name] = label
        elif _RATER.fullmatch(name) or (wanted and not numeric):
            raters[name] = _lists(frame[name])
        elif wanted:
            positions = known.positions() if known else {}
            is_label = label_key(name) in positions
            holds_labels = all(label_key(cell) in positions for cell in cells)
            if is_label == holds_labels and not (is_label and any(map(str.isalpha, name))):
                raise StillroomError(
                    f'It is not clear whether the numbers in the column "{name}" of {source} are counts or labels.'
                    " Give the labels with --labels, or name the column votes_<label> or rater_1."
                )
            if is_label:
                counts[name] = name
            else:
                raters[name] = _lists(frame[name])

    ballots = Ballots(counts, raters)
    if not ballots.columns:
        raise StillroomError(f"Found no votes in {source}, whose columns are {listed(frame.columns)}. {_FORMS}")
    if doubt := _doubt(ballots, known):
        raise StillroomError(f"The votes in {source} are not clear: {doubt}")
    notice(f"Taking the votes from {listed(ballots.columns)}. To change that, use --votes.")
    return ballots


def tally(frame: pl.DataFrame, ballots: Ballots, labels: LabelSet, source: str) -> np.ndarray:
    """`[rows, classes]`. An empty cell is no vote."""
    votes = np.zeros((len(frame), len(labels)))
    positions = labels.positions()
    for name, label in ballots.counts.items():
        if label_key(label) not in positions:
            raise StillroomError(
                f'{source} has votes for "{label}" in the column "{name}", but the labels are {listed(labels.values)}.'
                " Add it to --labels, or list the columns to use after --votes."
            )
        votes[:, positions[label_key(label)]] += _numbers(frame[name], source)

    for name, cells in ballots.raters.items():
        for row, cell in enumerate(cells):
            for vote in cell:
                if label_key(vote) not in positions:
                    raise StillroomError(
                        f'{source} has the vote "{vote[:60]}" in the column "{name}", data row {row + 1:,}, but the'
                        f" labels are {listed(labels.values)}. Correct or clear that cell, or add it to --labels."
                    )
                votes[row, positions[label_key(vote)]] += 1
    return votes


def _doubt(ballots: Ballots, known: LabelSet | None) -> str | None:
    """Why these columns may not be what their names suggest, with the remedy."""
    used = {name: {label_key(vote) for cell in cells for vote in cell} for name, cells in ballots.raters.items()}
    for name, votes in used.items():
        like_counts = re.fullmatch(r"label\W?_?0", name_key(name)) or (name_key(name) == "votes" and not known)
        if like_counts and votes and all(map(_NUMBER.fullmatch, votes)):
            return f'the numbers in "{name}" may be counts or labels. Give labels with --labels. {_FORMS}'
    if known:
        return None

    for name, votes in used.items():
        if odd := sorted(vote for vote in votes if vote in _MISSING or re.search(r"[;|\[]|,(?! )", vote)):
            return f'"{name}" holds "{odd[0][:60]}". Give each rater a column and leave gaps empty, or give --labels.'
    groups = used | ({listed(ballots.counts): set(map(label_key, ballots.counts.values()))} if ballots.counts else {})
    for name, votes in groups.items():
        others = set().union(*(theirs for other, theirs in groups.items() if other != name))
        if votes and others and not votes & others:
            return f'"{name}" shares no label with the other columns. List the columns after --votes, or give --labels.'
    return None


def _matching(frame: pl.DataFrame, pattern: str, source: str) -> list[str]:
    matches = [name for name in frame.columns if "*" in pattern and fnmatchcase(name_key(name), name_key(pattern))]
    return matches or [find_column(frame, pattern, source, "--votes")]


def _cells(column: pl.Series) -> list[str]:
    return [(cell or "").strip() for cell in as_text(column)]


def _lists(column: pl.Series) -> list[list[str]]:
    def votes(cell: str) -> list[str]:
        given = [cell]
        for parse in (ast.literal_eval, json.loads) if cell.startswith("[") else ():  # pandas saves lists as Python.
            with suppress(ValueError, SyntaxError):
                given = parse(cell)
        return [text for vote in given if vote is not None and (text := str(vote).strip())]

    return [votes(cell) for cell in _cells(column)]


def _numbers(column: pl.Series, source: str) -> list[float]:
    numbers = []
    for row, cell in enumerate(_cells(column), start=1):
        numbers.append(float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else -1.0 if cell else 0.0)
        if not 0 <= numbers[-1] < np.inf:
            raise StillroomError(
                f'{source} has "{cell[:60]}" in the column "{column.name}", data row {row:,}, where a count belongs.'
                " Give a plain number that is not negative, or leave the cell empty."
            )
    return numbers
