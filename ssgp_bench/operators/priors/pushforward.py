"""The Gaussian process B g, for an operator matrix B and independent scalar processes g: covariance B k B′ᵀ."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ssgp_bench.operators.kernels import Derivatives, Kernel, Order, as_tensor

type Shift = tuple[float, ...]
type Coefficient = float | Tensor
RANDOM_FEATURE_COUNT = 512  # per latent process and sample; enough for approximately Gaussian marginals


@dataclass(frozen=True)
class OperatorTerm:
    """Output `output` contains coefficient(x) · (∂^order g)(x + shift), where g is latent process `latent`.

    A callable `coefficient` maps points (..., D) to (...) or to a scalar. An empty `shift` means no shift.
    """

    output: int
    latent: int
    order: Order
    coefficient: Coefficient | Callable[[Tensor], Tensor] = 1.0
    shift: Shift = ()

    def evaluate_coefficient(self, x: Tensor) -> Coefficient:
        return self.coefficient(x) if callable(self.coefficient) else self.coefficient


class Pushforward:
    """A matrix-valued kernel. Latent processes that are given the same kernel object share its evaluations."""

    def __init__(self, output_count: int, terms: Sequence[OperatorTerm], kernels: Sequence[Kernel]) -> None:
        self.output_count, self.terms, self.kernels = output_count, terms, kernels

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """The covariance (n, L, m, L) between the L outputs at x (n, D) and at y (m, D)."""
        all_outputs = range(self.output_count)
        matrix = self.compute_covariance(x, all_outputs, y, all_outputs)
        return matrix.view(self.output_count, len(x), self.output_count, len(y)).permute(1, 0, 3, 2)

    def compute_covariance(self, x: Tensor, rows: Sequence[int], y: Tensor, columns: Sequence[int]) -> Tensor:
        """The covariance of outputs `rows` at x with outputs `columns` at y, both ordered by output, then by point."""
        compute_entry = self._make_entry_function(x[:, None], rows, y[None], columns)
        return torch.cat([torch.cat([compute_entry(i, j).expand(len(x), len(y)) for j in columns], 1) for i in rows])

    def compute_variance(self, x: Tensor) -> Tensor:
        """The marginal variances (n, L) at x (n, D)."""
        all_outputs = range(self.output_count)
        compute_entry = self._make_entry_function(x, all_outputs, x, all_outputs)
        return torch.stack([compute_entry(i, i).expand(len(x)) for i in all_outputs], -1)

    def sample_function(self, rng: np.random.Generator, dimension: int) -> Callable[[Tensor], Tensor]:
        """A random function (n, D) -> (n, L) in the image of B. Over draws, its mean and covariance are exact."""
        features = [kernel.sample_features(rng, RANDOM_FEATURE_COUNT, dimension) for kernel in self.kernels]

        def evaluate_sample(x: Tensor) -> Tensor:
            latent = cache(lambda index, order, shift: features[index](shift_points(x, shift), order).sum(-1))
            values = [x.new_zeros(len(x))] * self.output_count
            for term in self.terms:
                values[term.output] = accumulate_product(
                    values[term.output], term.evaluate_coefficient(x), latent(term.latent, term.order, term.shift)
                )
            return torch.stack(values, -1) / RANDOM_FEATURE_COUNT**0.5

        return evaluate_sample

    def _make_entry_function(
        self, x: Tensor, rows: Sequence[int], y: Tensor, columns: Sequence[int]
    ) -> Callable[[int, int], Tensor]:
        left, right = self._evaluate_terms(x, rows), self._evaluate_terms(y, columns)

        @cache
        def get_derivatives(kernel: Kernel, first: Shift, second: Shift) -> Derivatives:
            return kernel.make_derivatives(shift_points(x, first), shift_points(y, second))

        @cache
        def apply_left_operator(row: int, latent: int, order: Order, shift: Shift) -> Tensor:
            """Entry (row, latent) of B applied to the first argument, and one monomial to the second."""
            total = None
            for term, coefficient in left[row][latent]:
                total = accumulate_product(
                    total, coefficient, get_derivatives(self.kernels[latent], term.shift, shift)(term.order, order)
                )
            assert total is not None
            return total

        def compute_entry(row: int, column: int) -> Tensor:
            total = None
            for latent in sorted(left[row].keys() & right[column].keys()):
                for term, coefficient in right[column][latent]:
                    total = accumulate_product(
                        total, coefficient, apply_left_operator(row, latent, term.order, term.shift)
                    )
            return as_tensor(0.0) if total is None else total

        return compute_entry

    def _evaluate_terms(
        self, x: Tensor, output_count: Sequence[int]
    ) -> dict[int, dict[int, list[tuple[OperatorTerm, Coefficient]]]]:
        """The terms with their coefficients at x, by output and latent process."""
        terms_by_output: dict[int, dict[int, list[tuple[OperatorTerm, Coefficient]]]] = {
            output: defaultdict(list) for output in output_count
        }
        for term in self.terms:
            if term.output in terms_by_output:
                terms_by_output[term.output][term.latent].append((term, term.evaluate_coefficient(x)))
        return terms_by_output


def shift_points(x: Tensor, shift: Shift) -> Tensor:
    """x (..., D) plus `shift`, which may be empty."""
    return x + as_tensor(shift) if shift else x


def accumulate_product(total: Tensor | None, coefficient: Coefficient, value: Tensor) -> Tensor:
    """total + coefficient·value, as one fused operation."""
    if isinstance(coefficient, Tensor):
        return coefficient * value if total is None else torch.addcmul(total, coefficient, value)
    if total is None:
        return value if coefficient == 1 else coefficient * value
    return torch.add(total, value, alpha=coefficient)
