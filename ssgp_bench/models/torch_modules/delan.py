"""Deep Lagrangian Networks (Lutter et al., 2019), with viscous friction and measured inputs."""

import math

import torch
from torch import Tensor, nn

from ssgp_bench.configuration.model_settings import Integer
from ssgp_bench.models.torch_modules.module_dynamics import LagrangianDynamics, solve_mass
from ssgp_bench.models.torch_modules.torch_model import TorchModel

_INITIAL_OUTPUT_SCALE = 0.1  # so that training starts near unit masses and no force


class MechanismNetwork(nn.Module):
    """L = vᵀ M(q) v / 2 − V(q). M = C Cᵀ, where the diagonal of the triangular C is positive.

    One hidden layer of `width` sine units gives the entries of C, and another gives V.
    """

    def __init__(self, dof_count: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.hidden = nn.Linear(dof_count, 2 * width)
        self.factor_output = nn.Linear(width, dof_count * (dof_count + 1) // 2)
        self.potential_output = nn.Linear(width, 1, bias=False)
        nn.init.normal_(self.hidden.weight, std=dof_count**-0.5)  # random Fourier features of unit length scale
        nn.init.uniform_(self.hidden.bias, -math.pi / 2, math.pi / 2)
        with torch.no_grad():
            for tensor in *self.factor_output.parameters(), self.potential_output.weight:
                tensor *= _INITIAL_OUTPUT_SCALE
        rows, columns = torch.tril_indices(dof_count, dof_count)
        self.is_diagonal = nn.Buffer(rows == columns, persistent=False)
        self.row_indicators = nn.Buffer(torch.eye(dof_count)[rows], persistent=False)  # (entries, N)
        self.column_indicators = nn.Buffer(torch.eye(dof_count)[columns], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        q, v = x.chunk(2, dim=1)
        activations = self.hidden(q).sin()
        entries = self.compute_entries(activations)
        kinetic = self.apply_transposed_factor(entries, v).square().sum(dim=1) / 2
        return kinetic - self.potential_output(activations[:, self.width :])[:, 0]

    def compute_entries(self, activations: Tensor) -> Tensor:
        """The entries (B, N (N + 1) / 2) of C."""
        outputs = self.factor_output(activations[:, : self.width])
        return torch.where(self.is_diagonal, outputs.exp(), outputs)

    def apply_factor(self, entries: Tensor, vectors: Tensor) -> Tensor:
        """C times `vectors` (B, N)."""
        return (entries * (vectors @ self.column_indicators.T)) @ self.row_indicators

    def apply_transposed_factor(self, entries: Tensor, vectors: Tensor) -> Tensor:
        """Cᵀ times `vectors` (B, N)."""
        return (entries * (vectors @ self.row_indicators.T)) @ self.column_indicators


class MechanismDynamics(LagrangianDynamics):
    """The Euler–Lagrange equations of a `MechanismNetwork` in closed form, which saves two levels of autograd."""

    module: MechanismNetwork

    def compute_derivative(self, x: Tensor, force: Tensor, friction: Tensor) -> Tensor:
        network, (q, rate) = self.module, x.chunk(2, dim=1)
        phases = network.hidden(q)
        entries, (factor_cosines, potential_cosines) = (
            network.compute_entries(phases.sin()),
            phases.cos().chunk(2, dim=1),
        )
        entry_derivatives = torch.where(network.is_diagonal, entries, 1)  # with respect to the outputs
        factor_weights, potential_weights = network.hidden.weight.chunk(2)
        factor = (entries[:, None] * network.row_indicators.T) @ network.column_indicators
        mass = (factor[:, :, None] * factor[:, None]).sum(dim=3)
        v = solve_mass(mass, rate) if self.space.has_momenta else self.compute_velocity(x)
        whitened = network.apply_transposed_factor(entries, v)
        entry_gradient = (v @ network.row_indicators.T) * (
            whitened @ network.column_indicators.T
        )  # of the kinetic energy
        force = force - friction * v - (potential_cosines * network.potential_output.weight) @ potential_weights
        force = (
            force
            + ((entry_gradient * entry_derivatives) @ network.factor_output.weight * factor_cosines) @ factor_weights
        )
        if self.space.has_momenta:
            return torch.cat([v, force], dim=1)
        entry_rates = (v @ factor_weights.T * factor_cosines) @ network.factor_output.weight.T * entry_derivatives
        force = force - network.apply_factor(entry_rates, whitened)
        force = force - network.apply_factor(entries, network.apply_transposed_factor(entry_rates, v))
        return torch.cat([v, solve_mass(mass, force) / self.velocity_map[0]], dim=1)


class DeLaN(TorchModel):
    """A learned mass matrix and potential, each with `width`·√N hidden units."""

    form = "lagrangian"
    output_variance = 1000.0  # sines of unit length scale need smaller weights than units near their linear range
    declared_settings = frozendict(width=Integer(maximum=1024))

    def build_module(self, dof_count: int) -> nn.Module:
        return MechanismNetwork(dof_count, round(self.settings["width"] * math.sqrt(dof_count)))

    def get_dynamics_class(self) -> type[MechanismDynamics]:
        return MechanismDynamics
