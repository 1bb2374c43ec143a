"""The CPU's passes over the whole vocabulary: from tokens to classes, and back."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from stillroom.constraints.programme import Programme

VECTORISED: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}
NARROW = 60  # Logits within this of the largest share one shift; their exponentials stay well inside float32.


class Layout(NamedTuple):
    """Each token's class, the members of each class, and the largest. Small unsigned indices stay in the cache."""

    classes: np.ndarray
    first: np.ndarray
    members: np.ndarray
    largest: int

    @classmethod
    def of(cls, programme: Programme) -> "Layout":
        if "numba" not in programme.prepared:
            classes, (first, members) = programme.alignment.token_class, programme.alignment.members
            index, largest = np.uint16 if len(classes) < 2**16 - 1 else np.uint32, int(np.diff(first).argmax())
            programme.prepared["numba"] = cls(classes.astype(index), first, members.astype(index), largest)
        return programme.prepared["numba"]


@njit(**VECTORISED)
def _class_sums(row: np.ndarray, layout: Layout, out: np.ndarray) -> None:
    """The largest class is summed under a mask, which streams the row in. The others are then picked from the cache."""
    classes, first, members, largest = layout
    total, faults, wanted = np.float64(0), np.int32(0), np.uint32(largest)
    for token in range(len(row)):
        value = row[token]
        total += value if np.uint32(classes[token]) == wanted else np.float32(0)
        faults = np.int32(faults | np.int32(not (value >= np.float32(0))))
    for class_ in range(len(out)):
        part = 0.0
        if class_ != largest:
            for at in range(np.uint64(first[class_]), np.uint64(first[class_ + 1])):
                part += row[members[at]]
        out[class_] = part
    out[largest] = np.nan if faults else total


@njit(parallel=True, **VECTORISED)
def probability_masses(x: np.ndarray, layout: Layout, sums: np.ndarray) -> None:
    for position in prange(len(x)):
        _class_sums(x[position], layout, sums[position])


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def _exp(x: np.float32) -> np.float32:
    """`exp(x)` for `x ≤ 0`, to float32's precision, in a form that compiles to vector instructions. NaN stays NaN."""
    f = np.float32
    held = f(-87) if x < f(-87) else x
    rounded = held * f(1.442695041) + f(12582912 + 127)  # 1.5 · 2²³: the integer part lands in the lowest bits.
    whole = rounded - f(12582912 + 127)
    r = held - whole * f(0.693359375) + whole * f(2.12194440e-4)  # ln 2 in two parts.
    series = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * (f(1 / 24) + r * (f(1 / 120) + r * f(1 / 718))))))
    return f(0) if x < f(-87) else series * np.int32(f(rounded).view(np.int32) << 23).view(np.float32)


@njit(cache=True)
def _ordered(bits: np.int32) -> np.int32:
    """A float's bits as an integer that sorts as the float does, and back again. Integer maxima vectorise."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@njit(**VECTORISED)
def _extremes(row: np.ndarray) -> tuple[np.float32, np.float32]:
    bits = row.view(np.int32)
    low = high = _ordered(bits[0])
    for token in range(len(bits)):
        low, high = min(low, _ordered(bits[token])), max(high, _ordered(bits[token]))
    return np.int32(_ordered(low)).view(np.float32), np.int32(_ordered(high)).view(np.float32)


@njit(**VECTORISED)
def _peaks(row: np.ndarray, layout: Layout, out: np.ndarray) -> None:
    bits, first, members = row.view(np.int32), layout.first, layout.members
    for class_ in range(len(out)):
        high = _ordered(np.float32(-np.inf).view(np.int32))
        for at in range(np.uint64(first[class_]), np.uint64(first[class_ + 1])):
            high = max(high, _ordered(bits[members[at]]))
        out[class_] = np.int32(_ordered(high)).view(np.float32)


@njit(parallel=True, **VECTORISED)
def all_peaks(x: np.ndarray, layout: Layout, out: np.ndarray) -> None:
    for position in prange(len(x)):
        _peaks(x[position], layout, out[position])
        low, high = _extremes(x[position])
        if low != low or high != high:
            out[position, 0] = np.nan


@njit(**VECTORISED)
def _gather(values: np.ndarray, classes: np.ndarray, out: np.ndarray) -> None:
    for token in range(len(out)):
        out[token] = values[classes[token]]


@njit(**VECTORISED)
def _exponentials(row: np.ndarray, classes: np.ndarray, shifts: np.ndarray, out: np.ndarray) -> None:
    low, high = _extremes(shifts)
    if low == high:
        for token in range(len(out)):
            out[token] = _exp(row[token] - high)
    else:
        _gather(shifts, classes, out)
        for token in range(len(out)):
            out[token] = _exp(row[token] - out[token])


@njit(parallel=True, **VECTORISED)
def logit_masses(x: np.ndarray, layout: Layout, parts: int, sums: np.ndarray, shifts: np.ndarray) -> None:
    for part in prange(parts):
        scratch = np.empty(x.shape[1], np.float32)
        for position in range(part * len(x) // parts, (part + 1) * len(x) // parts):
            low, high = _extremes(x[position])
            if not high - low < NARROW:
                _peaks(x[position], layout, shifts[position])
            for class_ in range(shifts.shape[1]):
                if high - low < NARROW or shifts[position, class_] == -np.inf:
                    shifts[position, class_] = high if high > -np.inf else 0
            _exponentials(x[position], layout.classes, shifts[position], scratch)
            _class_sums(scratch, layout, sums[position])


@njit(parallel=True, **VECTORISED)
def spread(classes: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for position in prange(len(out)):
        _gather(factors[position], classes, out[position])


@njit(parallel=True, **VECTORISED)
def spread_over_logits(
    classes: np.ndarray, factors: np.ndarray, x: np.ndarray, shifts: np.ndarray, out: np.ndarray
) -> None:
    for position in prange(len(out)):
        row, factor = out[position], factors[position]
        _exponentials(x[position], classes, shifts[position], row)
        for token in range(len(row)):
            row[token] *= factor[classes[token]]
