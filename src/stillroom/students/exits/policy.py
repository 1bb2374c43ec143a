"""Where each row leaves: the thresholds that take the least time within half a point of the whole model.

A few hundred labels are too noisy to show half a point. So what an exit loses on a row is its regret beside the whole
model's decision, under the stages' pooled probabilities. That is still noisy, and is smoothed as a power of the exit's
doubt. For a price of time in accuracy, each threshold is then the best given the others, and the price is searched for.
"""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize

from stillroom.data.task import Task
from stillroom.inference.policy import NEVER, Outputs, Route
from stillroom.trust.rule import Rule

TOLERATED_LOSS = 0.005  # Of accuracy.
UNSEEN_REGRET = 0.17  # In errors. It makes a choice from a few dozen rows cautious, and hardly matters to hundreds.
OTHERS_SHARE = 0.3  # Where the cheap stages differ from the whole model, they are right more often than it believes.
EXIT_NOVELTY = 0.95  # A cheap stage can be sure and wrong about a strange text, so it passes such a row on.
FIRST_EXIT_NOVELTY = 0.85  # The static stage tells strange texts apart less well.
PRICES = np.geomspace(1, 1e-4, 40)  # Of one pass through the whole model, in errors.
SWEEPS = 2
LEAST_DOUBT = 1e-6
PRIOR_WIDTHS = np.array([2.0, 0.5])  # Of the logarithm of the regret's factor, and of its power.


def choose_exits(task: Task, outputs: Mapping[str, Outputs], whole: np.ndarray, costs: Mapping[str, float]) -> Route:
    """`outputs` are each stage's on tuning rows, and `whole` the whole model's probabilities.

    `costs` are what each stage adds to the one before. The last stage takes every row that is left.
    """
    *names, last = outputs
    confidence = np.array([task.confidence(outputs[name]["probabilities"]) for name in names], float)
    limits = [FIRST_EXIT_NOVELTY, *[EXIT_NOVELTY] * (len(names) - 1)]
    familiar = np.array([outputs[name]["novelty"] <= limit for name, limit in zip(names, limits, strict=True)])
    observed = _regrets(task, np.array([each["probabilities"] for each in outputs.values()], float), whole)
    smoothed = np.array([*map(_smoothed, confidence, observed), observed[-1]])
    spent = np.cumsum([costs[name] for name in outputs])

    def of_stopping(values: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Give each row's value at the stage where it stops."""
        return values[stops, np.arange(len(stops))]

    def stops_under(thresholds: np.ndarray) -> np.ndarray:
        leaves = familiar & (confidence >= thresholds[:, None])
        return np.vstack([leaves, np.ones(len(whole), bool)]).argmax(0)

    def best_thresholds(price: float) -> np.ndarray:
        thresholds = np.full(len(names), NEVER.min_confidence)
        for place in [*reversed(range(len(names)))] * SWEEPS:
            thresholds[place] = NEVER.min_confidence
            stops = stops_under(thresholds)
            rows = (stops > place) & familiar[place]
            gains = of_stopping(smoothed, stops) - smoothed[place] + price * (spent[stops] - spent[place])
            thresholds[place] = _best_threshold(confidence[place, rows], gains[rows])
        return thresholds

    for price in PRICES:
        thresholds = best_thresholds(price)
        regret = of_stopping((observed + smoothed) / 2, stops_under(thresholds)).sum()
        if regret + UNSEEN_REGRET <= TOLERATED_LOSS * len(whole):
            break
    return Route((*names, last), tuple(map(Rule, thresholds.tolist(), limits)))


def _regrets(task: Task, stages: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Give `[stages, rows]`, from the stages' probabilities and the whole model's."""
    pooled = (1 - OTHERS_SHARE) * whole + OTHERS_SHARE * stages[:-1].mean(0)
    of_whole = task.regret(pooled, task.decide(whole))
    return np.array([task.regret(pooled, task.decide(each)) - of_whole for each in stages])


def _smoothed(confidence: np.ndarray, regret: np.ndarray) -> np.ndarray:
    """Fit `regret = factor · doubt^power` by Poisson's deviance. With few rows, the regret is the doubt itself."""
    gains = -regret[regret < 0].sum()  # The fit takes no negative values, so they are taken off the others.
    regret = regret.clip(min=0) * max(1 - gains / max(regret.clip(min=0).sum(), LEAST_DOUBT), 0)
    log_doubt = np.log((1 - confidence).clip(min=LEAST_DOUBT))

    def log_regret(shifts: np.ndarray) -> np.ndarray:
        return shifts[0] + (1 + shifts[1]) * log_doubt

    def loss(shifts: np.ndarray) -> float:
        deviance = (np.exp(log_regret(shifts)) - regret * log_regret(shifts)).sum()
        return float(deviance + np.square(shifts / PRIOR_WIDTHS).sum() / 2)

    return np.exp(log_regret(minimize(loss, np.zeros(2), bounds=[(-10, 10), (-0.9, 3)]).x))


def _best_threshold(confidence: np.ndarray, gains: np.ndarray) -> float:
    """It lies halfway between two rows, so that the last bit of neither decides where it leaves."""
    surest_first = np.argsort(-confidence)
    levels = np.r_[confidence[surest_first], 0.0]
    totals = np.where(levels[:-1] > levels[1:], gains[surest_first].cumsum(), -np.inf)
    if not len(totals) or totals.max() <= 0:
        return NEVER.min_confidence
    best = int(totals.argmax())
    return float(levels[best : best + 2].mean()) if best + 1 < len(totals) else float(levels[best]) - LEAST_DOUBT * 100
