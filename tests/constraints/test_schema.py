import datetime
import enum
import json
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from languages import drawn, mutated

from stillroom import Constraint, StillroomError
from stillroom.constraints.schema.strings import FORMATS

DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
SCALARS = [None, True, False, 0, 1, 2, -3, 6, 0.5, -1.25, "", "a", "b", "ab", "é", 'a"\n']
NAMES = st.sampled_from(["a", "b", "ab"])
COUNTS = st.integers(0, 2)
TYPES = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
PATTERNS = st.sampled_from(["^a", "b$", r"^\w*$", "^.$", "é|b"])

values = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)
PLAIN_KEYWORDS = {
    "type": TYPES | st.lists(TYPES, min_size=1, max_size=3, unique=True),
    "const": values,
    "enum": st.lists(values, min_size=1, max_size=3),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], st.sampled_from([0, 1, -1.25, 5])),
    "multipleOf": st.sampled_from([2, 3.0]),
    **{edge + noun: COUNTS for edge in ("min", "max") for noun in ("Length", "Items", "Properties", "Contains")},
    "pattern": PATTERNS,
    "required": st.lists(NAMES, max_size=2, unique=True),
    "dependentRequired": st.dictionaries(NAMES, st.lists(NAMES, max_size=1), max_size=1),
}


def with_keywords(keywords):
    pairs = st.one_of(*(st.tuples(st.just(name), value) for name, value in keywords.items()))
    return st.lists(pairs, min_size=1, max_size=3).map(dict)


def combined(inner):
    single = ["not", "if", "then", "else", "items", "contains", "additionalProperties", "propertyNames"]
    keywords = dict.fromkeys(single, inner)
    keywords |= dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], st.lists(inner, min_size=1, max_size=3))
    keywords |= dict.fromkeys(["properties", "dependentSchemas"], st.dictionaries(NAMES, inner, min_size=1, max_size=2))
    keywords["patternProperties"] = st.dictionaries(PATTERNS, inner, min_size=1, max_size=2)
    return st.builds(dict.__or__, with_keywords(keywords), st.just({}) | with_keywords(PLAIN_KEYWORDS))


schemas = st.recursive(st.booleans() | with_keywords(PLAIN_KEYWORDS), combined, max_leaves=6)


