"""What a request and an answer hold. These classes are also the OpenAPI document."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import HTTPException
from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from stillroom.core.tables.cells import as_text, joined
from stillroom.core.tables.json_lines import mended
from stillroom.core.tables.names import listed, matching

SHAPE = 'Send {"texts": ["…"]} or {"rows": [{…}]} as JSON, with the header Content-Type: application/json.'


class Question(BaseModel):
    """Give either `texts` or `rows`."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"texts": ["Broke within a week."]}]})

    # Left to itself, pydantic describes every fault, and takes seconds over a body that is all faults.
    texts: Annotated[list[str | None], Field(fail_fast=True)] | None = Field(None, description="The texts to classify.")
    rows: Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = Field(
        None, description="With the model's text columns."
    )
    probabilities: StrictBool = Field(False, description="Add p_<label> for each label.")

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, body: Any) -> Any:
        return dict(islice(body.items(), len(cls.model_fields) + 1)) if isinstance(body, dict) else body

    def read(self, columns: Sequence[str], most: int) -> list[str]:
        """The texts, as `predict` would read them."""
        if (self.texts is None) == (self.rows is None):
            raise HTTPException(422, f"The request needs one of texts and rows, and not both. {SHAPE}")
        if (count := len(self.texts or self.rows or ())) > most:
            raise HTTPException(413, f"The request has {count:,} texts, and --max-texts is {most:,}. Split it.")
        cells = [[text] for text in self.texts or ()]
        cells += [[_cell(row, place, name) for name in columns] for place, row in enumerate(self.rows or ())]
        return list(map(joined, mended(cells)))


class Answer(BaseModel):
    """The columns that `predict` adds. An empty text has null for all but `abstain` and `reason`."""

    model_config = ConfigDict(extra="allow")

    prediction: str | list[str] | None = Field(
        description="The likeliest label, or a list if a text may have several. Rely on it only where abstain is false."
    )
    confidence: float | None = Field(
        description="The probability that the prediction is right. For a list, its expected Jaccard index."
    )
    aleatoric: float | None = Field(description="Doubt that lies in the text, in nats.")
    epistemic: float | None = Field(description="The teacher's disagreement, in nats. Null if the model learned none.")
    novelty: float | None = Field(description="The share of familiar rows that are less unusual than this one.")
    candidates: list[str] | None = Field(description="The labels that cannot be ruled out, likeliest first.")
    abstain: bool = Field(description="Whether the text is set aside, for a person or a larger model.")
    reason: Literal["unsure", "unfamiliar", "empty", "fallback failed", "fallback named no label"] | None = Field(
        description="Why: unsure, unfamiliar or empty. Or why the fallback has no answer either."
    )
    answered_by: Literal["student", "fallback"] | None = Field(None, description="It is present only with --fallback.")
    truncated: bool = Field(False, description="It is present, and true, only if just the text's beginning was read.")


class Answers(BaseModel):
    results: list[Answer]


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the remedy.")


def malformed(errors: Sequence[Mapping[str, Any]]) -> str:
    first = errors[0]
    if first["type"] == "json_invalid":
        return f"The body is not JSON: {first['ctx']['error']} at character {first['loc'][-1]}. {SHAPE}"
    if not (place := "".join(f"[{step}]" if isinstance(step, int) else step[:60] for step in first["loc"][1:])):
        return f"The body is no JSON object. {SHAPE}"
    return f"{place}: {first['msg']}. {SHAPE}"


def _cell(row: dict[str, Any], place: int, column: str) -> str | None:
    keys = matching(row, column)
    if len(keys) != 1:
        found = listed(row) or "none"
        raise HTTPException(422, f'rows[{place}] needs one key "{column}", and has {found}. Give it a text, or null.')
    if isinstance(cell := row[keys[0]], list | dict):
        raise HTTPException(422, f'rows[{place}] has a list or an object under "{column}". Give it a text, or null.')
    if isinstance(cell, float | bool):
        return as_text(pl.Series([cell]))[0]
    return None if cell is None else str(cell)
