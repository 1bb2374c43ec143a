"""A confidence threshold whose error is certified, by fixed-sequence testing (Learn then Test, arXiv 2110.01052).

Scanning thresholds for one that passes would be invalid. Tuning rows fix a sequence of rules, strict to lenient.
Certifying rows test them in that order, each by an exact binomial test, and the first failure ends it. Whatever the
sequence, a rule whose true error exceeds the limit is then passed with probability at most `1 − confidence`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import betabinom, binom, chi2_contingency, ks_2samp

from stillroom.trust.rule import Rule

COVERAGE_STEPS = 40
PRIOR_ROWS = 40  # In planning, the model's own confidence counts for as much as this many labelled rows.
WANTED_POWER = 0.8
MOST_CERTIFYING_ROWS = 5000
FEWEST_COMPARED, UNLIKE = 15, 3e-4


@dataclass(frozen=True)
class Evidence:
    confidence: np.ndarray
    novelty: np.ndarray
    wrong: np.ndarray
    """1 or 0, and NaN for a tuning row that has no label."""

    def __len__(self) -> int:
        return len(self.wrong)

    def __getitem__(self, rows: np.ndarray) -> "Evidence":
        return Evidence(self.confidence[rows], self.novelty[rows], self.wrong[rows])

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def tally(self, rule: Rule) -> tuple[int, int]:
        """How many labelled rows the rule answers, and how many of those wrongly."""
        outcomes = self.wrong[rule.answers(self.confidence, self.novelty)]
        return int(np.isfinite(outcomes).sum()), int(np.nansum(outcomes))


@dataclass(frozen=True)
class Outlook:
    """Candidate rules, strict to lenient, and what some rows suggest about each. It plans; it proves nothing."""

    rules: list[Rule]
    coverage: np.ndarray
    errors: np.ndarray
    answered: np.ndarray

    @classmethod
    def of(cls, rows: Evidence) -> "Outlook":
        levels = np.quantile(rows.confidence.astype(float), 1 - np.arange(1, COVERAGE_STEPS) / COVERAGE_STEPS)
        rules = [Rule(float(level)) for level in np.unique(np.r_[levels, 0.0])[::-1]]

        answers = np.array([rule.answers(rows.confidence, rows.novelty) for rule in rules])
        expected = (answers @ (1.0 - rows.confidence) / answers.sum(1).clip(min=1)).clip(0.005, 0.995)
        answered, errors = np.array([rows.tally(rule) for rule in rules]).T
        return cls(rules, answers.mean(1), errors + PRIOR_ROWS * expected, answered + PRIOR_ROWS)

    @property
    def risk(self) -> np.ndarray:
        return self.errors / self.answered

    def power(self, rows: int, max_error: float, confidence: float) -> np.ndarray:
        """The chance that each rule passes on `rows` certifying rows."""
        # A rule may answer fewer rows than expected, which matters most where it has only just enough.
        counts = binom.ppf([[0.1], [0.3], [0.5], [0.7], [0.9]], rows, self.coverage).astype(int)
        allowed = allowed_errors(counts, max_error, confidence)
        return betabinom.cdf(allowed, counts, self.errors, self.answered - self.errors).mean(0)

    def rows_needed(self, max_error: float, confidence: float, more_than: int = 0) -> int | None:
        """About how many certifying rows would give a certificate; None if no affordable number would."""
        for rows in np.geomspace(20, MOST_CERTIFYING_ROWS, 50).astype(int):
            counts = np.floor(rows * self.coverage)
            power = binom.cdf(allowed_errors(counts, max_error, confidence), counts, self.risk)
            if rows > more_than and power.max() >= WANTED_POWER:
                return int(rows)
        return None


def allowed_errors(answered: np.ndarray | int, max_error: float, confidence: float) -> np.ndarray:
    """The most errors among `answered` rows with which the test passes; -1 if even none would be too many."""
    edge = binom.ppf(1 - confidence, answered, max_error)
    return np.where(binom.cdf(edge, answered, max_error) <= 1 - confidence, edge, edge - 1)


def alike(first: Evidence, first_classes: np.ndarray, second: Evidence, second_classes: np.ndarray) -> bool:
    """Whether two sets of unseen rows could be samples of one table, going by what the model makes of them."""
    if min(len(first), len(second)) < FEWEST_COMPARED:
        return True
    classes = np.union1d(first_classes, second_classes)
    counts = [(said[:, None] == classes).sum(0) for said in (first_classes, second_classes)]
    tests = ks_2samp(first.confidence, second.confidence), ks_2samp(first.novelty, second.novelty)
    return bool(min(test.pvalue for test in (*tests, chi2_contingency(counts))) > UNLIKE)


def certify(tuning: Evidence, certifying: Evidence, max_error: float, confidence: float) -> tuple[Rule, bool]:
    """The most lenient rule that passes, and True; or a best guess, and False."""
    outlook = Outlook.of(tuning)

    # Too strict a start answers too few rows to prove anything, and one failure ends the sequence.
    start = int(outlook.power(len(certifying), max_error, confidence).argmax())
    passed = None
    for rule in outlook.rules[start:]:
        answered, errors = certifying.tally(rule)
        if errors > allowed_errors(answered, max_error, confidence):
            break
        passed = rule
    if passed is not None:
        return passed, True

    outlook = Outlook.of(tuning + certifying)  # Nothing is promised now, so every row may help with the guess.
    plausible = np.flatnonzero(outlook.risk <= max_error)
    return outlook.rules[plausible[-1] if len(plausible) else 0], False
