"""Settings dataclasses that check themselves, whether their values come from flags, a file or Python."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

from stillroom.core.errors import StillroomError
from stillroom.core.tables.options import TableOptions

Settings = TypeVar("Settings")


def above(low: float, default: Any) -> Any:
    return field(default=default, metadata={"range": (low, float("inf"))})


def at_least(low: float, default: Any) -> Any:
    return field(default=default, metadata={"least": low})


def within(low: float, high: float, default: Any) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def build(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Make settings from keyword arguments, with a message for a name that does not exist."""
    known = [entry.name for entry in fields(kind)]  # type: ignore[arg-type]
    for name in values.keys() - known:
        close = difflib.get_close_matches(name, known, n=1)
        remedy = f'Did you mean "{close[0]}"?' if close else f"The settings are {', '.join(known)}."
        raise StillroomError(f'There is no setting "{name}". {remedy}')
    return kind(**values)


@dataclass(frozen=True)
class Checked:
    """Enforces choices and ranges, and takes a mapping for nested settings and a string for a path."""

    def __post_init__(self) -> None:
        for entry in fields(self):
            value = getattr(self, entry.name)
            if value is None and entry.default is None:
                continue
            if isinstance(entry.type, type) and is_dataclass(entry.type) and isinstance(value, Mapping):
                object.__setattr__(self, entry.name, build(entry.type, value))
            elif entry.type == Path | None and isinstance(value, str):
                object.__setattr__(self, entry.name, Path(value))
            elif get_origin(entry.type) is tuple:
                items = [value] if isinstance(value, str | Path) else value or ()
                object.__setattr__(self, entry.name, tuple(map(get_args(entry.type)[0], items)))
            elif get_origin(entry.type) is Literal and value not in get_args(entry.type):
                _refuse(entry.name, value, f"one of {', '.join(get_args(entry.type))}")
            elif "range" in entry.metadata:
                _check_range(entry.name, value, entry.type in (int, int | None), *entry.metadata["range"])
            elif "least" in entry.metadata and not (
                isinstance(value, Real) and entry.metadata["least"] <= float(value) < math.inf
            ):
                _refuse(entry.name, value, f"a number of at least {entry.metadata['least']}")


@dataclass(frozen=True, kw_only=True)
class CheckedWithTable(Checked, TableOptions):
    def __post_init__(self) -> None:
        TableOptions.__post_init__(self)
        Checked.__post_init__(self)


def _check_range(name: str, value: Any, whole: bool, low: float, high: float) -> None:
    if not (isinstance(value, Integral if whole else Real) and low < float(value) < high):
        least = f"a whole number of at least {low + 1}" if whole else f"a number above {low}"
        _refuse(name, value, least + (f" and below {high}" if high < float("inf") else ""))


def _refuse(name: str, value: object, expected: str) -> NoReturn:
    raise StillroomError(f"The setting {name.replace('_', '-')} is {value!r}. Give {expected}.")
