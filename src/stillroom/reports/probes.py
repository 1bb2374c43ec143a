"""The pages and the words for a language model's probes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stillroom.reports.pages import Values
from stillroom.reports.plots import change_plot, loss_plot
from stillroom.reports.rendering import render

METRICS = {"bits_per_byte": "bits per byte", "acc": "accuracy", "acc_norm": "normalised accuracy", "recall": "recall"}


def probe_page(probes: Sequence[Values], model: str, base: str | None = None) -> str:
    subject = f"{_short(model)} against {_short(base)}" if base else _short(model)
    words = changes(probes) if base else [f"{_short(model)}, measured."]
    return render("probes.html", subject=subject, verdict=words, **_table(probes, ("Base", "Model")))


def pretraining_page(metrics: Values, corpus: str) -> str:
    training = metrics["training"]
    return render(
        "pretraining.html",
        subject=f"{_short(metrics['base'])}, trained on {corpus}",
        curve=loss_plot(training["losses"], training["held_out_losses"]),
        **{**metrics, **_table(metrics["probes"], ("Before", "After"))},
    )


def verdict(probes: Sequence[Values]) -> list[str]:
    """The first probe is the corpus's held-out text."""
    own = probes[0]
    others = probes[1:]
    moved = {"better": "fell", "worse": "rose", "unclear": "did not clearly change,"}[own["change"]]
    headline = f"Bits per byte on held-out text {moved} from {own['base']:.3f} to {own['value']:.3f}."
    advice = "Nothing else was measured. To see what was lost, run stillroom probe with --against."
    return [headline, *(changes(others, "Other measures") if others else [advice])]


def changes(probes: Sequence[Values], subject: str = "Measures") -> list[str]:
    def named(change: str) -> str:
        return "; ".join(
            f"{probe['task']}, {METRICS[probe['metric']]} {shown(probe, 'base')} to {shown(probe, 'value')}"
            for probe in probes
            if probe["change"] == change
        )

    counts = [sum(probe["change"] == change for probe in probes) for change in ("worse", "better", "unclear")]
    summary = "{} that got worse: {}. Better: {}. With no clear change: {}.".format(subject, *counts)
    return [summary, *(f"{change.capitalize()}: {named(change)}." for change in ("worse", "better") if named(change))]


def shown(probe: Values, name: str) -> str:
    form = ("+" if name in ("difference", "paired") else "") + (".3f" if probe["metric"] == "bits_per_byte" else ".1%")
    values = probe[name] if isinstance(probe[name], list | None) else [probe[name]]
    return " to ".join(format(value, form) for value in values or ()) or "-"


def _table(probes: Sequence[Values], columns: tuple[str, str]) -> dict[str, Any]:
    paired = "base" in probes[0]
    bits = [probe for probe in probes if probe["metric"] == "bits_per_byte"]
    shares = [probe for probe in probes if probe not in bits]
    plots = [
        change_plot([_row_name(probe) for probe in group], group, title, percent)
        for group, title, percent in ((bits, "Change in bits per byte", False), (shares, "Change in share right", True))
        if group and paired
    ]
    return {"probes": probes, "paired": paired, "columns": columns, "plots": plots, "cell": shown, "names": METRICS}


def _row_name(probe: Values) -> str:
    return probe["task"] + (", normalised" if probe["metric"] == "acc_norm" else "")


def _short(model: str) -> str:
    """A folder without the path to it, since pages get shared."""
    return "/".join(Path(model).resolve().parts[-2:]) if Path(model).is_dir() else model
