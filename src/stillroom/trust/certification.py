"""A confidence threshold whose error is certified, by fixed-sequence testing (Learn then Test, arXiv 2110.01052).

Scanning thresholds for one that passes would be invalid. Tuning rows fix a sequence of rules, from strict to lenient.
Audit rows test them in that order, each by an exact binomial test, and the first failure ends the sequence. Whatever
the sequence, a rule whose true error exceeds the limit is then passed with a probability of at most the test's risk.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stillroom.core.hashing import fingerprint
from stillroom.trust.bounds import allowed_errors
from stillroom.trust.certificate import Against, Certificate, Claim
from stillroom.trust.estimate import Estimate
from stillroom.trust.evidence import Evidence
from stillroom.trust.ledger import Ledger, Look
from stillroom.trust.rule import Rule


@dataclass(frozen=True)
class Candidate:
    """A policy that has no threshold yet."""

    tuning: Evidence
    audit: Evidence


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How the audit rows came by their right answers."""

    against: Against
    refused: int = 0
    representative: bool = True
    passed_over: int = 0
    """How many more rows the same draw would have taken, had they not lacked a label or votes."""

    def presumed_errors(self) -> int:
        """Where the rows without labels are unlike the others, nothing is known of them, so the worst is assumed."""
        return 0 if self.representative else self.passed_over


@dataclass(frozen=True, kw_only=True)
class Certification:
    rules: dict[str, Rule]
    """Each policy's most lenient rule that passed or, where none did, a best guess."""
    certificates: dict[str, Certificate]
    risk: float
    """The risk at which each policy was tested."""
    look: int
    """The place of this look in the labelling loop, from 1."""
    ledger: Ledger


def certify(
    candidates: Mapping[str, Candidate], sampling: Sampling, ledger: Ledger, max_error: float, confidence: float
) -> Certification:
    """Make one look at the audit rows, on which every candidate has been run.

    The candidates divide the look's risk between them. By Bonferroni's bound their certificates then hold together,
    so a user may choose among them afterwards.
    """
    rows = len(next(iter(candidates.values())).audit)
    test = _digest(candidates, sampling, max_error, confidence)
    look = Look(against=sampling.against, risk=ledger.risk(sampling.against, confidence, test), rows=rows, test=test)
    risk = look.risk / len(candidates)

    rules = {}
    certificates = {}
    for name, candidate in candidates.items():
        passed = most_lenient_passing(candidate, max_error, risk, sampling.presumed_errors())
        # Where nothing is promised, every row may help with the guess.
        rules[name] = passed or Estimate.of(candidate.tuning + candidate.audit).best_guess(max_error)
        answered, errors = candidate.audit.tally(rules[name])
        certificates[name] = Certificate(
            certified=passed is not None,
            against=sampling.against,
            confidence=confidence,
            claims=(Claim(measure="error", limit=max_error, rows=answered, loss=errors),),
            rows=rows,
            answered=answered,
            refused=sampling.refused,
            representative=sampling.representative,
        )

    # An audit that is too small to pass even without an error takes no chance, so it spends nothing.
    could_pass = allowed_errors(rows, max_error, risk) >= 0
    return Certification(
        rules=rules,
        certificates=certificates,
        risk=risk,
        look=ledger.number(sampling.against, test),
        ledger=ledger.recorded(look) if could_pass else ledger,
    )


def most_lenient_passing(candidate: Candidate, max_error: float, risk: float, presumed_errors: int = 0) -> Rule | None:
    """Test the fixed sequence. Each of the `presumed_errors` is one more row that every rule answers wrongly."""
    rules = Estimate.of(candidate.tuning).sequence(len(candidate.audit), max_error, risk)
    answered, errors = np.array([candidate.audit.tally(rule) for rule in rules]).T + presumed_errors

    passed = None
    for rule, fails in zip(rules, errors > allowed_errors(answered, max_error, risk), strict=True):
        if fails:
            break
        passed = rule
    return passed


def _digest(candidates: Mapping[str, Candidate], sampling: Sampling, max_error: float, confidence: float) -> str:
    evidence = [part for candidate in candidates.values() for part in (candidate.tuning, candidate.audit)]
    arrays = [array for part in evidence for array in vars(part).values()]
    return fingerprint(sampling, max_error, confidence, *arrays)
