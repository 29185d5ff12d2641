"""The integrators against exact solutions and SciPy."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from ssgp_bench.configuration.registry import ModelSpec
from ssgp_bench.errors import Diverged
from ssgp_bench.solvers.fields.fourier import FourierField
from ssgp_bench.solvers.integrators import dopri5, rk4, torch_dopri5
from ssgp_bench.solvers.integrators.controlled_rk4 import integrate_controlled


def test_rk4_is_of_fourth_order():
    # q' = cos q has the solution 2 atan(tanh(t / 2)).
    field = FourierField.from_coefficients(np.array([[[1.0], [0.0]], [[1.0], [0.0]], [[0.0], [0.0]]]))
    final_positions = [
        rk4.integrate_rollout(field, np.zeros((1, 2)), np.array([[2.0]]), step)[-1, 0, 0] for step in (0.1, 0.05)
    ]
    coarse, fine = np.abs(np.array(final_positions) - 2 * np.arctan(np.tanh(1)))
    assert np.log2(coarse / fine) == pytest.approx(4, abs=0.15)


@pytest.mark.parametrize("protocol", ["released", "printed"])
@pytest.mark.parametrize("system", ["pendulum", "duffing"])
def test_default_step_error_is_far_below_the_noise(make_cell, system, protocol):
    """On the true field, written in Fourier features, from the most energetic states: those without friction."""
    grid_cell, rng = make_cell(system, protocol, friction=0), np.random.default_rng(0)
    states = grid_cell.get_test_set().states[:, ::20].reshape(-1, 2)
    frequencies = rng.normal(0, 0.8, (2, 96))
    design = np.hstack([np.cos(states @ frequencies), np.sin(states @ frequencies)])
    amplitudes = np.linalg.lstsq(design, grid_cell.system.field(states, 0.0), rcond=1e-9)[0]
    field = FourierField.from_coefficients(np.stack([frequencies, amplitudes[:96].T, amplitudes[96:].T]))
    initial_states = grid_cell.get_test_set().states[:, 0].copy()
    for model in "ssgp", "rff", "node", "symoden", "dsymoden":
        settings = ModelSpec.from_name(model).settings
        assert settings["window"] == 1
        for freq in 3, 5, 10:
            actual = rk4.integrate_rollout(
                field, initial_states, np.full((freq, len(initial_states)), 1 / freq), settings["max_step"]
            )
            exact = dopri5.integrate_adaptive(
                lambda x: grid_cell.system.field(x, 0.0), initial_states, np.linspace(0, 1, freq + 1)
            )
            assert np.abs(actual.swapaxes(0, 1) - exact).max() < 0.02 * grid_cell.noise


@pytest.mark.parametrize("friction", [0.05, 60, 2000])
def test_controlled_rk4_matches_scipy_on_a_damped_pendulum(friction):
    """q' = 2 sin(p / 2) and p' = −9 sin q − friction · q'. One interval is longer than a block of steps."""
    coefficients = np.array([[[1, 0], [0, 0.5]], [[0, 0], [0, 0]], [[0, 2], [-9, -2 * friction]]], float)
    field, x0 = FourierField.from_coefficients(coefficients), np.array([[0.6, 0.0], [-0.1, 0.01]])
    times = np.array([0, 0.01, 0.5, 3, 40])
    for initial_state, path in zip(x0, integrate_controlled(field, x0, times, 0.125), strict=True):
        expected = solve_ivp(
            lambda _, x: coefficients[2] @ np.sin(x * [1, 0.5]),
            (0, 40),
            initial_state,
            "LSODA",
            times,
            rtol=1e-9,
            atol=1e-11,
        )
        np.testing.assert_allclose(path, expected.y.T, atol=3e-3)


def test_controlled_rk4_returns_nan_for_a_divergent_member_only():
    field = FourierField.from_coefficients(np.array([[[1.0], [0]], [[0], [0]], [[-1e9], [0]]]))
    paths = integrate_controlled(field, np.array([[0.0, 1], [1, 1]]), np.array([0, 0.2]), 0.125)
    np.testing.assert_array_equal(paths[:, 1], [[0, 1], [np.nan, np.nan]])


def test_prediction_matches_a_finer_solver():
    times, x0 = np.array([0, 0.013, 2, 2.001, 9]), np.array([[2.0, 0.0], [0.1, 1.0]])
    actual = dopri5.integrate_adaptive(lambda x: np.stack([x[:, 1], -np.sin(x[:, 0])], axis=1), x0, times)
    for initial_state, path in zip(x0, actual, strict=True):
        reference = solve_ivp(
            lambda _, x: [x[1], -np.sin(x[0])], (0, 9), initial_state, "DOP853", times, rtol=1e-12, atol=1e-12
        )
        np.testing.assert_allclose(path, reference.y.T, rtol=0, atol=1e-6)


@pytest.mark.parametrize("solve", [dopri5.integrate_adaptive, torch_dopri5.simulate])
@pytest.mark.parametrize(
    "field", [lambda x: x**2, lambda x: x * np.nan, lambda x: 1e5 * x[:, ::-1] * [1, -1]], ids=["pole", "nan", "stiff"]
)
def test_unbounded_rollout_raises_diverged(solve, field, monkeypatch):
    monkeypatch.setattr(torch_dopri5, "MAX_EVALUATIONS", 3000)
    with pytest.raises(Diverged):
        solve(field, np.ones((1, 2)), np.array([0.0, 5.0]))
