"""Which rows of the pool to ask about, which of their labels make a random sample, and how many more it needs.

The pool is labelled in its own order, so every beginning of it is a random sample. A row that no tested rule could
count is passed over. That depends on the model's outputs alone, and never on a label.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stillroom.data.task import Task
from stillroom.inference.policy import MAIN_POLICIES, risk_weights
from stillroom.labelling.answers import Answer
from stillroom.labelling.rows import UNASKED, UNTOLD, KeptRows, ScoredRows
from stillroom.trust.certificate import Against
from stillroom.trust.certification import Candidate, Certification, Sampling, certify, could_pass
from stillroom.trust.estimate import COVERAGE_STEPS, Plan
from stillroom.trust.evidence import Evidence
from stillroom.trust.goal import Goal
from stillroom.trust.ledger import Ledger
from stillroom.trust.rule import Rule

FIRST_LABELS = 300  # One sitting's worth.
FEWEST_MORE_LABELS = 100  # With fewer new labels, a look would seldom repay the risk that it spends.
ROUNDED_TO = 10
SLACK = 0.8  # The model might answer the rows of any rule whose estimated error is within this multiple of the limit.
NEARLY_AS_LONG = 0.95

# A teacher that no true label has checked is presumed to be wrong this often. That only plans a test. A user who sets a
# low limit is taken to have a better teacher.
TEACHER_ERROR = 0.11
TEACHER_ERROR_PER_LIMIT = 2.2

Floors = Mapping[str, float]


@dataclass(frozen=True)
class Sample:
    """A random sample, in which every row that a rule above its policy's floor could count has been asked about."""

    rows: ScoredRows
    floors: Floors

    @property
    def labels(self) -> int:
        return int((self.rows.truth != UNASKED).sum())

    @property
    def untold(self) -> int:
        return int((self.rows.truth == UNTOLD).sum())


@dataclass(frozen=True)
class Need:
    labels: int | None
    """About how many more labels would certify. It is None if no affordable number would."""
    available: int
    """How many more the pool can offer."""
    next_look: int
    """How many to ask for before the next look. It is 0 if the pool is exhausted."""
    exhausted: bool = False
    """Whether all the pool's labels would be too few even for a perfect model."""

    @property
    def within_reach(self) -> bool:
        return self.labels is not None and self.labels <= self.available and not self.exhausted

    def less(self, entered: int) -> "Need":
        """Give what remains once some labels have been entered."""
        labels = self.labels and max(self.labels - entered, 0)
        return Need(labels, max(self.available - entered, 0), max(self.next_look - entered, 0), self.exhausted)


