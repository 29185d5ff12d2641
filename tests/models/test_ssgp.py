"""SSGP against the paper's equations, written again in torch."""

import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal, Normal, kl_divergence
from torchdiffeq import odeint

from ssgp_bench.models.variational import elbo
from ssgp_bench.models.variational.elbo_training import create_initial_posterior
from ssgp_bench.models.variational.fourier_features import compute_symplectic_features
from ssgp_bench.operators.symplectic import compute_symplectic_kernel
from ssgp_bench.solvers.adam import MOMENTUM, VALUE
from ssgp_bench.solvers.fields.fourier import FourierField
from ssgp_bench.solvers.integrators import rk4
from ssgp_bench.training.window_training import RolloutSolver
from ssgp_bench.workflows.model_training import train_model

FEATURE_COUNT, WEIGHT_SAMPLE_COUNT = 19, 4


def compute_reference_loss(leaves, spectral_normals, normals, times, targets, symplectic):
    """Minus eq. 13, for one draw."""
    mean, lengthscales, initial_std, signal, noise, friction_sqrt, factor = leaves
    dimension, factor = len(lengthscales), factor.tril()
    state_normals, weight_normals = (
        normals[: targets[0].numel()].view_as(targets[0]),
        normals[targets[0].numel() :].view_as(mean),
    )
    weights, frequencies = (
        mean + weight_normals @ factor.mT / WEIGHT_SAMPLE_COUNT**0.5,
        spectral_normals / lengthscales[:, None],
    )
    eye = torch.eye(dimension // 2, dtype=torch.float64)
    structure = torch.cat([torch.cat([0 * eye, eye], 1), torch.cat([-eye, -friction_sqrt.square().diag()], 1)])

    def evaluate_field(_, x):
        cosines, sines = (x @ frequencies).cos(), (x @ frequencies).sin()
        if symplectic:
            return (cosines * weights[0, 1] - sines * weights[0, 0]) @ (structure @ frequencies).T
        return cosines @ weights[:, 0].T + sines @ weights[:, 1].T

    path = odeint(evaluate_field, targets[0] + initial_std * state_normals, times, rtol=1e-10, atol=1e-10)
    loss = (
        -Normal(path, noise).log_prob(targets).sum()
        + kl_divergence(Normal(targets[0], initial_std), Normal(0, 1)).sum()
    )
    for process, cholesky_factor, signal_std in zip(mean, factor, signal, strict=True):
        prior = MultivariateNormal(
            0 * process.ravel(), signal_std**2 / FEATURE_COUNT * torch.eye(2 * FEATURE_COUNT).double()
        )
        loss = loss + kl_divergence(
            MultivariateNormal(process.ravel(), scale_tril=torch.block_diag(cholesky_factor, cholesky_factor)), prior
        )
    return loss


@pytest.mark.parametrize("symplectic", [True, False], ids=["ssgp", "rff"])
@pytest.mark.parametrize(("dimension", "dtype", "tolerance"), [(2, np.float64, 1e-6), (4, np.float32, 3e-4)])
def test_elbo_and_gradient_match_autograd(symplectic, dimension, dtype, tolerance):
    """Covers both KL terms. After one step from rest, Adam's momentum is a tenth of the gradient."""
    rng = np.random.default_rng(1)
    posterior = create_initial_posterior(dimension, FEATURE_COUNT, symplectic, True, dtype, rng)
    parameters, factor = posterior.parameters, posterior.factor[..., :FEATURE_COUNT]
    for array in parameters[1:]:
        array[:] = rng.uniform(0.5, 1.5, array.shape)
    parameters.mean[..., :FEATURE_COUNT] = rng.normal(0, 0.3, (len(factor), 2, FEATURE_COUNT))
    factor[:, VALUE] = np.tril(rng.normal(0, 0.03, factor[:, VALUE].shape)) + 0.2 * np.eye(FEATURE_COUNT)
    leaves = [parameters.mean[..., :FEATURE_COUNT], *parameters[1:], factor[:, VALUE]]
    leaves = [torch.tensor(array).double().requires_grad_() for array in leaves]
    targets = rng.normal(size=(3, 5, dimension)).astype(dtype)
    normals = rng.normal(size=5 * dimension + len(factor) * 2 * FEATURE_COUNT).astype(dtype)
    constants = [
        torch.tensor(array).double()
        for array in (posterior.spectral_normals[:, :FEATURE_COUNT], normals, [0, 0.25, 0.5], targets)
    ]
    expected_loss = compute_reference_loss(leaves, *constants, symplectic)
    expected_gradients = torch.autograd.grad(expected_loss, leaves, materialize_grads=True)

    field = FourierField.create_zeros(dimension, FEATURE_COUNT, dtype)
    initial_states = np.empty_like(targets[0])
    elbo.draw_sample(posterior, normals, WEIGHT_SAMPLE_COUNT, targets[0], initial_states, field.coefficients)
    rollout_loss = rk4.compute_loss_and_gradient(field, initial_states, np.full((2, 5), 0.25), targets, 0.01)
    loss = elbo.update_posterior(posterior, normals, targets, rollout_loss, field.coefficients, field.gradient, 1e-3, 1)
    assert loss == pytest.approx(expected_loss.item(), rel=tolerance)
    posterior.flat_gradient[:] = 10 * posterior.state[MOMENTUM]
    actual_gradients = [posterior.gradient.mean[..., :FEATURE_COUNT], *posterior.gradient[1:], 10 * factor[:, MOMENTUM]]
    for gradient, expected_gradient in zip(actual_gradients, expected_gradients, strict=True):
        np.testing.assert_allclose(
            gradient, expected_gradient, rtol=0, atol=tolerance * max(1, expected_gradient.abs().max())
        )
    assert not np.triu(posterior.factor[:, VALUE], 1).any()
    assert not parameters.mean[..., FEATURE_COUNT:].any()


def compute_prior_gram(
    x: np.ndarray,
    lengthscales: np.ndarray,
    signal: float,
    friction: np.ndarray,
    spectral_points: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The prior covariance (B, D, B, D) of the field under random features: eq. 10."""
    frequencies = rng.standard_normal((x.shape[1], spectral_points)) / np.asarray(lengthscales)[:, None]
    features = compute_symplectic_features(x, frequencies, friction).reshape(x.size, -1)
    return (signal**2 / spectral_points * features @ features.T).reshape(*x.shape, *x.shape)


def test_feature_gram_matrix_converges_to_the_exact_kernel():
    rng, lengthscales, friction = np.random.default_rng(0), np.array([1.0, 1.5, 0.8, 2.0]), np.array([0.3, 0.05])
    x = rng.normal(size=(6, 4))
    exact = compute_symplectic_kernel(torch.tensor(lengthscales), torch.tensor(1.69).double(), torch.tensor(friction))
    exact = exact(torch.tensor(x), torch.tensor(x)).numpy()

    def compute_relative_error(count):
        grams = [compute_prior_gram(x, lengthscales, 1.3, friction, count, rng) for _ in range(8)]
        return np.mean([np.linalg.norm(gram - exact) for gram in grams]) / np.linalg.norm(exact)

    small_sample_error, large_sample_error = compute_relative_error(200), compute_relative_error(20_000)
    assert large_sample_error < 0.03
    assert small_sample_error / large_sample_error == pytest.approx(10, rel=0.35)  # as 1/√M


@pytest.fixture(scope="module")
def trained_ssgp(make_cell):
    train, validation = make_cell().get_dataset(0)
    return train_model(train, "ssgp", validation=validation, spectral_points=100)


def test_pendulum_error_and_friction_match_the_published_range(trained_ssgp, make_cell):
    metrics = make_cell().score_model(trained_ssgp, 0).metrics
    assert metrics["mse"] < 0.3
    assert 0.055 < metrics["friction_estimate"] < 0.085  # the recipe's upward bias included


def test_field_covariance_matches_sampled_fields(trained_ssgp):
    x, duration = np.array([[0.5, -1.0]]), 1e-3
    derivatives = (trained_ssgp.sample(x, [0, duration], n=4000)[:, 0, 1] - x) / duration
    covariance = trained_ssgp.field_covariance(x)[0]
    np.testing.assert_allclose(np.cov(derivatives.T), covariance, atol=0.08 * covariance.max())
    np.testing.assert_allclose(derivatives.mean(axis=0), trained_ssgp.field(x)[0], atol=0.08 * covariance.max() ** 0.5)


def test_spectral_point_candidates_are_independent(make_cell):
    train, validation = make_cell().get_dataset(0)
    fits = [
        train_model(train, "ssgp", validation=validation, spectral_points=counts, epochs=300)
        for counts in ([20], [50], [50, 20])
    ]
    best = min(fits[:2], key=lambda model: model.validation_mse)
    np.testing.assert_array_equal(fits[2].model.arrays["weights"], best.model.arrays["weights"])


@pytest.mark.parametrize(
    ("model", "budget"), [("ssgp", {"epochs": 4, "spectral_points": 20}), ("dsymoden", {"steps": 3})]
)
def test_dopri5_and_rk4_training_agree(make_cell, model, budget, monkeypatch):
    train, validation = make_cell(trajectories=8).get_dataset(0)
    adaptive = train_model(train, model, validation=validation, solver="dopri5", **budget)
    monkeypatch.setattr(
        RolloutSolver, "from_name", lambda _: RolloutSolver(rk4.compute_loss_and_gradient, np.float64)
    )  # the same random numbers
    fixed = train_model(train, model, validation=validation, **budget)
    np.testing.assert_allclose(adaptive.learning_curve, fixed.learning_curve, rtol=1e-4)
    np.testing.assert_allclose(adaptive.field(train.states), fixed.field(train.states), atol=1e-4)
