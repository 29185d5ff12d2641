"""A torch module as a `TrainableField`."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.training.field_fitting.trainable_field import TrainableField
from ssgp_bench.training.field_fitting.weight_prior import WeightPrior
from ssgp_bench.training.parameter_layout import ParameterLayout

_COEFFICIENT_VARIANCE = 100.0  # of the prior on the friction and the input matrix: flat, for data of order one


def differentiate_rows(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The Jacobians (B, O, I) of a `function` that maps each row of `x` (B, I) to one row of O outputs."""
    outputs, compute_vjp = torch.func.vjp(function, x)[:2]
    directions = torch.eye(outputs.shape[1], dtype=x.dtype, device=x.device)[:, None].expand(-1, *outputs.shape)
    return torch.vmap(compute_vjp, out_dims=1)(directions)[0]


class ModuleField(TrainableField):
    """The field `dynamics(x, u)`, on the device and in the precision of its parameters. θ holds the trainable ones.

    The parameters that `dynamics` owns directly are physical coefficients, and one named `friction` is not negative.
    """

    warmup_share = 0.1  # the initial weights are the user's, and not a draw from the prior
    min_chunk_rows = 1024

    def __init__(self, dynamics: nn.Module) -> None:
        self.dynamics = dynamics
        self.tensors = {name: tensor for name, tensor in dynamics.named_parameters() if tensor.requires_grad}
        self._loaded_parameters = self.get_parameters()

    @cached_property
    def layout(self) -> ParameterLayout:
        return ParameterLayout({name: tuple(tensor.shape) for name, tensor in self.tensors.items()})

    def convert_array(self, array: np.ndarray) -> Tensor:
        """`array` as a tensor like the parameters."""
        return next(self.dynamics.parameters()).new_tensor(array)

    def get_parameters(self) -> np.ndarray:
        """The module's current θ (P,)."""
        self._loaded_parameters = self.layout.pack(
            {name: each.numpy(force=True) for name, each in self.tensors.items()}
        )
        return self._loaded_parameters

    def set_parameters(self, parameters: np.ndarray) -> None:
        """Write θ (P,) to the module."""
        if not np.array_equal(parameters, self._loaded_parameters):
            self._loaded_parameters = parameters
            for name, values in self.layout.unpack(parameters).items():
                self.tensors[name].detach().copy_(torch.from_numpy(values))

    def create_prior(self, output_variance: float) -> WeightPrior:
        """A learned variance for each matrix, and for each weight of the first and the last. Others are fixed.

        The last matrix starts with the variance `output_variance`, divided by its fan-in.
        """
        parameters, blocks = self.get_parameters(), self.layout.unpack(np.arange(self.parameter_count))
        variances, (matrix_labels, weight_labels) = np.maximum(parameters**2, 1), np.full((2, len(parameters)), -1)
        matrices = [block for name, block in blocks.items() if "." in name and block.ndim > 1]
        for index, block in enumerate(matrices):
            is_last = index == len(matrices) - 1
            variances[block] = max(np.mean(parameters[block] ** 2), (output_variance if is_last else 1) / block[0].size)
            matrix_labels[block] = index
            if index == 0 or is_last:
                weight_labels[block] = block
        for name in (name for name in blocks if "." not in name):
            variances[blocks[name]] = _COEFFICIENT_VARIANCE
        return WeightPrior.from_groups(variances, matrix_labels, weight_labels)

    @torch.no_grad()
    def evaluate(self, points: FieldPoints) -> np.ndarray:
        return self.dynamics(*self._prepare_arguments(points)).numpy(force=True).astype(float)

    @torch.no_grad()
    def compute_state_jacobians(self, points: FieldPoints) -> np.ndarray:
        x, u = self._prepare_arguments(points)
        return differentiate_rows(lambda states: self.dynamics(states, u), x).numpy(force=True)

    @torch.no_grad()
    def write_parameter_vjps(self, points: FieldPoints, cotangents: np.ndarray, out: np.ndarray) -> None:
        def project_derivative(tensors: dict[str, Tensor], x: Tensor, u: Tensor, cotangent: Tensor) -> Tensor:
            return (cotangent * torch.func.functional_call(self.dynamics, tensors, (x[None], u[None]))).sum(dim=1)

        arguments = *self._prepare_arguments(points), self.convert_array(cotangents)
        vjps = torch.vmap(torch.func.jacrev(project_derivative), (None, 0, 0, 0))(self.tensors, *arguments)
        for name, block in self.layout.unpack(out).items():
            block[:] = vjps[name].numpy(force=True)

    def _prepare_arguments(self, points: FieldPoints) -> tuple[Tensor, Tensor]:
        self.set_parameters(points.parameters[0])
        return self.convert_array(points.states), self.convert_array(points.inputs)
