"""Residuals of equations by automatic differentiation, which is independent of the kernels' derivative formulas."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ssgp_bench.operators.kernels import as_tensor
from ssgp_bench.operators.problems.expression_tree import evaluate_trees, to_tree
from ssgp_bench.operators.problems.linear_operators import Jet, LinearEquation


@torch.enable_grad()
def compute_residuals(
    function: Callable[[Tensor], Tensor],
    equations: Sequence[LinearEquation],
    x: Tensor,
    inputs: Sequence[str],
    parameters: Mapping[str, Tensor],
) -> np.ndarray:
    """(2, n, equations): the residuals of `function` at x (n, D), and the sums of the terms' absolute values."""
    evaluated: dict[tuple[float, ...], tuple[Tensor, Tensor]] = {}

    def evaluate_jet(jet: Jet) -> Tensor:
        shift = tuple(map(float, jet.shift))
        if shift not in evaluated:
            shifted_points = (x + as_tensor(shift)).requires_grad_()
            evaluated[shift] = shifted_points, function(shifted_points)
        shifted_points, values = evaluated[shift]
        value = values[:, jet.function]
        for axis in np.repeat(range(len(inputs)), jet.order):
            if not value.requires_grad:
                return torch.zeros_like(value)
            value = torch.autograd.grad(value.sum(), shifted_points, create_graph=True, materialize_grads=True)[0][
                :, axis
            ]
        return value.detach()

    result = np.zeros((2, len(x), len(equations)))
    for index, equation in enumerate(equations):
        trees = [to_tree(formula) for formula in (*equation.operator.values(), -equation.value)]
        factors = torch.stack([*map(evaluate_jet, equation.operator), x.new_ones(len(x))], -1)
        terms = (evaluate_trees(trees, x, inputs, parameters) * factors).numpy()
        result[:, :, index] = terms.sum(-1), np.abs(terms).sum(-1)
    return result
