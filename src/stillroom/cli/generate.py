from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, Table, interruptible, printing, refuse_replacing
from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.generation.settings import GenerateTableSettings

if TYPE_CHECKING:
    from stillroom.constraints.constraint import Constraint

Text = Annotated[str, Parameter(allow_leading_hyphen=True)]


def generate(
    model: Annotated[
        str, Parameter(help="A left-to-right or masked model, a folder from train-diffusion, or a model at --endpoint.")
    ],
    table: Table | None = None,
    /,
    *,
    regex: Annotated[
        Text | None, Parameter(help="A pattern that each sample must match in full, as in Python.")
    ] = None,
    schema: Annotated[Path | None, Parameter(help="A JSON Schema file that each sample must be valid under.")] = None,
    prompt: Annotated[Text, Parameter(help="With a table, {name} stands for the row's cell in that column.")] = "",
    settings: Annotated[GenerateTableSettings | None, Parameter(name="*")] = None,
    config: Config = None,
    json: Annotated[Json, Parameter(help="Print a line of JSON for each sample.")] = False,
) -> None:
    """Generate text that always matches a regex or a JSON Schema, complete, within the token budget.

    Example: stillroom generate MODEL mail.csv --schema order.json --grounded --flat --out orders.csv
    """
    settings = settings or GenerateTableSettings()
    to_file = settings.out is not None and str(settings.out) != "-"
    if (regex is None) == (schema is None):
        raise StillroomError("Give one constraint: --regex PATTERN or --schema FILE.")
    if table:
        refuse_replacing(table, settings.out)

    with interruptible("Run the same command to go on." if to_file else "With --out, a run can be resumed."):
        from stillroom.core.tables.writing import table_writer

        rule = _constraint(regex, schema)
        from stillroom.generation.columns import Columns
        from stillroom.generation.table import generated
        from stillroom.modeling.memory import reuse_freed_memory

        reuse_freed_memory()
        values = Columns(rule._schema, settings, continuous=False).json_names()
        # The writer opens first, to find a bad --out before the work. The journal goes last, once the file is in place.
        with ExitStack() as journal, table_writer(settings.out, json, values) as write:
            results = journal.enter_context(generated(model, table, prompt, rule, settings))
            if table or json or settings.out or settings.flat:
                write(results)
            else:
                with printing():
                    print(*results[f"{settings.prefix}text"].drop_nulls(), sep="\n")
    if to_file:
        notice(f"Wrote {counted(len(results), 'row')} to {settings.out}.")


def _constraint(regex: str | None, schema: Path | None) -> "Constraint":
    from stillroom.constraints.constraint import Constraint

    if schema is None:
        return Constraint.from_regex(regex or "")
    try:
        return Constraint.from_json_schema(schema.expanduser().read_bytes())
    except OSError as error:
        raise StillroomError(f"Cannot read {schema}: {error.strerror}. Give --schema a JSON file.") from error
