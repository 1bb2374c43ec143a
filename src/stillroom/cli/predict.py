from contextlib import ExitStack
from pathlib import Path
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

    with interruptible("No file was left half written."), ExitStack() as files:
        from stillroom.core.tables.reading import is_folder
        from stillroom.core.tables.writing import table_writer
        from stillroom.inference.classifier import Engine
        from stillroom.inference.folder import locate
        from stillroom.inference.partitions import predict_folder
        from stillroom.inference.streaming import predict_table

        engine = Engine(locate(model), settings.budget)
        if settings.out and to_file and is_folder(table) and (is_folder(settings.out) or not settings.out.suffix):
            chunks, write = predict_folder(engine, Path(table).expanduser(), settings.out.expanduser(), settings), None
        else:
            chunks = predict_table(engine, table, settings)
            write = files.enter_context(table_writer(settings.out, print_json=json))
        for chunk in chunks:
            if write:
                write(chunk)
            counts["rows"] += len(chunk)
            for reason, count in chunk[f"{settings.prefix}reason"].value_counts(name="rows").rows():
                counts[reason or "answered"] += count

    aside = ", ".join(f"{counts[why]:,} {why}" for why in ("unsure", "unfamiliar", "empty") if counts[why])
    summary = f"Answered {counts['answered']:,} of {counted(counts['rows'], 'row')}"
    notice(summary + (f"; set aside {aside}." if aside else ".") + (f" Wrote {settings.out}." if to_file else ""))
    if not engine.policy.certificate.certified:
        notice("This model is uncertified: nothing is promised about the rows that it answers.")
    elif engine.policy.certificate.against == "teacher":
        notice("This model is certified to agree with its teacher, not to be right.")
    if json and to_file:
        with printing():
            print_json(counts)
