"""Whether the rows that have labels or votes could be a random sample of the table.

Each check compares them with the rows that have none. A clear difference shows that the sample is not random. No
difference shows nothing, since the rows may differ in a way that neither their words nor the model reveal.
"""

import re
from collections import defaultdict
from collections.abc import Sequence, Sized
from typing import NamedTuple

import numpy as np

from stillroom.trust.two_samples import greater, same_shares, shifted

FEWEST_COMPARED = 15
SIGNIFICANCE = 3e-4  # There are six tests, so about one random sample in 500 is taken for a chosen one.
SIGNIFICANCE_IF_CLUSTERED = 0.01
PLAIN_SHIFT = 0.2  # The largest gap between two cumulative distributions.
PLAINLY_EASIER = 0.6  # The chance that the model is surer of one of the sample's rows than of one of the others.
PLAIN_CHANGE_OF_SHARES = 0.15  # The share of the rows that would have to change their label, beyond luck.
WORD = re.compile(r"\w+|\S")
COMPARED_CHARACTERS = 2000


class Features(NamedTuple):
    """What the model makes of some rows, and where they stand in the table."""

    confidence: np.ndarray
    novelty: np.ndarray
    decisions: np.ndarray
    positions: np.ndarray


def clustered(sample: Features, others: Features) -> bool:
    """Say whether the sample lies in a part of the table, such as its top. It is then random only if the order is."""
    return _enough(sample.positions, others.positions) and _differ(sample.positions, others.positions)


def easier(sample: Features, others: Features) -> bool:
    """Say whether the model is clearly surer of the sample, which is the difference that does most harm.

    The model must not have trained on `sample`. It may have on `others`, as that only makes it surer of those.
    """
    if not _enough(sample.positions, others.positions):
        return False
    test = greater(sample.confidence, others.confidence)
    return bool(test.pvalue < (SIGNIFICANCE_IF_CLUSTERED if clustered(sample, others) else SIGNIFICANCE))


def outputs_alike(sample: Features, others: Features) -> bool:
    """Compare the confidence, the novelty and the decisions of two sets of rows that the model was not trained on."""
    if not _enough(sample.positions, others.positions):
        return True
    labels = np.union1d(sample.decisions, others.decisions)
    counts = np.array([(each.decisions[:, None] == labels).sum(0) for each in (sample, others)])
    return not (
        _differ(sample.confidence, others.confidence)
        or _differ(sample.novelty, others.novelty)
        or same_shares(counts) < SIGNIFICANCE
    )


def texts_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    """Compare the lengths and the words of two sets of texts, each in a random order.

    This needs no model, so it can use the training rows too, and it notices words that the model has learned to ignore.
    Half of each set shows which words are commoner in the first. The test is whether the other halves bear that out.
    """
    if not _enough(first, second):
        return True
    if _differ(np.array([len(text) for text in first]), np.array([len(text) for text in second])):
        return False

    excess = defaultdict[str, float](float)
    for sign, half in ((1, first[::2]), (-1, second[::2])):
        for words in map(_words, half):
            for word in words:
                excess[word] += sign / (len(half) * len(words) ** 0.5)

    def scores(half: Sequence[str]) -> np.ndarray:
        return np.array([sum(excess[word] / len(words) ** 0.5 for word in words) for words in map(_words, half)])

    return greater(scores(first[1::2]), scores(second[1::2])).pvalue >= SIGNIFICANCE


def _words(text: str) -> list[str]:
    return sorted(set(WORD.findall(text[:COMPARED_CHARACTERS].lower())))


def plain_difference(
    sample: Features, others: Features, texts: Sequence[str], other_texts: Sequence[str]
) -> str | None:
    """Name a difference that is both clear and large. Rows of another week often differ clearly, but only a little."""
    if not _enough(texts, other_texts):
        return None
    surer = greater(sample.confidence, others.confidence)
    if surer.pvalue < SIGNIFICANCE and surer.statistic > PLAINLY_EASIER:
        return "the model is much surer of its rows"

    labels = np.union1d(sample.decisions, others.decisions)
    counts = np.array([(each.decisions[:, None] == labels).sum(0) for each in (sample, others)])
    shares = counts / counts.sum(1, keepdims=True)
    luck = np.sqrt(counts.sum(0) / counts.sum() * (1 / counts.sum(1)).sum() / (2 * np.pi)).sum()
    change = np.abs(shares[0] - shares[1]).sum() / 2 - luck
    if change > PLAIN_CHANGE_OF_SHARES and same_shares(counts) < SIGNIFICANCE:
        return "its labels have very different shares"

    lengths = [np.array([len(text) for text in each]) for each in (texts, other_texts)]
    for cause, first, second in (
        ("its texts have very different lengths", lengths[0], lengths[1]),
        ("the model's confidence in its rows is very different", sample.confidence, others.confidence),
        ("its rows are much more familiar to the model, or much less", sample.novelty, others.novelty),
    ):
        test = shifted(first, second)
        if test.pvalue < SIGNIFICANCE and test.statistic > PLAIN_SHIFT:
            return cause
    return None


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(shifted(first, second).pvalue < SIGNIFICANCE)


def _enough(first: Sized, second: Sized) -> bool:
    return min(len(first), len(second)) >= FEWEST_COMPARED
