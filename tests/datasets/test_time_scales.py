import numpy as np
import pandas as pd
import pytest

from ssgp_bench import read_trajectories
from ssgp_bench.datasets.time_scales import estimate_fastest_rate, estimate_period, estimate_rate


def make_oscillation(duration=60, step=0.05, noise=0.0, decay=0.0):
    """Return q = exp(−decay t) cos πt, with its derivatives at zero decay."""
    times = np.arange(0, duration, step)
    values = np.exp((1j * np.pi - decay) * times)[:, None] * (1j * np.pi) ** np.arange(3)
    values = values.real + np.random.default_rng(0).normal(0, noise, values.shape)
    return pd.DataFrame(values, columns=["q", "v", "acceleration"]).assign(t=times)


@pytest.mark.parametrize("step", [0.2, 0.01])
def test_rate_is_robust_to_noise(step):
    data = read_trajectories(make_oscillation(step=step, noise=0.3)[["t", "q", "v"]])
    assert data.estimate_rate() == pytest.approx(np.pi, rel=0.06)


@pytest.mark.parametrize("options", [{}, {"step": 0.002, "noise": 0.1}, {"decay": 0.2, "noise": 0.02}])
def test_period_is_robust_to_noise_and_a_long_rest(options):
    data = read_trajectories(make_oscillation(200, **options)[["t", "q"]])
    assert estimate_period(data) == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("column", ["q", "v", "acceleration"])
def test_one_observed_derivative_gives_the_time_scales_and_a_state_guess(column):
    frame = make_oscillation(noise=0.002)
    data = read_trajectories(frame[["t", column]])
    rates = estimate_rate(data), estimate_fastest_rate(data), 2 * np.pi / estimate_period(data)
    assert rates == pytest.approx([np.pi] * 3, rel=0.05)
    np.testing.assert_allclose(data.interpolate_missing()[1:-1], frame[["q", "v"]][1:-1], atol=0.12)


def test_fastest_rate_finds_an_oscillation_on_a_trend():
    frame = make_oscillation()
    data = read_trajectories(frame.assign(q=frame.q + 5 * frame.t)[["t", "q"]])
    assert estimate_rate(data) < 0.2
    assert estimate_fastest_rate(data) == pytest.approx(np.pi, rel=0.2)