def invalid_among(texts, schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator = kind(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
    return [text for text in texts if not validator.is_valid(json.loads(text))]


def assert_sound(rule, schema, count=40):
    texts = drawn(rule, count)
    assert invalid_among(texts + [text for text in mutated(texts) if rule.accepts(text)], schema) == []


def string(**keywords):
    return {"type": "string", **keywords}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


CASES = {
    "alternation stays inside the quotes": (string(pattern="^(?:on|off)$"), ['"on"', '"off"'], ['"on', 'off"']),
    "a pattern is unanchored": (string(pattern="on|off"), ['"coffee"'], ['"tea"']),
    "a dot cannot break the string": (string(pattern="^.+$"), [r'"x\"y"'], ['"x"y"', '""', r'"x\n"']),
    "a pattern holds in both dialects": (string(pattern=r"^\w\W$"), ['"a "'], ['"é "', '"aé"', r'"a \n"']),
    "pattern and length both hold": (string(pattern="^[xy]+$", maxLength=2), ['"xy"'], ['"xyx"', '"z"']),
    "length counts characters": (string(minLength=1, maxLength=1), ['"語"', r'"\ud83c\udf35"', r'"\t"'], ['"ab"']),
    "escapes and control characters": (string(), [r'"\u0041\/\u00E9"'], ['"\n"', r'"\x41"', r'"\ud800"']),
    "calendar dates": (string(format="date"), ['"2000-02-29"'], ['"1900-02-29"', '"2023-06-31"']),
    "integer bounds": ({"type": "integer", "minimum": 8, "maximum": 104}, ["8", "104"], ["7", "105", "08"]),
    "negative fractions": ({"type": "number", "minimum": -2, "maximum": 2}, ["-0.25", "2.0"], ["-2.001", "2.1"]),
    "an exclusive zero": ({"type": "number", "exclusiveMinimum": 0}, ["0.001", "1e-05"], ["0", "0.00", "-0.1"]),
    "rounding cannot cross a bound": ({"exclusiveMaximum": 1}, ["0.999"], ["0.99999999999999999999"]),
    "draft 4's exclusive flag": ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, ["1.5"], ["1"]),
    "multiples": ({"type": "integer", "multipleOf": 12}, ["-36", "0"], ["30"]),
    "round multiples": ({"type": "integer", "multipleOf": 3_000_000}, ["6000000", "0"], ["4000000", "300000"]),
    "an enum value may begin another": ({"enum": [1, 10, 100]}, ["1", "10", "100"], ["11", "true"]),
    "allOf intersects": ({"allOf": [{"type": "integer", "minimum": 2}, {"maximum": 4}]}, ["3"], ["33", "1"]),
    "oneOf excludes the overlap": ({"type": "integer", "oneOf": [{"maximum": 5}, {"minimum": 3}]}, ["2", "6"], ["4"]),
    "oneOf sees other key orders": (
        {"oneOf": [closed(a={}, b={}), closed(b={}, a={"type": "null"})]},
        ['{"a":1,"b":1}'],
        ['{"a":null,"b":1}', '{"b":1,"a":null}'],
    ),
    "a format alone cannot tell branches apart, since a validator may skip it": (
        {"oneOf": [string(format="date"), string(format="time"), {"const": 1}]},
        ["1"],
        ['"2020-01-01"'],
    ),
    "many open branches": (
        {
            "oneOf": [
                {"type": "object", "required": [*keys], "properties": dict.fromkeys(keys, string())}
                for keys in ("abc", "def", "ghi", "jkl")
            ]
        },
        ['{"a":"","b":"","c":""}', '{"j":"","k":"","l":"","x":1}'],
        ['{"a":"","b":"","c":"","d":"","e":"","f":""}'],
    ),
    "a labelled enum": ({"oneOf": [{"const": n % 249, "title": "x"} for n in range(250)]}, ["1", "248"], ["0", "249"]),
    "a lowered maximum leaves room for what is needed": (
        {"maxLength": 9000, "allOf": [string(minLength=2100)]},
        [json.dumps("x" * 2200)],
        ['"x"'],
    ),
    "a large maximum that a pattern never reaches": (
        string(maxLength=10**6, pattern="^(a|b{2500})$"),
        [json.dumps("b" * 2500)],
        ['"b"'],
    ),
    "a default that is not JSON": ({"type": "number", "default": float("inf")}, ["1"], ["Infinity"]),
    "a repeated key cannot undo a witness": (
        {"type": "object", "not": {"additionalProperties": {"type": "integer"}}},
        ['{"x":1,"y":"a"}'],
        ['{"x":"a","x":1}'],
    ),
    "an extra key differs however it is escaped": (
        {"properties": {"é": {"type": "integer"}, "a": {"type": "integer"}}},
        [r'{"\u00e9":1}', '{"ab":"x"}'],
        [r'{"\u00e9":"x"}', r'{"\u0061":"x"}', '{"a":1,"a":"x"}'],
    ),
    "combined objects are merged": (
        {"allOf": [{"properties": {"a": {}}, "required": ["b"]}], "properties": {"b": {"const": 1}}},
        ['{"a":0,"b":1}', '{"b":1}'],
        ['{"a":0}', '{"a":0,"b":2}'],
    ),
    "an extra key is no stand-in for a required one": ({"required": ["a"]}, ['{"a":1,"b":2}'], ['{"b":2}']),
    "a property of any type": (closed(v={}), ['{"v":"x"}', '{"v":[{"k":null}]}'], ['{"v":1', "{}"]),
    "a little whitespace": ({"items": {"type": "integer"}}, ["[1,2]", "[ 1, 2 ]", "[]"], ["[1,]", "[1,  2]", " []"]),
    "old tuples": (
        {"$schema": DRAFT_7, "items": [string(), {"type": "null"}], "additionalItems": False},
        ['["x",null]', '["x"]'],
        ['["x",null,1]', "[null]"],
    ),
    "nested counters": (
        {"type": "array", "maxItems": 4, "items": string(maxLength=80)},
        [json.dumps(["y" * 80] * 4)],
        [json.dumps(["y" * 81]), json.dumps([""] * 5)],
    ),
    "bounded recursion": (
        {"type": "array", "items": {"$ref": "#"}},
        ["[[[[]], []]]"],
        ["[1]", "[" * 9 + "]" * 9],
    ),
    "old drafts ignore what stands beside a reference": (
        {"$schema": DRAFT_7, "definitions": {"s": string()}, "not": {"$ref": "#/definitions/s", "maxLength": 1}},
        ["1"],
        ['"long"'],
    ),
}


@pytest.mark.parametrize(("schema", "accepted", "refused"), CASES.values(), ids=CASES)
def test_a_schema_accepts_its_documents_alone(schema, accepted, refused):
    rule = Constraint.from_json_schema(schema)
    assert [text for text in accepted + refused if rule.accepts(text)] == accepted
    assert_sound(rule, schema)


@settings(max_examples=250)
@given(schemas, st.sampled_from([None, None, DRAFT_7]), st.booleans())
def test_random_schemas_accept_nothing_invalid_and_every_valid_scalar(schema, draft, negated):
    schema = {"not": schema} if negated else {"allOf": [schema]}
    schema |= {"$schema": draft} if draft else {}
    texts = [json.dumps(value) for value in SCALARS if value != "é"]
    valid = [text for text in texts if not invalid_among([text], schema)]
    try:
        rule = Constraint.from_json_schema(schema)
    except StillroomError as error:
        assert "minProperties" in str(error) or ("No text" in str(error) and (draft or not valid))  # noqa: PT017
    else:
        assert_sound(rule, schema)
        assert draft or [text for text in texts if rule.accepts(text)] == valid


@settings(max_examples=100)
@given(
    st.integers(-(10**20), 10**20) | st.floats(-1e25, 1e25) | st.decimals(-30, 30, places=2).map(float),
    st.sampled_from(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]),
)
def test_a_bound_is_exact(bound, keyword):
    schema = {"type": "number", keyword: bound}
    rule = Constraint.from_json_schema(schema)
    near = [str(int(bound) + step) for step in (-10, -1, 0, 1, 10)]
    if 1e-9 < abs(bound) < 1e9:
        near += [format(Decimal(str(bound)) + Decimal(step), "f") for step in ("-0.001", "0.0", "0.001")]
    near = [text for text in near if abs(bound) < 2**53 or isinstance(bound, int)]
    assert [text for text in near if not rule.accepts(text)] == invalid_among(near, schema)

    hair = [format(Decimal(str(bound)) * 1 + 0 * Decimal("0.1"), "f") + digits for digits in ("", "0" * 20 + "1")]
    assert invalid_among([text for text in hair + mutated(hair) if rule.accepts(text)], schema) == []
    assert_sound(rule, schema)


