"""The tables and the plot."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter
from scipy.stats import norm

from stillroom.elastic.config import BUDGETS
from studies.budgets.design import ALONE, CHAIN, FOLLOW_UP, LONG, MAIN, PLACED
from studies.comparisons import Finding, Results, Side
from studies.pages import COLOURS, POINTS, bracketed, curve, family, marked, panels, spelled, table
from studies.runner import Result
from studies.statistics import LEVEL, crossed


def measure(result: Result, name: str) -> np.ndarray:
    """`test` or `validation` alone is the mean over the budgets."""
    return result[name] if name in result else np.mean([result[f"{name}@{budget}"] for budget in BUDGETS], 0)


def advantage(results: Results, side: Side) -> np.ndarray:
    return results.difference(side, side._replace(measure="trivial"))


def tables(results: Results, findings: Sequence[Finding]) -> dict[str, str]:
    tasks, steps = _tested(results), [f"{later} − {earlier}" for earlier, later in pairwise(CHAIN)]
    header = [f"K={budget}" for budget in BUDGETS]

    def row(task: str, name: str) -> list[str]:
        return [marked(one, **POINTS) for one in family(findings, f"{task}: {name}")]

    def flat(task: str) -> str:
        same = [
            one.comparison.first.measure[5:] for one in family(findings, f"{task}: flat") if one.outcome == "equivalent"
        ]
        return ", ".join(same) or "none"

    return {
        "main": table(["", *header], ([step, *row(MAIN, step)] for step in steps)),
        "chain": table(["", *header], ([f"{task}: {step}", *row(task, step)] for task in tasks[1:] for step in steps)),
        "equivalence": table(
            ["Distilled, on", "K=2 − K=32", "Budgets as good as 32", *(f"K={k} − trained for it alone" for k in ALONE)],
            ([task, row(task, "flat")[0], flat(task), *(row(task, "alone") or [""] * len(ALONE))] for task in tasks),
        ),
        "disagreement": table(
            ["", *CHAIN, "r, across arms", "r, within arms"], ([task, *_disagreement(results, task)] for task in tasks)
        ),
        "validation": table(
            ["Minus distilled", "K=2", "K=32", "Every budget"],
            (
                _from_distilled(results, task, arm)
                for task, arms in ((PLACED, CHAIN[:-1]), (LONG, FOLLOW_UP[1:]))
                for arm in arms
            ),
        ),
        "compute": table(["", *CHAIN], _compute(results)),
    }


def _tested(results: Results) -> list[str]:
    return [task for task in results.scale.tasks if task != LONG]


def _from_distilled(results: Results, task: str, arm: str) -> list[str]:
    names = "validation@2", "validation@32", "validation"
    gaps = (crossed(results.difference(Side(task, arm, name), Side(task, "distilled", name))) for name in names)
    return [f"{task}: {arm}", *(spelled(gap, **POINTS, sign="+") for gap in gaps)]


def _disagreement(results: Results, task: str) -> list[str]:
    """Against the accuracy at the full budget: that at a small one falls with disagreement by mere arithmetic."""
    apart, right = (
        np.array([results.values(Side(task, arm, name)).mean(1) for arm in CHAIN])
        for name in ("test disagreement", "test@32")
    )

    def correlation(first: np.ndarray, second: np.ndarray, means: int) -> str:
        angle = np.arctanh(np.corrcoef(first.ravel(), second.ravel())[0, 1])
        half = norm.isf(LEVEL / 2) / np.sqrt(max(first.size - means - 2, 1))
        return bracketed(*np.tanh([angle, angle - half, angle + half]), "+.2f")

    within = (values[1:] - values[1:].mean(1, keepdims=True) for values in (apart, right))
    shares = [f"{share:.1%}" for share in apart.mean(1)]
    return [*shares, correlation(apart[1:], right[1:], 1), correlation(*within, len(CHAIN) - 1)]


def _compute(results: Results) -> list[list[str]]:
    steps, seconds = (
        [np.median([one[name] for one in results.of(MAIN, arm)]) for arm in CHAIN] for name in ("steps", "core_seconds")
    )
    return [["Steps", *(f"{count:,.0f}" for count in steps)], ["Seconds, with scoring", *(f"{s:.0f}" for s in seconds)]]


def plot(results: Results) -> Figure:
    figure, every = panels(2, 3)
    for axes, task in zip(every, _tested(results), strict=True):
        for place, (arm, colour) in enumerate(zip(CHAIN, COLOURS, strict=False)):
            estimates = [results.estimate(Side(task, arm, f"test@{budget}")) for budget in BUDGETS]
            curve(axes, np.multiply(BUDGETS, 1.02 ** (place - 1.5)), estimates, color=colour, label=arm)
        if task != PLACED:
            alone = [results.estimate(Side(task, arm, f"test@{budget}")) for budget, arm in ALONE.items()]
            curve(axes, np.multiply(list(ALONE), 1.07), alone, color="black", marker="D", linestyle="", label="one K")
        trivial = results.estimate(Side(task, CHAIN[0], "trivial")).mean
        axes.axhline(trivial, color="black", linestyle=":", linewidth=0.8, label="trivial")
        axes.set(title=task, xscale="log", xlabel="Budget, K", xticks=BUDGETS, xticklabels=BUDGETS)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.supylabel("Test accuracy", fontsize="medium")
    figure.legend(*every[0].get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)
    return figure
