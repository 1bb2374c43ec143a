from typing import Annotated, Any

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, Model, Table, interruptible, print_json, print_table, printing
from stillroom.core.files import atomic_file
from stillroom.core.progress import notice, one_line
from stillroom.inference.settings import EvaluateSettings
from stillroom.reports.results import check_report_name

FLIPPED_SHOWN = 5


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
                print(*result.figures.get("against", {}).get("verdict", ()), *result.verdict, sep="\n")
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
    print_table("with 95% interval", overall, ["value", "low", "high"])
    print_table("label", figures["per_class"], ["support", "coverage", "precision", "recall"])
    if by := figures.get("by"):
        print_table(by["column"], by["groups"], ["support", "coverage", "precision", "recall", "accepted_error"])
    if languages := figures.get("languages"):
        print_table("language", languages, ["support", "coverage", "accuracy", "accepted_error"])
    if against := figures.get("against"):
        _print_comparison(against)


def _print_comparison(against: dict[str, Any]) -> None:
    print_table(f"F1 beside {against['other']}", against["per_class"], ["f1", "other_f1", "difference"])
    for better, title in ((False, "Rows on which it does worse:"), (True, "Rows on which it does better:")):
        if rows := [row for row in against["flipped"] if row["better"] == better][:FLIPPED_SHOWN]:
            print(f"\n{title}")
        for row in rows:
            print(f"  {row['row']}: {one_line(row['text'])}")
            print(f"      is {row['truth']}; it says {row['prediction']}, and the other {one_line(row['other'])}")
