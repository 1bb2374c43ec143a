"""Python's types as constraints. Pydantic is the oracle."""

import dataclasses
import datetime as dt
import enum
import ipaddress
import json
import re
import uuid
from collections import deque
from decimal import Decimal
from fractions import Fraction
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Union

import numpy as np
import pydantic as p
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field
from typing_extensions import TypedDict

import stillroom as sr
from stillroom.constraints.grammar import RowGrammar
from stillroom.constraints.schema.narrowed import Style


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 20


class Cat(p.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(p.BaseModel):
    kind: Literal["dog"] = "dog"
    name: str = Field("", alias="dogName")


class Tree(p.BaseModel):
    children: list["Tree"] = []


class Tidy(p.BaseModel, str_strip_whitespace=True, str_min_length=2, extra="allow"):
    text: str


class Empty(p.BaseModel):
    pass


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0


class Pair(NamedTuple):
    left: int
    right: bool = True


class Partial(TypedDict, total=False):
    size: Level


KEYS = [
    *(str, int, float, bool, Colour, Level, Literal["a", "b"], uuid.UUID, dt.date, p.PositiveInt),
    Annotated[str, Field(pattern=r"^[a-c]+$")],
]
HASHABLE = [
    *KEYS,
    *(bytes, complex, Fraction, Path, type(None), Decimal, dt.datetime, dt.time, dt.timedelta, p.UUID4, p.StrictInt),
    *(p.NaiveDatetime, p.AwareDatetime, p.PastDate, p.FutureDatetime, p.NegativeFloat, p.FiniteFloat, p.StrictFloat),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network, p.IPvAnyInterface),
    *(p.AnyUrl, p.HttpUrl, p.Base64Bytes, p.SecretStr, p.ByteSize, re.Pattern, Pair),
    Annotated[Decimal, Field(max_digits=4, decimal_places=2, gt=0)],
    Annotated[Decimal, Field(max_digits=2)],
    Annotated[int | float, Field(gt=5)],
    Annotated[Decimal | int, Field(ge=5)],
    Annotated[int, p.BeforeValidator(lambda value: value), Field(gt=5)],
    Annotated[Decimal, Field(multiple_of=Decimal("0.05"), le=10)],
    Annotated[float, Field(multiple_of=0.01, ge=-1)],
    Annotated[int, Field(multiple_of=7, lt=100)],
    Annotated[bytes, Field(min_length=1, max_length=3)],
    Annotated[str, Field(pattern=r"^\w\d?$")],
    Annotated[str, Field(pattern=r"^\p{Greek}+$")],
    Annotated[dt.date, Field(gt=dt.date(2024, 2, 28), le=dt.date(2024, 3, 2))],
    Annotated[dt.datetime, Field(ge=dt.datetime(9990, 1, 1, 12))],
]
LEAVES = [
    *HASHABLE,
    *(
        Any,
        Cat,
        Tree,
        Tidy,
        Empty,
        Point,
        Partial,
        p.RootModel[list[int]],
        set[Literal["a", "b", 3]],
        frozenset[Colour],
    ),
    Annotated[Cat | Dog, Field(discriminator="kind")],
    Annotated[set[Level], Field(min_length=2)],
    Annotated[set[Literal[tuple("abcdefghijkl")]], Field(min_length=2, max_length=3)],
]


def model_of(kinds, optional):
    fields = {f"f{place}": (kind, None if optional else ...) for place, kind in enumerate(kinds)}
    return p.create_model("Made", **fields)


TYPES = st.recursive(
    st.sampled_from(LEAVES) | st.sampled_from(HASHABLE).map(lambda kind: set[kind]),
    lambda inner: st.one_of(
        inner.map(lambda kind: list[kind]),
        inner.map(lambda kind: deque[kind]),
        inner.map(lambda kind: Annotated[list[kind], Field(min_length=1, max_length=2)]),
        st.tuples(inner, inner).map(lambda pair: tuple[pair]),
        st.tuples(inner, inner).map(lambda pair: Union[pair]),  # noqa: UP007
        st.tuples(st.sampled_from(KEYS), inner).map(lambda pair: dict[pair]),
        st.builds(model_of, st.lists(inner, min_size=1, max_size=3), st.booleans()),
    ),
    max_leaves=3,
)


