"""Whether the rows that have labels or votes could be a random sample of the table.

Each check compares them with the rows that have none. A clear difference shows that the sample is not random. No
difference shows nothing, since the rows may differ in a way that neither their words nor the model reveal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2_contingency, ks_2samp, mannwhitneyu
from sklearn.feature_extraction.text import HashingVectorizer

FEWEST_COMPARED = 15
SIGNIFICANCE = 3e-4  # There are five tests, so at most one random sample in 600 is taken for a chosen one.
WORD_BUCKETS = 2**16
COMPARED_CHARACTERS = 2000


class Features(NamedTuple):
    confidence: np.ndarray
    novelty: np.ndarray
    decisions: np.ndarray


def outputs_alike(first: Features, second: Features) -> bool:
    """Compare what the model makes of two sets of rows that it was not trained on."""
    if min(len(first.confidence), len(second.confidence)) < FEWEST_COMPARED:
        return True
    labels = np.union1d(first.decisions, second.decisions)
    counts = [(each.decisions[:, None] == labels).sum(0) for each in (first, second)]
    tests = [
        ks_2samp(first.confidence, second.confidence),
        ks_2samp(first.novelty, second.novelty),
        chi2_contingency(counts),
    ]
    return all(test.pvalue > SIGNIFICANCE for test in tests)


def texts_alike(first: Sequence[str], second: Sequence[str]) -> bool:
    """Compare the lengths and the words of two sets of texts, each in a random order.

    This needs no model, so it can use the training rows too, and it notices words that the model has learned to ignore.
    Half of each set shows which words are commoner in the first. The test is whether the other halves bear that out.
    """
    if min(len(first), len(second)) < FEWEST_COMPARED:
        return True
    lengths = ks_2samp([len(text) for text in first], [len(text) for text in second])

    vectorizer = HashingVectorizer(token_pattern=r"\w+|\S", n_features=WORD_BUCKETS, binary=True, alternate_sign=False)
    words = [vectorizer.transform(text[:COMPARED_CHARACTERS] for text in texts) for texts in (first, second)]
    excess = np.asarray(words[0][::2].mean(0) - words[1][::2].mean(0))[0]
    vocabulary = mannwhitneyu(words[0][1::2] @ excess, words[1][1::2] @ excess, alternative="greater")
    return not (lengths.pvalue <= SIGNIFICANCE or vocabulary.pvalue <= SIGNIFICANCE)  # All ties give NaN.
