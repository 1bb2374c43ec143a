"""Intervals that count both seeds and items, and the tests built on them. tests/studies simulates their levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtr, stdtrit  # In a loop, scipy.stats spends most of its time checking arguments.
from scipy.stats import norm

LEVEL, POWER = 0.05, 0.8
JACKKNIFE_GROUPS = 40


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    freedom: float

    @property
    def half_width(self) -> float:
        """Of the 95% interval."""
        return float(-stdtrit(self.freedom, LEVEL / 2) * self.error)

    @property
    def p(self) -> float:
        """Two-sided, against zero."""
        return min(1.0, 2 * self._beyond(abs(self.mean)))

    @property
    def detectable(self) -> float:
        """The true difference that one such test would find in about four runs of five."""
        return self.half_width + float(stdtrit(self.freedom, POWER) * self.error)

    def p_equivalent(self, margin: float) -> float:
        """Two one-sided tests, against a difference of `margin` or more in either direction."""
        return self._beyond(margin - abs(self.mean))

    def _beyond(self, distance: float) -> float:
        return float(stdtr(self.freedom, -distance / self.error)) if self.error else float(distance <= 0)


def crossed(values: np.ndarray) -> Estimate:
    """The mean of `[seeds, items]`, where both are random draws.

    In the model `mean + seed + item + noise`, the mean's variance is `(MS_seed + MS_item − MS_noise) / (seeds items)`.
    The degrees of freedom are Satterthwaite's. With one seed or one item, this is the plain t interval.
    """
    values = np.asarray(values, float)
    mean, (seeds, items) = float(values.mean()), values.shape
    if min(seeds, items) == 1:
        return Estimate(mean, float(values.std(ddof=1) / np.sqrt(values.size)), values.size - 1)

    by_seed, by_item = values.mean(1), values.mean(0)
    noise = ((values - by_seed[:, None] - by_item + mean) ** 2).sum() / ((seeds - 1) * (items - 1))
    of_seeds = max(by_seed.var(ddof=1) / seeds, noise / values.size)
    of_items = max(by_item.var(ddof=1) / items - noise / values.size, 0)
    if not of_seeds + of_items:
        return Estimate(mean, 0.0, seeds - 1)

    # So few seeds may agree by luck, and would then claim the items' many degrees of freedom. So the seeds' share is
    # taken at the upper end of what they leave plausible.
    plausible = of_seeds * (stdtrit(seeds - 1, LEVEL / 2) / ndtri(LEVEL / 2)) ** 2
    freedom = (plausible + of_items) ** 2 / (plausible**2 / (seeds - 1) + of_items**2 / (items - 1))
    return Estimate(mean, float(np.sqrt(of_seeds + of_items)), float(freedom))


def pseudo_values(statistic: Callable[..., float], *columns: np.ndarray) -> np.ndarray:
    """Stand-in items for a figure that is no mean, such as ECE: their mean is the figure, and their spread its error.

    They are the jackknife's, over interleaved groups of rows, so those of two arms on the same rows pair up.
    """
    groups = min(JACKKNIFE_GROUPS, *map(len, columns))
    without = np.array(
        [statistic(*(one[np.arange(len(one)) % groups != group] for one in columns)) for group in range(groups)]
    )
    return statistic(*columns) + (groups - 1) * (without.mean() - without)


def ratio_interval(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """Fieller's, for the ratio of two paired means `[seeds, items]`. It is unbounded if the lower may be 0."""
    if crossed(below).p >= LEVEL:
        return -np.inf, np.inf
    ratio = above.mean() / below.mean()
    reach = 1e4 * (1 + abs(ratio))

    def spare(value: float) -> float:
        return crossed(above - value * below).p - LEVEL

    return brentq(spare, ratio - reach, ratio), brentq(spare, ratio, ratio + reach)


def holm(p_values: Sequence[float]) -> np.ndarray:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return stepped.clip(max=1)[order.argsort()]


def tango_score(gains: np.ndarray | int, losses: np.ndarray | int, pairs: int, difference: float) -> np.ndarray:
    """Tango's (1998) statistic for paired shares. `gains` and `losses` count the pairs that differ, each way."""
    linear = -gains - losses + (2 * pairs - gains + losses) * difference
    constant = -losses * difference * (1 - difference)
    losing = (np.sqrt(np.maximum(linear**2 - 8 * pairs * constant, 0)) - linear) / (4 * pairs)
    variance = pairs * (2 * losing + difference * (1 - difference))
    return (gains - losses - pairs * difference) / np.sqrt(np.maximum(variance, 1e-300))


def tango_interval(gains: int, losses: int, pairs: int, level: float = LEVEL) -> tuple[float, float]:
    seen, bound = (gains - losses) / pairs, norm.isf(level / 2)

    def end(limit: float) -> float:
        if seen == limit:
            return limit
        return brentq(lambda at: abs(tango_score(gains, losses, pairs, at)) - bound, seen, limit * (1 - 1e-12))

    return end(-1.0), end(1.0)


def tango_p_equivalent(gains: np.ndarray | int, losses: np.ndarray | int, pairs: int, margin: float) -> np.ndarray:
    return norm.sf(np.minimum(tango_score(gains, losses, pairs, -margin), -tango_score(gains, losses, pairs, margin)))


def pairs_needed(discordant: float, margin: float, step: int) -> int:
    """The first multiple of `step` at which two equal arms are shown equivalent four times in five, by simulation."""
    random, pairs = np.random.default_rng(0), step
    while True:
        gains, losses, _ = random.multinomial(pairs, [discordant / 2, discordant / 2, 1 - discordant], 20_000).T
        if (tango_p_equivalent(gains, losses, pairs, margin) < LEVEL).mean() >= POWER:
            return pairs
        pairs += step