@pytest.mark.parametrize("name", sorted(FORMATS))
def test_formatted_strings_pass_the_format(name):
    rule = Constraint.from_json_schema(string(format=name))
    assert_sound(rule, string(format=name), count=15 if "iri" in name else 100)


def union_of_references(count, following):
    def either(index):
        return {"anyOf": [{"type": "null"}, *({"$ref": f"#/$defs/{other}"} for other in following(index))]}

    return {
        "$ref": "#/$defs/0",
        "$defs": {str(n): closed(op={"const": n}, l=either(n), r=either(n)) for n in range(count)},
    }


@pytest.mark.parametrize(
    ("count", "following"), [pytest.param(4, lambda n: range(4), marks=pytest.mark.slow), (7, lambda n: [(n + 1) % 7])]
)
def test_mutual_recursion_is_narrowed_and_not_refused(count, following):
    schema = union_of_references(count, following)
    rule = Constraint.from_json_schema(schema)
    assert rule.accepts('{"op":0,"l":{"op":1,"l":{"op":2,"l":null,"r":null},"r":null},"r":null}')
    assert_sound(rule, schema, count=10)


def test_a_pydantic_model_reads_what_is_drawn():
    class Size(enum.Enum):
        SMALL, LARGE = "small", "large"

    class Cat(pydantic.BaseModel):
        kind: Literal["cat"]
        size: Size

    class Dog(pydantic.BaseModel):
        kind: Literal["dog"]
        tricks: tuple[int, bool]

    class Owner(pydantic.BaseModel, extra="forbid"):
        name: Annotated[str, pydantic.Field(min_length=1, max_length=8)]
        born: datetime.date
        key: pydantic.UUID4 | None = None
        share: Annotated[float, pydantic.Field(gt=0, le=1)]
        pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
        friends: list["Owner"] = []

    rule = Constraint.from_json_schema(Owner)
    owners = [Owner.model_validate_json(text) for text in drawn(rule, 60, length=300)]
    assert {type(owner.pet) for owner in owners} == {Cat, Dog}
    simple = Owner(name="Ada", born="1815-12-10", share=0.5, pet=Cat(kind="cat", size="small"))
    assert rule.accepts(simple.model_copy(update={"friends": [simple]}).model_dump_json())


