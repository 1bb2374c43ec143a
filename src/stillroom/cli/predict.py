from typing import Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, Model, Table, interruptible, print_json, printing, refuse_replacing
from stillroom.core.progress import counted, notice
from stillroom.inference.settings import PredictSettings


def predict(
    model: Model,
    table: Table,
    /,
    *,
    settings: Annotated[PredictSettings | None, Parameter(name="*")] = None,
    config: Config = None,
    json: Annotated[
        Json, Parameter(help="Print the rows as JSON Lines; with --out, print their counts as JSON.")
    ] = False,
) -> None:
    """Add a prediction, its uncertainty and whether to abstain to every row of a table.

    Example: stillroom predict sentiment new.csv --out predictions.csv
    """
    settings = settings or PredictSettings()
    to_file = settings.out is not None and str(settings.out) != "-"
    refuse_replacing(table, settings.out)
    counts = {"rows": 0, "answered": 0, "unsure": 0, "unfamiliar": 0, "empty": 0}

    with interruptible("No file was written or changed."):
        from stillroom.core.tables.writing import table_writer
        from stillroom.inference.classifier import Engine
        from stillroom.inference.folder import locate
        from stillroom.inference.streaming import predict_table

        engine = Engine(locate(model), settings.budget)
        chunks = predict_table(engine, table, settings)
        with table_writer(settings.out, print_json=json) as write:
            for chunk in chunks:
                write(chunk)
                counts["rows"] += len(chunk)
                for reason in chunk[f"{settings.prefix}reason"]:
                    counts[reason or "answered"] += 1

    aside = ", ".join(f"{counts[why]:,} {why}" for why in ("unsure", "unfamiliar", "empty") if counts[why])
    summary = f"Answered {counts['answered']:,} of {counted(counts['rows'], 'row')}"
    notice(summary + (f"; set aside {aside}." if aside else ".") + (f" Wrote {settings.out}." if to_file else ""))
    if not engine.manifest.certificate.certified:
        notice("This model is uncertified: nothing is promised about the rows that it answers.")
    elif engine.manifest.certificate.against == "teacher":
        notice("This model is certified to agree with its teacher, not to be right.")
    if json and to_file:
        with printing():
            print_json(counts)
