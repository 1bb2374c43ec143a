"""What a student is asked to match."""

from dataclasses import dataclass, field, replace

import numpy as np

from stillroom.core.links import SOFTMAX, Link
from stillroom.data.opinions import Opinions

LABEL_WEIGHT = 2.0  # A true label counts for two of the teacher's rows.


@dataclass(frozen=True)
class Targets:
    mean: np.ndarray
    """`[rows, classes]`: a row's true labels as shares, or else the teacher's mean."""
    weight: np.ndarray
    labelled: np.ndarray
    epistemic: np.ndarray
    """The teacher's disagreement in nats. It is NaN where that is unknown, and then the fields below mean nothing."""
    divergence: np.ndarray
    members_mean: np.ndarray
    members_mean_log: np.ndarray
    link: Link = field(default=SOFTMAX, kw_only=True)
    """It says whether a row's `mean` is one distribution over the labels, or a probability for each."""

    @classmethod
    def of_labels(cls, shares: np.ndarray, link: Link = SOFTMAX) -> "Targets":
        rows = len(shares)
        unknown = [np.full(shape, np.nan, np.float32) for shape in (rows, rows, shares.shape, shares.shape)]
        return cls(shares, np.ones(rows), np.ones(rows, bool), *unknown, link=link)

    @classmethod
    def of_opinions(cls, opinions: Opinions) -> "Targets":
        rows = len(opinions)
        mean = opinions.mean()
        spread = opinions.epistemic(), opinions.divergence(), mean, opinions.mean_log()
        return cls(mean, np.ones(rows), np.zeros(rows, bool), *(part.astype(np.float32) for part in spread))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if name != "link"}

    def __getitem__(self, rows: np.ndarray) -> "Targets":
        return self._with({name: values[rows] for name, values in self.arrays().items()})

    def __add__(self, other: "Targets") -> "Targets":
        theirs = other.arrays()
        return self._with({name: np.concatenate([values, theirs[name]]) for name, values in self.arrays().items()})

    def _with(self, arrays: dict[str, np.ndarray]) -> "Targets":
        return Targets(**arrays, link=self.link)

    def weighted(self) -> "Targets":
        """Give these targets with more weight on the labelled rows, and a mean weight of 1."""
        weight = np.where(self.labelled, LABEL_WEIGHT, 1.0)
        return replace(self, weight=weight / weight.mean())

    @property
    def disputed(self) -> np.ndarray:
        """The rows on which the teacher's disagreement is known."""
        return np.isfinite(self.epistemic)


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    targets: Targets
