"""Whether a stream's rate of loss has risen above its limit, by a test that may be read after every row.

For each row at which the rise might have begun, and for a few rates that it might have risen to, the likelihood ratio
from that row on is a supermartingale while the limit holds. So is their weighted mean, and by Ville's inequality it
ever reaches `1 / risk` with a probability of at most `risk`. The weights of later beginnings fall very slowly, so a
rise after a million steady rows is noticed almost as soon as an early one.
"""

import math

RISK = 0.1
ODDS_MULTIPLES = (2.0, 4.0, 8.0)


class Watch:
    def __init__(self, limit: float, risk: float = RISK) -> None:
        self.limit = limit
        self.risk = risk
        self.rows = 0
        self.losses = 0.0
        self.alarmed = False
        """Once it is set, it stays so."""
        self._ratios = [0.0] * len(ODDS_MULTIPLES)

    def add(self, lost: float) -> None:
        """Count a row whose loss is `lost`, from 0 to 1."""
        self.rows += 1
        self.losses += lost
        if self.alarmed:
            return

        weight = _weight_beyond(self.rows - 1) - _weight_beyond(self.rows)
        self._ratios = [
            (ratio + weight) * (1 + (multiple - 1) * lost) / (1 + (multiple - 1) * self.limit)
            for ratio, multiple in zip(self._ratios, ODDS_MULTIPLES, strict=True)
        ]
        self.alarmed = sum(self._ratios) / len(self._ratios) + _weight_beyond(self.rows) >= 1 / self.risk


def _weight_beyond(rows: int) -> float:
    return 1 / math.log2(rows + 2)
