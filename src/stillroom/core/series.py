"""Real-valued series in a table's cells, as the whole numbers that a student's graph takes in place of token ids."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted

UNIT = 4096  # The whole number that stands for one standard deviation.
FURTHEST = 1000  # A value counts as at most so many standard deviations from its channel's mean.
SHOWN_CHARACTERS = 40
_NESTED = re.compile(r"\[\s*\[")
# Where a semicolon or a space alone separates the numbers, a comma within one is a decimal mark.
_DECIMAL_COMMAS = re.compile(r";|[\w.]\s+[-+.\w]")
_MISSING = re.compile(r"\b(null|none|nan|n/?a)\b", re.IGNORECASE)
_FORMS = (
    "Give each channel a column with its list of numbers, and name each with --text-column; or give one column of lists"
    " of steps, such as [[0.1, 2.0], [0.3, 1.9]]."
)


@dataclass(frozen=True)
class SeriesFormat:
    """It stands in for a tokenizer, and is saved as one."""

    means: tuple[float, ...]
    deviations: tuple[float, ...]
    most_steps: int

    @classmethod
    def fitted(cls, texts: Sequence[str], most_steps: int) -> "SeriesFormat":
        first = parsed(texts[0])
        if first.shape[1] > len(first) > 1:
            raise StillroomError(
                f"The first series has {len(first):,} steps of {first.shape[1]:,} channels, so its lists are probably"
                f" channels. {_FORMS}"
            )
        values = np.ma.masked_invalid(np.concatenate([parsed(text, first.shape[1])[:most_steps] for text in texts]))
        deviations = values.std(0).filled(0)
        return cls(tuple(values.mean(0).filled(0)), tuple(np.where(deviations > 0, deviations, 1)), most_steps)

    @property
    def channels(self) -> int:
        return len(self.means)

    def standardised(self, text: str) -> np.ndarray:
        """Give `[steps, channels]`. A missing value is its channel's mean."""
        return np.nan_to_num((parsed(text, self.channels) - self.means) / self.deviations).clip(-FURTHEST, FURTHEST)

    def encode(self, texts: Sequence[str]) -> tuple[list[list[int]], list[bool]]:
        """Give each series step by step, with each step's channels in order, and whether it was cut."""
        series = [self.standardised(text) for text in texts]
        rows = [np.rint(values[: self.most_steps] * UNIT).astype(int).ravel().tolist() for values in series]
        return rows, [len(values) > self.most_steps for values in series]

    def to_str(self) -> str:
        return json.dumps({"series": asdict(self)})


def parsed(text: str, channels: int | None = None) -> np.ndarray:
    """Give `[steps, channels]`, from a JSON list of steps, or from a line of numbers for each channel."""
    shown = text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}…"
    try:
        if _NESTED.match(text):
            values = np.array(json.loads(_MISSING.sub("null", text)), float)
        else:
            values = np.array([_numbers(line) for line in re.sub(r"\n(?=[^\[]*\])", " ", text).splitlines()], float).T
    except (ValueError, TypeError) as error:
        raise StillroomError(f"{shown!r} is no series of numbers with channels of one length. {_FORMS}") from error
    if values.ndim != 2 or not values.size:
        raise StillroomError(f"{shown!r} is no series of steps and channels. {_FORMS}")
    if channels not in (None, values.shape[1]):
        raise StillroomError(
            f"The series {shown!r} has {counted(values.shape[1], 'channel')}, where {channels:,} are expected. {_FORMS}"
        )
    return values


def _numbers(line: str) -> list[str]:
    line = _MISSING.sub("nan", line.strip("[]() ")).removesuffix(",").removesuffix(";")
    if _DECIMAL_COMMAS.search(line):
        return [number or "nan" for number in re.split(r"\s*;\s*|\s+", re.sub(r"(?<=\d),(?=\d)", ".", line))]
    return [number.strip() or "nan" for number in line.split(",")] if line else []
