from typing import Annotated, Any

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, Model, Table, interruptible, print_json, printing
from stillroom.core.files import atomic_file
from stillroom.core.progress import notice
from stillroom.inference.settings import EvaluateSettings
from stillroom.reports.results import check_report_name


def evaluate(
    model: Model,
    table: Table,
    /,
    *,
    settings: Annotated[EvaluateSettings | None, Parameter(name="*")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Measure a classifier on a labelled table.

    Example: stillroom evaluate sentiment test.csv --by country --report test.html
    """
    settings = settings or EvaluateSettings()
    check_report_name(settings.report)

    with interruptible("No file was written or changed."):
        from stillroom.inference.classifier import Engine
        from stillroom.inference.evaluation import evaluate_table
        from stillroom.inference.folder import locate

        engine = Engine(locate(model), settings.budget)
        result = evaluate_table(engine, table, settings)
        with printing():
            if json:
                print_json(result.figures)
            else:
                print(*result.verdict, sep="\n")
                _print_figures(result.figures)

        if settings.report:
            from stillroom.reports.pages import evaluation_page

            labels = engine.task.labels.values
            max_error = engine.policy.certificate.max_error
            with atomic_file(settings.report) as draft:
                draft.write_text(evaluation_page(labels=labels, max_error=max_error, **vars(result)), encoding="utf-8")
            notice(f"Wrote {settings.report}.")


def _print_figures(figures: dict[str, Any]) -> None:
    overall = {
        name: {"value": figures[name], "low": low, "high": high} for name, (low, high) in figures["intervals"].items()
    }
    _print_table("with 95% interval", overall, ["value", "low", "high"])
    _print_table("label", figures["per_class"], ["support", "coverage", "precision", "recall"])
    if by := figures.get("by"):
        _print_table(by["column"], by["groups"], ["support", "coverage", "precision", "recall", "accepted_error"])


def _print_table(title: str, rows: dict[str, dict[str, Any]], columns: list[str]) -> None:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"

    width = max(map(len, [title, *rows]))
    print()
    for name, cells in [(title, columns), *((name, [cell(row[c]) for c in columns]) for name, row in rows.items())]:
        print(
            name.ljust(width), *(text.rjust(max(len(c), 7)) for text, c in zip(cells, columns, strict=True)), sep="  "
        )
