"""A Python type as a JSON Schema whose every document Pydantic accepts.

Pydantic's own schemas say less than its validators check. A `Decimal` is any string there, and a dict's keys are
anything. What no automaton can check, such as a validator of the user's, is checked when the value is made.
"""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Any, get_origin

from pydantic import ByteSize, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from stillroom.constraints.schema.keywords import FORMAT_NAME, NUMBER_TEXT, OWN_PREFIX, SPELLING, UNICODE_PATTERN
from stillroom.constraints.schema.strings import CLOCK, FORMATS
from stillroom.core.errors import StillroomError

Schema = dict[str, Any]

BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
WHOLE_DIGITS = 9
DECIMALS = 6  # Pydantic reads a JSON number as a double, which holds 15 digits.

_SECONDS = rf"{CLOCK}:[0-5]\d(\.\d{{1,6}})?"
_ZONE = rf"(Z|[+-]{CLOCK})"
_ZONES = {None: f"{_ZONE}?", "aware": _ZONE, "naive": ""}
_PERIOD = r"T(?=\d)(\d{1,4}H)?(\d{1,4}M)?(\d{1,4}(\.\d{1,6})?S)?"
_DURATION = rf"-?P(?=.)(\d{{1,4}}Y)?(\d{{1,4}}M)?(\d{{1,4}}W)?(\d{{1,6}}D)?({_PERIOD})?"
_HOST = r"(([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\.)*[a-zA-Z]+|127\.0\.0\.1)(:[1-9]\d{0,3})?"
_PATH = r"(/[\w.~%:@+,;=/-]*)?(\?[\w.~%:@+,;=/&-]*)?(#[\w.~%/-]*)?"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_NETWORK_4 = "|".join(rf"{_OCTET}(\.{_OCTET}){{{size - 1}}}(\.0){{{4 - size}}}/{8 * size}" for size in range(1, 5))
_NETWORK_6 = "|".join(f"([0-9a-f]{{1,4}}:){{{size}}}:/{16 * size}" for size in range(1, 8))
_INTERFACE_4 = rf"{FORMATS['ipv4']}(/(3[0-2]|[12]?\d))?"
_INTERFACE_6 = rf"({FORMATS['ipv6']})(/(12[0-8]|1[01]\d|[1-9]?\d))?"
_BYTE_SIZE = r"\d{1,9}(\.\d{1,6})? ?([KMGTP]i?)?B"
_BASE_64 = "([A-Za-z0-9{0}]{{4}})*([A-Za-z0-9{0}][AQgw]==|[A-Za-z0-9{0}]{{2}}[AEIMQUYcgkosw048]=)?"

# These are Pydantic's own formats, which no validator of schemas knows.
PATTERNS = {
    "binary": "[ -~]*",  # Its lengths count bytes.
    "base64": _BASE_64.format("+/"),
    "base64url": _BASE_64.format("_-"),
    "regex": r"[\w ]*",
    "fraction": r"-?\d{1,9}(/[1-9]\d{0,8})?",
    "ipvanyaddress": f"{FORMATS['ipv4']}|{FORMATS['ipv6']}",
    "ipv4network": _NETWORK_4,
    "ipv6network": _NETWORK_6,
    "ipvanynetwork": f"{_NETWORK_4}|{_NETWORK_6}",
    "ipv4interface": _INTERFACE_4,
    "ipv6interface": _INTERFACE_6,
    "ipvanyinterface": f"{_INTERFACE_4}|{_INTERFACE_6}",
}


def is_type(thing: Any) -> bool:
    kinds = ("TypeAliasType", "NewType")
    return isinstance(thing, type | TypeAdapter) or get_origin(thing) is not None or type(thing).__name__ in kinds


def adapter_of(kind: Any) -> TypeAdapter:
    return kind if isinstance(kind, TypeAdapter) else TypeAdapter(kind)


def schema_of(kind: Any) -> Schema:
    schema = adapter_of(kind).json_schema(schema_generator=_Generator)
    return each_object(schema, lambda each: _with_known_bounds(_with_known_format(each)))


