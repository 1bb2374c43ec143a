"""The measure and the table."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from studies.budgets.exits.design import ARMS, BUDGETS, TASKS
from studies.budgets.report import advantage
from studies.comparisons import Finding, Results, Side
from studies.pages import POINTS, family, marked, spelled, table
from studies.runner import Result

__all__ = ["advantage", "measure", "plot", "tables"]


def measure(result: Result, name: str) -> np.ndarray:
    return result[name]


def tables(results: Results, findings: Sequence[Finding]) -> dict[str, str]:
    rows = []
    for task in TASKS:
        levels = (results.estimate(Side(task, ARMS[0], str(budget))) for budget in (*BUDGETS, "full"))
        rows.append([f"{task}: {ARMS[0]}, accuracy", *(spelled(level, **POINTS) for level in levels)])
        for earlier, later in pairwise(ARMS):
            name = f"{task}: {later} − {earlier}"
            rows.append([name, *(marked(one, **POINTS) for one in family(findings, name)), ""])
    return {"exits": table(["", "Static", *(f"{budget} blocks" for budget in BUDGETS[1:]), "Whole model"], rows)}


def plot(results: Results) -> None:
    """This part has no plot."""
