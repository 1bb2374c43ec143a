"""The rules worth testing, and what some rows suggest about each. An estimate plans a test, and proves nothing."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import betabinom, binom

from stillroom.trust.bounds import allowed_errors
from stillroom.trust.evidence import Evidence
from stillroom.trust.rule import Rule

COVERAGE_STEPS = 40
PRIOR_ROWS = 40  # The model's own confidence counts for as much as this many labelled rows.
PRIOR_ERROR_RANGE = (0.005, 0.995)  # That confidence is never taken for certainty.
COVERAGE_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
WANTED_POWER = 0.8
AUDIT_SIZES = np.geomspace(20, 5000, 50).astype(int)


@dataclass(frozen=True)
class Estimate:
    rules: list[Rule]
    """They run from strict to lenient. Each array below has an entry for each of them."""
    coverage: np.ndarray
    errors: np.ndarray
    answered: np.ndarray

    @classmethod
    def of(cls, rows: Evidence) -> "Estimate":
        levels = np.quantile(rows.confidence.astype(float), 1 - np.arange(1, COVERAGE_STEPS) / COVERAGE_STEPS)
        rules = [Rule(float(level)) for level in np.unique(np.r_[levels, 0.0])[::-1]]

        answers = np.array([rule.answers(rows.confidence, rows.novelty) for rule in rules])
        expected = (answers @ (1.0 - rows.confidence) / answers.sum(1).clip(min=1)).clip(*PRIOR_ERROR_RANGE)
        answered, errors = np.array([rows.tally(rule) for rule in rules]).T
        return cls(rules, answers.mean(1), errors + PRIOR_ROWS * expected, answered + PRIOR_ROWS)

    @property
    def error_rate(self) -> np.ndarray:
        return self.errors / self.answered

    def power(self, rows: int, max_error: float, risk: float) -> np.ndarray:
        """Give the chance that each rule passes on `rows` audit rows."""
        # A rule may answer fewer rows than expected, which matters most where it has only just enough.
        counts = binom.ppf(COVERAGE_QUANTILES[:, None], rows, self.coverage).astype(int)
        allowed = allowed_errors(counts, max_error, risk)
        errors = np.arange(allowed.max() + 1)[:, None, None]  # SciPy's own `cdf` would loop over the rules in Python.
        chances = betabinom.pmf(errors, counts, self.errors, self.answered - self.errors)
        return (chances * (errors <= allowed)).sum(0).mean(0)

    def sequence(self, rows: int, max_error: float, risk: float) -> list[Rule]:
        """Give the rules to test on `rows` audit rows, in order, from the one that is likeliest to pass.

        A stricter start would answer too few rows to prove anything, and one failure ends the sequence.
        """
        return self.rules[int(self.power(rows, max_error, risk).argmax()) :]

    def best_guess(self, max_error: float) -> Rule:
        """Give the most lenient rule whose error seems to be within the limit, or else the strictest."""
        plausible = np.flatnonzero(self.error_rate <= max_error)
        return self.rules[plausible[-1] if len(plausible) else 0]

    def rows_needed(self, max_error: float, risk: float, more_than: int = 0) -> int | None:
        """Give about how many audit rows would yield a certificate, or None if no affordable number would."""
        for rows in AUDIT_SIZES[more_than < AUDIT_SIZES]:
            counts = np.floor(rows * self.coverage)
            if binom.cdf(allowed_errors(counts, max_error, risk), counts, self.error_rate).max() >= WANTED_POWER:
                return int(rows)
        return None
