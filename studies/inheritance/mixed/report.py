"""The measures and the table."""

from collections.abc import Sequence

import numpy as np

from stillroom.core.metrics import auroc
from stillroom.data.task import OneLabel
from studies.comparisons import Finding, Results, Side
from studies.inheritance import report
from studies.inheritance.report import advantage
from studies.pages import POINTS, family, marked, spelled, table
from studies.runner import Result
from studies.statistics import pseudo_values

__all__ = ["advantage", "measure", "plot", "tables"]


def measure(result: Result, name: str) -> np.ndarray:
    """`errors` is the AUROC with which a doubt tells the wrong answers from the right ones."""
    if not name.startswith("errors"):
        return report.measure(result, name)
    doubt = result["test entropy" if name.endswith("by entropy") else "test epistemic"]
    wrong = OneLabel.scored(result["probabilities"], result["truth"]).wrong
    return pseudo_values(_area, doubt, wrong)


def _area(doubt: np.ndarray, wrong: np.ndarray) -> float:
    return auroc(doubt[~wrong], doubt[wrong])[0] if 0 < wrong.sum() < len(wrong) else 0.5


def tables(results: Results, findings: Sequence[Finding]) -> dict[str, str]:
    def value(side: Side) -> str:
        return spelled(results.estimate(side), digits=2)

    ranks = {one.comparison.first[:2]: one for one in family(findings, "rank")}
    rows = []
    for one in family(findings, "errors"):
        first, second = one.comparison.first, one.comparison.second
        rank = ranks.get(first[:2])
        rows.append(
            [
                f"{first.task}: {first.arm.replace('dirichlet', 'student')}",
                spelled(results.estimate(first._replace(measure="accuracy")), **POINTS),
                value(first),
                value(second),
                marked(one, digits=2),
                *((value(rank.comparison.first), marked(rank, digits=2)) if rank else ("", "")),
            ]
        )
    header = ["", "Accuracy, %", "By `epistemic`", "By entropy", "Difference", "Rank", "Rank minus permuted"]
    return {"mixed": table(header, rows)}


def plot(results: Results) -> None:
    """This part has no plot."""