def with_plain_patterns(schema: Any) -> Any:
    """Give the schema with patterns whose classes are ASCII."""
    return each_object(schema, lambda each: {"pattern" if key == UNICODE_PATTERN else key: each[key] for key in each})


def standard(schema: Any) -> Any:
    """Give the schema with only the keywords that other programs know."""

    def plain(each: Schema) -> Schema:
        return {key: value for key, value in each.items() if not key.startswith((OWN_PREFIX, "x-grounded"))}

    return each_object(with_plain_patterns(schema), plain)


class _Generator(GenerateJsonSchema):
    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def model_schema(self, schema: Any) -> Schema:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: Any) -> Schema:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _closed(super().typed_dict_schema(schema))

    def tagged_union_schema(self, schema: Any) -> Schema:
        """Pydantic needs the tag even where it has a default. The tag then tells the branches apart."""
        found = super().tagged_union_schema(schema)
        if "discriminator" not in found:
            return found
        return {"anyOf": found["oneOf"], "required": [found["discriminator"]["propertyName"]]}

    def str_schema(self, schema: Any) -> Schema:
        if schema.get("pattern") == ByteSize.byte_string_pattern:
            return _matching(_BYTE_SIZE)
        config = self._config
        lengths = {"minLength": config.str_min_length, "maxLength": config.str_max_length}
        found = {key: value for key, value in lengths.items() if value} | super().str_schema(schema)
        if isinstance(schema.get("pattern"), str) and schema.get("regex_engine", config.regex_engine) != "python-re":
            found[UNICODE_PATTERN] = found.pop("pattern")
        if schema.get("strip_whitespace", config.str_strip_whitespace):
            found["allOf"] = [{"pattern": r"^(\S([\s\S]*\S)?)?$"}]
        return found

    def float_schema(self, schema: Any) -> Schema:
        found = super().float_schema(schema)  # Pydantic's tolerance for a multiple fails on large numbers.
        return found | {SPELLING: r"-?\d{1,6}(\.\d+)?"} if "multipleOf" in found else found

    def decimal_schema(self, schema: Any) -> Schema:
        keywords = BOUNDS | {"multiple_of": "multipleOf"}
        number = {keywords[key]: float(schema[key]) for key in keywords if schema.get(key) is not None}
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        splits = [(WHOLE_DIGITS, DECIMALS if places is None else places)]
        if digits is not None:
            splits = [(digits - each, each) for each in (range(digits + 1) if places is None else [places])]
        number |= {SPELLING: "|".join(_decimal(whole, decimals) for whole, decimals in splits)}  # type: ignore[dict-item]
        return {"anyOf": [{"type": "number", **number}, {"type": "string", NUMBER_TEXT: {"type": "number", **number}}]}

    def complex_schema(self, schema: Any) -> Schema:
        return _matching(r"-?\d{1,9}(\.\d{1,6})?([+-]\d{1,9}(\.\d{1,6})?j)?")

    def date_schema(self, schema: Any) -> Schema:
        return {"type": "string", "format": "date", **_dated(schema, margin=0)}

    def datetime_schema(self, schema: Any) -> Schema:
        """A time of day and a zone can each move a moment by a day, so a bound keeps two days away."""
        shape = _matching(f"{FORMATS['date']}T{_SECONDS}{_zone(schema)}", "date-time")
        return shape | _dated(schema, margin=2)

    def time_schema(self, schema: Any) -> Schema:
        _refuse_bounds(schema, "time")
        return _matching(_SECONDS + _zone(schema), "time")

    def timedelta_schema(self, schema: Any) -> Schema:
        _refuse_bounds(schema, "timedelta")
        return _matching(_DURATION, "duration")

    def url_schema(self, schema: Any) -> Schema:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or ())) or "https?|ftp|wss?"
        short = {"maxLength": longest} if (longest := schema.get("max_length") or 0) in range(1, 2000) else {}
        return _matching(f"({schemes})://{_HOST}{_PATH}") | short

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return self.url_schema(schema)

    def set_schema(self, schema: Any) -> Schema:
        """Pydantic drops repeated items. So they need differ only for a least size, or where that costs little."""
        found = super().set_schema(schema)
        listed = schema.get("items_schema", {}).get("type") in ("literal", "enum", "bool")
        return found | {"uniqueItems": listed or found.get("minItems", 0) > 1}

    def frozenset_schema(self, schema: Any) -> Schema:
        return self.set_schema(schema)

    def dict_schema(self, schema: Any) -> Schema:
        values = self.generate_inner(schema["values_schema"]) if "values_schema" in schema else {}
        found: Schema = {"type": "object", "additionalProperties": values or True}
        if "keys_schema" in schema and (keys := self.generate_inner(schema["keys_schema"])) not in (
            {},
            {"type": "string"},
        ):
            spelled = [keys, {NUMBER_TEXT: keys}]
            found["propertyNames"] = {"enum": ["true", "false"]} if keys == {"type": "boolean"} else {"anyOf": spelled}
        self.update_with_validations(found, schema, self.ValidationsMapping.object)
        return found


