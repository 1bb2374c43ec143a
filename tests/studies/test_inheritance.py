import numpy as np
import pytest
from scipy.stats import pearsonr, rankdata

from studies.inheritance.report import measure


def test_the_rank_beyond_entropy_is_the_correlation_of_what_entropy_leaves_unexplained():
    entropy, shared, ours, theirs = np.random.default_rng(0).normal(size=(4, 200))
    own, taught = np.exp(2 * entropy + shared + ours), 2 * entropy + shared + theirs
    result = {"test entropy": entropy, "test epistemic": own, "taught": taught}
    result |= {"probabilities": np.full((200, 2), 0.5), "truth": np.zeros(200, int)}

    given = rankdata(entropy)
    left = [each - np.polyval(np.polyfit(given, each, 1), given) for each in rankdata([own, taught], axis=1)]

    assert measure(result, "rank beyond entropy").mean() == pytest.approx(pearsonr(*left).statistic)