@dataclass(frozen=True)
class Loop:
    task: Task
    kept: KeptRows
    goal: Goal
    default_policy: str
    certified: Rule | None = None
    """The rule that has been certified for this goal already, if any."""

    @property
    def against(self) -> Against:
        return "teacher" if self.goal.is_agreement else "labels"

    def truth(self, answers: Mapping[str, Answer]) -> np.ndarray:
        """Give what is known of each row of the pool."""
        pool = self.kept.pool
        given = (
            answers[key].truth if key in answers else known for key, known in zip(pool.keys, pool.truth, strict=True)
        )
        return self.task.labels.array(given)

    def open_rows(self, truth: np.ndarray) -> np.ndarray:
        """Give the indices of the rows that are still to be asked about, in order."""
        return np.flatnonzero(self.asked & (truth == UNASKED))

    @property
    def asked(self) -> np.ndarray:
        """Mark the rows of the pool that the model might answer. A claim about recall needs all the others too."""
        return self._regions[self._planned_step]

    def sample(self, truth: np.ndarray) -> Sample:
        """Give the longest beginning of the pool that lacks no label, and the other labelled audit rows."""
        length, floors = self.extent(truth)
        beginning = self.kept.pool.with_truth(truth)[np.arange(length)]
        others = np.flatnonzero(~np.isin(self.kept.audit.keys, self.kept.pool.keys[:length]))
        floors = {name: max(floor, self._above_gaps(beginning, name)) for name, floor in floors.items()}
        return Sample(beginning + self.kept.audit[others], floors)

    def extent(self, truth: np.ndarray) -> tuple[int, Floors]:
        """Give the length of that beginning, and the floors above which it lacks no label.

        The labels may have been entered for another goal or another model. So the floors are the planned ones only if
        no higher ones would use more of the labels, and are lower wherever the labels allow.
        """
        ends = np.array([_complete_length(region, truth) for region in self._regions])
        if len(self.kept.audit) and np.array_equal(truth == UNASKED, self.kept.pool.truth == UNASKED):
            return int(ends[-1]), self._floors[-1]  # Nothing was entered, and the run's own audit rows need no floor.
        fullest = max(range(self._planned_step + 1), key=lambda step: (self._counted(step, ends[step]), step))
        step = int(np.flatnonzero(ends >= NEARLY_AS_LONG * ends[fullest])[-1])
        return int(ends[step]), self._floors[step]

    def look(self, sample: Sample, ledger: Ledger) -> Certification:
        return certify(
            self._candidates(sample), Sampling(against=self.against, refused=sample.untold), ledger, self.goal
        )

    def rows_needed(self, tested: Sample, ledger: Ledger) -> int | None:
        """Give about how many rows a sample needs at the next look, going by the tuning rows and by `tested`."""
        name = self.default_policy
        evidence = self._tuning[name] + tested.rows.evidence(self.task, name, self.goal)
        # A mere presumption must not turn a user away, so it is no higher than the error that the labels have shown.
        shown = np.nansum(evidence.loss) / max(np.isfinite(evidence.loss).sum(), 1) if tested.labels else 0.0
        evidence = replace(evidence, unseen_error=min(evidence.unseen_error, float(shown)))
        floor = tested.floors[name] if tested.labels else 0.0
        return Plan.of(evidence, self.goal.requirements, floor).rows_needed(self._next_risk(ledger), len(tested.rows))

    def need(self, used: np.ndarray, tested: np.ndarray, ledger: Ledger) -> Need:
        """Plan the next look. `used` is the truth that any look has used, and `tested` that which this model's have.

        Newer labels must not be looked at here. A plan that heeded them would be a look that spends no risk.
        """
        first_round = (used == self.kept.pool.truth).all()
        waiting = (used == UNASKED) & (self.asked | first_round)  # The first sheet passes over no row.
        available = int(waiting.sum())
        if self.certified:
            return Need(0, available, min(FIRST_LABELS, available))

        outside_audit = ~np.isin(self.kept.pool.keys, self.kept.audit.keys)
        known = len(self.kept.audit) + int((outside_audit & (used != UNASKED)).sum())
        fewest = max(FIRST_LABELS - known, FEWEST_MORE_LABELS)
        labels = None
        if (rows := self.rows_needed(self.sample(tested), ledger)) is not None:
            # The sample must also reach as far as the labels that were given for an earlier model.
            sizes = len(self.kept.audit) + np.cumsum(outside_audit)
            length = max(np.searchsorted(sizes, rows) + 1, np.flatnonzero(used != self.kept.pool.truth).max(initial=0))
            beyond_pool = max(rows - len(self.kept.audit) - int(outside_audit.sum()), 0)
            needed = waiting[:length].sum() + beyond_pool * (1 if first_round else self.asked.mean())
            labels = rounded_up(max(needed, fewest))
            labels = min(labels, available) if needed <= available > 0 else labels

        whole_pool = self._candidates(self.sample(np.zeros(len(used), int)))[self.default_policy]
        if not could_pass(whole_pool, self.goal, self._next_risk(ledger)):
            return Need(labels, available, 0, exhausted=True)
        return Need(labels, available, min(labels or fewest, available))

    def _next_risk(self, ledger: Ledger) -> float:
        return ledger.risk(self.against, self.goal.confidence) * self._weights[self.default_policy]

    def _candidates(self, sample: Sample) -> dict[str, Candidate]:
        return {
            name: Candidate(
                tuning, sample.rows.evidence(self.task, name, self.goal), sample.floors[name], self._weights[name]
            )
            for name, tuning in self._tuning.items()
        }

    def _counted(self, step: int, length: int) -> int:
        """Count the labelled rows above a step's floors, in a beginning of the pool and in the rest of the audit."""
        in_pool = int(self._regions[step, :length].sum())
        audit = self.kept.audit
        if not len(audit):
            return in_pool
        others = ~np.isin(audit.keys, self.kept.pool.keys[:length])
        return in_pool + int((others & (self._audit_confidence >= self._floors[step][self.default_policy])).sum())

    @cached_property
    def _audit_confidence(self) -> np.ndarray:
        return self.kept.audit.evidence(self.task, self.default_policy, self.goal).confidence

    def _above_gaps(self, rows: ScoredRows, name: str) -> float:
        """Give the lowest floor under which a policy counts none of the rows that nobody was asked about."""
        if name in self._served:
            return 0.0
        evidence = rows.evidence(self.task, name, self.goal)
        counted = [evidence.observed(Rule(0.0), requirement).counted for requirement in self.goal.requirements]
        gaps = evidence.confidence[np.any(counted, axis=0) & (rows.truth == UNASKED)].astype(float)
        return float(np.nextafter(gaps.max(), np.inf)) if len(gaps) else 0.0

    @cached_property
    def _weights(self) -> dict[str, float]:
        return risk_weights(self.kept.tuning.outputs, self.default_policy)

    @cached_property
    def _served(self) -> list[str]:
        """The policies for whose sake rows are asked about. Beside a cascade, the fixed budgets are seldom used."""
        names = list(self._tuning)
        return list(MAIN_POLICIES) if all(name in names for name in MAIN_POLICIES) else names

    @cached_property
    def _tuning(self) -> dict[str, Evidence]:
        tuning = self.kept.tuning
        presumed = min(TEACHER_ERROR, TEACHER_ERROR_PER_LIMIT * min(each.limit for each in self.goal.requirements))
        unseen = presumed if (tuning.truth == UNASKED).all() and self.against == "labels" else 0.0
        return {
            name: replace(tuning.evidence(self.task, name, self.goal), unseen_error=unseen) for name in tuning.outputs
        }

    @cached_property
    def _floors(self) -> list[Floors]:
        """Each policy's floor at each step of coverage, from the strictest to 0."""
        quantiles = 1 - np.arange(1, COVERAGE_STEPS) / COVERAGE_STEPS
        levels = {
            name: np.r_[np.quantile(tuning.confidence.astype(float), quantiles), 0.0]
            for name, tuning in self._tuning.items()
        }
        return [{name: float(each[step]) for name, each in levels.items()} for step in range(COVERAGE_STEPS)]

    @cached_property
    def _planned_step(self) -> int:
        """The step down to which the model might answer. It passes over no row that a first look has labels for."""
        requirements = self.goal.requirements
        guesses = {name: Plan.of(self._tuning[name], requirements).best_guess(SLACK) for name in self._served}
        last = COVERAGE_STEPS - 1
        for step, floors in enumerate(self._floors):
            plausible = all(floors[name] <= guess.min_confidence for name, guess in guesses.items())
            if plausible and self._regions[step].sum() >= FIRST_LABELS:
                exceeded = self.certified and self.certified.min_confidence <= floors[self.default_policy]
                return last if exceeded else step
        return last

    @cached_property
    def _regions(self) -> np.ndarray:
        """`[steps, rows]`: whether a claim of a served policy could count a row of the pool, at a step's floors."""
        regions = np.zeros((COVERAGE_STEPS, len(self.kept.pool)), bool)
        for name in self._served:
            evidence = self.kept.pool.evidence(self.task, name, self.goal)
            for region, floors in zip(regions, self._floors, strict=True):
                for requirement in self.goal.requirements:
                    counted = evidence.observed(Rule(floors[name]), requirement).counted
                    region |= counted | (requirement.measure == "recall")
        return regions


def rounded_up(labels: float) -> int:
    return ROUNDED_TO * math.ceil(labels / ROUNDED_TO)


def _complete_length(region: np.ndarray, truth: np.ndarray) -> int:
    """Give the length of the longest beginning that ends with a label, and lacks none within `region`."""
    first_gap = np.flatnonzero(region & (truth == UNASKED)).min(initial=len(truth))
    return int(np.flatnonzero(truth[:first_gap] != UNASKED).max(initial=-1)) + 1
