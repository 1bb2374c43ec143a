"""What is said of a finished document beside its value: where each value stands in the text, and how sure the model
was."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence

from stillroom.constraints.quotations import Span
from stillroom.generation.lexemes import leaves, pointer

Choices = Sequence[tuple[int, float]]
"""For each choice that the model made, the byte of the document where it began, and its log-probability."""


def spans_of(document: bytes, quoted: Mapping[int, list[Span]]) -> dict[str, Span]:
    """A value that the text holds several times gets the first place that no earlier value has taken."""
    spans: dict[str, Span] = {}
    for path, _, end in leaves(document):
        if places := quoted.get(end - document.endswith(b'"', 0, end)):
            taken = set(spans.values())
            spans[pointer(path)] = next((place for place in places if place not in taken), places[0])
    return spans


def confidence_of(document: bytes, choices: Choices) -> dict[str, float]:
    """Give the probability of each top-level field. A document that is no object is one field, with an empty name."""
    ends = {str(path[0]): end for path, _, end in leaves(document) if path and isinstance(path[0], str)}
    ends = dict(sorted(ends.items(), key=lambda pair: pair[1])) or {"": len(document)}
    names, edges = list(ends), list(ends.values())
    totals = dict.fromkeys(names, 0.0)
    for place, log_prob in choices:
        if (field := bisect_right(edges, place)) < len(names):
            totals[names[field]] += log_prob
    return {name: math.exp(total) for name, total in totals.items()}
