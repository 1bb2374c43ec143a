"""Sets of symbols, as sorted ranges that include both ends."""

from collections.abc import Iterable, Iterator, Sequence

Ranges = tuple[tuple[int, int], ...]

LAST_CHARACTER = 0x10FFFF
CHARACTERS: Ranges = ((0, LAST_CHARACTER),)


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    result: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(high, result[-1][1])
        else:
            result.append((low, high))
    return tuple(result)


def among(characters: str) -> Ranges:
    return merged((ord(character), ord(character)) for character in characters)


def other_than(ranges: Ranges) -> Ranges:
    lows = [0, *(high + 1 for _, high in ranges)]
    highs = [*(low - 1 for low, _ in ranges), LAST_CHARACTER]
    return tuple((low, high) for low, high in zip(lows, highs, strict=True) if low <= high)


def shared(first: Ranges, second: Ranges) -> Ranges:
    return other_than(merged(other_than(first) + other_than(second)))


def digit_spans(low: int, high: int, radices: Sequence[int]) -> Iterator[Ranges]:
    """Cover the numbers `low` to `high` with runs of digit ranges: in decimal, 17 to 42 is 1[7-9], [2-3][0-9], 4[0-2].

    `radices` are those of the digits after the first, which is unbounded.
    """
    if low > high:
        return
    if not radices:
        yield ((low, high),)
        return

    *leading, radix = radices
    (first, start), (last, end) = divmod(low, radix), divmod(high, radix)
    whole = first + (start > 0), last - (end < radix - 1), 0, radix - 1
    parts = [(first, first, start, radix - 1)] * (start > 0) + [whole] + [(last, last, 0, end)] * (end < radix - 1)
    for head_low, head_high, *digit in [(first, last, start, end)] if first == last else parts:
        for head in digit_spans(head_low, head_high, leading):
            yield (*head, (digit[0], digit[1]))
