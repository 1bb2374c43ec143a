"""The tables and the plot."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from stillroom.pretraining.probes.puzzles import PUZZLES
from studies.comparisons import Finding, Results, Side
from studies.harm.design import ARC, ARMS, GENERAL, HEADLINE, MAIN, ORIGINAL, TASKS, UNTOUCHED, VARIED, measures
from studies.pages import COLOURS, POINTS, bracketed, curve, marked, panels, spelled, table
from studies.runner import Result
from studies.statistics import crossed, ratio_interval

TITLES = ("WikiText, bits", "Short texts, bits", "Long texts, bits", "ARC-Easy, %", "Retrieval, %", "Retrieval, bits")
CHANCE = 0.25
FEWEST_FOR_AN_INTERVAL = 5  # Puzzles. With two, it is wider than the scale.


def measure(result: Result, name: str) -> np.ndarray:
    task, metric = name.rsplit(" ", 1)
    return np.concatenate([result[f"{each} {metric}"] for each in (PUZZLES if task == "retrieval" else [task])])


def advantage(results: Results, side: Side) -> np.ndarray:
    """Over guessing, or over knowing only how common each byte is."""
    if side.measure == ARC:
        return results.values(side) - CHANCE
    return results.of(side.task, side.arm)[0][f"trivial {GENERAL}"] - results.values(side)


def tables(results: Results, findings: Sequence[Finding]) -> dict[str, str]:
    found = {(*one.comparison.first, one.comparison.second.arm): one for one in findings}

    def gaps(task: str, first: str, second: str, names: Sequence[str]) -> list[str]:
        return [marked(found[task, first, name, second], **_form(name)) for name in names]

    def start(task: str, names: Sequence[str]) -> list[str]:
        return [spelled(results.estimate(Side(task, UNTOUCHED, name)), **_form(name)) for name in names]

    def whole(task: str) -> str:
        names = measures(task)
        rows = [["The untouched model", *start(task, names)]]
        for arm in ARMS if task == MAIN else ORIGINAL:
            steps = np.median([one["steps"] for one in results.of(task, arm)])
            rows.append([f"{arm} ({steps:.0f} steps) − untouched", *gaps(task, arm, UNTOUCHED, names)])
        rows += [[f"{first} − {second}", *gaps(task, first, second, names)] for first, second in ("CA", "BC", "BA")]
        rows.append(["Recovery, (B−C)/(A−C)", *(_recovery(results, task, name) for name in names)])
        return table([task, *TITLES[: len(names)]], rows)

    def puzzle(name: str) -> list[str]:
        cells = [*start(MAIN, [name]), *(gaps(MAIN, arm, UNTOUCHED, [name])[0] for arm in ORIGINAL)]
        if results.scale.puzzles >= FEWEST_FOR_AN_INTERVAL:
            return cells
        return [re.sub(r" ±[\d.]+|\*", "", cell) for cell in cells]

    return {task: whole(task) for task in TASKS} | {
        "varied": table(["Minus B", *TITLES], ([arm, *gaps(MAIN, arm, "B", HEADLINE)] for arm in VARIED)),
        "retrieval": table(
            ["", "Written, %", *ORIGINAL, "The answer's bits", *ORIGINAL],
            ([name, *puzzle(f"{name} recall"), *puzzle(f"{name} bits_per_byte")] for name in PUZZLES),
        ),
    }


def _form(name: str) -> dict:
    return {} if name.endswith("bits_per_byte") else POINTS


def _recovery(results: Results, task: str, name: str) -> str:
    above, below = (results.difference(Side(task, arm, name), Side(task, "C", name)) for arm in "BA")
    low, high = ratio_interval(above, below)
    if not np.isfinite(low):
        return "unbounded"
    return bracketed(above.mean() / below.mean(), low, high, ".2f")


def plot(results: Results) -> Figure:
    figure, every = panels(2, 3, 3.4)
    for axes, name, title in zip(every, HEADLINE, TITLES, strict=True):
        for place, arm in enumerate(ARMS):
            change = results.difference(Side(MAIN, arm, name), Side(MAIN, UNTOUCHED, name)) * _form(name).get(
                "scale", 1
            )
            curve(axes, [place], [crossed(change)], color=COLOURS[3 if arm in ORIGINAL else 0])
        axes.axhline(0, color="black", linestyle=":", linewidth=0.8)
        axes.set_xticks(range(len(ARMS)), ARMS, rotation=40, ha="right")
        axes.set(title=title, ylabel="Minus the untouched model")
    return figure
