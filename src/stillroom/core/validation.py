"""Checks each field of a settings dataclass against its annotation and its bounds.

Other spellings of a value, such as a NumPy integer or a string for a path, are first converted to the annotated type.
pydantic then checks the result in strict mode, so it never takes "no" for a bool or True for a number. pydantic is
imported only when a value differs from its default, which keeps it out of `--help`.
"""

import difflib
import os
import reprlib
import sys
from collections.abc import Iterable, Mapping
from dataclasses import Field, fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from stillroom.core.errors import StillroomError

# These settings are annotated as text because flags are text. From Python they also take a number or a path.
NUMBERED = frozenset({"text_column", "label_column", "teacher_column", "votes", "by", "sheet", "budget"})
MODEL_NAMES = frozenset({"student", "teacher_model", "tokenizer", "against"})
LABEL_SHARES = frozenset({"min_recall", "min_precision"})  # From Python these also take {label: share}.
LABELS = "labels"
DEVICE = "device"

_KINDS = {bool: "True or False", int: "a whole number", float: "a number", str: "a string", Path: "a path"}
_BOUNDS = {"gt": "above", "ge": "of at least", "lt": "below", "le": "of at most"}
_SHORTENED = reprlib.Repr()
_SHORTENED.maxstring = _SHORTENED.maxother = 80


def validate(settings: Any) -> None:
    """Replace each field of a frozen dataclass with its checked value, or raise a `StillroomError` that names it."""
    for entry in fields(settings):
        object.__setattr__(settings, entry.name, _checked(type(settings), entry, getattr(settings, entry.name)))


def from_mapping(kind: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    """Make the dataclass `kind`. In messages, `prefix` stands before the name of each setting."""
    known = {entry.name: entry for entry in fields(kind)}
    for name in values:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            remedy = f'Did you mean "{close[0]}"?' if close else f"The settings are {', '.join(known)}."
            raise StillroomError(f'There is no setting "{prefix}{name}". {remedy}')
    return kind(**{name: _checked(kind, known[name], value, prefix) for name, value in values.items()})


def _checked(owner: type, entry: Field[Any], value: Any, prefix: str = "") -> Any:
    if value is entry.default:
        return value

    annotation = _annotations(owner)[entry.name]
    kind = _without_none(annotation)
    if entry.name == LABELS and isinstance(value, Mapping | str | Path):
        return value  # `declared_labels` reads these forms and checks what they hold.
    if isinstance(kind, type) and is_dataclass(kind):
        if isinstance(value, kind):
            return value
        if value is None or isinstance(value, Mapping):
            return from_mapping(kind, value or {}, f"{prefix}{entry.name}.")

    try:
        return _adapter(annotation, **_bounds(entry)).validate_python(_converted(entry.name, kind, value), strict=True)
    except (ValueError, TypeError, OverflowError):  # pydantic's ValidationError is a ValueError.
        name = prefix + entry.name.replace("_", "-")
        shown = _SHORTENED.repr(value) if entry.repr else f"of type {type(value).__name__}"
        raise StillroomError(f"The setting {name} is {shown}. Give {_expected(entry, kind)}.") from None


@cache
def _annotations(owner: type) -> dict[str, Any]:
    return get_type_hints(owner)


@cache
def _adapter(annotation: Any, **bounds: Any) -> Any:
    import pydantic

    if is_dataclass(_without_none(annotation)):
        return pydantic.TypeAdapter(pydantic.InstanceOf[_without_none(annotation)])  # type: ignore[misc]
    bounded: Any = Annotated[annotation, pydantic.Field(**bounds)]
    return pydantic.TypeAdapter(bounded, config=pydantic.ConfigDict(allow_inf_nan=False))


def _bounds(entry: Field[Any]) -> dict[str, float]:
    return {name: entry.metadata[name] for name in _BOUNDS if name in entry.metadata}


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    others = [member for member in get_args(annotation) if member is not NoneType]
    return others[0] if len(others) == 1 else annotation


def _converted(name: str, kind: Any, value: Any) -> Any:
    """Give `value` as a `kind` if it is another spelling of one. Anything else is left for pydantic to refuse."""
    if name == LABELS:
        return [one if _is_collection(one) else str(one) for one in value] if _is_collection(value) else value
    if name in LABEL_SHARES and isinstance(value, Mapping):
        return tuple(f"{label}={share}" for label, share in value.items())
    if get_origin(kind) is tuple and not isinstance(value, Mapping):
        if value is None or (name in NUMBERED and isinstance(value, str) and not value):
            return ()
        items = value if _is_collection(value) else [value]
        return tuple(_converted(name, get_args(kind)[0], item) for item in items)

    value = _builtin(value)
    if kind is bool and (value is None or (type(value) is int and value in (0, 1))):
        return bool(value)
    if kind is Path and isinstance(value, str | os.PathLike):
        return Path(value)
    if name in MODEL_NAMES and isinstance(value, os.PathLike):
        return os.fspath(value)
    if name in NUMBERED and type(value) is int:
        return str(value)
    if name == DEVICE and type(value) is int:
        return f"cuda:{value}"
    if name == DEVICE and _is_instance(value, "torch", "device"):
        return str(value)
    return value


def _builtin(value: Any) -> Any:
    """Give Python's own bool, int, float or str for a NumPy scalar or a member of an enum."""
    if isinstance(value, bool) or _is_instance(value, "numpy", "bool_"):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    return str.__str__(value) if isinstance(value, str) else value


def _is_instance(value: Any, module: str, name: str) -> bool:
    """A module that has not been imported has no instances, so there is no need to import it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike)


def _expected(entry: Field[Any], kind: Any) -> str:
    """Say what to give, in words that follow "Give"."""
    if entry.name == LABELS:
        return "a list of labels, a dict of their names, or the path of a TOML file"
    if entry.name in LABEL_SHARES:
        return 'a dict such as {"spam": 0.95}, or a list such as ["spam=0.95"]'
    if is_dataclass(kind):
        return f"a dict of any of {', '.join(inner.name for inner in fields(kind))}"
    if get_origin(kind) is Literal:
        return f"one of {', '.join(map(str, get_args(kind)))}"
    if get_origin(kind) is tuple:
        return f"{_expected(entry, get_args(kind)[0])}, or a list of them"
    if entry.name in NUMBERED:
        return "a name or a whole number"
    if entry.name in MODEL_NAMES:
        return "a model's name or the path of its folder"

    bounds = _bounds(entry)
    if kind is int and "gt" in bounds:
        bounds = {"ge": bounds.pop("gt") + 1, **bounds}
    limits = " and ".join(f"{_BOUNDS[name]} {bound}" for name, bound in bounds.items())
    return f"{_KINDS.get(kind, f'a value of type {kind}')} {limits}".rstrip()
