"""What a policy made of some held-out rows."""

from dataclasses import dataclass

import numpy as np

from stillroom.trust.rule import Rule


@dataclass(frozen=True)
class Evidence:
    confidence: np.ndarray
    novelty: np.ndarray
    loss: np.ndarray
    """Each row's loss, from 0 to 1. It is NaN for a tuning row that has no right answer to compare with."""

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, rows: np.ndarray) -> "Evidence":
        return Evidence(self.confidence[rows], self.novelty[rows], self.loss[rows])

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def tally(self, rule: Rule) -> tuple[int, int]:
        """Give the number of rows with a known loss that the rule answers, and the number of errors among them.

        The binomial test needs whole errors, so any loss above 0 counts as one.
        """
        losses = self.loss[rule.answers(self.confidence, self.novelty)]
        return int(np.isfinite(losses).sum()), int((losses > 0).sum())
