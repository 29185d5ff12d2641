"""The batches of window training."""

import numpy as np

from ssgp_bench import Trajectories
from ssgp_bench.training.window_training import WindowSampler


def test_window_sampler_covers_every_start_time():
    times = np.linspace(0, 10, 31)
    data = Trajectories.join([(times, np.stack([times, times + 100 * i], axis=1)) for i in range(3)])
    batches = WindowSampler(data, 1.0).draw_batches(np.random.default_rng(0), np.float64)
    intervals, states = map(np.array, zip(*(next(batches) for _ in range(300)), strict=True))
    np.testing.assert_allclose(intervals, np.full((300, 3, 3), 1 / 3))
    np.testing.assert_allclose(np.unique(states[:, 0, :, 0]), times[:-3])
    np.testing.assert_allclose(states[..., 1] - states[..., 0], np.broadcast_to([0, 100, 200], (300, 4, 3)))
    assert next(WindowSampler(data, np.inf).draw_batches(np.random.default_rng(0), np.float64))[1].shape == (31, 3, 2)
