"""The reports and the model card, from their templates."""

from collections.abc import Mapping, Sequence
from typing import Any

from stillroom.core.metrics import Scored, ScoredSets
from stillroom.reports.plots import (
    MOST_CLASSES_DRAWN,
    budget_plots,
    confusion_plot,
    epistemic_plot,
    leaving_plot,
    misses_plot,
    reliability_plot,
    risk_plot,
    share_plot,
    speed_plot,
)
from stillroom.reports.rendering import render

Values = Mapping[str, Any]


def distillation_details(model: Values, metrics: Values, scored: Mapping[str, Scored], **context: Any) -> str:
    """Give the part of a run's report that tells how the model was made. A later look leaves it as it is."""
    truth = "True label" if metrics["certificate"]["against"] == "labels" else "Teacher's answer"
    plots = _plots(scored, metrics["student"], model["labels"].values, metrics["certificate"]["max_error"], truth)
    scatter = context["disagreement"] and epistemic_plot(*context["disagreement"])
    elastic = model["stages"][-1].budget is not None
    curves = {}
    if len(budgets := metrics["budgets"]) > 1:
        curves = {"speed": speed_plot(budgets), "leaving": leaving_plot(budgets["auto"]["leaving"])}
        curves |= budget_plots(budgets, metrics["control"]["accuracy"]) if elastic else {}
    return render(
        "distillation.html",
        **{**context, **metrics},
        model=model,
        plots=plots,
        scatter=scatter,
        curves=curves,
        elastic=elastic,
    )


def evaluation_page(
    figures: Values, scored: Scored, labels: Sequence[str], max_error: float | None, **context: Any
) -> str:
    plots = _plots({"student": scored}, figures, labels, max_error, "True label")
    return render("evaluation.html", figures=figures, plots=plots, **context)


def count_page(source: str, figures: Values) -> str:
    """Of many labels, the commonest get a plot of their groups."""
    shares = dict(sorted(figures["shares"].items(), key=lambda pair: -pair[1]["estimate"]))
    drawn = list(shares)[:MOST_CLASSES_DRAWN]
    groups = figures["by"]["groups"] if "by" in figures else {}
    by_group = {
        label: share_plot({name: each["shares"][label] for name, each in groups.items()}) for label in drawn if groups
    }
    overall = share_plot({label: shares[label] for label in drawn})
    return render(
        "count.html", **{**figures, "shares": shares}, source=source, groups=groups, overall=overall, by_group=by_group
    )


def model_card(model: Values, metrics: Values) -> str:
    return render("card.md", model=model, **metrics)


def _plots(
    scored: Mapping[str, Scored], student: Values, labels: Sequence[str], max_error: float | None, truth: str
) -> Values:
    several = isinstance(scored["student"], ScoredSets)
    return {
        "several": several,
        "risk": risk_plot(scored, max_error, student["coverage"], student["accepted_error"]),
        "reliability": reliability_plot(scored),
        "confusion": misses_plot(scored["student"], labels)
        if several
        else confusion_plot(scored["student"], labels, truth),
        "classes_drawn": MOST_CLASSES_DRAWN if len(labels) > MOST_CLASSES_DRAWN else None,
    }
