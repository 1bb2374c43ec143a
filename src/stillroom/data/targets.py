"""What a student is asked to match."""

from dataclasses import dataclass, replace

import numpy as np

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

    @classmethod
    def of_labels(cls, shares: np.ndarray) -> "Targets":
        rows = len(shares)
        unknown = [np.full(shape, np.nan, np.float32) for shape in (rows, rows, shares.shape, shares.shape)]
        return cls(shares, np.ones(rows), np.ones(rows, bool), *unknown)

    @classmethod
    def of_opinions(cls, opinions: Opinions) -> "Targets":
        rows = len(opinions)
        mean = opinions.mean()
        spread = opinions.epistemic(), opinions.divergence(), mean, opinions.mean_log()
        return cls(mean, np.ones(rows), np.zeros(rows, bool), *(part.astype(np.float32) for part in spread))

    def __getitem__(self, rows: np.ndarray) -> "Targets":
        return Targets(*(part[rows] for part in vars(self).values()))

    def __add__(self, other: "Targets") -> "Targets":
        return Targets(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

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
