"""Made-up evidence for the tests of certification."""

import numpy as np

from stillroom.trust.certification import Candidate, Sampling, certify
from stillroom.trust.evidence import Evidence
from stillroom.trust.goal import Goal
from stillroom.trust.ledger import Ledger

LABELS = Sampling(against="labels")
GOAL = Goal.of_error(0.05, 0.9)
ERROR = GOAL.requirements


def draw(error_of, rows, random):
    confidence = 1 - 0.5 * random.beta(0.5, 2.0, rows)
    return Evidence(confidence, random.random(rows), (random.random(rows) < error_of(confidence)).astype(float))


def candidate(error_of, rows, random):
    return Candidate(draw(error_of, 200, random), draw(error_of, rows, random))


def calibrated(confidence):
    return 1 - confidence


def sure(rows, errors=0):
    """Every rule answers all of these rows."""
    return Evidence(np.ones(rows), np.zeros(rows), 1.0 * (np.arange(rows) < errors))


def one_look(audit, sampling=LABELS, ledger=None, **limits):
    return certify({"only": Candidate(sure(100), audit)}, sampling, ledger or Ledger(), Goal.of_error(**limits))
