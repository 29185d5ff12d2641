import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ssgp_bench import Trajectories
from ssgp_bench.datasets.splits import split_validation


@given(st.lists(st.lists(st.floats(0.01, 3), min_size=8, max_size=60), min_size=1, max_size=12), st.floats(0.5, 20))
def test_segments_and_splits_are_disjoint(gaps, duration):
    data = Trajectories.join(
        (np.cumsum(row), np.stack([np.cumsum(row), np.full(len(row), i)], 1)) for i, row in enumerate(gaps)
    )
    segments = data.split_segments(duration)
    assert np.array_equal(segments.states, data.states)
    assert all(np.ptp(times) <= duration * (1 + 1e-6) and np.ptp(states[:, 1]) == 0 for times, states in segments)
    train, validation = ({*map(tuple, part.states)} for part in split_validation(data, np.random.default_rng(0)))
    assert train
    assert validation
    assert train.isdisjoint(validation)
