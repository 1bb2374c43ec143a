"""What a text offers to a grounded schema, against plain enumeration."""

import json
import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stillroom as sr
from stillroom.constraints.amounts import amounts_in
from stillroom.constraints.grammar import RowGrammar
from stillroom.constraints.quotations import boundaries
from stillroom.constraints.schema.narrowed import Style

LATIN = st.text('ab1_é ,"\\\n\t-', max_size=12)


def grammar_of(schema):
    return sr.Constraint.from_json_schema(schema)._grammar(Style(fixed=True, grounded=True))


def documents(row, state=0, written=b""):
    """Give every text of a finite grammar."""
    found = {written} if row.accepts(state) else set()
    return found.union(*(documents(row, following, written + bytes([byte])) for byte, following in row.moves(state)))


def values(schema, text):
    row = RowGrammar(grammar_of(schema), text)
    return sorted((json.loads(each) for each in documents(row)), key=str) if row.is_possible else []


def plain_spans(text):
    inside = {match.start() for match in re.finditer(r"(?<=\w)(?=\w)", text)}
    places = [place for place in range(len(text) + 1) if place not in inside]
    return {span for start in places for end in places if (span := text[start:end]) and span == span.strip()}


@given(LATIN)
def test_the_strings_are_the_spans_on_word_boundaries(text):
    assert values({"type": "string"}, text) == sorted(plain_spans(text))


@given(LATIN)
def test_a_span_also_obeys_its_lengths_and_its_pattern(text):
    schema = {"type": "string", "minLength": 2, "maxLength": 4, "pattern": "[a1]"}
    expected = [span for span in plain_spans(text) if 2 <= len(span) <= 4 and re.search("[a1]", span)]

    assert values(schema, text) == sorted(expected)


@pytest.mark.parametrize(
    ("text", "starts"),
    [
        (unicodedata.normalize("NFD", "éa bé"), [0, 4]),
        ("去北京ok", [0, 1, 2, 3]),
        ("👩‍💻👍🏽x", [0, 3, 5]),
        ("नमस्ते जी", [0, 7]),
    ],
)
def test_no_span_starts_inside_a_word_an_accent_or_an_emoji(text, starts):
    assert boundaries(text)[0][:-1].nonzero()[0].tolist() == starts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3 lamps at $1,200.50, or -4.0 at 5pm", [("3", "3"), ("1200.5", "1,200.50"), ("-4", "-4.0"), ("5", "5")]),
        ("1.200 or 3,5 or .25", [("1.2", "1.200"), ("1200", "1.200"), ("3.5", "3,5"), ("0.25", ".25")]),
        (
            "2026-03-04, 1.2.2026",
            [("2026", "2026"), ("3", "03"), ("4", "04"), ("1", "1"), ("2", "2"), ("2026", "2026")],
        ),
        ("Twenty-five at seven thirty", [("25", "Twenty-five"), ("7", "seven"), ("30", "thirty")]),
        ("two thousand three hundred and five", [("2305", "two thousand three hundred and five")]),
        ("two thousand and three thousand", [("2000", "two thousand"), ("3000", "three thousand")]),
        ("one hundred and two hundred", [("100", "one hundred"), ("200", "two hundred")]),
        ("one million two hundred thousand", [("1200000", "one million two hundred thousand")]),
        ("Tenía dos gatos, minus five", [("-5", "minus five"), ("5", "five")]),
        ("1,00,000 or 10 000", [("100000", "1,00,000"), ("10", "10"), ("10000", "10 000"), ("0", "000")]),
        ("a dozen, one and two, someone", [("12", "dozen"), ("1", "one"), ("2", "two")]),
        ("1.5 million, ٤٢", [("1.5", "1.5"), ("1500000", "1.5 million"), ("1000000", "million"), ("42", "٤٢")]),
    ],
)
def test_a_texts_numbers_are_found_in_digits_and_in_words(text, expected):
    assert [(each.spelled, text[each.start : each.end]) for each in amounts_in(text)] == expected


def test_a_number_is_one_that_the_text_holds_and_that_the_schema_allows():
    assert values({"type": "integer", "minimum": 2}, "123 or 1 or 2.5 or twelve") == [12, 123]


def test_enums_booleans_dates_and_fields_that_opt_out_are_not_quoted():
    free = {"type": "string", "pattern": "^[xy]$", "x-grounded": False}
    date = {"type": "string", "format": "date", "pattern": "^2026-01-0[12]"}

    assert values({"anyOf": [{"enum": ["S", 4]}, {"type": ["string", "boolean"]}]}, "a") == [4, False, "S", True, "a"]
    assert RowGrammar(grammar_of({"items": free, "type": "array"}), "a").parse(b'["x", "y"]')[0] == {}
    assert values(date, "a") == ["2026-01-01", "2026-01-02"]
    assert values({"anyOf": [date, {"type": "string"}]}, "soon") == ["2026-01-01", "2026-01-02", "soon"]
    assert values(date | {"x-grounded": True}, "on 2026-01-02") == ["2026-01-02"]


def test_a_field_with_nothing_to_quote_is_null_or_left_out_and_otherwise_makes_the_row_impossible():
    fields = {"a": {"type": ["integer", "null"]}, "b": {"type": "integer"}}

    assert values({"type": "object", "properties": fields}, "no digits") == [{"a": None}]
    assert values({"type": "object", "properties": fields, "required": ["b"]}, "no digits") == []


def test_the_keys_of_a_mapping_are_quoted_too():
    row = RowGrammar(grammar_of({"type": "object", "additionalProperties": {"type": "integer"}}), "3 pears")

    assert row.parse(b'{"pears": 3}')[0] is not None
    assert row.parse(b'{"plums": 3}')[0] is None
