"""The plots, each as a data URI of an SVG image, so that a page is one file that works offline."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from stillroom.core.metrics import Scored, ScoredSets, reliability, risk_curve

COLOURS = {"student": "#0b6e99", "control": "#8a8f98", "teacher": "#d9730d"}
MOST_CLASSES_DRAWN = 15
LONGEST_NAME = 18
MOST_STEPS_DRAWN = 300
MOST_POINTS = 1000
LEAST_ERROR_DRAWN = 0.05
FEWEST_NATS = 1e-4


def reliability_plot(systems: Mapping[str, Scored]) -> str:
    axes = _axes("Confidence", "Jaccard index" if isinstance(systems["student"], ScoredSets) else "Share right")
    lowest = 1.0
    for name, scored in reversed(list(systems.items())):
        counts, confidence, accuracy = reliability(scored, bins=10)
        axes.plot(confidence, accuracy, color=COLOURS[name], linewidth=1, alpha=0.6)
        axes.scatter(confidence, accuracy, 8 + 200 * counts / len(scored), COLOURS[name], alpha=0.85, linewidths=0)
        axes.plot([], [], "o-", color=COLOURS[name], label=name)
        lowest = min(lowest, confidence.min())
    axes.plot([0, 1], [0, 1], color="black", linewidth=0.8, linestyle=":", label="perfect")
    axes.set(xlim=(max(0, lowest - 0.05), 1.03), ylim=(-0.04, 1.06))
    axes.legend(frameon=False, loc="lower right", reverse=True)
    return _image(axes)


def risk_plot(systems: Mapping[str, Scored], max_error: float | None, coverage: float, error: float | None) -> str:
    error_name = "Their mean 1 − Jaccard" if isinstance(systems["student"], ScoredSets) else "Share of those wrong"
    axes = _axes("Rows answered, surest first", error_name)
    highest = max(max_error or LEAST_ERROR_DRAWN, error or 0)
    for name, scored in systems.items():
        risk = risk_curve(scored)
        shares = np.arange(1, len(scored) + 1) / len(scored)
        drawn = np.unique(np.linspace(0, len(risk) - 1, 400).astype(int))
        axes.plot(shares[drawn], risk[drawn], color=COLOURS[name], label=name, zorder=3 if name == "student" else 2)
        highest = max(highest, risk[len(risk) // 5 :].max())
    if max_error is not None:
        axes.axhline(max_error, color="black", linewidth=0.8, linestyle=":", label="limit")
    if error is not None:
        axes.plot(
            coverage, error, "D", color=COLOURS["student"], markeredgecolor="white", label="its threshold", zorder=4
        )
    axes.set(xlim=(0, 1.02), ylim=(-0.03 * highest, 1.3 * highest))
    axes.legend(frameon=False, loc="upper left", ncols=2)
    return _image(axes)


def confusion_plot(scored: Scored, labels: Sequence[str], truth_name: str) -> str:
    """Of many classes, it draws those most often confused."""
    mistakes = np.bincount(np.r_[scored.truth[scored.wrong], scored.prediction[scored.wrong]], minlength=len(labels))
    drawn = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_CLASSES_DRAWN])
    counts = np.array(
        [np.bincount(scored.prediction[scored.truth == row], minlength=len(labels))[drawn] for row in drawn]
    )
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)

    axes = Figure(figsize=(4.4, 3.6) if len(drawn) <= 8 else (6, 5.4), layout="constrained").subplots()
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.1)
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column + 0.5, row + 0.5, f"{counts[row, column]:,}", ha="center", va="center", color=colour, size=9)

    names = [_short(labels[index]) for index in drawn]
    axes.set_xticks(np.arange(len(drawn)) + 0.5, names, rotation=35, ha="right", parse_math=False)
    axes.set_yticks(np.arange(len(drawn)) + 0.5, names, parse_math=False)
    axes.set(xlabel="Predicted", ylabel=truth_name)
    axes.invert_yaxis()
    return _image(axes)


def misses_plot(scored: Scored, labels: Sequence[str]) -> str:
    """Where a row may have several labels, this takes the place of the confusion matrix."""
    true, given, hits = scored.tallies(len(labels))
    drawn = np.argsort(2 * hits - true - given, kind="stable")[:MOST_CLASSES_DRAWN]
    axes = _plain_axes("Rows", "", (4.4, 1.4 + 0.22 * len(drawn)))
    start = np.zeros(len(drawn))
    for name, counts, colour in (
        ("rightly given", hits, "student"),
        ("missed", true - hits, "control"),
        ("wrongly given", given - hits, "teacher"),
    ):
        axes.barh(range(len(drawn)), counts[drawn], left=start, color=COLOURS[colour], label=name)
        start += counts[drawn]
    axes.set_yticks(range(len(drawn)), [_short(labels[index]) for index in drawn], parse_math=False, size=9)
    axes.invert_yaxis()
    axes.figure.legend(frameon=False, loc="outside upper center", ncols=3, fontsize=8)
    return _image(axes)


def epistemic_plot(teacher: np.ndarray, student: np.ndarray) -> str:
    axes = Figure(figsize=(4.4, 3.9), layout="constrained").subplots()
    drawn = [values[:MOST_POINTS].clip(min=FEWEST_NATS) for values in (teacher, student)]
    ends = 0.7 * np.min(drawn), 1.4 * np.max(drawn)
    axes.scatter(drawn[0], drawn[1], 10, COLOURS["student"], alpha=0.45, linewidths=0)
    axes.plot(ends, ends, color="black", linewidth=0.8, linestyle=":")
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(xlabel="Teacher's epistemic, nats", ylabel="Student's epistemic, nats")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    return _image(axes)


def speed_plot(policies: Mapping[str, Mapping[str, Any]]) -> str:
    axes = _plain_axes("Rows a second", "Share right", (3.6, 3))
    points = {name: (1000 / policy["milliseconds"], policy["accuracy"]) for name, policy in policies.items()}
    fixed = [point for name, point in points.items() if name != "auto"]
    axes.plot(*zip(*fixed, strict=True), "o-", color=COLOURS["student"], markersize=4, linewidth=1)
    axes.plot(*points["auto"], "D", color=COLOURS["teacher"])
    for name, point in points.items():
        offset = (6, 4) if name == "auto" else (-2, -12)
        axes.annotate(name, point, offset, textcoords="offset points", ha="left" if name == "auto" else "right", size=9)
    axes.set_xscale("log")
    axes.margins(0.2)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _image(axes)


def leaving_plot(shares: Mapping[str, float]) -> str:
    axes = _plain_axes("The budget at which a row leaves", "Share of the rows", (3.6, 3))
    bars = axes.bar(list(shares), list(shares.values()), color=COLOURS["student"])
    axes.bar_label(bars, [f"{share:.0%}" for share in shares.values()], size=9)
    axes.margins(y=0.1)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _image(axes)


def budget_plots(policies: Mapping[str, Mapping[str, Any]], control: float) -> dict[str, str]:
    fixed = {int(name): policy for name, policy in policies.items() if name.isdigit()}
    images = {}
    titles = {"accuracy": "Share right", "milliseconds": "Milliseconds a row", "megabytes": "Megabytes", "kl": "Nats"}
    for name, title in titles.items():
        axes = _plain_axes("Budget, K", title, (3.6, 3))
        values = [policy[name] for policy in fixed.values()]
        axes.plot(list(fixed), values, "o-", color=COLOURS["student"], markersize=4, clip_on=False)
        axes.set_xscale("log")
        axes.set_xticks(list(fixed), list(map(str, fixed)))
        axes.minorticks_off()
        if name == "accuracy":
            low, high = zip(*(policy["intervals"][name] for policy in fixed.values()), strict=True)
            axes.fill_between(list(fixed), low, high, color=COLOURS["student"], alpha=0.12, linewidth=0)
            axes.axhline(control, color=COLOURS["control"], label="control")
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        else:
            axes.set_ylim(0, 1.15 * max(values) or 1)
        if name in ("accuracy", "milliseconds"):
            axes.axhline(policies["auto"][name], color=COLOURS["teacher"], linestyle="--", linewidth=1, label="auto")
            axes.legend(frameon=False)
        images[name] = _image(axes)
    return images


def share_plot(shares: Mapping[str, Mapping[str, Any]]) -> str:
    axes = _plain_axes("", "Share of the rows", (4.4, 3.2))
    places = np.arange(len(shares))
    estimate, low, high, raw = (
        np.array([each[key] for each in shares.values()], float) for key in ("estimate", "low", "high", "raw")
    )
    known = np.isfinite(low)
    if known.any():
        axes.vlines(places[known], low[known], high[known], COLOURS["student"], linewidth=2, alpha=0.5)
        axes.plot(places[known], estimate[known], "o", color=COLOURS["student"], markersize=4, label="corrected")
    axes.plot(places, raw, "x", color=COLOURS["teacher"], markersize=5, label="raw")

    step = len(shares) // (MOST_CLASSES_DRAWN + 1) + 1
    axes.set_xticks(
        places[::step], list(map(_short, shares))[::step], rotation=35, ha="right", parse_math=False, size=9
    )
    axes.set(xlim=(-0.6, len(shares) - 0.4), ylim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.figure.legend(frameon=False, loc="outside upper right", ncols=2, fontsize=9)
    return _image(axes)


def loss_plot(losses: Sequence[float], checks: Sequence[Sequence[float]]) -> str:
    axes = _plain_axes("Step", "Nats a token")
    steps = np.arange(1, len(losses) + 1)
    groups = np.array_split(steps, min(len(steps), MOST_STEPS_DRAWN))
    means = [np.mean(losses[group[0] - 1 : group[-1]]) for group in groups]
    axes.plot([group.mean() for group in groups], means, color=COLOURS["control"], linewidth=1, label="training")
    axes.plot(*zip(*checks, strict=True), "o-", color=COLOURS["student"], markersize=4, label="held out")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(frameon=False)
    return _image(axes)


def change_plot(names: Sequence[str], probes: Sequence[Mapping[str, Any]], title: str, percent: bool) -> str:
    axes = _plain_axes(title, "", (4.4, 1.1 + 0.3 * len(names)))
    colours = {"better": COLOURS["student"], "worse": COLOURS["teacher"], "unclear": COLOURS["control"]}
    for row, probe in enumerate(probes):
        axes.plot(probe["paired"] or [], [row] * len(probe["paired"] or []), color=colours[probe["change"]])
        axes.plot(probe["difference"], row, "o", color=colours[probe["change"]], markersize=5)
    axes.axvline(0, color="black", linewidth=0.8, linestyle=":")
    names = ["".join(filter(str.isprintable, name if len(name) <= 28 else "…" + name[-27:])) for name in names]
    axes.set_yticks(range(len(names)), names, parse_math=False, size=9)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _image(axes)


def _short(label: str) -> str:
    name = "".join(filter(str.isprintable, label))
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def _plain_axes(horizontal: str, vertical: str, size: tuple[float, float] = (4.4, 3.6)) -> Axes:
    axes = Figure(figsize=size, layout="constrained").subplots()
    axes.set(xlabel=horizontal, ylabel=vertical)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _axes(horizontal: str, vertical: str) -> Axes:
    axes = _plain_axes(horizontal, vertical)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _image(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    buffer = io.BytesIO()
    assert figure is not None
    # The browser draws the letters, so a label in a script that matplotlib's font lacks is no cause for a warning.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "stillroom"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
