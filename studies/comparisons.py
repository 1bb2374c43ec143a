"""Comparisons that a study names before it runs, and what its results say of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from studies.runner import Bench, Cell, Result, load
from studies.statistics import LEVEL, Estimate, crossed, holm

Outcome = Literal["higher", "lower", "equivalent", "open", "untested"]


class Side(NamedTuple):
    task: str
    arm: str
    measure: str


@dataclass(frozen=True)
class Comparison:
    family: str
    """Holm's correction is over the comparisons of one family."""
    first: Side
    second: Side
    margin: float | None = None
    """Given where the claim is that the two do not differ."""


@dataclass(frozen=True)
class Finding:
    comparison: Comparison
    difference: Estimate
    outcome: Outcome


class Results:
    """A finished study. `measure(result, name)` gives one number an item."""

    def __init__(self, bench: Bench, cells: Sequence[Cell], measure: Callable[[Result, str], np.ndarray]) -> None:
        self.scale, self._measure = bench.scale, measure
        self.cells = {cell: load(bench.file(cell)) for cell in cells}
        self.values = cache(self._values)

    def of(self, task: str, arm: str) -> list[Result]:
        return [self.cells[cell] for cell in sorted(self.cells) if cell[:2] == (task, arm)]

    def estimate(self, side: Side) -> Estimate:
        return crossed(self.values(side))

    def difference(self, first: Side, second: Side) -> np.ndarray:
        """Paired by item, and by the seeds that both have. An arm that draws nothing has one row for all of them."""
        ours, theirs = self.values(first), self.values(second)
        if (seeds := min(len(ours), len(theirs))) > 1:
            return ours[:seeds] - theirs[:seeds]
        return ours - theirs

    def core_minutes(self) -> float:
        return sum(float(result["core_seconds"]) for result in self.cells.values()) / 60

    def _values(self, side: Side) -> np.ndarray:
        """`[seeds, items]`."""
        return np.stack([self._measure(result, side.measure) for result in self.of(side.task, side.arm)]).astype(float)


def judge(
    results: Results, comparisons: Sequence[Comparison], advantage: Callable[[Results, Side], np.ndarray]
) -> list[Finding]:
    """`advantage` is a side's lead over a trivial baseline. Two arms that learned nothing are equal for no reason."""

    def skilled(side: Side) -> bool:
        lead = crossed(advantage(results, side))
        return lead.mean > 0 and lead.p < LEVEL

    findings = []
    for family in dict.fromkeys(one.family for one in comparisons):
        members = [one for one in comparisons if one.family == family]
        differences = [crossed(results.difference(one.first, one.second)) for one in members]
        differ = holm([one.p for one in differences]) < LEVEL
        claims = {
            one: gap.p_equivalent(one.margin) for one, gap in zip(members, differences, strict=True) if one.margin
        }
        agree = dict(zip(claims, holm(list(claims.values())) < LEVEL, strict=True))

        for one, gap, differs in zip(members, differences, differ, strict=True):
            testable = one.margin is None or (skilled(one.first) and skilled(one.second))
            outcome: Outcome = "open" if testable else "untested"
            if agree.get(one) and testable:
                outcome = "equivalent"
            elif differs:
                outcome = "higher" if gap.mean > 0 else "lower"
            findings.append(Finding(one, gap, outcome))
    return findings
