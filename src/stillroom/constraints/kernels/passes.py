"""The CPU's passes over the whole vocabulary: from tokens to classes, and back."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, prange

from stillroom.constraints.alignment import Alignment
from stillroom.constraints.programme import Programme

VECTORISED: dict[str, Any] = {"cache": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}
LARGE = 4
FEWEST_MEMBERS = 64
BLOCK = 4096  # Tokens that are summed in float32, before their sum is added in float64.
MOST_SCATTERED = 0.25  # Of the tokens. With more outside the large classes, looking every token up is faster.
NARROW = 60  # Logits within this of the largest share one shift; their exponentials stay well inside float32.


class Layout(NamedTuple):
    """Most tokens are in a few large classes, which vector instructions handle under masks. The others go one by one.

    Small unsigned indices stay in the cache.
    """

    classes: np.ndarray
    first: np.ndarray
    members: np.ndarray
    """The tokens of class `c` are `members[first[c] : first[c + 1]]`."""
    large: np.ndarray
    """The four largest classes. Where there are fewer, one is repeated."""
    ranks: np.ndarray
    """Each token's place in `large`, or 4."""
    rare: np.ndarray
    """The tokens of the classes that are too small for a loop of their own."""
    middling: np.ndarray
    """The classes that are neither that small nor large."""
    others: np.ndarray
    """The tokens outside the large classes."""

    @classmethod
    def of(cls, programme: Programme) -> "Layout":
        if "numba" not in programme.prepared:
            programme.prepared["numba"] = _layout(programme.alignment)
        return programme.prepared["numba"]


def _layout(alignment: Alignment) -> Layout:
    classes = alignment.token_class
    first, members = alignment.members
    sizes = np.diff(first)
    index = np.uint16 if len(classes) < 2**16 - 1 else np.uint32

    large = sizes.argsort()[::-1][:LARGE]
    rank = np.full(len(sizes), LARGE, np.uint8)
    rank[large] = range(len(large))
    is_rare = (rank == LARGE) & (sizes < FEWEST_MEMBERS)
    return Layout(
        classes=classes.astype(index),
        first=first,
        members=members.astype(index),
        large=np.resize(large, LARGE),
        ranks=rank[classes],
        rare=np.flatnonzero(is_rare[classes]).astype(index),
        middling=np.flatnonzero((rank == LARGE) & ~is_rare),
        others=np.flatnonzero(rank[classes] == LARGE).astype(index),
    )


@njit(**VECTORISED)
def _add_large(block: np.ndarray, ranks: np.ndarray, large: np.ndarray, out: np.ndarray) -> None:
    """A negative value, or one that is no number, makes the largest class's sum NaN."""
    none = sum0 = sum1 = sum2 = sum3 = np.float32(0)
    faults = np.int32(0)
    for token in range(len(block)):
        value, rank = block[token], ranks[token]
        sum0 += value if rank == 0 else none
        sum1 += value if rank == 1 else none
        sum2 += value if rank == 2 else none
        sum3 += value if rank == 3 else none
        faults = np.int32(faults | np.int32(not (value >= none)))
    out[large[0]] += np.nan if faults else sum0
    out[large[1]] += sum1
    out[large[2]] += sum2
    out[large[3]] += sum3


@njit(**VECTORISED)
def _class_sums(row: np.ndarray, layout: Layout, out: np.ndarray) -> None:
    """Summing the large classes streams the row in. The others are then picked from the cache."""
    classes, first, members, large, ranks, rare, middling, _ = layout
    for class_ in range(len(out)):
        out[class_] = 0
    for start in range(0, len(row), BLOCK):
        _add_large(row[start : start + BLOCK], ranks[start : start + BLOCK], large, out)
    for class_ in middling:
        own = members[first[class_] : first[class_ + 1]]
        sum0 = sum1 = sum2 = sum3 = 0.0
        for group in range(len(own) // 4):
            at = np.uint64(4 * group)
            sum0 += row[own[at]]
            sum1 += row[own[at + np.uint64(1)]]
            sum2 += row[own[at + np.uint64(2)]]
            sum3 += row[own[at + np.uint64(3)]]
        for token in own[len(own) // 4 * 4 :]:
            sum0 += row[token]
        out[class_] = sum0 + sum1 + sum2 + sum3
    for token in rare:
        out[classes[token]] += row[token]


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
def _gather(values: np.ndarray, layout: Layout, out: np.ndarray) -> None:
    """Give each token its class's value."""
    classes, _, _, large, ranks, _, _, others = layout
    if len(others) > MOST_SCATTERED * len(out):
        for token in range(len(out)):
            out[token] = values[classes[token]]
        return
    value0, value1, value2, value3 = values[large[0]], values[large[1]], values[large[2]], values[large[3]]
    for token in range(len(out)):
        rank = ranks[token]
        even = value2 if rank & 2 else value0
        odd = value3 if rank & 2 else value1
        out[token] = odd if rank & 1 else even
    for at in range(len(others)):
        out[others[at]] = values[classes[others[at]]]


@njit(**VECTORISED)
def _exponentials(row: np.ndarray, layout: Layout, shifts: np.ndarray, out: np.ndarray) -> None:
    low, high = _extremes(shifts)
    if low == high:
        for token in range(len(out)):
            out[token] = _exp(row[token] - high)
    else:
        _gather(shifts, layout, out)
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
            _exponentials(x[position], layout, shifts[position], scratch)
            _class_sums(scratch, layout, sums[position])


@njit(parallel=True, **VECTORISED)
def spread(layout: Layout, factors: np.ndarray, out: np.ndarray) -> None:
    for position in prange(len(out)):
        _gather(factors[position], layout, out[position])


@njit(parallel=True, **VECTORISED)
def spread_over_logits(layout: Layout, factors: np.ndarray, x: np.ndarray, shifts: np.ndarray, out: np.ndarray) -> None:
    for position in prange(len(out)):
        row, factor = out[position], factors[position]
        _exponentials(x[position], layout, shifts[position], row)
        for token in range(len(row)):
            row[token] *= factor[layout.classes[token]]
