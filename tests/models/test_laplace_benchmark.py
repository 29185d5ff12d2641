"""`ssgp_laplace` and the oracle on generated cells, and their linear algebra against exact Gaussians."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import approx_fprime, least_squares
from scipy.stats import multivariate_normal

from ssgp_bench.models.laplace.hypotheses.gaussian_parts import build_components
from ssgp_bench.models.laplace.inference.linear_model import LinearModel
from ssgp_bench.workflows.model_training import train_model

SYSTEMS = {
    "pendulum": "pendulum",
    "duffing": "duffing",
    "not separable": {"hamiltonian": "p**2/(2*(1 + q**2)) + 2*q**2 + sin(2*q)/2", "starts": {"energy": [1, 3]}},
    "asymmetric": {"hamiltonian": "exp(q) - q + 2*(exp(p) - p)", "starts": {"energy": [3.5, 5]}, "noise": 0.05},
    "henon_heiles": "henon_heiles",
}


def test_evidence_and_posterior_are_those_of_a_linear_gaussian_model():
    rng = np.random.default_rng(2)
    design, y, point, mean = rng.normal(size=(12, 5)), rng.normal(size=12), *rng.normal(size=(2, 5))
    residuals, variances = y - design @ point, np.array([0.5, 2, 0, 1, 0.1])
    posterior = LinearModel(np.arange(5), design.T @ design, design.T @ residuals, point, mean).solve(variances)
    marginal = design * variances @ design.T + np.eye(12)
    expected = multivariate_normal.logpdf(y, design @ mean, marginal) - multivariate_normal.logpdf(
        residuals, np.zeros(12)
    )
    assert posterior.log_evidence == pytest.approx(expected)
    gain, factor = variances[:, None] * np.linalg.solve(marginal, design).T, posterior.compute_covariance_factor()
    np.testing.assert_allclose(posterior.mean, mean + gain @ (y - design @ mean))
    np.testing.assert_allclose(factor.T @ factor, np.diag(variances) - gain @ design * variances, atol=1e-10)


def test_fourier_features_sum_to_the_gaussian_kernel_and_have_exact_gradients():
    terms, components = build_components(["potential", "coupling"], True, np.ones(2), 1.0, 0, np.random.default_rng(0))
    for component in components:
        values = component.get_initial_hyperparameters() + 0.1
        variances, gradients = component.compute_variances(values)
        expected = approx_fprime(values, lambda each, component=component: component.compute_variances(each)[0])
        np.testing.assert_allclose(variances[:, None] * gradients, expected, atol=1e-6)
    points, coupling = np.array([[0.2, 0.4], [0.9, -0.7]]), components[1]
    features = np.array([terms[index].basis.evaluate(points) for index in coupling.indices])
    covariance = features.T * coupling.compute_variances(np.log([1, 1.2, 1.6]))[0] @ features
    expected = np.exp(-np.square(np.diff(points, axis=0) / [1.2, 1.6]).sum() / 2)
    assert covariance[0, 1] / covariance[0, 0] == pytest.approx(expected, abs=1e-3)


def test_oracle_is_least_squares_with_the_true_formula(make_cell):
    cell = make_cell(trajectories=8, freq=3)
    data = cell.get_dataset(0)[0]
    model = train_model(data, "oracle", truth=cell.system)

    def compute_residuals(point):
        a, b, r = point[:3]

        def compute_derivative(_, x):
            q, p = x.reshape(-1, 2).T
            return np.stack([2 * b * p, -a * np.sin(q) - 2 * b * r * p], axis=1).ravel()

        paths = solve_ivp(compute_derivative, (0, 10), point[3:], "DOP853", data.times[:31], rtol=1e-9, atol=1e-9).y
        return ((paths.reshape(3, 2, -1).swapaxes(1, 2).reshape(-1, 2) - data.states) / model.noise).ravel()

    a, b, r = least_squares(compute_residuals, np.r_[3, 1, 0.05, data.states[::31].ravel()], diff_step=1e-6).x[:3]
    assert model.friction[0] == pytest.approx(r, abs=2e-4)
    np.testing.assert_allclose(model.field([1.0, 1.0], friction=0), [2 * b, -a * np.sin(1)], rtol=2e-3)


@pytest.mark.parametrize("system", SYSTEMS)
def test_fit_is_accurate_and_calibrated(make_cell, system):
    cell = make_cell(SYSTEMS[system])
    models = [train_model(cell.get_dataset(resampling)[0]) for resampling in range(2)]
    metrics = [cell.score_model(model, 0).metrics for model in models]
    assert np.mean([each["coverage"] for each in metrics]) > 0.7  # the errors of one fit are strongly correlated
    for model, each in zip(models, metrics, strict=True):
        assert model.converged
        assert each["mse"] < 2 * cell.noise**2  # a 15 s forecast is closer to the truth than an observation is
        assert (
            np.abs(model.friction - 0.05).max() < np.ptp(model.friction_interval, axis=0).max() < 0.03
        )  # any friction law
        np.testing.assert_allclose(model.noise, cell.noise, rtol=0.1)


@pytest.mark.parametrize(("system", "expected_terms"), [("pendulum", {"sin(q)"}), ("duffing", {"q", "q**3"})])
def test_equations_have_exactly_the_true_terms(make_cell, system, expected_terms):
    equations = train_model(make_cell(system).get_dataset(0)[0]).get_equations()
    assert {estimate.term for estimate in equations.estimates} == {"p", "dq", *expected_terms}


@pytest.mark.parametrize(("system", "is_separable"), [("not separable", False), ("pendulum", True)])
def test_evidence_detects_whether_the_energy_separates(make_cell, system, is_separable):
    model = train_model(make_cell(SYSTEMS[system]).get_dataset(0)[0], kernel=["potential", "kinetic", "coupling"])
    assert ("coupling" not in model.model.arrays["parts"]) == is_separable


def test_irregular_times_unequal_lengths_and_missing_cells(make_cell):
    cell, rng = make_cell(freq=10), np.random.default_rng(0)
    data = cell.get_dataset(0)[0]
    data = data.keep_rows((rng.random(len(data.times)) < 0.5) & (data.times < 3 + data.trajectory_indices))
    model = train_model(replace(data, states=np.where(rng.random(data.states.shape) < 0.2, np.nan, data.states)))
    assert model.converged
    assert cell.score_model(model, 0).metrics["mse"] < 0.05
    assert model.friction[0] == pytest.approx(0.05, abs=0.005)


def test_noise_free_data_give_a_nearly_exact_model(make_cell):
    cell = make_cell(noise=0.0)
    assert cell.score_model(train_model(cell.get_dataset(0)[0]), 0).metrics["mse"] < 1e-6


def test_short_windows_from_noisy_starts_bias_the_friction(make_cell):
    data = make_cell(protocol="printed").get_dataset(0)[0]
    assert train_model(data).friction[0] == pytest.approx(0.05, abs=0.015)
    assert train_model(data, latent_starts=False, window=1).friction[0] != pytest.approx(0.05, abs=0.04)


def test_unfinished_fit_is_not_converged(make_cell, monkeypatch):
    monkeypatch.setattr("ssgp_bench.models.laplace.inference.mechanism_search.TOLERANCE", -1.0)
    assert not train_model(make_cell(trajectories=8).get_dataset(0)[0], steps=1).converged
