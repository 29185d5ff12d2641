"""The compiled rollouts and their gradients, against autograd through torchdiffeq."""

import numpy as np
import pytest
import torch
from torchdiffeq import odeint

from ssgp_bench.models.neural.network_parameters import NetworkParameters
from ssgp_bench.solvers.fields.fourier import FourierField
from ssgp_bench.solvers.fields.sums import SumField
from ssgp_bench.solvers.integrators import rk4, torch_dopri5


def make_rollout_problem(dimension, seed=0):
    """Three rows with times of their own, the last one shorter."""
    rng = np.random.default_rng(seed)
    intervals, targets = rng.uniform(0.1, 0.3, (3, 3)), rng.normal(size=(4, 3, dimension))
    intervals[-1, -1], targets[-1, -1] = 0, np.nan
    return rng, rng.normal(size=(3, dimension)), intervals, targets


def compute_reference_gradients(field, x0, intervals, targets, leaves):
    x0, loss = torch.tensor(x0, requires_grad=True), 0
    for row, initial_state in enumerate(x0):
        times = np.unique(np.r_[0, intervals[:, row].cumsum()])
        path = odeint(lambda _, x: field(x), initial_state, torch.tensor(times), rtol=1e-10, atol=1e-10)
        loss = loss + (path - torch.tensor(targets[: len(times), row])).square().sum() / 2
    return loss.item(), [array.numpy() for array in torch.autograd.grad(loss, [x0, *leaves], materialize_grads=True)]


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


@pytest.mark.parametrize(
    ("dimension", "dtype", "compute_loss", "tolerance"),
    [
        (2, np.float64, rk4.compute_loss_and_gradient, 1e-7),
        (2, np.float32, rk4.compute_loss_and_gradient, 1e-4),
        (4, np.float32, rk4.compute_loss_and_gradient, 1e-4),
        (2, np.float64, torch_dopri5.compute_loss_and_gradient, 1e-5),
    ],
)
def test_fourier_rollout_and_gradients(dimension, dtype, compute_loss, tolerance):
    rng, x0, intervals, targets = make_rollout_problem(dimension)
    coefficients = rng.normal(size=(3, dimension, 21)) * np.array([1, 0.3, 0.3])[:, None, None]
    leaf = torch.tensor(coefficients, requires_grad=True)
    loss, (x0_bar, coefficients_bar) = compute_reference_gradients(
        lambda x: leaf[1] @ (x @ leaf[0]).cos() + leaf[2] @ (x @ leaf[0]).sin(), x0, intervals, targets, [leaf]
    )
    field = FourierField.from_coefficients(coefficients, dtype)
    actual = compute_loss(field, x0.astype(dtype), intervals, targets.astype(dtype), 0.005)
    assert_close(actual[0], loss, tolerance)
    assert_close(actual[1], x0_bar, tolerance)
    assert_close(field.gradient[..., :21], coefficients_bar, tolerance)


def evaluate_torch_network(leaves, x):
    return ((x @ leaves[0] + leaves[1]).tanh() @ leaves[2] + leaves[3]).tanh() @ leaves[4] + leaves[5]


def compute_torch_gradient(leaves, x):
    x = x if x.requires_grad else x.clone().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(evaluate_torch_network(leaves, x).sum(), x, create_graph=True)[0]


@pytest.mark.parametrize("kind", ["output", "gradient"])
@pytest.mark.parametrize("dimension", [2, 4])
def test_network_rollout_and_gradients(kind, dimension):
    rng, x0, intervals, targets = make_rollout_problem(dimension)
    parameters = NetworkParameters(dimension, 9, dimension if kind == "output" else 1, 1, np.float32)
    parameters.values[:] = rng.normal(0, 0.5, len(parameters.values))
    parameters.set_friction(np.full(dimension // 2, 0.3))
    leaves = [torch.tensor(array).double().requires_grad_() for array in (*parameters.weights[0], parameters.structure)]
    reference = (
        evaluate_torch_network if kind == "output" else lambda leaves, x: leaves[6] @ compute_torch_gradient(leaves, x)
    )
    loss, expected_gradients = compute_reference_gradients(
        lambda x: reference(leaves, x), x0, intervals, targets, leaves
    )
    field = getattr(parameters, f"build_{kind}_field")(4 * rk4.count_substeps(intervals, 0.02).sum(), len(x0))
    value, x0_bar = rk4.compute_loss_and_gradient(
        field, x0.astype(np.float32), intervals, targets.astype(np.float32), 0.02
    )
    assert_close(value, loss, 1e-5)
    for actual, expected in zip(
        [x0_bar, *parameters.gradients[0], parameters.structure_gradient], expected_gradients, strict=True
    ):
        assert_close(actual, expected, 1e-4)


def test_sum_field_matches_autograd():
    rng = np.random.default_rng(0)
    parameters = NetworkParameters(2, 7, 1, 2, np.float32)
    parameters.values[:] = rng.normal(0, 1.5, len(parameters.values))  # large enough to saturate some units
    x, cotangent = rng.normal(size=(2, 5, 2)).astype(np.float32)
    first, second = ([torch.tensor(array, requires_grad=True) for array in net] for net in parameters.weights)
    reference = compute_torch_gradient(first, torch.tensor(x)) @ torch.tensor(parameters.structure).T
    reference = reference + compute_torch_gradient(second, torch.tensor(x))
    expected_gradients = torch.autograd.grad(
        (reference * torch.tensor(cotangent)).sum(), [*first, *second], materialize_grads=True
    )
    field = SumField(parameters.build_gradient_field(1, 5), parameters.build_gradient_field(1, 5, 1), np.empty_like(x))
    assert_close(rk4.evaluate_field(field, x), reference.detach().numpy(), 1e-5)
    rk4.compute_field_vjp(field, x, cotangent)
    for actual, expected in zip([*parameters.gradients[0], *parameters.gradients[1]], expected_gradients, strict=True):
        assert_close(actual, expected.numpy(), 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
def test_sincos_matches_numpy(dtype, tolerance):
    field = FourierField.from_coefficients(np.array([[[1.0], [0.0]], [[1.0], [0.0]], [[0.0], [1.0]]]), dtype)
    x = np.linspace([-60, 0], [60, 0], 5001).astype(dtype)
    angle = x[:, 0].astype(float)
    assert_close(rk4.evaluate_field(field, x), np.stack([np.cos(angle), np.sin(angle)], axis=1), tolerance)
