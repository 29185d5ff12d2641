import numpy as np
import pytest

from ssgp_bench import Trajectories


@pytest.fixture
def data():
    """Six trajectories of 2 to 7 rows, in which every value equals the trajectory's index."""
    blocks = [np.full((2 + index, 1), float(index)) for index in range(6)]
    parts = [(np.arange(len(block)), block.repeat(2, axis=1)) for block in blocks]
    return Trajectories.join(parts, inputs=blocks, accelerations=blocks, constants={"length": np.arange(6.0)})


@pytest.mark.parametrize("index", [np.arange(6) >= 2, [4, 1, 1], [-1], 3, slice(1, None, 2), range(2), []], ids=str)
def test_select_indexes_as_numpy_does(data, index):
    expected, selected = np.atleast_1d(np.arange(6)[index]), data.select(index)
    assert selected.labels == tuple(map(str, expected))
    assert selected.constants["length"].tolist() == expected.tolist()
    for values in selected.states, selected.inputs, selected.accelerations:
        assert values[:, 0].tolist() == expected.repeat(2 + expected).tolist()


@pytest.mark.parametrize("index", [[6], [-7], [True, False], [0.5]], ids=str)
def test_select_raises_on_an_invalid_index(data, index):
    with pytest.raises(IndexError):
        data.select(index)


def test_segments_inherit_constants(data):
    segments = data.split_segments(2).drop_single_rows()
    np.testing.assert_array_equal(segments.constants["length"][segments.trajectory_indices], segments.inputs[:, 0])


@pytest.mark.parametrize("missing_rows", [[], [10], range(20, 50), range(3, 100, 7)], ids=len)
def test_finite_differences_skip_gaps(missing_rows):
    indices = np.delete(np.arange(100), missing_rows)
    times = indices / 20
    midpoints, derivatives = Trajectories.join([(times, np.c_[np.sin(times), np.cos(times)])]).finite_differences()
    assert len(midpoints) == (np.diff(indices) == 1).sum()
    np.testing.assert_allclose(derivatives, midpoints[:, ::-1] * [1, -1], atol=3e-4)
