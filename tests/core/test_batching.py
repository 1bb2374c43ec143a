import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stillroom.core.batching import length_batches, padded


@given(st.lists(st.integers(1, 80), max_size=60), st.integers(1, 200), st.sampled_from([0.0, 0.1, 0.25]))
def test_batches_hold_every_row_once_within_the_limits(lengths, tokens, padding):
    batches = length_batches(lengths, tokens, padding)

    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    for batch in batches:
        sizes = np.array(lengths)[batch]
        assert len(batch) == 1 or len(batch) * sizes.max() <= tokens
        assert sizes.max() <= sizes.min() * (1 + padding)


def test_padding_goes_on_the_side_asked_for():
    assert [part.tolist() for part in padded([[5], [6, 7]], 9)] == [[[5, 9], [6, 7]], [[1, 0], [1, 1]]]
    assert [part.tolist() for part in padded([[5], [6, 7]], 9, left=True)] == [[[9, 5], [6, 7]], [[0, 1], [1, 1]]]