def _closed(schema: Schema) -> Schema:
    """A type that ignores further keys would lose them, so they are not allowed."""
    return {"additionalProperties": False} | schema if "properties" in schema else schema


def _matching(pattern: str, kind: str | None = None) -> Schema:
    """`kind` is the format that the pattern stands in for."""
    return {"type": "string", "pattern": f"^({pattern})$"} | ({FORMAT_NAME: kind} if kind else {})


def _with_known_format(schema: Schema) -> Schema:
    name = schema.get("format")
    if not isinstance(name, str) or name not in PATTERNS:
        return schema
    return {key: value for key, value in schema.items() if key != "format"} | {"pattern": f"^({PATTERNS[name]})$"}


def _with_known_bounds(schema: Schema) -> Schema:
    """Pydantic leaves a bound under its own name if it stands on a union, or after a validator."""
    bounds = {BOUNDS[key]: schema[key] for key in BOUNDS if type(schema.get(key)) in (int, float)}
    if not bounds:
        return schema
    return schema | {"allOf": [*schema.get("allOf", ()), {"type": ["number", "null"], **bounds}]}


def _decimal(whole: int, decimals: int) -> str:
    """Pydantic counts the lone 0 before a point as no digit, unless nothing follows it."""
    fraction = rf"\.\d{{1,{min(decimals, DECIMALS)}}}" if decimals else ""
    if not whole:
        return rf"-?0(?!\.0*$){fraction}"
    return rf"-?\d{{1,{min(whole, WHOLE_DIGITS)}}}({fraction})?"


def _zone(schema: Any) -> str:
    wanted = schema.get("tz_constraint")
    if isinstance(wanted, int):
        return rf"{'-' if wanted < 0 else '[+]'}{abs(wanted) // 3600:02}:{abs(wanted) // 60 % 60:02}"
    return _ZONES[wanted]


def _dated(schema: Any, margin: int) -> Schema:
    """Give the patterns that keep a date within its bounds. ISO dates sort as their texts do."""
    bounds = {key: schema[key] for key in BOUNDS if schema.get(key) is not None}
    if when := schema.get("now_op"):
        bounds["lt" if when == "past" else "gt"] = datetime.now(UTC)
        margin = 2
    patterns = []
    for key, bound in bounds.items():
        later = key.startswith("g")
        days = margin or int(key.endswith("t"))
        edge = date(bound.year, bound.month, bound.day) + timedelta(days=days if later else -days)
        patterns.append({"pattern": f"^({_from(edge.isoformat(), later)})"})
    return {"allOf": patterns} if patterns else {}


def _from(edge: str, later: bool) -> str:
    ways = [edge]
    for place, digit in enumerate(edge):
        beyond = [each for each in "0123456789" if digit.isdigit() and (each > digit if later else each < digit)]
        ways += [f"{edge[:place]}[{''.join(beyond)}]"] * bool(beyond)
    return "|".join(ways)


def _refuse_bounds(schema: Any, kind: str) -> None:
    if any(schema.get(key) is not None for key in BOUNDS):
        raise StillroomError(f"A bound on a {kind} cannot be enforced. Check it in a validator of the field instead.")


def each_object(value: Any, change: Any) -> Any:
    if isinstance(value, list):
        return [each_object(each, change) for each in value]
    if isinstance(value, dict):
        return change({key: each_object(each, change) for key, each in value.items()})
    return value
