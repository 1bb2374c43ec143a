"""`--budget auto`: run every row cheaply, and rerun the unsure ones at the largest budget."""

from collections.abc import Mapping

import numpy as np

TOLERATED_LOSS = 0.002  # Of accuracy.


def rerun(probabilities: np.ndarray, below: float) -> np.ndarray:
    return probabilities.max(1).astype(float) < below


def choose_cascade(probabilities: Mapping[int, np.ndarray], costs: Mapping[int, float]) -> tuple[int, float]:
    """The first budget and the confidence below which to rerun, from each budget's probabilities on tuning rows.

    It is the cheapest pair that is expected to lose little. The expectation is under the largest budget's calibrated
    probabilities, since a few hundred labels are too noisy to show a fifth of a point.
    """
    largest = max(probabilities)
    full, options = probabilities[largest], [(costs[largest], largest, 0.0)]
    for budget in probabilities.keys() - {largest}:
        confidence = probabilities[budget].max(1).astype(float)
        regret = full.max(1) - full[np.arange(len(full)), probabilities[budget].argmax(1)]
        surest_first = np.argsort(-confidence, kind="stable")
        if kept := int((regret[surest_first].cumsum() <= TOLERATED_LOSS * len(full)).sum()):
            below = float(confidence[surest_first[kept - 1]])
            options.append((costs[budget] + costs[largest] * rerun(probabilities[budget], below).mean(), budget, below))
    return min(options)[1:]
