"""The task in which a row has any number of labels. Its loss is one minus the Jaccard index."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from stillroom.core.label_sets import MultiLabelSet
from stillroom.core.labels import LabelSet
from stillroom.core.links import SIGMOID, Link
from stillroom.data.task import OneLabel, Task, TaskKind

if TYPE_CHECKING:
    from stillroom.core.metrics import Scored

EVEN = 0.5
LOWEST_THRESHOLD = 0.1
QUADRATURE_NODES = 16  # They are exact up to 32 labels, and beyond that unless a row has dozens of likely ones.
PRIOR_ROWS = 20  # A label's own rows move its threshold halfway from the common one when there are this many.


@dataclass(frozen=True)
class Decision:
    """A row gets each label whose probability reaches that label's threshold."""

    thresholds: tuple[float, ...]
    at_least_one: bool = False
    """Whether a row that reaches none gets its likeliest label, because no known row went without."""


@dataclass(frozen=True)
class SeveralLabels(Task):
    kind: ClassVar[TaskKind] = "multi-label"
    link: ClassVar[Link] = SIGMOID
    labels: MultiLabelSet
    decision: Decision

    def fitted(self, probabilities: np.ndarray, shares: np.ndarray) -> "SeveralLabels":
        """Each threshold aims at its label's F1, so that a rare label is given at all.

        For calibrated probabilities the best threshold is half of the best F1 (arXiv 1402.1892). That F1 is far
        steadier than the threshold that happens to win on a few rows.
        """
        true = shares >= EVEN
        common = _best_f1(probabilities.ravel(), true.ravel())
        own = np.array([_best_f1(*pair) for pair in zip(probabilities.T, true.T, strict=True)])
        weight = true.sum(0) / (true.sum(0) + PRIOR_ROWS)
        thresholds = ((weight * own + (1 - weight) * common) / 2).clip(min=LOWEST_THRESHOLD)
        return replace(self, decision=Decision(tuple(thresholds.round(4).tolist()), bool(true.any(1).all())))

    def given(self, probabilities: np.ndarray) -> np.ndarray:
        """Mark the labels that each row gets."""
        given = probabilities.astype(float) >= np.array(self.decision.thresholds)
        if self.decision.at_least_one:
            bare = np.flatnonzero(~given.any(1))
            given[bare, probabilities[bare].argmax(1)] = True
        return given

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return self.labels.codes(self.given(probabilities))

    def meant(self, shares: np.ndarray) -> np.ndarray:
        return self.labels.codes(shares >= EVEN)

    def leading(self, shares: np.ndarray) -> np.ndarray:
        return np.where(shares.max(1) >= EVEN, shares.argmax(1), len(self.labels))

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return expected_jaccard(probabilities, self.given(probabilities)).astype(probabilities.dtype)

    def loss(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        given = self.given(probabilities)
        true = self.labels.indicators(truth)
        return np.where(truth < 0, 1.0, (given ^ true).sum(1) / (given | true).sum(1).clip(min=1))

    def regret(self, probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        own = expected_jaccard(probabilities, self.given(probabilities))
        return own - expected_jaccard(probabilities, self.labels.indicators(decisions))

    def likelihood(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.where(self.labels.indicators(truth), probabilities, 1).min(1)

    def candidates(self, probabilities: np.ndarray, threshold: float) -> np.ndarray:
        return self.given(probabilities) | (probabilities >= threshold)

    def scored(self, probabilities: np.ndarray, truth: np.ndarray) -> "Scored":
        """The NLL and the Brier score are means over the labels."""
        from stillroom.core.metrics import SMALLEST_PROBABILITY, ScoredSets  # It imports SciPy.

        true = self.labels.indicators(truth)
        of_truth = np.where(true, probabilities, 1 - probabilities.astype(float))
        return ScoredSets(
            truth=true,
            prediction=self.given(probabilities),
            confidence=self.confidence(probabilities).astype(float),
            nll=-np.log(of_truth.clip(min=SMALLEST_PROBABILITY)).mean(1),
            brier=((1 - of_truth) ** 2).mean(1),
        )


def task_of(labels: LabelSet, decision: Decision | None = None) -> Task:
    """Until a `decision` is fitted, a row gets the labels that are likelier than not."""
    if isinstance(labels, MultiLabelSet):
        return SeveralLabels(labels, decision or Decision((EVEN,) * len(labels)))
    return OneLabel(labels)


def expected_jaccard(probabilities: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Give the Jaccard index that the labels `given` are expected to have, if the true labels are independent.

    With `d` labels given, and `N` true labels among the others, it is the expected hits times `E[1 / (d + N)]`.
    That is the integral from 0 to 1 of `t^(d−1) Π (1 − p + p t)` over those others.
    """
    others = np.where(given, 0, probabilities.astype(float))
    count = given.sum(1)
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODES)
    inverse_union = np.zeros(len(given))
    for node, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        inverse_union += weight * node ** (count - 1.0) * (1 - others * (1 - node)).prod(1)
    hits = np.where(given, probabilities, 0).sum(1, dtype=float)
    return np.where(count > 0, hits * inverse_union, (1 - others).prod(1)).clip(max=1)


def _best_f1(probabilities: np.ndarray, true: np.ndarray) -> float:
    hits = true[np.argsort(-probabilities, kind="stable")].cumsum()
    return float((2 * hits / (true.sum() + np.arange(1, len(true) + 1))).max(initial=0))
