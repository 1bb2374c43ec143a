"""Run a study, or go on with it, and write its tables and its plot.

    python -m studies NAME DATA RUNS [--scale cpu|paper|smoke] [--publish]

DATA holds the sets that docs/measurements.md names. Several such commands may run at once, and share the work.
"""

import argparse
import logging
from importlib import import_module
from pathlib import Path

from stillroom.core.errors import StillroomError
from studies import pages
from studies.comparisons import Results, judge
from studies.runner import Bench, run_cells

STUDIES = ("inheritance", "inheritance.mixed", "harm", "budgets", "budgets.exits", "guidance")
PAGES = Path(__file__).parents[1] / "docs" / "studies"


def study(name: str, data: Path, runs: Path, scale: str, device: str = "auto", publish: bool = False) -> Path:
    """A study is a package of three modules: its `design`, what one `cell` does, and its `report`.

    A part that runs by itself is such a package inside its study's, and has its tables on the same page.
    """
    design, cell, report = (import_module(f"studies.{name}.{part}") for part in ("design", "cell", "report"))
    bench = Bench(data, runs / scale / name, design.SCALES[scale], device)
    cells = design.cells(bench.scale)
    run_cells(bench, cells, cell.run)

    results = Results(bench, cells, report.measure)
    findings = judge(results, design.comparisons(bench.scale), report.advantage)
    page, _, part = name.partition(".")
    tables = report.tables(results, findings) | {f"{part} cost".strip(): pages.cost(name, scale, results)}
    pages.write(bench.folder, name, tables, report.plot(results), findings)
    if publish:
        pages.publish(PAGES / f"{page}.md", tables, bench.folder / f"{name}.png")
    return bench.folder / f"{name}.md"


def main() -> None:
    parser = argparse.ArgumentParser("python -m studies", None, __doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=STUDIES)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--scale", default="cpu", choices=["cpu", "paper", "smoke"], help="smoke only tries the code")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--publish", action="store_true", help="put the tables and the plot in the study's docs page")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is no folder. Give the one that holds the data sets.")

    logging.getLogger("stillroom").setLevel(logging.WARNING)
    try:
        print(study(**vars(arguments)).read_text(encoding="utf-8"))
    except (StillroomError, FileNotFoundError) as error:
        parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
