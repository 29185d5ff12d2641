"""The finite-rank kernel of a mode family: Gaussian weights on exact solutions p(x)·exp(z·x)."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import cache, reduce
from operator import mul

import numpy as np
import torch
from torch import Tensor

from ssgp_bench.operators.kernels import FiniteRankKernel, Order, as_tensor
from ssgp_bench.operators.problems.expression_tree import evaluate_tree
from ssgp_bench.operators.spectral.families import ModeFamily, RootEquation
from ssgp_bench.operators.spectral.quadrature import SpectralNodes, build_nodes

MAX_EXPONENT = 200.0  # keeps squares finite far outside the data, where the posterior s.d. exceeds 1e80 anyway
# Roots closer than this, relative to the largest, are one multiple root. The residual is then its square.
ROOT_TOLERANCE = 1e-6


class ExponentialKernel(FiniteRankKernel):
    """The real and imaginary parts of p(x)·exp(z·x) at the quadrature nodes of `family`.

    Each function is normalised by its maximum over the convex hull of `hull_points`, so the prior variance is bounded
    there and grows where the continuation is ill-posed. With r = |ℓω|, the spectral density is exp(−r^(2·tail)/2) for
    continuous frequencies. On a lattice, where Fourier coefficients often decay algebraically, it is a Student t
    density with `tail`⁴ times `LATTICE_DOF` degrees of freedom.

    Args:
        family: the equations, and the groups of axes.
        parameters: the values of the learned physical parameters.
        lengthscale: ℓ, one value for each of `family.groups`.
        tail: a scalar; 1 gives a Gaussian spectrum, and smaller values give heavier tails.
        hull_points: (P, D).
        node_count, seed: select the quadrature nodes.
    """

    LATTICE_DOF = 10.0

    def __init__(
        self,
        family: ModeFamily,
        parameters: Mapping[str, Tensor],
        lengthscale: Tensor,
        tail: Tensor,
        hull_points: Tensor,
        node_count: int,
        seed: int,
    ) -> None:
        dimension = hull_points.shape[1]
        solved_axes = tuple(tuple(equation.axes) for equation in family.equations)
        nodes = build_nodes(dimension, solved_axes, tuple(axis for axis, _, _ in family.lattices), node_count, seed)
        low, high = hull_points.aminmax(dim=0)
        self.centre = (low + high) / 2
        scales = list(torch.where(high > low, high - low, 1.0))
        for group, length in zip(family.groups, lengthscale, strict=True):
            for axis in group:
                scales[axis] = length * evaluate_tree(family.metric[axis], parameters).abs().sqrt()
        self.scale = torch.stack(scales)

        frequencies, log_variance = self._compute_spectrum(family, nodes, tail)
        hull = (hull_points - self.centre) / self.scale
        self._solve_equations(family, parameters, nodes, frequencies, log_variance / 2, hull)

    def evaluate_basis(self, x: Tensor, order: Order) -> Tensor:
        return self.make_basis(x)(order)

    def make_basis(self, x: Tensor) -> Callable[[Order], Tensor]:
        scaled = (x - self.centre) / self.scale
        envelope = (scaled @ self._z.real.T + self._log_amplitude).clamp(-MAX_EXPONENT, MAX_EXPONENT).exp()
        phase = scaled @ self._z.imag.T
        real, imaginary = envelope * phase.cos(), envelope * phase.sin()
        monomials = None
        if len(self._exponents) > 1:
            factors = ([scaled[..., axis] for axis, n in enumerate(row) for _ in range(n)] for row in self._exponents)
            monomials = torch.stack([reduce(mul, row, torch.ones_like(scaled[..., 0])) for row in factors], -1)

        @cache
        def evaluate_derivative(order: Order) -> Tensor:
            if monomials is None and not any(order):
                return torch.cat([real, imaginary], -1)
            multiplier = self._differentiate_multiplier(order)
            a, b = (
                part[:, 0] if monomials is None else monomials @ part.T for part in (multiplier.real, multiplier.imag)
            )
            return torch.cat([torch.addcmul(a * real, -b, imaginary), torch.addcmul(b * real, a, imaginary)], -1)

        return evaluate_derivative

    def _compute_spectrum(self, family: ModeFamily, nodes: SpectralNodes, tail: Tensor) -> tuple[Tensor, Tensor]:
        """The scaled frequencies (K, D), and the logarithms (K,) of their variances, which sum to 1."""
        radii, log_variance = as_tensor(nodes.radii), as_tensor(nodes.log_weights - nodes.radii**2 / 2)
        if family.continuous_dimension:
            # The nodes move with the tail, so that they cover the same range of the density.
            log_variance = log_variance + family.continuous_dimension * (1 / tail - 1) * radii.log()
            radii = radii ** (1 / tail)
        frequencies = radii[:, None] * as_tensor(nodes.tangents)
        if family.lattices:
            lattice = np.zeros_like(nodes.tangents)
            for indices, (axis, spacing, offset) in zip(nodes.lattice_indices.T, family.lattices, strict=True):
                lattice[:, axis] = (indices + offset) * spacing
            scaled, dof = as_tensor(lattice) * self.scale, self.LATTICE_DOF * tail**4
            log_variance = log_variance - (dof + len(family.lattices)) / 2 * (scaled.square().sum(1) / dof).log1p()
            frequencies = frequencies + scaled
        return frequencies, log_variance.log_softmax(0)

    def _solve_equations(
        self,
        family: ModeFamily,
        parameters: Mapping[str, Tensor],
        nodes: SpectralNodes,
        frequencies: Tensor,
        log_amplitude: Tensor,
        hull: Tensor,
    ) -> None:
        """Set the exponents z (F, D), the amplitudes (F,) and the multipliers p of the F complex functions."""
        z, node_indices = frequencies * 1j, torch.arange(len(frequencies))
        linear_factors: list[tuple[Tensor, Tensor, Tensor]] = []  # (gradient, intercept, power) for each function
        for equation, normals in zip(family.equations, nodes.normals, strict=True):
            normal = as_tensor(normals)[node_indices]
            parents, roots, powers = _find_roots(equation, parameters, self.scale, z, normal)
            low, high = (normal @ hull.T).aminmax(dim=1)
            middle, radius = ((low + high) / 2)[parents], ((high - low) / 2)[parents]
            normal, node_indices = normal[parents], node_indices[parents]
            z, growth = z[parents] + roots[:, None] * normal, roots.real * radius
            log_amplitude = log_amplitude[parents] - roots.real * middle - torch.logaddexp(growth, -growth)
            linear_factors = [(a[parents], b[parents], power[parents]) for a, b, power in linear_factors]
            if powers.any():
                # The distance along the normal from where the function is concentrated, in units of its width.
                inverse_width = (roots.real**2 + 1 / (radius**2 + 1)).sqrt()
                intercept = -inverse_width * (middle + radius * growth.tanh())
                linear_factors.append((inverse_width[:, None] * normal, intercept, powers))
        self._z, self._log_amplitude = z, log_amplitude

        degree = sum(int(powers.max()) for _, _, powers in linear_factors)
        self._exponents, products, self._derivatives = _build_monomial_operators(hull.shape[1], degree)
        multiplier = torch.eye(1, len(self._exponents), dtype=torch.float64).expand(len(z), -1)
        for gradient, intercept, powers in linear_factors:
            for power in range(1, int(powers.max()) + 1):
                product = intercept[:, None] * multiplier + torch.einsum(
                    "fd,fi,dij->fj", gradient, multiplier, products
                )
                multiplier = torch.where(powers[:, None] >= power, product / power, multiplier)
        self._multipliers = {(0,) * hull.shape[1]: multiplier.to(z.dtype)}

    def _differentiate_multiplier(self, order: Order) -> Tensor:
        """The monomial coefficients (F, monomials) of exp(−z·x)·∂^order(p(x)·exp(z·x))."""
        if order not in self._multipliers:
            axis = next(axis for axis, n in enumerate(order) if n)
            lower = self._differentiate_multiplier(tuple(n - (other == axis) for other, n in enumerate(order)))
            self._multipliers[order] = (self._z[:, [axis]] * lower + lower @ self._derivatives[axis]) / self.scale[axis]
        return self._multipliers[order]


def _find_roots(
    equation: RootEquation, parameters: Mapping[str, Tensor], scale: Tensor, base: Tensor, normal: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Solve q((base + s·normal)/scale) = 0 for s, for `base` and `normal` of shape (K, D).

    Returns, for each solution (normal·x)^power·exp(s·normal·x), its row of `base`, s and the power.
    """
    weights = torch.stack([evaluate_tree(tree, parameters) for tree in equation.coefficients])
    weights = weights / (scale ** as_tensor(equation.orders)).prod(1)
    # The coefficients of the polynomial in s, in ascending order.
    offsets, slopes = base.detach().numpy(), normal.numpy()
    coefficients = np.zeros((len(base), equation.degree + 1), complex)
    multiply_by_s = np.eye(equation.degree + 1, k=1)
    for order, weight in zip(equation.orders, weights.tolist(), strict=True):
        term = np.full((len(base), 1), weight) * np.eye(1, equation.degree + 1)
        for axis in np.repeat(range(len(order)), order):
            term = term * offsets[:, axis, None] + term @ multiply_by_s * slopes[:, axis, None]
        coefficients += term
    node_indices = np.flatnonzero(coefficients[:, -1])  # on a lattice, the leading coefficient can vanish
    coefficients = coefficients[node_indices]
    companion = np.tile(np.eye(equation.degree, k=1, dtype=complex), (len(node_indices), 1, 1))
    companion[:, -1] = -coefficients[:, :-1] / coefficients[:, -1:]
    if not len(node_indices) or not np.isfinite(companion).all():
        raise torch.linalg.LinAlgError("the characteristic polynomial is degenerate")
    roots = np.linalg.eigvals(companion)

    differences = roots[:, :, None] - roots[:, None]
    coincident = np.abs(differences) <= ROOT_TOLERANCE * np.abs(roots).max(1)[:, None, None]
    roots = (coincident * roots[:, None]).sum(2) / coincident.sum(2)
    derivative = coefficients[:, -1:] * np.where(coincident, 1, differences).prod(2)
    inverse_derivative = torch.from_numpy(np.where(coincident.sum(2) == 1, 1 / derivative, 0))

    # One Newton step polishes each simple root, and gives it the gradient of the implicit function theorem.
    s, parents = torch.from_numpy(roots), torch.from_numpy(node_indices)
    z = (base[parents, None] + s[..., None] * normal[parents, None]).unbind(-1)
    terms = (
        reduce(mul, (z[axis] for axis, n in enumerate(order) for _ in range(n)), weight)
        for order, weight in zip(equation.orders, weights, strict=True)
    )
    s = s - sum(terms) * inverse_derivative
    powers = equation.multiplicity * np.tril(coincident, -1).sum(2)[..., None] + np.arange(equation.multiplicity)
    return (
        parents.repeat_interleave(math.prod(powers.shape[1:])),
        s.flatten().repeat_interleave(equation.multiplicity),
        torch.from_numpy(powers.ravel()),
    )


@cache
@torch.inference_mode(False)
def _build_monomial_operators(dimension: int, degree: int) -> tuple[list[Order], Tensor, Tensor]:
    """The exponents of the monomials up to `degree`, and the matrices (D, monomials, monomials) that multiply a row
    of coefficients by each input and that differentiate it."""
    choices = (axes for n in range(degree + 1) for axes in itertools.combinations_with_replacement(range(dimension), n))
    exponents = [tuple(map(axes.count, range(dimension))) for axes in choices]
    table = np.array(exponents)
    products = (table[None, None] - table[None, :, None] == np.eye(dimension)[:, None, None]).all(-1)
    derivatives = products.transpose(0, 2, 1) * table.T[:, :, None]
    return exponents, as_tensor(products), as_tensor(derivatives).to(torch.complex128)
