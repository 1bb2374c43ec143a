from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, Model, Table, interruptible, print_json, printing, refuse_replacing
from stillroom.core.errors import StillroomError
from stillroom.core.progress import counted, notice
from stillroom.inference.settings import PredictSettings

if TYPE_CHECKING:
    from stillroom.inference.classifier import Engine
    from stillroom.inference.fallback import Fallback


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
    counts = Counter(dict.fromkeys(("rows", "answered", "unsure", "unfamiliar", "empty"), 0))

    kept = None
    with (
        interruptible("No file was left half written. With --out, the same command goes on from here."),
        ExitStack() as files,
    ):
        from stillroom.core.tables.reading import is_folder
        from stillroom.core.tables.writing import table_writer
        from stillroom.inference.classifier import Engine
        from stillroom.inference.folder import locate
        from stillroom.inference.partitions import predict_folder
        from stillroom.inference.resuming import KeptScores
        from stillroom.inference.streaming import predict_table

        engine = Engine(locate(model), settings.budget)
        fallback = _fallback(engine, table, settings, files)
        if settings.out and to_file and is_folder(table) and (is_folder(settings.out) or not settings.out.suffix):
            chunks, write = (
                predict_folder(engine, Path(table).expanduser(), settings.out.expanduser(), settings, fallback),
                None,
            )
        else:
            kept = (
                KeptScores(settings.out.expanduser(), engine)
                if settings.out and to_file and settings.out.name
                else None
            )
            chunks = predict_table(engine, table, settings, fallback, kept)
            write = files.enter_context(table_writer(settings.out, print_json=json))
        for chunk in chunks:
            if write:
                write(chunk)
            counts["rows"] += len(chunk)
            outcomes = chunk[f"{settings.prefix}reason"].fill_null("answered")
            if fallback:
                outcomes = outcomes.set(chunk[f"{settings.prefix}answered_by"].eq_missing("fallback"), "fallback")
            counts.update(dict(outcomes.value_counts(name="rows").rows()))
    if kept:
        kept.remove()

    unanswered = (why for why in counts if why not in ("rows", "answered", "fallback") and counts[why])
    aside = ", ".join(f"{counts[why]:,} {why}" for why in unanswered)
    summary = f"Answered {counts['answered']:,} of {counted(counts['rows'], 'row')}"
    summary += f", and the fallback {counts['fallback']:,}" if fallback else ""
    notice(summary + (f"; set aside {aside}." if aside else ".") + (f" Wrote {settings.out}." if to_file else ""))
    if fallback and fallback.audit.agreement is not None:
        audited = counted(fallback.audit.watch.rows, "audited row")
        notice(f"Agreement with the fallback is {fallback.audit.agreement:.1%} on {audited}.")
    if not engine.policy.certificate.certified:
        notice("This model is uncertified: nothing is promised about the rows that it answers.")
    elif engine.policy.certificate.against == "teacher":
        notice("This model is certified to agree with its teacher, not to be right.")
    if json and to_file:
        with printing():
            print_json(counts)


def _fallback(engine: "Engine", table: str, settings: PredictSettings, stack: ExitStack) -> "Fallback | None":
    if not settings.fallback:
        return None
    from stillroom.inference.fallback import Fallback
    from stillroom.llm.log import CallLog

    others = [Path(name).expanduser().resolve() for name in (table, settings.out) if name]
    if settings.log and settings.log.expanduser().resolve() in others:
        raise StillroomError(f"--log is {settings.log}, which is also the table or --out. Give it a file of its own.")
    log = CallLog(settings.log) if settings.log else None
    return stack.enter_context(closing(Fallback(engine, settings, log, patient=True)))
