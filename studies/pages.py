"""A study's results as Markdown tables. A docs page keeps its own words, and gets the tables between its markers."""

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from studies.comparisons import Finding, Results
from studies.statistics import Estimate

COLOURS = ("#8a8f98", "#d9730d", "#1a7f37", "#0b6e99", "#8250df", "#b42318")
POINTS = {"scale": 100, "digits": 1}


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def spelled(estimate: Estimate, scale: float = 1, digits: int = 3, sign: str = "") -> str:
    """With the half-width of its 95% interval, unless nothing varied and so there is none."""
    width = f" ±{estimate.half_width * scale:.{digits}f}" if estimate.error else ""
    return f"{estimate.mean * scale:{sign}z.{digits}f}{width}".replace("-", "−")


def bracketed(value: float, low: float, high: float, form: str) -> str:
    return f"{value:{form}} ({low:{form}} to {high:{form}})".replace("-", "−")


def marked(finding: Finding, scale: float = 1, digits: int = 3) -> str:
    """Bold is a difference, ≈ is equivalence, and † is a claim of equivalence that could not be tested."""
    text = spelled(finding.difference, scale, digits, "+")
    return {"equivalent": f"{text} ≈", "untested": f"{text} †", "open": text}.get(finding.outcome, f"**{text}**")


def family(findings: Sequence[Finding], name: str) -> list[Finding]:
    return [one for one in findings if one.comparison.family == name]


def cost(name: str, scale: str, results: Results) -> str:
    flag = "" if scale == "cpu" else f" --scale {scale}"
    cells, minutes = len(results.cells), results.core_minutes()
    return f"`python -m studies {name} DATA RUNS{flag}` runs its {cells} cells in {minutes:.0f} minutes of one core."


def panels(rows: int, columns: int, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(3.6 * columns, height * rows), layout="constrained")
    every = list(np.ravel(figure.subplots(rows, columns)))
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, every


def curve(axes: Axes, places: Sequence[float], estimates: Sequence[Estimate], **style: object) -> None:
    means, widths = np.array([(one.mean, one.half_width) for one in estimates]).T
    axes.errorbar(places, means, widths, **{"marker": "o", "markersize": 3.5, "elinewidth": 0.8} | style)


def write(folder: Path, name: str, tables: dict[str, str], plot: Figure | None, findings: Sequence[Finding]) -> None:
    text = "\n\n".join(f"## {title}\n\n{body}" for title, body in tables.items())
    (folder / f"{name}.md").write_text(text + "\n", encoding="utf-8")
    if plot:
        plot.savefig(folder / f"{name}.png", dpi=90, metadata={"Software": None})
    pl.DataFrame(
        {
            "family": one.comparison.family,
            "first": " ".join(one.comparison.first),
            "second": " ".join(one.comparison.second),
            "outcome": one.outcome,
        }
        | {part: getattr(one.difference, part) for part in ("mean", "half_width", "p", "detectable")}
        for one in findings
    ).write_csv(folder / "comparisons.csv")


def publish(page: Path, tables: dict[str, str], plot: Path) -> None:
    def filled(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n{tables[match[1]]}\n<!-- end -->" if match[1] in tables else match[0]

    text = re.sub(r"<!-- ([^>]+) -->\n.*?<!-- end -->", filled, page.read_text(encoding="utf-8"), flags=re.DOTALL)
    page.write_text(text, encoding="utf-8")
    if plot.exists():
        shutil.copyfile(plot, page.with_suffix(".png"))
