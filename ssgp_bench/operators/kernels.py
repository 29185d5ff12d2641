"""Scalar covariance functions with their derivatives of every order, in closed form.

A hyperparameter is a number, one number per input, a tensor (for autograd), or None (to be learned).
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache, reduce
from operator import add, mul
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

# Posterior variance is concentrated in the tail of the spectrum, so half of the random frequencies of a squared
# exponential are importance-sampled from a normal distribution that is wider by this factor.
PROPOSAL_SCALE = 2.5

type Order = tuple[int, ...]  # the order of the derivative with respect to each input
type Value = float | Sequence[float] | Tensor | None
type Derivatives = Callable[[Order, Order], Tensor]
type Features = Callable[[Tensor, Order], Tensor]


def as_tensor(value: object) -> Tensor:
    """Convert `value` to a float64 tensor."""
    return torch.as_tensor(value, dtype=torch.float64)


class Kernel(ABC):
    """A covariance function k(x, y). Kernels combine with `+` and `*`."""

    @abstractmethod
    def make_derivatives(self, x: Tensor, y: Tensor) -> Derivatives:
        """(α, β) -> ∂ₓ^α ∂ᵧ^β k(x, y), for x and y of shape (..., D) that broadcast together."""

    @abstractmethod
    def sample_features(self, rng: np.random.Generator, feature_count: int, dimension: int) -> Features:
        """Independent random functions φ with mean 0 and covariance k, as (x (n, D), α) -> ∂^α φ(x) (n, features)."""

    def map_basic_kernels(self, transform: Callable[[BasicKernel], Kernel]) -> Kernel:
        """The same expression with `transform` applied to each basic kernel, from left to right."""
        return self

    def __call__(self, x: object, y: object) -> Tensor:
        """The Gram matrix (n, m) of x (n, D) and y (m, D)."""
        left, right = as_tensor(x), as_tensor(y)
        zero_order = (0,) * left.shape[-1]
        return self.make_derivatives(left[:, None], right[None])(zero_order, zero_order)

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other)

    def __mul__(self, other: Kernel) -> Kernel:
        return Product(self, other)


@dataclass(frozen=True, eq=False)
class _BinaryKernel(Kernel):
    left: Kernel
    right: Kernel

    def map_basic_kernels(self, transform: Callable[[BasicKernel], Kernel]) -> Kernel:
        return type(self)(self.left.map_basic_kernels(transform), self.right.map_basic_kernels(transform))


class Sum(_BinaryKernel):
    """left(x, y) + right(x, y)"""

    def make_derivatives(self, x: Tensor, y: Tensor) -> Derivatives:
        left, right = self.left.make_derivatives(x, y), self.right.make_derivatives(x, y)
        return cache(lambda alpha, beta: left(alpha, beta) + right(alpha, beta))

    def sample_features(self, rng: np.random.Generator, feature_count: int, dimension: int) -> Features:
        left, right = (
            self.left.sample_features(rng, feature_count, dimension),
            self.right.sample_features(rng, feature_count, dimension),
        )
        return lambda x, order: left(x, order) + right(x, order)


class Product(_BinaryKernel):
    """left(x, y) · right(x, y)"""

    def make_derivatives(self, x: Tensor, y: Tensor) -> Derivatives:
        left, right = self.left.make_derivatives(x, y), self.right.make_derivatives(x, y)

        def compute_derivative(alpha: Order, beta: Order) -> Tensor:
            splits = itertools.product(expand_leibniz(alpha), expand_leibniz(beta))
            return reduce(add, (m * n * left(a, b) * right(c, d) for (m, a, c), (n, b, d) in splits))

        return cache(compute_derivative)

    def sample_features(self, rng: np.random.Generator, feature_count: int, dimension: int) -> Features:
        left, right = (
            self.left.sample_features(rng, feature_count, dimension),
            self.right.sample_features(rng, feature_count, dimension),
        )
        return lambda x, order: reduce(add, (n * left(x, a) * right(x, b) for n, a, b in expand_leibniz(order)))


def expand_leibniz(order: Order) -> Iterator[tuple[int, Order, Order]]:
    """The terms (multiplicity, left order, right order) of the product rule for a derivative of order `order`."""
    for part in itertools.product(*(range(n + 1) for n in order)):
        yield (
            math.prod(map(math.comb, order, part, strict=False)),
            part,
            tuple(n - k for n, k in zip(order, part, strict=True)),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class BasicKernel(Kernel):
    """A leaf of a kernel expression. It depends on the inputs whose indices are `inputs`; by default, on all."""

    name: ClassVar[str]
    scalar_names: ClassVar[tuple[str, ...]] = ("variance",)  # the other hyperparameters have one value per input

    variance: Value = None
    inputs: tuple[int, ...] | None = None

    @property
    def hyperparameters(self) -> dict[str, Value]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "inputs"}

    def get_axes(self, dimension: int) -> list[int]:
        return list(range(dimension) if self.inputs is None else self.inputs)

    def map_basic_kernels(self, transform: Callable[[BasicKernel], Kernel]) -> Kernel:
        return transform(self)


class _Stationary(BasicKernel):
    """A function of r = x − y."""

    @abstractmethod
    def _make_profile_derivatives(self, r: list[Tensor]) -> Callable[[Order], Tensor]:
        """γ -> ∂^γ k(r), with one entry of r and γ for each of the kernel's own axes."""

    @abstractmethod
    def _sample_spectrum(
        self, rng: np.random.Generator, shape: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """Angular frequencies (features, axes) and their importance weights under the spectral density."""

    def make_derivatives(self, x: Tensor, y: Tensor) -> Derivatives:
        axes = self.get_axes(x.shape[-1])
        profile = cache(self._make_profile_derivatives([x[..., axis] - y[..., axis] for axis in axes]))

        def compute_derivative(alpha: Order, beta: Order) -> Tensor:
            order = tuple(alpha[axis] + beta[axis] for axis in axes)
            if sum(order) < sum(alpha) + sum(beta):
                return as_tensor(0.0)
            return -profile(order) if sum(beta) % 2 else profile(order)

        return cache(compute_derivative)

    def sample_features(self, rng: np.random.Generator, feature_count: int, dimension: int) -> Features:
        axes = self.get_axes(dimension)
        sampled_frequencies, weights = self._sample_spectrum(rng, (feature_count, len(axes)))
        frequency = torch.zeros(feature_count, dimension, dtype=torch.float64)
        frequency[:, axes] = as_tensor(sampled_frequencies)
        phase = as_tensor(rng.uniform(0, 2 * math.pi, feature_count))
        amplitude = (2 * as_tensor(self.variance) * as_tensor(weights)).sqrt()

        def evaluate_features(x: Tensor, order: Order) -> Tensor:
            factor = (frequency ** as_tensor(order)).prod(-1)
            return amplitude * factor * torch.cos(x @ frequency.T + (phase + sum(order) * math.pi / 2))

        return evaluate_features


def _broadcast_value(value: Value, axis_count: int) -> Tensor:
    return as_tensor(value).expand(axis_count)


def _make_exponential_derivatives(
    variance: Value, exponents: list[Callable[[int], Tensor | None]]
) -> Callable[[Order], Tensor]:
    """Derivatives of variance·exp(Σ uᵢ(rᵢ)), from n -> uᵢ⁽ⁿ⁾ (None for zero), by the recurrence of Bell polynomials."""
    exponent_derivatives = [cache(exponent) for exponent in exponents]
    value = as_tensor(variance) * torch.exp(reduce(add, (exponent(0) for exponent in exponents)))  # type: ignore[arg-type]
    ratios: list[list[Tensor]] = [[] for _ in exponent_derivatives]  # ratios[i][n − 1] = ∂ᵢⁿk / k

    def compute_ratio(axis: int, order: int) -> Tensor:
        cached_ratios, first_derivative = ratios[axis], exponent_derivatives[axis]
        for n in range(len(cached_ratios), order):
            factors = ((first_derivative(k + 1), k) for k in range(n + 1))
            terms = (
                u if k == n else math.comb(n, k) * u * cached_ratios[n - k - 1] for u, k in factors if u is not None
            )
            cached_ratios.append(reduce(add, terms))
        return cached_ratios[order - 1]

    return lambda order: reduce(mul, (compute_ratio(axis, n) for axis, n in enumerate(order) if n), value)


def _make_gaussian_exponent(r: Tensor, lengthscale: Tensor) -> Callable[[int], Tensor | None]:
    curvature = -(lengthscale**-2)
    first_derivative = r * curvature
    return lambda n: (
        0.5 * r * first_derivative if n == 0 else first_derivative if n == 1 else curvature if n == 2 else None
    )


def _make_periodic_exponent(r: Tensor, lengthscale: Tensor, period: Tensor) -> Callable[[int], Tensor | None]:
    rate = 2 * math.pi / period
    angle = rate * r

    def differentiate_exponent(n: int) -> Tensor:
        if n == 0:
            return -2 / lengthscale**2 * torch.sin(angle / 2) ** 2
        return rate**n / lengthscale**2 * torch.cos(angle + n * math.pi / 2)

    return differentiate_exponent


@dataclass(frozen=True, eq=False, kw_only=True)
class SquaredExponential(_Stationary):
    """variance · exp(−½ Σ rᵢ²/ℓᵢ²)"""

    name = "squared_exponential"
    lengthscale: Value = None

    def _make_profile_derivatives(self, r: list[Tensor]) -> Callable[[Order], Tensor]:
        return _make_exponential_derivatives(
            self.variance,
            list(map(_make_gaussian_exponent, r, _broadcast_value(self.lengthscale, len(r)), strict=False)),
        )

    def _sample_spectrum(self, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        z = rng.standard_normal(shape) * rng.choice([1, PROPOSAL_SCALE], (shape[0], 1))
        density_ratio = np.exp(0.5 * (1 - PROPOSAL_SCALE**-2) * (z**2).sum(-1)) / PROPOSAL_SCALE ** shape[1]
        return z / np.asarray(self.lengthscale), 2 / (1 + density_ratio)


@dataclass(frozen=True, eq=False, kw_only=True)
class RationalQuadratic(_Stationary):
    """variance · (1 + Σ rᵢ²/ℓᵢ² / 2α)^−α"""

    name = "rational_quadratic"
    scalar_names = ("variance", "alpha")
    lengthscale: Value = None
    alpha: Value = None

    def _make_profile_derivatives(self, r: list[Tensor]) -> Callable[[Order], Tensor]:
        alpha, lengthscale = as_tensor(self.alpha), _broadcast_value(self.lengthscale, len(r))
        z = [distance / length for distance, length in zip(r, lengthscale, strict=True)]
        logarithm = torch.log1p(reduce(add, (z_i**2 for z_i in z)) / (2 * alpha))

        @cache
        def differentiate_outer(n: int) -> Tensor:  # the n-th derivative with respect to |z|²/2
            factor = math.prod((-(alpha + k) / alpha for k in range(n)), start=as_tensor(self.variance))
            return factor * torch.exp(-(alpha + n) * logarithm)

        def compute_term(order: Order, pairs: Order) -> Tensor:  # Faà di Bruno's formula
            multiplicity = math.prod(
                math.perm(n, 2 * k) // (math.factorial(k) * 2**k) for n, k in zip(order, pairs, strict=True)
            )
            powers = (z_i ** (n - 2 * k) for z_i, n, k in zip(z, order, pairs, strict=True) if n > 2 * k)
            return reduce(
                mul,
                powers,
                multiplicity / (lengthscale ** as_tensor(order)).prod() * differentiate_outer(sum(order) - sum(pairs)),
            )

        return lambda order: reduce(
            add, (compute_term(order, pairs) for pairs in itertools.product(*(range(n // 2 + 1) for n in order)))
        )

    def _sample_spectrum(self, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[np.ndarray, float]:
        alpha = float(as_tensor(self.alpha))
        precision = rng.gamma(alpha, 1 / alpha, (shape[0], 1))
        return rng.standard_normal(shape) * np.sqrt(precision) / np.asarray(self.lengthscale), 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Periodic(_Stationary):
    """variance · exp(−2 Σ sin²(π rᵢ/pᵢ)/ℓᵢ²). Here ℓ is dimensionless."""

    name = "periodic"
    lengthscale: Value = None
    period: Value = None

    def _make_profile_derivatives(self, r: list[Tensor]) -> Callable[[Order], Tensor]:
        exponents = map(
            _make_periodic_exponent,
            r,
            _broadcast_value(self.lengthscale, len(r)),
            _broadcast_value(self.period, len(r)),
            strict=False,
        )
        return _make_exponential_derivatives(self.variance, list(exponents))

    def _sample_spectrum(self, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[np.ndarray, float]:
        # The harmonics follow Skellam's distribution: the difference of two Poisson counts.
        positive_counts, negative_counts = rng.poisson(0.5 / np.asarray(self.lengthscale) ** 2, (2, *shape))
        return 2 * math.pi * (positive_counts - negative_counts) / np.asarray(self.period), 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class LocallyPeriodic(BasicKernel):
    """The periodic kernel times a squared exponential whose length scale is `decay`."""

    name = "locally_periodic"
    lengthscale: Value = None
    period: Value = None
    decay: Value = None

    def _build_product(self) -> Kernel:
        periodic = Periodic(
            variance=self.variance, lengthscale=self.lengthscale, period=self.period, inputs=self.inputs
        )
        return periodic * SquaredExponential(variance=1.0, lengthscale=self.decay, inputs=self.inputs)

    def make_derivatives(self, x: Tensor, y: Tensor) -> Derivatives:
        return self._build_product().make_derivatives(x, y)

    def sample_features(self, rng: np.random.Generator, feature_count: int, dimension: int) -> Features:
        return self._build_product().sample_features(rng, feature_count, dimension)


class FiniteRankKernel(Kernel):
    """φ(x)·φ(y): Gaussian weights on finitely many functions."""

    @abstractmethod
    def evaluate_basis(self, x: Tensor, order: Order) -> Tensor:
        """∂^order φ(x), of shape (..., K) for x (..., D)."""

    def make_basis(self, x: Tensor) -> Callable[[Order], Tensor]:
        """order -> ∂^order φ(x), with the results cached."""
        return cache(lambda order: self.evaluate_basis(x, order))

    def make_derivatives(self, x: Tensor, y: Tensor) -> Derivatives:
        left, right = self.make_basis(x), self.make_basis(y)
        return cache(lambda alpha, beta: torch.einsum("...k,...k->...", left(alpha), right(beta)))

    def sample_features(self, rng: np.random.Generator, feature_count: int, dimension: int) -> Features:
        basis_size = self.evaluate_basis(torch.zeros(1, dimension, dtype=torch.float64), (0,) * dimension).shape[-1]
        weights = as_tensor(rng.standard_normal((basis_size, feature_count)))
        return lambda x, order: self.evaluate_basis(x, order) @ weights


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(BasicKernel, FiniteRankKernel):
    """variance · (1 + Σ xᵢyᵢ/ℓᵢ²), which is a² + b²xy with a² = variance and b = a/ℓ."""

    name = "linear"
    lengthscale: Value = None

    def evaluate_basis(self, x: Tensor, order: Order) -> Tensor:
        axes = self.get_axes(x.shape[-1])
        ones = torch.ones_like(x[..., :1])
        varying = (
            x[..., axes] if not any(order) else ones * as_tensor([order[axis] == sum(order) == 1 for axis in axes])
        )
        parts = [ones * (not any(order)), varying / as_tensor(self.lengthscale)]
        return as_tensor(self.variance).sqrt() * torch.cat(parts, -1)


BASIC_KERNELS = {
    kernel_class.name: kernel_class
    for kernel_class in (SquaredExponential, RationalQuadratic, Periodic, LocallyPeriodic, Linear)
}
