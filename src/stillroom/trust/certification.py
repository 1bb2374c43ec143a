"""A confidence threshold whose error is certified, by fixed-sequence testing (Learn then Test, arXiv 2110.01052).

Scanning thresholds for one that passes would be invalid. Tuning rows fix a sequence of rules, from strict to lenient.
Audit rows test them in that order, each by a test of `bounds`, and the first failure ends the sequence. Whatever
the sequence, a rule whose true error exceeds the limit is then passed with a probability of at most the test's risk.

A rule passes only if it passes the test of every requirement. It is false if any one of them is, and that one's test
then fails it. So several requirements hold together without dividing the risk (an intersection-union test).
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from stillroom.core.hashing import fingerprint
from stillroom.trust.bounds import allowed_loss
from stillroom.trust.certificate import Against, Certificate, Claim
from stillroom.trust.estimate import Plan
from stillroom.trust.evidence import Evidence
from stillroom.trust.goal import Goal, Requirement
from stillroom.trust.ledger import Ledger, Look
from stillroom.trust.rule import Rule

LABEL_UNDERCOUNT = 1.5  # A label may have this many times the rows that the model expects it to have.


@dataclass(frozen=True)
class Candidate:
    """A policy that has no threshold yet."""

    tuning: Evidence
    audit: Evidence
    floor: float = 0.0
    """Nobody was asked about the audit rows with a lower confidence than this, so no rule may answer those."""
    weight: float = 1.0
    """The candidates divide a look's risk in proportion to this."""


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
    risks: dict[str, float]
    """The risk at which each policy was tested."""
    look: int
    """The place of this look in the labelling loop, from 1."""
    ledger: Ledger
    could_pass: bool
    """It is false if the rows were too few to pass even without an error. Such a look takes no chance."""


def certify(candidates: Mapping[str, Candidate], sampling: Sampling, ledger: Ledger, goal: Goal) -> Certification:
    """Make one look at the audit rows, on which every candidate has been run.

    The candidates divide the look's risk between them. By Bonferroni's bound their certificates then hold together,
    so a user may choose among them afterwards.
    """
    rows = len(next(iter(candidates.values())).audit)
    test = _digest(candidates, sampling, goal)
    whole_risk = ledger.risk(sampling.against, goal.confidence, test)
    look = Look(against=sampling.against, risk=whole_risk, rows=rows, test=test)
    risks = divided(look.risk, candidates)

    tested = any(could_pass(candidate, goal, risks[name]) for name, candidate in candidates.items())
    presumed = sampling.presumed_errors()

    rules = {}
    certificates = {}
    for name, candidate in candidates.items():
        passed = most_lenient_passing(candidate, goal.requirements, risks[name], presumed) if tested else None
        rules[name] = rule = passed or _guess(candidate, goal)
        certificates[name] = Certificate(
            certified=passed is not None,
            against=sampling.against,
            confidence=goal.confidence,
            claims=tuple(_claim(candidate.audit, rule, requirement) for requirement in goal.requirements),
            rows=rows,
            answered=int(candidate.audit.answered(rule).sum()),
            refused=sampling.refused,
            representative=sampling.representative,
            several_labels=candidate.audit.partial,
        )

    return Certification(
        rules=rules,
        certificates=certificates,
        risks=risks,
        look=ledger.number(sampling.against, test),
        ledger=ledger.recorded(look) if tested else ledger,
        could_pass=tested,
    )


def divided(risk: float, candidates: Mapping[str, Candidate]) -> dict[str, float]:
    total = sum(candidate.weight for candidate in candidates.values())
    return {name: risk * candidate.weight / total for name, candidate in candidates.items()}


def most_lenient_passing(
    candidate: Candidate, requirements: Sequence[Requirement], risk: float, presumed_errors: int = 0
) -> Rule | None:
    """Test the fixed sequence. Each of the `presumed_errors` is one more row that counts against every requirement."""
    rules = Plan.of(candidate.tuning, requirements, candidate.floor).sequence(len(candidate.audit), risk)
    failures = np.zeros(len(rules), bool)
    for requirement in requirements:
        counted, errors = np.array([candidate.audit.tally(rule, requirement) for rule in rules]).T + presumed_errors
        failures |= errors > allowed_loss(counted, requirement.limit, risk, candidate.audit.is_fractional(requirement))

    passed = None
    for rule, fails in zip(rules, failures, strict=True):
        if fails:
            break
        passed = rule
    return passed


def _claim(audit: Evidence, rule: Rule, requirement: Requirement) -> Claim:
    rows, loss = audit.tally(rule, requirement)
    return Claim(**asdict(requirement), rows=rows, loss=loss)


def could_pass(candidate: Candidate, goal: Goal, risk: float) -> bool:
    """Say whether the rows are enough to pass if none is wrong. That must not depend on what their labels say."""
    audit = candidate.audit
    for requirement in goal.requirements:
        if requirement.measure == "recall":
            expected = audit.expected(Rule(candidate.floor), requirement).counted.sum()
            rows = min(int(LABEL_UNDERCOUNT * expected), len(audit))
        else:
            rows = audit.tally(Rule(candidate.floor), requirement)[0]
        if allowed_loss(rows, requirement.limit, risk, audit.is_fractional(requirement)) < 0:
            return False
    return True


def _guess(candidate: Candidate, goal: Goal) -> Rule:
    """Give a rule of which nothing is promised. A model that only just missed keeps the rule that it nearly earned."""
    nearly = most_lenient_passing(candidate, goal.requirements, 1 - goal.confidence)
    return nearly or Plan.of(candidate.tuning + candidate.audit, goal.requirements, candidate.floor).best_guess()


def _digest(candidates: Mapping[str, Candidate], sampling: Sampling, goal: Goal) -> str:
    evidence = [part for candidate in candidates.values() for part in (candidate.tuning, candidate.audit)]
    floors = [(candidate.floor, candidate.weight) for candidate in candidates.values()]
    return fingerprint(sampling, goal, floors, *(array for part in evidence for array in part.arrays()))
