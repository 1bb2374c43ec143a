"""Spellings of numbers. Each language here is safe both as exact decimals and after rounding to a double."""

import math
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import product

import numpy as np

from stillroom.constraints.automata.automaton import NO_TEXT, Automaton
from stillroom.constraints.automata.fragments import (
    EMPTY,
    ENTRY,
    EXIT,
    MOST_STATES,
    Fragment,
    Link,
    TooLarge,
    graph,
    literal,
    one_of,
    repeated,
    sequence,
)
from stillroom.constraints.regex import matching

WHOLE = "(0|[1-9][0-9]*)"
EXPONENT = "[eE][+-]?[0-9]{1,2}"
MOST_REMAINDERS = 10_000
SMALLEST_STEP = 1e-30  # Stands in for the least double above zero, which would take 324 states.


def any_number() -> Automaton:
    return matching(rf"-?{WHOLE}(\.[0-9]+)?({EXPONENT})?")


def integers() -> Automaton:
    return matching(f"-?{WHOLE}")


def fractions() -> Automaton:
    """With at most 15 digits, none of these rounds to an integer."""
    return matching(r"-?(0|[1-9][0-9]{0,8})\.[0-9]{0,5}[1-9]")


def spellings(number: int | float) -> list[str]:
    if isinstance(number, int):
        return [str(number)]
    whole = [str(int(number))] if number.is_integer() and abs(number) < 2**53 else []
    return [repr(number), format(Decimal(repr(number)), "f"), *whole] if abs(number) < 2**53 else [repr(number)]


@lru_cache(256)
def beyond(bound: int | float, upward: bool, strict: bool) -> Automaton:
    """The numbers from `bound` up, or down. Exponents appear only where the sign alone decides."""
    toward, away = ("", "-") if upward else ("-", "")
    bound = bound if upward else -bound
    exact = max(Fraction(bound), Fraction(str(bound)))
    whole = math.floor(exact) + 1 if strict else math.ceil(exact)

    double = float(bound)
    if double < bound or (strict and double == bound):
        double = math.nextafter(double, math.inf) if bound else SMALLEST_STEP
    decimal = max(Decimal(repr(double)), Decimal(str(bound)))

    result = NO_TEXT
    for form, least in (matching(WHOLE), Decimal(whole)), (matching(rf"{WHOLE}\.[0-9]+"), decimal):
        nonzero = form - matching(r"[0.]*")
        if not least.is_finite():
            continue
        if least > 0:
            result |= _signed(toward, form & _compared(least, or_equal=True))
        else:
            within = nonzero - _compared(least.copy_abs(), or_equal=False)
            result |= _signed(toward, nonzero) | (form - nonzero) | _signed(away, within)
    return result | matching(rf"{toward}[1-9](\.[0-9]+)?{EXPONENT}") if bound <= 0 else result


@lru_cache(64)
def multiples(divisor: int) -> Automaton:
    if divisor > MOST_STATES:
        # Round numbers are the usual large divisors, and their zeros need no remainders.
        if divisor % 10:
            raise TooLarge
        return Automaton.of(sequence(multiples(divisor // 10).fragment, literal("0"))) & integers() | matching("0")

    remainder, digit = np.divmod(np.arange(10 * divisor, dtype=np.int32), 10)
    edges = np.stack([remainder, digit + 48, digit + 48, (10 * remainder + digit) % divisor], axis=1)
    digits = Automaton(edges, np.arange(divisor) == 0).fragment
    return Automaton.of(sequence(repeated(literal("-"), 0, 1), digits)) & integers()


@lru_cache(64)
def fractional_multiples(divisor: Decimal) -> Automaton:
    """The exact multiples of a decimal such as 0.01, with no exponent.

    A junction is the number of decimals read, or -1 before the point, and the remainder of all the digits so far.
    """
    places = -int(divisor.normalize().as_tuple().exponent)
    scaled = int(divisor.scaleb(places))
    if scaled * places > MOST_REMAINDERS:
        raise TooLarge

    def links() -> Iterator[Link]:
        yield ENTRY, repeated(literal("-"), 0, 1), (-1, 0)
        for read, remainder in product(range(-1, places + 1), range(scaled)):
            if remainder * 10 ** (places - max(read, 0)) % scaled == 0:
                yield (read, remainder), repeated(literal("0")) if read == places else EMPTY, EXIT
            if read < 0:
                yield (read, remainder), literal("."), (0, remainder)
            for digit in range(10 * (read < places)):
                yield (read, remainder), literal(str(digit)), (read + (read >= 0), (10 * remainder + digit) % scaled)

    return Automaton.of(graph(links())) & matching(rf"-?{WHOLE}(\.[0-9]+)?")


def _signed(sign: str, magnitudes: Automaton) -> Automaton:
    return Automaton.of(sequence(literal(sign), magnitudes.fragment))


def _compared(bound: Decimal, or_equal: bool) -> Automaton:
    """Of unsigned decimals with no leading zero, those above the bound. Other texts may be in or out."""
    whole, _, fraction = format(bound, "f").partition(".")
    fraction = fraction.rstrip("0")

    def digits(least: int) -> Fragment:
        return one_of(((48 + least, 57),) if least < 10 else ())

    # ("same", n) has matched n digits of the bound. ("more", n) is ahead of it after n, and needs as many whole digits.
    links: list[Link] = [(ENTRY, EMPTY, ("same", 0)), (("more", len(whole)), matching("[0-9.]*").fragment, EXIT)]
    links.append((ENTRY, repeated(digits(0), len(whole) + 1, len(whole) + 1), ("more", len(whole))))
    for index, digit in enumerate(whole + fraction):
        point = literal("." if index == len(whole) else "")
        links.append((("same", index), sequence(point, literal(digit)), ("same", index + 1)))
        links.append((("same", index), sequence(point, digits(int(digit) + 1)), ("more", min(index + 1, len(whole)))))
    links += [(("more", index), digits(0), ("more", index + 1)) for index in range(1, len(whole))]

    tail = matching("[0-9.]*" if or_equal else "[0-9.]*[1-9][0-9]*")
    return Automaton.of(graph([*links, (("same", len(whole + fraction)), tail.fragment, EXIT)]))
