"""Whether a table as a whole is unlike the rows that the model was certified on."""

from dataclasses import dataclass

import numpy as np

from stillroom.core.distributions import beta_binomial_cdf
from stillroom.core.progress import warn

UNUSUAL = 0.9  # One familiar row in ten has a novelty above this.
WORTH_SAYING = 0.2
FEWEST_ROWS = 20
MOST_ROWS = 1_000_000  # Beyond this, only the doubt about the expected tenth matters.
SIGNIFICANCE = 1e-3


@dataclass
class DriftWatch:
    reference_rows: int
    """How many rows set the percentiles. With few, the expected tenth is itself uncertain."""
    rows: int = 0
    unusual: int = 0

    def add(self, novelty: np.ndarray) -> None:
        self.rows += int(np.isfinite(novelty).sum())
        self.unusual += int((novelty > UNUSUAL).sum())

    def drifted(self) -> bool:
        if self.rows < FEWEST_ROWS or self.unusual < WORTH_SAYING * self.rows:
            return False
        above = (1 - UNUSUAL) * self.reference_rows + 1
        below = UNUSUAL * self.reference_rows
        rows = min(self.rows, MOST_ROWS)
        return bool(1 - beta_binomial_cdf(self.unusual * rows // self.rows - 1, rows, above, below) < SIGNIFICANCE)

    def warn(self) -> None:
        if self.drifted():
            warn(
                f"These rows have drifted from the ones that the model knows: {self.unusual / self.rows:.0%} have a"
                f" novelty above {UNUSUAL}, where {1 - UNUSUAL:.0%} is usual. The certificate may not hold for them."
                " Label a sample and run `stillroom evaluate`, or distil again with rows like these."
            )
