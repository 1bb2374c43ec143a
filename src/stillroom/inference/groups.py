"""The groups of `--by`: the values of a column, or the months of a column of dates."""

import re

import numpy as np
import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.labels import label_key
from stillroom.core.tables.cells import stripped

MOST_GROUPS = 1000
EMPTY = "(empty)"
_TIME = r"(?:[T ].*)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})[-/.](\d\d?)[-/.]\d\d?{_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|(?<=/)\d\d){_TIME}")
MONTHS = 12


class Groups:
    """Numbers the groups as they appear. As with labels, letter case does not count."""

    def __init__(self, column: str | None, by_month: bool = False) -> None:
        """Without a `column`, all the rows are one group. With `by_month`, a date stands for its month."""
        self.column = column
        self.by_month = by_month
        self.spellings: list[str] = []
        self._numbers: dict[str, int] = {}
        self._day_first: bool | None = None

    def number(self, chunk: pl.DataFrame) -> np.ndarray:
        if self.column is None:
            return np.zeros(len(chunk), int)
        values = [cell or EMPTY for cell in stripped(chunk[self.column])]
        if self.by_month:
            self._learn_order(values)
            values = list(map(self._month, values))

        for value in dict.fromkeys(values):
            if self._numbers.setdefault(label_key(value), len(self.spellings)) == len(self.spellings):
                self.spellings.append(value)
        if len(self.spellings) > MOST_GROUPS:
            raise StillroomError(
                f'"{self.column}" has more than {MOST_GROUPS:,} values. Give --by a column with fewer.'
            )
        return np.array([self._numbers[label_key(value)] for value in values], dtype=int)

    def _learn_order(self, values: list[str]) -> None:
        dates = [date for value in dict.fromkeys(values) if (date := _YEAR_LAST.fullmatch(value))]
        if self._day_first is not None or not dates:
            return
        day_first = any(int(date[1]) > MONTHS or date[2] == "." for date in dates)
        if day_first == any(int(date[3]) > MONTHS for date in dates):
            raise StillroomError(
                f'It is not clear whether the day or the month comes first in "{dates[0][0]}", in the column'
                f' "{self.column}". Write the dates with the year first, as in 2026-03-04.'
            )
        self._day_first = day_first

    def _month(self, value: str) -> str:
        if date := _YEAR_FIRST.fullmatch(value):
            return f"{date[1]}-{date[2].zfill(2)}"
        if date := _YEAR_LAST.fullmatch(value):
            year = date[4] if len(date[4]) > len("26") else f"20{date[4]}"
            return f"{year}-{date[3 if self._day_first else 1].zfill(2)}"
        return value
