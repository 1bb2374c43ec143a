"""The tables and the plot. In the sweep, a constraint is an item."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from studies.comparisons import Finding, Results, Side
from studies.guidance.design import PAIRED, RIVALS, SWEEP, TASK, USUAL
from studies.pages import COLOURS, POINTS, bracketed, curve, marked, panels, spelled, table
from studies.runner import Result
from studies.statistics import LEVEL, crossed, holm, tango_interval, tango_p_equivalent


def measure(result: Result, name: str) -> np.ndarray:
    return result[name].mean(1)


def advantage(results: Results, side: Side) -> np.ndarray:
    return results.difference(side, Side(TASK, "scale-0.0", "held"))


def tables(results: Results, findings: Sequence[Finding]) -> dict[str, str]:
    columns = [_paired(results, strength) for strength in PAIRED]
    for column, strength, p in zip(columns, PAIRED, holm([column.pop("p") for column in columns]), strict=True):
        leads = [
            crossed(advantage(results, Side(TASK, f"paired-{strength}", f"{end} held")))
            for end in ("fused", "autograd")
        ]
        skilled = all(lead.mean > 0 and lead.p < LEVEL for lead in leads)
        column["Equivalent"] = f"{'yes' if p < LEVEL else 'not shown'} (p = {p:.2g})" if skilled else "untested"

    def same(rival: str) -> str:
        alike = np.array([one["fused texts"] == one[f"{rival} texts"] for one in results.of(TASK, f"{rival}-{USUAL}")])
        return f"{alike.sum()} of {alike.size}"

    changes = {(one.comparison.family, one.comparison.first.arm): one for one in findings}

    def swept(strength: float) -> list[str]:
        arm, cells = f"scale-{strength}", [f"{strength:g}"]
        for name, form in ("held", POINTS), ("nats", {"digits": 2}):
            change = changes.get((name, arm))
            cells += [
                spelled(results.estimate(Side(TASK, arm, name)), **form),
                marked(change, **form) if change else "",
            ]
        return cells

    return {
        "main": table(
            ["", *(f"Scale {strength:g}" for strength in PAIRED)],
            ([name, *(column[name] for column in columns)] for name in columns[0]),
        ),
        "rivals": table(["The fused gradient, against", "The same text"], ([RIVALS[one], same(one)] for one in RIVALS)),
        "sweep": table(
            ["Scale", "Holds, %", f"Minus scale {USUAL:g}", "Nats a token", "Minus unguided"], map(swept, SWEEP)
        ),
    }


def _paired(results: Results, strength: float) -> dict:
    cells = results.of(TASK, f"paired-{strength}")
    fused, plain, ours, theirs = (
        np.array([one[f"{end} {name}"] for one in cells]) for name in ("held", "texts") for end in ("fused", "autograd")
    )
    gains, losses = int((fused & ~plain).sum()), int((plain & ~fused).sum())
    low, high = (100 * end for end in tango_interval(gains, losses, fused.size))
    fast, slow = (sum(one[f"{end} seconds"] for one in cells) for end in ("fused", "autograd"))
    return {
        "Pairs that differ in the pilot": "{} of {}".format(*cells[0]["pilot"]),
        "Pairs": fused.size,
        "Holds, fused": f"{fused.mean():.1%}",
        "Holds, autograd": f"{plain.mean():.1%}",
        "Only fused, only autograd": f"{gains}, {losses}",
        "Difference in points (Tango)": bracketed(100 * (gains - losses) / fused.size, low, high, "+z.1f"),
        "The same text": f"{(ours == theirs).mean():.0%}",
        "Autograd's time, as a multiple": f"{slow / fast:.1f}",
        "p": float(tango_p_equivalent(gains, losses, fused.size, results.scale.margin)),
    }


def plot(results: Results) -> Figure:
    figure, (holding, fluency) = panels(1, 2)
    places, unguided = range(len(SWEEP)), Side(TASK, "scale-0.0", "nats")
    curve(holding, places, [results.estimate(Side(TASK, f"scale-{one}", "held")) for one in SWEEP], color=COLOURS[3])
    changes = [crossed(results.difference(Side(TASK, f"scale-{one}", "nats"), unguided)) for one in SWEEP]
    curve(fluency, places, changes, color=COLOURS[1])
    holding.set(ylabel="Holds before the last step", ylim=(-0.03, 1.03))
    holding.yaxis.set_major_formatter(PercentFormatter(1))
    fluency.set(ylabel="Nats a token, minus unguided")
    fluency.axhline(0, color="black", linestyle=":", linewidth=0.8)
    for axes in holding, fluency:
        axes.set(xlabel="Guidance scale", xticks=places, xticklabels=[f"{one:g}" for one in SWEEP])
    return figure
