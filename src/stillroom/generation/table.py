"""The command's work: a prompt for each row of a table, and the samples as further columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from stillroom.constraints.constraint import Constraint
from stillroom.core.errors import StillroomError
from stillroom.core.files import atomic_file
from stillroom.core.progress import counted, notice, warn
from stillroom.core.tables.columns import find_column, refuse_clashes
from stillroom.core.tables.reading import read_table, source_name
from stillroom.generation.columns import Columns
from stillroom.generation.continuous import folder
from stillroom.generation.examples import shown
from stillroom.generation.pipeline import Job, run
from stillroom.generation.prompts import Asked, Template, around, fields_of, read_examples
from stillroom.generation.review import review_page
from stillroom.generation.settings import GenerateTableSettings
from stillroom.reports.results import check_report_name


@contextmanager
def generated(
    model: str, table: str | None, prompt: str, rule: Constraint, settings: GenerateTableSettings
) -> Iterator[pl.DataFrame]:
    """Each row once for each of its samples. The work stays on disk until the block has written it out."""
    check_report_name(settings.report)
    if settings.report and rule._schema is None:
        raise StillroomError("The page of --report shows a schema's values. Give --schema, or drop --report.")
    source = source_name(table) if table else "The prompt"
    frame = pl.DataFrame() if table is None else read_table(table, settings, fields_of(prompt))
    columns = Columns(rule._schema, settings, not settings.endpoint and bool(folder.locate(model)), frame.columns)
    refuse_clashes(frame, columns.names(), settings.prefix, source, "generate")
    template, rows = _one_prompt(prompt, settings) if table is None else _rows(frame, prompt, settings, source)

    examples: tuple[tuple[str, str], ...] = ()
    if settings.examples:
        given = read_examples(settings.examples, prompt if table else "", rule._schema, template)
        examples = shown(given, rule, settings.grounded, str(settings.examples))
    out = Path(settings.out).expanduser() if settings.out and str(settings.out) != "-" else None
    journal = out and out.with_name(f".{out.name}.progress")

    samples = run(Job(model=model, rule=rule, settings=settings, rows=rows, examples=examples, journal=journal))
    if settings.report:
        texts = [row.text if row else "" for row in rows]
        with atomic_file(settings.report) as draft:
            draft.write_text(review_page(Path(source).name, texts, samples), encoding="utf-8")
        notice(f"Wrote {settings.report}.")
    results = columns.of(samples)
    yield results if table is None else frame[np.arange(len(frame)).repeat(settings.samples)].hstack(results)
    if journal:
        journal.unlink(missing_ok=True)


def _one_prompt(prompt: str, settings: GenerateTableSettings) -> tuple[None, list[Asked | None]]:
    if fields := fields_of(prompt):
        warn(f"The prompt has {{{fields[0]}}}, but no table is given to fill it from.")
    return None, [around("", prompt, may_be_empty=not settings.grounded, keep_spaces=True)]


def _rows(
    frame: pl.DataFrame, prompt: str, settings: GenerateTableSettings, source: str
) -> tuple[Template, list[Asked | None]]:
    template = Template.of(prompt, frame, settings, source)
    quoted = tuple(
        find_column(frame, name, source, "--text-column") for name in settings.text_column if settings.grounded
    )
    rows = template.rows(frame, quoted)
    if empty := rows.count(None):
        notice(f"Nothing is generated for {counted(empty, 'row')} with no text.")
    return template, rows
