"""JSON Lines or a JSON array, in two passes: the first finds every key and its type, so that all chunks share one
schema. An array is loaded whole.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from stillroom.core.errors import StillroomError
from stillroom.core.progress import notice
from stillroom.core.tables.names import listed
from stillroom.core.tables.streams import decoded_lines, opened

MAX_KEYS = 10_000
_MAX_DEPTH = 20
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# pandas and Python write a missing value as NaN.
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda word: None if word == "NaN" else float(word))
_ARRAY_REMEDY = 'Give one array of objects, such as [{"text": "Hello"}]. In pandas, that is orient="records".'

# A shape is None (only nulls so far), the name of a scalar type, [shape], {key: shape}, or "mixed".
Shape = Any
_SCALARS = {"str": pl.String, "bool": pl.Boolean, "int": pl.Int64, "long": pl.Int64, "float": pl.Float64}
# Past 2**53 an integer is "long": a float would round it.
_WIDER = {frozenset({"int", "float"}): "float", frozenset({"int", "long"}): "long"}


def json_chunks(path: Path, encoding: str, name: str, size: int, as_written: bool) -> Iterator[pl.DataFrame]:
    array = _array(path, encoding, name)
    shapes: dict[str, Shape] = {}
    for record in _records(path, encoding, name) if array is None else array:
        for key, value in record.items():
            shapes[key] = _widened(shapes.get(key), value)
        if len(shapes) > MAX_KEYS:
            raise StillroomError(f"{name} has more than {MAX_KEYS:,} different keys. Give every line the same ones.")

    dtypes = {key: _dtype(shape) for key, shape in shapes.items()}
    if as_written:
        dtypes |= {key: None for key, shape in shapes.items() if isinstance(shape, list | dict)}
    elif mixed := [key for key, dtype in dtypes.items() if dtype is None]:
        notice(f"{name}: no one type holds all the values of {listed(mixed)}, so they are read as text.")

    records = _records(path, encoding, name) if array is None else iter(array)
    while batch := list(islice(records, size)):
        columns = {}
        for key, dtype in dtypes.items():
            values = [record.get(key) for record in batch]
            columns[key] = (
                pl.Series(list(map(_as_text, values)), dtype=pl.String)
                if dtype is None
                else pl.Series(values, dtype=dtype)
            )
        yield pl.DataFrame(columns)


def _array(path: Path, encoding: str, name: str) -> list[dict[str, Any]] | None:
    """Give the rows of a file that is one JSON document, or None if it is JSON Lines."""
    with opened(path, name) as stream:
        lines = decoded_lines(stream, encoding, longest=-1)
        opening: list[str] = []
        while sum(bool(line.strip()) for line in opening) < 2 and (line := next(lines, None)):
            opening.append(line)
        filled = [line.strip() for line in opening if line.strip()]
        if not filled or (len(filled) > 1 and filled[0] != "{" and not filled[0].startswith("[")):
            return None
        text = "".join([*opening, *lines])
    try:
        document = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        if not filled[0].startswith("["):
            return None
        place = f"Line {getattr(error, 'lineno', 1):,} of {name}"
        raise StillroomError(f"{place} is not valid JSON ({_cause(error)}). {_ARRAY_REMEDY}") from error

    document = mended(document) if _SURROGATE.search(text) else document
    if isinstance(document, dict):
        is_lines = name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
        if len(filled) == 1 and (is_lines or not _is_a_table(document)):
            return [document]
        raise StillroomError(f"{name} holds one object, with the keys {listed(document)}. {_ARRAY_REMEDY}")
    if isinstance(document, list) and all(isinstance(row, str | None) for row in document):
        return [{"text": row} for row in document]
    if not isinstance(document, list) or not all(isinstance(row, dict) for row in document):
        raise StillroomError(f"{name} holds JSON whose rows are not all objects. {_ARRAY_REMEDY}")
    return document


def _is_a_table(document: dict[str, Any]) -> bool:
    """Say whether a lone object wraps its rows or holds whole columns, and so is no row itself."""
    values = document.values()
    if any(isinstance(value, list) and any(isinstance(each, dict) for each in value) for value in values):
        return not {"messages", "conversations", "conversation", "prompt"} & document.keys()
    return bool(document) and all(isinstance(value, list | dict) for value in values)


def _cause(error: Exception) -> str:
    return getattr(error, "msg", "too large a value")


def _records(path: Path, encoding: str, name: str) -> Iterator[dict[str, Any]]:
    remedy = 'JSON Lines has one whole object on each line, such as {"text": "Hello"}.'
    with opened(path, name) as stream:
        for number, line in enumerate(decoded_lines(stream, encoding), start=1):
            if not line.strip():
                continue
            try:
                record = _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                cause = _cause(error)
                raise StillroomError(f"Line {number:,} of {name} is not valid JSON ({cause}). {remedy}") from error
            if not isinstance(record, dict):
                raise StillroomError(f"Line {number:,} of {name} is not a JSON object. {remedy}")
            yield mended(record) if _SURROGATE.search(line) else record


def mended(value: Any) -> Any:
    """A text cut in the middle of an emoji ends in half a pair, which UTF-8 cannot hold."""
    pairs = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
    return json.loads(pairs.decode("utf-16", "replace"))


def _widened(shape: Shape, value: Any, depth: int = 0) -> Shape:
    if value is None or shape == "mixed":
        return shape
    if isinstance(value, list):
        if not isinstance(shape, list | None) or depth > _MAX_DEPTH:
            return "mixed"
        inner = shape[0] if shape else None
        for item in value:
            inner = _widened(inner, item, depth + 1)
        return [inner]
    if isinstance(value, dict):
        if not isinstance(shape, dict | None) or depth > _MAX_DEPTH:
            return "mixed"
        fields = shape or {}
        for key, item in value.items():
            fields[key] = _widened(fields.get(key), item, depth + 1)
        return fields if len(fields) <= 200 else "mixed"

    kind = type(value).__name__
    if kind == "int" and abs(value) > 2**53:
        kind = "long" if abs(value) < 2**63 else "mixed"
    if shape is None or shape == kind:
        return kind
    return _WIDER.get(frozenset({shape, kind}), "mixed") if isinstance(shape, str) else "mixed"


def _dtype(shape: Shape) -> Any:
    """The polars type that holds a shape without loss, or None if there is none."""
    if isinstance(shape, list):
        inner = _dtype(shape[0])
        return None if inner is None else pl.List(inner)
    if isinstance(shape, dict):
        fields = {key: _dtype(field) for key, field in shape.items()}
        return pl.Struct(fields) if fields and all(dtype is not None for dtype in fields.values()) else None
    return _SCALARS.get(shape or "str")


def _as_text(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
