"""Best-fit-decreasing packing. The reference places one document at a time; `pack` places all of one length at once."""

from bisect import bisect_left, insort
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from stillroom.core.errors import StillroomError


def pack(lengths: ArrayLike, capacity: int) -> np.ndarray:
    """The row that each document goes in, so that no row holds more than `capacity` tokens and few rows are used.

    Rows are numbered from 0 with no gaps. The same lengths always give the same rows.
    """
    lengths = _checked(lengths, capacity)
    order = np.argsort(lengths, kind="stable")  # A radix sort, for a capacity below 65,536.
    ordered = lengths[order]
    ends = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(ordered)]

    shelves, rows = _Shelves(int(capacity)), np.zeros(len(lengths), np.int64)
    for start, end in zip(ends[-2::-1], ends[:0:-1], strict=True):
        if start < end and ordered[start]:
            rows[order[start:end]] = shelves.place(int(ordered[start]), end - start)
    return rows


def pack_reference(lengths: list[int], capacity: int) -> list[int]:
    room: list[int] = []
    rows = [0] * len(lengths)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        fitting = [row for row, free in enumerate(room) if free >= lengths[index]]
        rows[index] = min(fitting, key=room.__getitem__, default=len(room))
        if not fitting:
            room.append(capacity)
        room[rows[index]] -= lengths[index]
    return rows


class _Shelves:
    """The rows that still have room, grouped by how much."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.opened = capacity, 0
        self.rooms: list[int] = []  # The keys of `rows`, in order.
        self.rows: dict[int, list[np.ndarray]] = {}

    def place(self, length: int, count: int) -> np.ndarray:
        placed = []
        while count:
            room, rows = self._take(length, count)
            # A row that was the best fit for one document is the best for the next too, while that fits.
            each = min(count, room // length)
            filled = min(len(rows), count // each)
            placed.append(rows[:filled].repeat(each))
            count -= filled * each
            self._put(room, rows[filled:])
            self._put(room - each * length, rows[:filled])
        return np.concatenate(placed)

    def _take(self, length: int, count: int) -> tuple[int, np.ndarray]:
        index = bisect_left(self.rooms, length)
        if index == len(self.rooms):
            first = self.opened
            self.opened += -(-count // (self.capacity // length))
            return self.capacity, np.arange(first, self.opened)
        room = self.rooms[index]
        rows = self.rows[room].pop()
        if not self.rows[room]:
            del self.rows[room], self.rooms[index]
        return room, rows

    def _put(self, room: int, rows: np.ndarray) -> None:
        if room and len(rows):
            if room not in self.rows:
                insort(self.rooms, room)
            self.rows.setdefault(room, []).append(rows)


def _checked(lengths: ArrayLike, capacity: int) -> np.ndarray:
    if not isinstance(capacity, Integral) or capacity < 1:
        raise StillroomError(f"The capacity is {capacity!r}. Give a whole number of tokens, at least 1.")
    wanted = "Give one whole number, 0 or more, for each document."
    try:
        given = np.asarray(lengths)
    except ValueError as error:
        raise StillroomError(f"The lengths are a ragged list. {wanted}") from error
    whole = given.dtype.kind in "iu" or (given.dtype.kind == "f" and (given == given.round()).all())
    if given.ndim != 1 or not whole or given.min(initial=0) < 0:
        raise StillroomError(f"The lengths are not a list of token counts. {wanted}")
    if given.max(initial=0) > capacity:
        raise StillroomError(
            f"Document {given.argmax():,} has {given.max():,.0f} tokens, and a row holds {capacity:,}. Split the long"
            " documents first, or raise the capacity."
        )
    return given.astype(np.min_scalar_type(capacity))