def drawn(rule, fixed, count):
    """Walk the automaton that generating follows, at random, and then close the text."""
    row = RowGrammar(rule._grammar(Style(fixed)))
    random = np.random.default_rng(0)
    for _ in range(count):
        state, written = 0, bytearray()
        for _ in range(random.integers(80)):
            if not len(edges := row.grammar.edges_from(state)):
                break
            _, low, high, state = edges[random.integers(len(edges))].tolist()
            written.append(random.integers(low, high + 1))
        yield bytes(written) + row.closing(state)


def assert_accepted(kind, count):
    adapter = p.TypeAdapter(kind)
    rule = sr.Constraint.from_json_schema(kind)
    for document in (*drawn(rule, True, count), *drawn(rule, False, count)):
        assert rule.accepts(document)
        adapter.validate_json(document, extra="forbid")


# A type's text can hold an address, which differs between pytest's workers, so the cases are numbered.
@pytest.mark.parametrize("kind", [*LEAVES, *(dict[key, int] for key in KEYS)])
def test_pydantic_accepts_every_output_of_a_type(kind):
    assert_accepted(kind, 40)


@settings(max_examples=30)
@given(TYPES)
def test_pydantic_accepts_every_output_of_any_mixture_of_types(kind):
    assert_accepted(kind, 10)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (dt.datetime, "2026-03-04T09:30:00"),
        (dt.datetime, "2026-03-04T09:30:00Z"),
        (dt.time, "09:30:00"),
        (dt.timedelta, "P1DT1.5S"),
        (Decimal, "10.50"),
        (p.HttpUrl, "https://example.com:8080/a/b?c=d"),
        (Annotated[str, Field(pattern=r"^\w+$")], "café"),
        (Annotated[str, Field(pattern=r"^[\p{L} ]+$")], "Zoë 北京"),
        (Annotated[str, Field(pattern=r"^\w{1,200}$")], "too_many_for_unicode"),
        (p.TypeAdapter(dict[int, str]), {"-3": "x"}),
        (Point, {"x": 1.5}),
    ],
)
def test_a_value_that_pydantic_accepts_is_accepted(kind, value):
    assert sr.Constraint.from_json_schema(kind).accepts(json.dumps(value, ensure_ascii=False))


def test_a_plain_schema_stays_open_and_ascii_but_what_is_generated_has_only_declared_keys():
    rule = sr.Constraint.from_json_schema(
        {"type": "object", "properties": {"a": {"type": "string", "pattern": r"^\w$"}}}
    )

    assert rule.accepts('{"a": "x", "b": 1}')
    assert not rule.accepts('{"a": "é"}')
    assert {key for document in drawn(rule, True, 50) for key in json.loads(document)} == {"a"}
    assert sr.Constraint.from_json_schema({"type": "string", "pattern": r"^\p{Lu}$"}).accepts('"É"')


def test_a_generated_number_has_a_sane_length():
    assert max(map(len, drawn(sr.Constraint.from_json_schema({"type": "integer"}), True, 50))) == len("-") + 16


@pytest.mark.parametrize("divisor", ["0.01", "0.25", "1.5", "0.003"])
def test_the_multiples_of_a_fraction_are_exact(divisor):
    rule = sr.Constraint.from_json_schema({"type": "number", "multipleOf": float(divisor)})
    for whole, fraction in product(["0", "3", "-19", "120"], ["", ".0", ".5", ".07", ".75", ".750", ".009", ".0001"]):
        assert rule.accepts(whole + fraction) == (Decimal(whole + fraction) % Decimal(divisor) == 0)


def test_unique_items_from_a_list_are_accepted_in_any_order_and_never_twice():
    members = ["b", "a", 1, None]
    rule = sr.Constraint.from_json_schema(
        {"type": "array", "items": {"enum": members}, "uniqueItems": True, "maxItems": 3}
    )
    for items in (each for size in range(5) for each in product(members, repeat=size)):
        assert rule.accepts(json.dumps(items)) == (len(set(items)) == len(items) <= 3)
