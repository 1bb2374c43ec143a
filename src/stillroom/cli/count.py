from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, Model, Table, interruptible, print_json, print_table, printing
from stillroom.core.progress import counted, notice
from stillroom.inference.settings import CountSettings

COLUMNS = ["estimate", "low", "high", "raw"]


def count(
    model: Model,
    table: Table,
    /,
    *,
    settings: Annotated[CountSettings | None, Parameter(name="*")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Estimate each label's share of a table, with an interval that holds even where the model is wrong.

    Example: stillroom count topics tickets.csv --annotations sample.csv --by date --report shares.html
    """
    settings = settings or CountSettings()
    with interruptible("No file was written or changed."):
        from stillroom.inference.counting import count_table

        figures = count_table(model, table, settings)

    with printing():
        if json:
            print_json(figures)
            return
        print(*figures["verdict"], sep="\n")
        print_table("label", figures["shares"], COLUMNS)
        for name, group in figures.get("by", {}).get("groups", {}).items():
            print_table(
                f"{name}: {counted(group['rows'], 'row')}, {group['labelled']:,} labelled", group["shares"], COLUMNS
            )
    if settings.by and not settings.report:
        notice("For a plot, add --report shares.html.")