def test_whitespace_can_be_widened_or_barred():
    schema, value = closed(a={"type": "array"}), {"a": [1]}
    assert Constraint.from_json_schema(schema, whitespace=5).accepts(json.dumps(value, indent=2))
    tight = Constraint.from_json_schema(json.dumps(schema), whitespace=0)
    assert (tight.accepts('{"a":[1]}'), tight.accepts('{"a": [1]}')) == (True, False)


def test_a_huge_maximum_is_lowered_with_a_warning(capsys):
    rule = Constraint.from_json_schema(closed(note=string(maxLength=10**9)))
    assert '"maxLength" at #/properties/note is lowered to 2,048' in capsys.readouterr().err
    assert rule.accepts(json.dumps({"note": "x" * 2048}))


def nested(depth):
    return closed(a=nested(depth - 1)) if depth else {}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (closed(tags={"uniqueItems": True}), '"uniqueItems" at #/properties/tags cannot be enforced'),
        ({"anyOf": [{"unevaluatedProperties": False}]}, '"unevaluatedProperties" at #/anyOf/0'),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"pattern": r"(a)\1"}}}, r'"pattern" at #/\$defs/a .* back-reference'),
        ({"minProperties": 3}, '"minProperties" at # cannot be enforced'),
        ({"$ref": "other.json"}, "Nothing is fetched"),
        ({"$ref": "#/$defs/missing"}, "not in the schema"),
        ({"$ref": "#"}, "No text satisfies the schema"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "No text satisfies the schema"),
        ({"type": "text"}, '"type" at # is "text". Choose from'),
        ({"required": True}, "Make it a list of names"),
        ({"maxLength": "3"}, "Make it a number"),
        ({"properties": {"a": "string"}}, 'has "string" at #/properties/a'),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "draft 3"),
        ("{'type': 'string'}", "not JSON"),
        ({"not": {"const": float("inf")}}, "too large a number"),
        ({"maximum": 10**400}, "a double can hold"),
        ({"$id": "x://[", "items": {"$id": "b"}}, "Make each a URI"),
        (pydantic.create_model("Hook", call=(Callable, ...)), "Cannot generate a JsonSchema"),
        pytest.param(union_of_references(20, lambda n: [n + 1] * (n < 19)), "too large", marks=pytest.mark.slow),
        (closed(a={}) | {"minProperties": 10**9}, "too large"),
        (type("Plain", (), {}), "or a type that Pydantic knows"),
        (nested(100), "nests too deep"),
        pytest.param(string(minLength=10**9), "too large", marks=pytest.mark.slow),
    ],
)
def test_a_schema_that_cannot_be_used_is_explained(schema, message):
    with pytest.raises(StillroomError, match=message):
        Constraint.from_json_schema(schema)


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").strip().split("\n")]


@pytest.mark.slow
def test_real_schemas_get_their_instances_right(data):
    instances, right = defaultdict(list), 0
    for instance in lines(data / "jsonschemabench" / "instances.jsonl"):
        instances[instance["id"]].append(instance)
    for row in lines(data / "jsonschemabench" / "schemas.jsonl"):
        try:
            rule = Constraint.from_json_schema(row["schema"])
        except StillroomError:
            continue
        verdicts = [(rule.accepts(json.dumps(each["data"])), each["valid"]) for each in instances[row["id"]]]
        assert (True, False) not in verdicts, row["id"]
        assert_sound(rule, row["schema"], count=10)
        right += (False, True) not in verdicts
    assert right >= 275


@pytest.mark.slow
def test_no_invalid_instance_of_the_official_suite_is_accepted(data):
    judged = 0
    for file in (data / "json-schema-test-suite" / "draft2020-12").glob("*.json"):
        for group in json.loads(file.read_text(encoding="utf-8")):
            try:
                rule = Constraint.from_json_schema(group["schema"])
            except StillroomError:
                continue
            invalid = [test["data"] for test in group["tests"] if not test["valid"]]
            texts = [json.dumps(value, ensure_ascii=escaped) for value in invalid for escaped in (False, True)]
            assert not any(map(rule.accepts, texts)), group["description"]
            judged += len(invalid)
    assert judged > 300


def test_the_listed_cases_are_right(data):
    if not (file := data.parent / "constraint-cases.jsonl").exists():
        pytest.skip("there is no list of cases beside the data")
    for case in lines(file):
        rule = Constraint.from_regex(case["regex"]) if "regex" in case else Constraint.from_json_schema(case["schema"])
        assert [text for text in case["accept"] + case["reject"] if rule.accepts(text)] == case["accept"], case["kind"]
