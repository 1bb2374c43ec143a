"""`--budget auto`: run every row cheaply, and run the unsure ones again through the whole model."""

from collections.abc import Mapping

import numpy as np

from stillroom.data.task import Task
from stillroom.inference.policy import Route
from stillroom.trust.rule import Rule

TOLERATED_LOSS = 0.002  # Of accuracy.
ANY_NOVELTY = 1.0


def cascade(first: str, last: str, min_confidence: float) -> Route:
    return Route((first, last), (Rule(min_confidence, ANY_NOVELTY),))


def choose_cascade(task: Task, probabilities: Mapping[str, np.ndarray], costs: Mapping[str, float]) -> Route:
    """Give the cheapest route that is expected to lose little, from each stage's probabilities on tuning rows.

    The last stage is the whole model. The expectation is under its calibrated probabilities, since a few hundred labels
    are too noisy to show a fifth of a point.
    """
    *cheaper, whole = probabilities
    options = {Route((whole,)): costs[whole]}
    for stage in cheaper:
        confidence = task.confidence(probabilities[stage]).astype(float)
        regret = task.regret(probabilities[whole], task.decide(probabilities[stage]))
        surest_first = np.argsort(-confidence, kind="stable")
        if kept := int((regret[surest_first].cumsum() <= TOLERATED_LOSS * len(regret)).sum()):
            threshold = float(confidence[surest_first[kept - 1]])
            options[cascade(stage, whole, threshold)] = costs[stage] + costs[whole] * (confidence < threshold).mean()
    return min(options, key=options.__getitem__)
