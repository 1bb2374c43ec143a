"""The rules worth testing, and what some rows suggest about each. An estimate plans a test, and proves nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stillroom.core.distributions import beta_binomial_cdf, binomial_cdf, binomial_edge
from stillroom.trust.bounds import allowed_loss
from stillroom.trust.evidence import Evidence
from stillroom.trust.goal import Requirement
from stillroom.trust.rule import Rule

COVERAGE_STEPS = 40
PRIOR_ROWS = 40  # The model's own confidence counts for as much as this many labelled rows.
PRIOR_ERROR_RANGE = (0.005, 0.995)  # That confidence is never taken for certainty.
COVERAGE_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
WANTED_POWER = 0.8
AUDIT_SIZES = np.geomspace(20, 5000, 50).astype(int)


@dataclass(frozen=True)
class Estimate:
    """How each of some rules will fare under one requirement. Each array has an entry for each rule."""

    limit: float
    share: np.ndarray
    """The share of all rows that the requirement counts."""
    errors: np.ndarray
    counted: np.ndarray
    fractional: bool = False

    @classmethod
    def of(cls, rows: Evidence, rules: Sequence[Rule], requirement: Requirement) -> "Estimate":
        expected_rows, expected_errors = np.array([rows.expected(rule, requirement) for rule in rules]).sum(2).T
        prior = (expected_errors / expected_rows.clip(min=1)).clip(*PRIOR_ERROR_RANGE)
        counted, errors = np.array([rows.tally(rule, requirement) for rule in rules]).T
        share = (expected_rows / len(rows)).clip(max=1)
        return cls(
            requirement.limit, share, errors + PRIOR_ROWS * prior, counted + PRIOR_ROWS, rows.is_fractional(requirement)
        )

    @property
    def error_rate(self) -> np.ndarray:
        return self.errors / self.counted

    def power(self, rows: int, risk: float) -> np.ndarray:
        """Give the chance that each rule passes on `rows` audit rows."""
        # A rule may answer fewer rows than expected, which matters most where it has only just enough.
        counts = 1 + binomial_edge(COVERAGE_QUANTILES[:, None], rows, self.share).astype(int)
        allowed = allowed_loss(counts, self.limit, risk, self.fractional)
        return beta_binomial_cdf(allowed, counts, self.errors, self.counted - self.errors).mean(0)

    def power_if_exact(self, rows: int, risk: float) -> np.ndarray:
        """Give that chance if the estimate is exactly right."""
        counts = np.floor(rows * self.share)
        return binomial_cdf(allowed_loss(counts, self.limit, risk, self.fractional), counts, self.error_rate)


@dataclass(frozen=True)
class Plan:
    rules: list[Rule]
    """They run from strict to lenient."""
    estimates: list[Estimate]
    """There is one for each requirement."""

    @classmethod
    def of(cls, rows: Evidence, requirements: Sequence[Requirement], floor: float = 0.0) -> "Plan":
        """No rule answers a row whose confidence is under `floor`."""
        levels = np.quantile(rows.confidence.astype(float), 1 - np.arange(1, COVERAGE_STEPS) / COVERAGE_STEPS)
        thresholds = np.unique(np.r_[levels[levels > floor], floor])[::-1]
        rules = [Rule.fitted(float(threshold), rows.confidence, rows.novelty) for threshold in thresholds]
        return cls(rules, [Estimate.of(rows, rules, requirement) for requirement in requirements])

    def sequence(self, rows: int, risk: float) -> list[Rule]:
        """Give the rules to test on `rows` audit rows, in order, from the one that is likeliest to pass.

        A stricter start would answer too few rows to prove anything, and one failure ends the sequence.
        """
        power = np.prod([estimate.power(rows, risk) for estimate in self.estimates], axis=0)
        return self.rules[int(power.argmax()) :]

    def best_guess(self, slack: float = 1.0) -> Rule:
        """Give the most lenient rule that seems to be within `slack` times every limit, or else the strictest."""
        within = [estimate.error_rate <= slack * estimate.limit for estimate in self.estimates]
        plausible = np.flatnonzero(np.all(within, axis=0))
        return self.rules[plausible[-1] if len(plausible) else 0]

    def rows_needed(self, risk: float, more_than: int = 0) -> int | None:
        """Give about how many audit rows would yield a certificate, or None if no affordable number would."""
        for rows in AUDIT_SIZES[more_than < AUDIT_SIZES]:
            power = np.prod([estimate.power_if_exact(rows, risk) for estimate in self.estimates], axis=0)
            if power.max() >= WANTED_POWER:
                return int(rows)
        return None
