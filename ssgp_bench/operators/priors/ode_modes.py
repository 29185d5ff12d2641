"""The covariance of the solutions of one ordinary differential equation with constant coefficients."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ssgp_bench.operators.kernels import FiniteRankKernel, Order, as_tensor


class OdeModeKernel(FiniteRankKernel):
    """Gaussian weights on the solutions of q(∂ − rate)^multiplicity h = 0, where q(s) = sⁿ + Σ shape[k]·sᵏ.

    For q = s² + ω² this is Σⱼ (t t′)ʲ exp(rate·(t + t′)) cos ω(t − t′), with t measured from `origin` and tʲ in
    units of `duration`. A matrix exponential, unlike a sum over roots, is smooth where two roots coincide.
    """

    def __init__(
        self, rate: Tensor, shape: Sequence[Tensor], multiplicity: int, origin: float, duration: float
    ) -> None:
        degree = len(shape)
        # The companion matrix, balanced by a bound on the roots.
        root_bounds = [c.abs().clamp(min=duration ** (k - degree)) ** (1 / (degree - k)) for k, c in enumerate(shape)]
        root_scale = torch.stack(root_bounds).max()
        last_row = torch.stack([-c / root_scale ** (degree - 1 - k) for k, c in enumerate(shape)])
        companion = torch.cat([root_scale * _make_identity(degree)[1:], last_row[None]]) + rate * _make_identity(degree)
        nilpotent_part = torch.diag(as_tensor(range(1, multiplicity)) / duration, 1)
        self.generator = torch.kron(_make_identity(multiplicity), companion) + torch.kron(
            nilpotent_part, _make_identity(degree)
        )
        self.origin = origin

    def evaluate_basis(self, x: Tensor, order: Order) -> Tensor:
        flow = torch.linalg.matrix_exp((x[..., :1, None] - self.origin) * self.generator)
        return flow[..., 0, :] @ torch.linalg.matrix_power(self.generator, order[0])


def _make_identity(root_scale: int) -> Tensor:
    return torch.eye(root_scale, dtype=torch.float64)
