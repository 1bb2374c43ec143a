from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from stillroom.cli.shared import Config, Json, Table, interruptible, print_json, printing
from stillroom.core.progress import counted, duration
from stillroom.distillation.settings import DistillSettings


def distill(
    table: Table,
    /,
    *,
    out: Annotated[Path, Parameter(help="The folder for the model, the report and the sheet to label.")],
    settings: Annotated[DistillSettings | None, Parameter(name="*")] = None,
    plan: Annotated[bool, Parameter(help="Show the downloads and the time that a run needs, and stop.")] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Turn a table of texts into a fast classifier, with a report on how far to trust it.

    Example: stillroom distill reviews.csv --labels negative positive --out sentiment
    """
    with interruptible("The teacher's answers and the training so far are kept: run the same command to go on."):
        from stillroom.distillation.pipeline import run
        from stillroom.distillation.plan import plan_run
        from stillroom.modeling.memory import reuse_freed_memory

        reuse_freed_memory()
        settings = settings or DistillSettings()
        results = plan_run(table, settings) if plan else run(table, out.expanduser(), settings).metrics

    with printing():
        if json:
            print_json(results)
        elif plan:
            _print_plan(results)
        else:
            _print_run(results, out)


def _print_run(metrics: dict[str, Any], out: Path) -> None:
    measure = "Accuracy" if metrics["certificate"]["against"] == "labels" else "Agreement with the teacher"
    figure = "micro_f1" if "micro_f1" in metrics["student"] else "accuracy"
    measure += ", as micro F1," if figure == "micro_f1" else ""
    names = {"student": "this model", "teacher": "its teacher", "control": "a plain regression as a control"}
    systems = [f"{name} {metrics[key][figure]:.1%}" for key, name in names.items() if metrics[key]]
    speed = metrics["speed"]
    gain = f", {speed['speed_up']:,.1f} times the teacher" if speed["speed_up"] else ""

    print(*metrics["verdict"], *(metrics["summary"]["errors"] if metrics["takeover"] else ()), "", sep="\n")
    print(f"{measure} on {counted(metrics['student']['rows'], 'held-out row')}: {', '.join(systems)}.")
    print(f"Speed: {speed['student_rows_per_second']:,.0f} rows a second{gain}.")
    print(f"Report: {out / 'report.html'}", f"Predict: stillroom predict {out} TABLE", "", *metrics["advice"], sep="\n")


def _print_plan(plan: dict[str, Any]) -> None:
    def line(role: str, part: dict[str, Any], work: str) -> None:
        size = part["download_bytes"]
        download = "a download of unknown size" if size is None else f"{size / 1e6:,.0f} MB to download"
        print(f"{role} {part['model']}: {download if size != 0 else 'nothing to download'}.")
        print(f"  {work}." if part["seconds"] is None else f"  {work}: about {duration(part['seconds'])}.")

    members = plan["teacher"].get("members", [plan["teacher"]]) if plan["teacher"] else []
    remote = any(member["seconds"] is None for member in members)
    for member in members:
        line("Teacher", member, _work(member))
        if member["seconds"] is None:
            print(f"  About {member['tokens_in']:,} tokens in, and at most {member['tokens_out']:,} out.")
            if "calls_saved" in member:
                print(f"  That is {member['calls_saved']:,} calls fewer than the table has rows.")
            elif member["log_probabilities"] is None:
                print("  Three times all that, if the server gives no log-probabilities.")

    line("Student", plan["student"], f"Training on {counted(plan['student']['rows'], 'row')}, export and checks")
    besides = " and the server's time" if remote else ""
    print(f"In all about {duration(plan['seconds'])} on {plan['device']}, after the downloads{besides}.")


def _work(member: dict[str, Any]) -> str:
    """Say what a teacher, or one member of it, has to do."""
    if member["kind"] == "laplace":
        return f"Fine-tuning on {counted(member['labels'], 'label')}, and answering {counted(member['rows'], 'text')}"
    if member["kind"] == "similarity":
        return f"Comparing {counted(member['rows'], 'row')} with the labels' names"

    asked = counted(member["rows"], "row")
    if "prompts_per_row" in member:
        asked += f", {counted(member['prompts_per_row'], 'prompt')} each"
    questions = member["questions"]
    left = f"{counted(questions, 'call')} to make" if member["seconds"] is None else f"{questions:,} to ask"
    return f"{asked}; {left} and {member['cached']:,} in the cache"
