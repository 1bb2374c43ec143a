"""The page for checking extracted values by eye: each is marked in its text, and the least sure rows come first."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from stillroom.core.progress import counted
from stillroom.generation.lexemes import leaves, pointer
from stillroom.generation.sampler import Sample
from stillroom.reports.rendering import render

MOST_ROWS = 500
UNSURE = 0.5
CONTEXT = 300  # Of a long stretch with no value in it, this many characters are kept at each end.


def review_page(source: str, texts: Sequence[str], samples: Sequence[Sample]) -> str:
    """There is the same number of `samples` for each of the `texts`."""
    each = len(samples) // max(len(texts), 1)
    least = [min((sample.confidence or {"": 1.0}).values()) for sample in samples]
    order = sorted(range(len(samples)), key=lambda place: (bool(samples[place].reason), least[place]))
    valued = [place for place in order if not samples[place].reason]
    shown = [*valued[:MOST_ROWS], *order[len(valued) :][:MOST_ROWS]]
    rows = [_row(texts[place // each], samples[place]) | {"number": place // each + 1} for place in shown]

    total = counted(len(samples), "row")
    verdict = [f"The model gave no confidence, so these {total} are in the table's order."]
    if any(sample.confidence for sample in samples):
        unsure = sum(least[place] < UNSURE for place in valued)
        verdict = [f"{unsure:,} of {total} have a value that the model is less than {UNSURE:.0%} sure of."]
        verdict.append("The least sure rows come first. A confidence ranks the values, and is no promise.")
    if len(valued) > MOST_ROWS:
        verdict.append(f"Only the first {MOST_ROWS} are shown.")
    if failures := len(samples) - len(valued):
        verdict.append(f"There is no output for {counted(failures, 'row')}. Those come last, each with its reason.")
    return render("review.html", source=source, verdict=verdict, rows=rows, unsure=UNSURE)


def _row(text: str, sample: Sample) -> dict[str, Any]:
    document = sample.text.encode()
    values = []
    for path, start, end in leaves(document):
        if document[start] in b"]}":
            continue
        value = json.loads(document[start:end])
        values.append(
            {
                "name": pointer(path)[1:] or "value",
                "shown": value if isinstance(value, str) else json.dumps(value),
                "confidence": (sample.confidence or {}).get(path[0] if path and isinstance(path[0], str) else ""),
                "span": _found(value, text) if sample.spans is None else sample.spans.get(pointer(path)),
                "invented": sample.spans is None and isinstance(value, str) and value not in text,
            }
        )
    return {"values": values, "pieces": _pieces(text, values), "reason": sample.reason, "forced": sample.forced}


def _found(value: Any, text: str) -> tuple[int, int] | None:
    """Without grounding there are no offsets, so a string is marked where it first occurs."""
    start = text.find(value) if isinstance(value, str) and value else -1
    return (start, start + len(value)) if start >= 0 else None


def _pieces(text: str, values: list[dict[str, Any]]) -> list[tuple[str, list[str]]]:
    """Cut the text wherever a span begins or ends. Give each piece with the names of the values that cover it."""
    spans = [(value["name"], *value["span"]) for value in values if value["span"]]
    edges = sorted({0, len(text), *(edge for _, *ends in spans for edge in ends)})
    pieces = []
    for start, end in pairwise(edges):
        names = [name for name, first, last in spans if first <= start and end <= last]
        piece = text[start:end]
        is_long = len(piece) > 3 * CONTEXT and not names
        pieces.append((f"{piece[:CONTEXT]} […] {piece[-CONTEXT:]}" if is_long else piece, names))
    return pieces
