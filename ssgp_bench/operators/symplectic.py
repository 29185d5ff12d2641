"""The exact kernel of the SSGP paper (eq. 4): a squared exponential pushed through (S − R)∇."""

from collections.abc import Sequence
from functools import cache

from torch import Tensor

from ssgp_bench.operators.kernels import SquaredExponential
from ssgp_bench.operators.priors.pushforward import OperatorTerm, Pushforward


def compute_symplectic_kernel(
    lengthscale: Tensor,
    variance: Tensor | float,
    friction: Tensor | Sequence[float] | None = None,
    *,
    energy: bool = False,
) -> Pushforward:
    """The covariance of the field q̇ = ∂H/∂p, ṗ = −∂H/∂q − friction·∂H/∂p at states (q₁…q_N, p₁…p_N).

    H has the ARD kernel of eq. 5, with `lengthscale` (2N,) and `variance`; `friction` is (N,). The result is
    differentiable in all three. With `energy`, H itself is one more output, after the field's 2N.
    """
    dimension = len(lengthscale)
    dof_count = dimension // 2
    terms = list(_build_conservative_terms(dof_count))
    if friction is not None:
        terms += [OperatorTerm(dof_count + i, 0, terms[i].order, -friction[i]) for i in range(dof_count)]
    if energy:
        terms.append(OperatorTerm(dimension, 0, (0,) * dimension))
    return Pushforward(dimension + energy, terms, [SquaredExponential(variance=variance, lengthscale=lengthscale)])


@cache
def _build_conservative_terms(dof_count: int) -> tuple[OperatorTerm, ...]:
    """S∇, one term for each output."""
    dimension = 2 * dof_count
    unit_orders = [tuple(int(axis == other_axis) for other_axis in range(dimension)) for axis in range(dimension)]
    return tuple(
        OperatorTerm(i, 0, unit_orders[(i + dof_count) % dimension], 1.0 if i < dof_count else -1.0)
        for i in range(dimension)
    )
