"""Dormand–Prince through torchdiffeq, at the paper's tolerance: for the generator, and for `solver=dopri5`.

Fifth order and adaptive. A batch shares its steps.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchdiffeq import odeint

from ssgp_bench.errors import Diverged
lazy from ssgp_bench.solvers.integrators import rk4

TOLERANCE = 1e-8
MAX_EVALUATIONS = 200_000


def _solve_ode(field: Callable[[torch.Tensor], torch.Tensor], x0: torch.Tensor, times: np.ndarray) -> torch.Tensor:
    remaining_evaluations = iter(range(MAX_EVALUATIONS))  # torchdiffeq's own limit is reset at each output time

    def evaluate_with_limit(_: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        if next(remaining_evaluations, None) is None:
            raise Diverged(f"the solver needed more than {MAX_EVALUATIONS:,} evaluations")
        return field(x)

    try:
        return odeint(evaluate_with_limit, x0, torch.tensor(times), rtol=TOLERANCE, atol=TOLERANCE, method="dopri5")
    except AssertionError:  # how torchdiffeq reports a step that underflows, or a state that is not finite
        raise Diverged("a trajectory diverged: its state is not finite, or the step size underflowed") from None


def simulate(field: Callable[[np.ndarray], np.ndarray], x0: np.ndarray, times: np.ndarray) -> np.ndarray:
    """States (B, T, D) at `times` (T,), from the initial states `x0` (B, D)."""
    with torch.inference_mode():
        path = _solve_ode(lambda x: torch.from_numpy(field(x.numpy())), torch.tensor(x0), times)
    return np.ascontiguousarray(path.numpy().swapaxes(0, 1))


class _CompiledFieldFunction(torch.autograd.Function):
    """A compiled field as a torch operation. The gradient in its parameters accumulates in the field itself."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, field: Any) -> torch.Tensor:
        context.field, context.x = field, x.detach().numpy().copy()
        return torch.from_numpy(rk4.evaluate_field(field, context.x))

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor, None]:
        rk4.evaluate_field(context.field, context.x)
        return torch.from_numpy(
            rk4.compute_field_vjp(context.field, context.x, cotangents[0].contiguous().numpy())
        ), None


def compute_loss_and_gradient(
    field: Any, x0: np.ndarray, intervals: np.ndarray, targets: np.ndarray, _: float
) -> tuple[float, np.ndarray]:
    """`rk4.compute_loss_and_gradient` with adaptive steps, in double precision."""
    path = [torch.tensor(x0, requires_grad=True)]
    for interval in torch.tensor(intervals)[..., None]:
        # Each row has times of its own, so time is measured in units of the row's interval.
        def evaluate_scaled_field(x: torch.Tensor, interval: torch.Tensor = interval) -> torch.Tensor:
            return interval * _CompiledFieldFunction.apply(x, field)

        path.append(_solve_ode(evaluate_scaled_field, path[-1], np.array([0.0, 1.0]))[-1])
    loss = (torch.stack(path) - torch.tensor(targets))[~np.isnan(targets)].square().sum() / 2
    return loss.item(), torch.autograd.grad(loss, path[0])[0].numpy()
