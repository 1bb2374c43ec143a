"""Settings dataclasses that check themselves, whether their values come from flags, a file or Python."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from stillroom.core.tables.options import TableOptions
from stillroom.core.validation import from_mapping, validate

Settings = TypeVar("Settings")


def above(low: float, default: Any) -> Any:
    return field(default=default, metadata={"gt": low})


def at_least(low: float, default: Any) -> Any:
    return field(default=default, metadata={"ge": low})


def within(low: float, high: float, default: Any) -> Any:
    """Make a field whose value lies strictly between `low` and `high`."""
    return field(default=default, metadata={"gt": low, "lt": high})


def build(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Make settings from keyword arguments, with a message for a name that does not exist."""
    return from_mapping(kind, values)


@dataclass(frozen=True)
class Checked:
    """Checks every field against its annotation and its bounds. A nested group may be given as a mapping."""

    def __post_init__(self) -> None:
        validate(self)


@dataclass(frozen=True, kw_only=True)
class CheckedWithTable(Checked, TableOptions):
    def __post_init__(self) -> None:
        TableOptions.__post_init__(self)  # That also validates the fields of every subclass.


@dataclass(frozen=True, kw_only=True)
class CheckedWithLabels(CheckedWithTable):
    blank_labels: Literal["auto", "none", "unknown"] = "auto"
    """What a blank means where a row may have several labels: that none holds, or that they are unknown. auto takes
    scattered blanks for none, and a run of them at an end of the table for unknown."""
