"""`stillroom.json` of an earlier format, as the fields of the present one."""

from dataclasses import asdict
from typing import Any

from stillroom.inference.cascade import cascade
from stillroom.inference.policy import FULL, WHOLE_MODEL, Route, Stage

Fields = dict[str, Any]


def from_format_1(old: Fields) -> Fields:
    """Format 1 has one rule and certificate at the top and, for an elastic model, an offer for each `--budget`."""
    if offers := old.get("offers"):
        budgets = sorted({budget for offer in offers.values() for budget in offer["budgets"]})
        stages = [Stage.at(budget, budgets[-1]) for budget in budgets]
        policies = {name: _policy(_route(offer), offer) for name, offer in offers.items()}
    else:
        stages = [WHOLE_MODEL]
        policies = {FULL: _policy(Route((FULL,)), old)}

    # Its one test took the whole of its risk. It stands as the first look, so that a rerun is not tested as the first.
    certificate = old["certificate"]
    look = {"against": certificate["against"], "risk": 1 - certificate["confidence"], "rows": certificate["rows"]}
    return old | {
        "task": "one-label",
        "stages": [asdict(stage) for stage in stages],
        "policies": policies,
        "default_policy": old.get("budget") or FULL,
        "ledger": {"looks": [look | {"test": "format 1"}]},
        "commits": {},
        "int8": bool(old["int8"]),  # It was stored as the user gave it, and was taken for its truth value.
    }


def _route(offer: Fields) -> Route:
    first, *rest = map(str, offer["budgets"])
    return cascade(first, rest[0], offer["rerun_below"]) if rest else Route((first,))


def _policy(route: Route, old: Fields) -> Fields:
    certificate = old["certificate"]
    claim = {
        "measure": "error",
        "limit": certificate["max_error"],
        "rows": certificate["answered"],
        "loss": certificate["errors"],
    }
    return {
        "route": asdict(route),
        "rule": old["rule"],
        "candidate_threshold": old["candidate_threshold"],
        "certificate": certificate | {"claims": [claim]},
    }
