"""Where the values of a JSON document lie among its bytes."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_STRING = rb'"(?:[^"\\]|\\.)*+"'
# It matches up to the end of the next string, literal, number or container. A number ends only when something follows
# it.
NEXT_END = re.compile(rb"[\s,:\[{]*+(?:%s|true|false|null|[-+.\deE]++(?=.)|[\]}])" % _STRING, re.DOTALL)
_LEXEME = re.compile(rb"%s|[^\s,:\[\]{}]+|\S" % _STRING, re.DOTALL)

Path = tuple[str | int, ...]


class Leaf(NamedTuple):
    """A string, a number, a literal, or the closing bracket of a container."""

    path: Path
    start: int
    end: int


def leaves(document: bytes) -> Iterator[Leaf]:
    path: list[str | int | None] = []  # None stands where an object's next key is still to come.
    for match in _LEXEME.finditer(document):
        lexeme = match[0]
        if lexeme in (b"{", b"["):
            path.append(None if lexeme == b"{" else 0)
        elif lexeme == b",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif path and path[-1] is None and lexeme != b"}":
            path[-1] = json.loads(lexeme)
        elif lexeme != b":":
            if lexeme in (b"}", b"]"):
                path.pop()
            yield Leaf(tuple(step for step in path if step is not None), *match.span())


def pointer(path: Path) -> str:
    """Give the path as a JSON Pointer, such as /items/0/name."""
    return "".join(f"/{str(step).replace('~', '~0').replace('/', '~1')}" for step in path)
