"""A prompt for each row of a table, and the samples as further columns."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.constraints.constraint import Constraint
from stillroom.core import hub
from stillroom.core.hashing import fingerprint
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tables.columns import choose_text_columns, find_column, joined_texts, refuse_clashes
from stillroom.core.tables.reading import read_table, source_name
from stillroom.generation.continuous import folder
from stillroom.generation.journal import Journal
from stillroom.generation.models import open_sampler
from stillroom.generation.pipeline import draw_all
from stillroom.generation.settings import GenerateTableSettings

ADDED = {"text": pl.String, "value": pl.String, "forced": pl.Boolean, "matched_unaided": pl.Boolean}
# {name} stands for a column, and {{name}} for itself. Braces around JSON, which has quotes, are left alone.
_FIELD = re.compile(r'\{(\{[^{}"\n]+\})\}|\{ *([^{}"\s][^{}"\n]*?) *\}')


@contextmanager
def generated(
    model: str, table: str | None, prompt: str, rule: Constraint, settings: GenerateTableSettings
) -> Iterator[pl.DataFrame]:
    """Each row once for each of its samples. The work stays on disk until the block has written it out."""
    if table is None and (field := next(filter(None, (match[2] for match in _FIELD.finditer(prompt))), None)):
        warn(f"The prompt has {{{field}}}, but no table is given to fill it from.")
    continuous = folder.locate(model)
    absent = {"value"} if rule._schema is None else set()
    added = [name for name in ADDED if name not in absent and (continuous or name != "matched_unaided")]
    frame, prompts = (pl.DataFrame(), [prompt]) if table is None else _rows(table, prompt, settings, added)
    asked = {row: text for row, text in enumerate(prompts) if text is not None}
    names = [f"The prompt for row {row + 1:,}" if table else "The prompt" for row in asked]

    sampler, journal = open_sampler(model, rule, settings), Journal()
    if settings.out and str(settings.out) != "-":
        out, automaton = Path(settings.out).expanduser(), rule._automaton
        deciding = [getattr(settings, name) for name in (*sampler.options, "seed")], sampler.budget, sampler.temperature
        recipe = hub.revision(str(continuous or model)), fingerprint(automaton.edges, automaton.accepting), deciding
        journal = Journal(out.with_name(f".{out.name}.progress"), recipe)
    samples = iter(draw_all(sampler, list(asked.values()), names, journal))

    cells = [vars(next(samples)) if text is not None else {} for text in prompts for _ in range(settings.samples)]
    results = (
        pl.DataFrame(cells, ADDED).with_columns(value="text").select(added).rename(lambda name: settings.prefix + name)
    )
    yield results if table is None else frame[np.arange(len(frame)).repeat(settings.samples)].hstack(results)
    journal.discard()


def _rows(
    table: str, prompt: str, settings: GenerateTableSettings, added: list[str]
) -> tuple[pl.DataFrame, list[str | None]]:
    """A row with nothing in the columns that the prompt uses gets None: a model would only make something up."""
    fields = tuple(dict.fromkeys(match[2] for match in _FIELD.finditer(prompt) if match[2]))
    frame, name = read_table(table, settings, fields), source_name(table)
    refuse_clashes(frame, [settings.prefix + column for column in added], settings.prefix, name, "generate")

    if fields:
        columns = {field: [find_column(frame, field, name, "{name} in --prompt")] for field in fields}
    else:
        columns, prompt = {"text": list(choose_text_columns(frame, settings, name))}, f"{prompt}\n\n{{text}}".lstrip()
    cells = {field: joined_texts(frame, chosen) for field, chosen in columns.items()}

    def filled(row: int) -> str | None:
        if not any(texts[row] for texts in cells.values()):
            return None
        return _FIELD.sub(lambda match: match[1] or cells[match[2]][row], prompt)

    prompts = [filled(row) for row in range(len(frame))]
    if empty := prompts.count(None):
        notice(f"Nothing is generated for {counted(empty, 'row')} with no text.")
    return frame, prompts
