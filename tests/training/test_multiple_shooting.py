"""The state-space engine against statsmodels' Kalman filter, SciPy's integrator and finite differences."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.observation import make_direct_sensors
from ssgp_bench.training.shooting.multiple_shooting import Iterate, ShootingProblem
from ssgp_bench.training.shooting.noise_model import NoiseModel
from ssgp_bench.training.shooting.time_grid import TimeGrid
from ssgp_bench.training.shooting.variance_updates import optimise_variances


class DuffingField:
    """q'' = −θ₀ q − θ₁ v − θ₂ q³ + Σ u."""

    parameter_count = 3

    def evaluate(self, points):
        result = self.compute_parameter_jacobians(points, np.arange(3)) @ points.parameters[0]
        return result + np.column_stack([points.states[:, 1], points.inputs.sum(axis=1)])

    def compute_state_jacobians(self, points):
        stiffness, damping, cubic = points.parameters[0]
        jacobians = np.tile([[0, 1], [-stiffness, -damping]], (len(points.states), 1, 1))
        jacobians[:, 1, 0] -= 3 * cubic * points.states[:, 0] ** 2
        return jacobians

    def compute_parameter_jacobians(self, points, columns):
        q, v = points.states.T
        return np.stack([np.zeros((len(q), 3)), -np.column_stack([q, v, q**3])], axis=1)[..., columns]


def create_iterate(data, parameters, white, process, max_step=0.02, **options):
    grid = TimeGrid.from_trajectories(data, max_step)
    sensors = make_direct_sensors(data.states[:, :1])
    problem = ShootingProblem(DuffingField(), sensors, grid, data.states[:, :1], np.ones(2), **options)
    path = grid.interpolate_states(data.interpolate_missing())
    return Iterate.create(problem, np.array(parameters), path, NoiseModel(np.array([white]), np.array([0, process])))


def join_positions(times, positions, **options):
    states = np.column_stack([positions, np.full(len(times), np.nan)])
    return Trajectories(times, states, np.array([0, len(times)]), ("0",), **options)


@pytest.fixture(scope="module")
def randomly_forced():
    """q'' = −9 q − 0.5 v + unit white noise, with its exact transition and covariance by Van Loan's method."""
    drift, rng = np.array([[0, 1], [-9, -0.5]]), np.random.default_rng(0)
    blocks = expm(0.1 * np.block([[-drift, np.diag([0, 1])], [np.zeros((2, 2)), drift.T]]))
    transition = blocks[2:, 2:].T
    covariance, states = transition @ blocks[:2, 2:], np.zeros((3000, 2))
    for row, kick in enumerate(rng.multivariate_normal([0, 0], covariance, len(states) - 1)):
        states[row + 1] = transition @ states[row] + kick
    positions = states[:, 0] + rng.normal(0, 0.02, len(states))
    positions[5::17] = np.nan
    return join_positions(0.1 * np.arange(len(states)), positions), transition, covariance


def test_likelihood_and_states_match_statsmodels(randomly_forced):
    data, transition, covariance = randomly_forced
    iterate = create_iterate(data, [9.0, 0.5, 0.0], 0.02**2, 1.0)
    reference = KalmanSmoother(1, 2, design=[[1, 0]], obs_cov=[[0.02**2]], selection=np.eye(2))
    reference["transition"], reference["state_cov"] = transition, covariance
    reference.bind(data.states[:, :1].copy())
    reference.initialize_known(iterate.path[0], np.eye(2))
    expected = reference.smooth()
    assert iterate.log_likelihood == pytest.approx(expected.llf, abs=0.1)
    smoothed = iterate.correct_path().path[iterate.problem.grid.data_rows]
    np.testing.assert_allclose(smoothed, expected.smoothed_state.T, atol=1e-3)


def test_filtering_estimates_damping_and_variances_under_random_forcing(randomly_forced):
    iterate = create_iterate(randomly_forced[0], [7.0, 0.1, 0.0], 0.01, 0.1, 0.05, is_filtering=True)
    for _ in range(8):
        iterate = optimise_variances(iterate.correct_path(), 5)
        design = iterate.linearise(np.arange(2))
        iterate = iterate.apply_step(design, np.linalg.lstsq(design.matrix, iterate.innovations)[0])
    stds = np.sqrt(np.linalg.inv(design.matrix.T @ design.matrix).diagonal())
    assert (abs(iterate.parameters[:2] - [9, 0.5]) < 3 * stds).all()
    assert stds[1] == pytest.approx(np.sqrt(2 * 0.5 / 300), rel=0.25)  # the Cramér–Rao bound
    assert iterate.noise.process[1] == pytest.approx(1, rel=0.15)
    assert iterate.noise.white[0] == pytest.approx(0.02**2, rel=0.15)


def test_annealing_recovers_a_driven_nonlinear_oscillator():
    def compute_derivative(t, x):
        return [x[1], -4 * x[0] - 0.2 * x[1] - x[0] ** 3 + np.sin(1.3 * t)]

    times = np.sort(np.random.default_rng(0).uniform(0, 30, 400))
    positions = solve_ivp(compute_derivative, times[[0, -1]], [2, 0], t_eval=times, rtol=1e-10, atol=1e-10).y[0]
    iterate = create_iterate(join_positions(times, positions, inputs=np.sin(1.3 * times)[:, None]), [0.0] * 3, 1e-6, 1)
    for process in [1, 1, 1e-2, 1e-4, 1e-6, 0, 0]:
        iterate = iterate.with_noise(process=np.array([0.0, process]))
        design = iterate.linearise(np.arange(3))
        iterate = iterate.apply_step(design, np.linalg.lstsq(design.matrix, iterate.innovations)[0])
    np.testing.assert_allclose(iterate.parameters, [4, 0.2, 1], rtol=1e-4)
