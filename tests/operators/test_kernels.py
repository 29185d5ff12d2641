"""Kernels and the pushforward, against SymPy's derivatives of the textbook formulas."""

import subprocess
import sys

import numpy as np
import pytest
import sympy
import torch

from ssgp_bench.operators.kernels import Linear, LocallyPeriodic, Periodic, RationalQuadratic, SquaredExponential
from ssgp_bench.operators.priors.pushforward import OperatorTerm, Pushforward
from ssgp_bench.operators.symplectic import compute_symplectic_kernel

a, b, c, d = SYMBOLS = sympy.symbols("a b c d")  # k((a, b), (c, d))
SQUARES = (a - c) ** 2 / 0.7**2 + (b - d) ** 2 / 1.3**2
WAVE = sympy.exp(-2 * (sympy.sin(sympy.pi * (a - c) / 2) ** 2 + sympy.sin(sympy.pi * (b - d) / 3) ** 2) / 0.9**2)
SE = SquaredExponential(variance=2, lengthscale=[0.7, 1.3])
LINE = Linear(variance=0.5, lengthscale=[2, 1])
CASES = {
    "squared_exponential": (SE, 2 * sympy.exp(-SQUARES / 2)),
    "rational_quadratic": (
        RationalQuadratic(variance=2, lengthscale=[0.7, 1.3], alpha=2.5),
        2 * (1 + SQUARES / 5) ** -2.5,
    ),
    "periodic": (Periodic(variance=2, lengthscale=0.9, period=[2, 3]), 2 * WAVE),
    "locally_periodic": (
        LocallyPeriodic(variance=2, lengthscale=0.9, period=[2, 3], decay=[0.7, 1.3]),
        2 * WAVE * sympy.exp(-SQUARES / 2),
    ),
    "linear": (LINE, 0.5 + a * c / 8 + b * d / 2),
    "composed": (
        SE * LINE + SquaredExponential(variance=1, lengthscale=2, inputs=(1,)),
        2 * sympy.exp(-SQUARES / 2) * (0.5 + a * c / 8 + b * d / 2) + sympy.exp(-((b - d) ** 2) / 8),
    ),
}
X = torch.tensor([[0.3, -0.4], [1.0, 0.2], [-0.5, 0.9]], dtype=torch.float64)


def compute_gram(formula):
    function = sympy.lambdify(SYMBOLS, formula, "math")
    return np.array([[function(*x, *y) for y in X.tolist()] for x in X.tolist()])


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_the_formula(name):
    kernel, formula = CASES[name]
    derivatives = kernel.make_derivatives(X[:, None], X[None])
    for order in [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 1), (1, 0, 0, 1), (2, 0, 1, 0), (0, 2, 0, 2)]:
        expected = compute_gram(formula.diff(*zip(SYMBOLS, order, strict=True)))
        np.testing.assert_allclose(derivatives(order[:2], order[2:]).expand(3, 3), expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_random_features_have_the_kernels_covariance(name):
    kernel, formula = CASES[name]
    features = kernel.sample_features(np.random.default_rng(0), 100_000, 2)
    for order, expected in [((0, 0), compute_gram(formula)), ((0, 1), compute_gram(formula.diff(b, d)))]:
        values = features(X, order).numpy()
        np.testing.assert_allclose(values @ values.T / 100_000, expected, atol=0.04 * expected.max())


def test_pushforward_with_variable_coefficients_and_shifts():
    # B = [[a·∂b, 0], [shift by (1, 0), 3]]
    terms = [
        OperatorTerm(0, 0, (0, 1), lambda x: x[..., 0]),
        OperatorTerm(1, 0, (0, 0), shift=(1.0, 0.0)),
        OperatorTerm(1, 1, (0, 0), 3.0),
    ]
    process = Pushforward(2, terms, [SE, LINE])
    k, line = CASES["squared_exponential"][1], CASES["linear"][1]
    covariance = process(X, X).numpy()
    np.testing.assert_allclose(covariance[:, 0, :, 0], compute_gram(a * c * k.diff(b, d)), atol=1e-12)
    np.testing.assert_allclose(covariance[:, 0, :, 1], compute_gram(a * k.diff(b).subs(c, c + 1)), atol=1e-12)
    np.testing.assert_allclose(covariance[:, 1, :, 1], compute_gram(k + 9 * line), atol=1e-12)
    np.testing.assert_allclose(process.compute_variance(X), np.einsum("nini->ni", covariance), atol=1e-12)


@pytest.mark.parametrize("dof_count", [1, 2, 3])
def test_symplectic_kernel_is_equation_4(dof_count):
    generator = torch.Generator().manual_seed(0)
    x, y, lengthscale = 0.5 + torch.rand(3, 2 * dof_count, generator=generator, dtype=torch.float64)
    friction = torch.rand(dof_count, generator=generator, dtype=torch.float64)
    eye = torch.eye(dof_count, dtype=torch.float64)
    structure = torch.cat([torch.cat([0 * eye, eye], 1), torch.cat([-eye, -friction.diag()], 1)])

    def evaluate_scalar_kernel(x, y):
        return 1.7 * torch.exp(-0.5 * (((x - y) / lengthscale) ** 2).sum())

    (_, mixed), _ = torch.autograd.functional.hessian(evaluate_scalar_kernel, (x, y))
    _, gradient = torch.autograd.functional.jacobian(evaluate_scalar_kernel, (x, y))
    actual = compute_symplectic_kernel(lengthscale, 1.7, friction, energy=True)(x[None], y[None])[0, :, 0]
    torch.testing.assert_close(actual[:-1, :-1], structure @ mixed @ structure.T)
    torch.testing.assert_close(actual[-1, :-1], structure @ gradient)


def test_symplectic_kernel_is_differentiable():
    arguments = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in ([0.8, 1.2], 1.5, [0.1])]
    assert torch.autograd.gradcheck(lambda *values: compute_symplectic_kernel(*values)(X, X), arguments)


def test_symplectic_kernel_does_not_import_the_algebra():
    code = "import sys, ssgp_bench.operators.symplectic; sys.exit('ssgp_bench.operators.algebra' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
