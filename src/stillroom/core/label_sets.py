"""The labels of a task in which a row has any number of them, and the ways in which a cell lists those."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stillroom.core.errors import StillroomError
from stillroom.core.labels import LabelSet, clipped, label_key
from stillroom.core.tables.names import listed

SEPARATORS = ";|,"
NONE = "none"  # A cell that says only this has no label, unless a label is called so.
EMPTY_LIST = "[]"
_ITEM = r"""'[^']*'|"[^"]*"|\d++"""


@dataclass(frozen=True)
class MultiLabelSet(LabelSet):
    """A code has one bit for each label, so 0 is the answer that no label holds.

    Arrays of codes hold Python's own integers, because there may be more labels than 64 bits.
    """

    several: ClassVar[bool] = True

    def encode(self, cells: Sequence[str | None], source: str, rows_before: int = 0) -> list[int]:
        """Give the code of each cell's list, or -1 where the cell is empty."""
        positions = self.positions()
        codes: dict[str | None, int] = {}
        for cell in dict.fromkeys(cells):
            found = readings(cell, positions) if cell and cell.strip() else {-1}
            if len(found) != 1:
                place = f'"{clipped(cell or "")}" in data row {rows_before + cells.index(cell) + 1:,}'
                raise StillroomError(f"{source} has {place}, {self._fault(cell or '', found)}")
            (codes[cell],) = found
        return [codes[cell] for cell in cells]

    def array(self, codes: Iterable[int]) -> np.ndarray:
        return np.fromiter(map(int, codes), object)

    def indicators(self, codes: np.ndarray) -> np.ndarray:
        size = -(-len(self) // 8)
        packed = b"".join(max(code, 0).to_bytes(size, "little") for code in codes.tolist())
        bits = np.frombuffer(packed, np.uint8).reshape(len(codes), size)
        return np.unpackbits(bits, axis=1, count=len(self), bitorder="little").astype(bool)

    def codes(self, indicators: np.ndarray) -> np.ndarray:
        packed = np.packbits(indicators, axis=1, bitorder="little")
        return self.array(int.from_bytes(row.tobytes(), "little") for row in packed)

    def answer(self, code: int) -> list[str]:
        return [label.value for position, label in enumerate(self.labels) if int(code) >> position & 1]

    def code(self, answer: Any) -> int:
        return code_of(map(self.values.index, answer))

    def shown(self, code: int) -> str:
        return "; ".join(self.answer(code)) or "(no label)"

    def cell(self, code: int) -> str:
        return json.dumps(self.answer(code), ensure_ascii=False)

    def distance(self, first: int, second: int) -> float:
        """It is one minus the Jaccard index. Two answers with no label are alike."""
        if min(first, second) < 0:
            return 1.0
        return (first ^ second).bit_count() / max((first | second).bit_count(), 1)

    def _fault(self, cell: str, found: set[int]) -> str:
        if found:
            first, second, *_ = map(self.cell, sorted(found))
            return f"which could be {first} or {second}. Write that cell as one of those lists."
        parts = list_items(cell) or split(cell, SEPARATORS)
        stranger = next((part for part in parts if label_key(part) not in self.positions()), cell)
        return (
            f'and "{clipped(stranger)}" is none of the labels {listed(self.values)}. Correct that cell, add the label'
            " to --labels when you distil, or choose another column with --label-column."
        )


def code_of(positions: Iterable[int]) -> int:
    return sum(1 << position for position in set(positions))


def readings(cell: str, positions: dict[str, int]) -> set[int]:
    """Give the code of each way to read `cell` as known labels. `positions` are those of a `LabelSet`."""
    ways = [[cell], *(split(cell, separators) for separators in (*SEPARATORS, SEPARATORS))]
    if (items := list_items(cell)) is not None:
        ways = [items, [cell]]
    elif label_key(cell) == NONE and NONE not in positions:
        ways = [[]]
    keys = ([label_key(part) for part in way] for way in ways)
    return {code_of(positions[key] for key in way) for way in keys if all(key in positions for key in way)}


def split(cell: str, separators: str) -> list[str]:
    parts = re.split(f"[{re.escape(separators)}]", cell) if separators else [cell]
    return [part.strip() for part in parts if part.strip()]


def list_items(cell: str) -> list[str] | None:
    """Give the items of a cell that is a list, as JSON, pandas or NumPy saves one. Give None for any other cell."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    with_commas = cell
    if re.fullmatch(rf"\[(?:\s*(?:{_ITEM}))*+\s*\]", cell):  # NumPy writes no commas.
        with_commas = f"[{','.join(re.findall(_ITEM, cell))}]"
    for parse, text in ((json.loads, cell), (ast.literal_eval, with_commas)):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return [word for item in parse(text) if item is not None and (word := str(item).strip())]
    return split(cell[1:-1], SEPARATORS)
