"""The equations of motion that a module defines: as the field, as the energy, or as the Lagrangian."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from ssgp_bench.errors import InputError
from ssgp_bench.models.shooting.structured_field import FieldStructure
from ssgp_bench.training.field_fitting.module_field import differentiate_rows


def compute_row_gradients(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradients (B, I) of a `function` that maps each row of `x` (B, I) to a scalar."""
    return torch.func.grad(lambda rows: function(rows).sum())(x)


class ModuleDynamics(nn.Module):
    """The field of `module`, with a viscous `friction` (N,) and a force `input_matrix` (N, U) times the inputs."""

    is_conservative: ClassVar[bool] = True
    velocity_map: Tensor

    def __init__(self, module: nn.Module, structure: FieldStructure, input_count: int, learns_friction: bool) -> None:
        super().__init__()
        self.module, self.space = module, structure.space
        self.friction = nn.Parameter(torch.zeros(self.space.dof_count), learns_friction)
        self.input_matrix = nn.Parameter(torch.zeros(self.space.dof_count, input_count), input_count > 0)
        self.register_buffer("velocity_map", torch.tensor(structure.velocity_map))

    def forward(self, x: Tensor, u: Tensor, friction: Tensor | None = None) -> Tensor:
        """dx/dt (B, D) at states `x` (B, D) and inputs `u` (B, U), with `friction` in place of the learned one."""
        return self.compute_derivative(x, u @ self.input_matrix.T, self.friction if friction is None else friction)

    def compute_derivative(self, x: Tensor, force: Tensor, friction: Tensor) -> Tensor:
        """(S − R)∇H, plus the external `force` (B, N)."""
        position_gradient, velocity = compute_row_gradients(self.compute_energy, x).chunk(2, dim=1)
        return torch.cat([velocity, force - position_gradient - friction * velocity], dim=1)

    def compute_energy(self, x: Tensor) -> Tensor:
        """H (B,)."""
        raise NotImplementedError

    def compute_mass_scale(self) -> Tensor:
        """The masses (N,) by which to divide the friction and the energy, where the data leave their unit free."""
        return torch.ones_like(self.friction)

    def compute_velocity(self, x: Tensor) -> Tensor:
        """dq/dt (B, N), where the state holds velocities."""
        return self.velocity_map[0] * x[:, self.space.rates] + self.velocity_map[1]

    def call_module(self, x: Tensor) -> Tensor:
        """The module's output, (B,) or for a field (B, D)."""
        output = self.module(x)
        shapes = [(len(x),), (len(x), 1)] if self.is_conservative else [tuple(x.shape)]
        if not isinstance(output, Tensor) or output.shape not in shapes:
            actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(f"for states of shape {tuple(x.shape)} the module must return {shapes[0]}, not {actual}")
        return output.reshape(shapes[0])


class FieldDynamics(ModuleDynamics):
    """The module is dx/dt. With velocities, dq/dt = v replaces the first half of its output."""

    is_conservative = False

    def compute_derivative(self, x: Tensor, force: Tensor, friction: Tensor) -> Tensor:
        velocity, rate = self.call_module(x).chunk(2, dim=1)
        return torch.cat([velocity if self.space.has_momenta else self.compute_velocity(x), rate + force], dim=1)


class EnergyDynamics(ModuleDynamics):
    """The module is H(q, p). With velocities the masses are 1, and the module at (q, 0) is the potential."""

    def compute_energy(self, x: Tensor) -> Tensor:
        if self.space.has_momenta:
            return self.call_module(x)
        q, v = x.chunk(2, dim=1)
        kinetic = ((self.velocity_map[0] * v / 2 + self.velocity_map[1]) * v).sum(dim=1)
        return kinetic + self.call_module(torch.cat([q, torch.zeros_like(v)], dim=1))


class LagrangianDynamics(ModuleDynamics):
    """The module is L(q, v), and d/dt ∂L/∂v = ∂L/∂q − friction · v + force.

    With momenta, H = p·v − L at the v that solves ∂L/∂v = p to first order, which is exact if L is quadratic in v.
    """

    def compute_derivative(self, x: Tensor, force: Tensor, friction: Tensor) -> Tensor:
        if self.space.has_momenta:
            return super().compute_derivative(x, force, friction)
        velocity = self.compute_velocity(x)
        mass, internal_force = self.compute_mass_and_force(x[:, self.space.positions], velocity)
        acceleration = solve_mass(mass, internal_force + force - friction * velocity)
        return torch.cat([velocity, acceleration / self.velocity_map[0]], dim=1)

    def compute_mass_and_force(self, q: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """M = ∂²L/∂v² (B, N, N), and ∂L/∂q − (∂²L/∂v∂q) v (B, N), which equals M dv/dt without other forces."""
        x = torch.cat([q, v], dim=1)
        mixed, mass = differentiate_rows(self._compute_momentum, x).chunk(2, dim=2)
        position_gradient = compute_row_gradients(self.call_module, x)[:, self.space.positions]
        return mass, position_gradient - (mixed * v[:, None]).sum(dim=2)

    def compute_energy(self, x: Tensor) -> Tensor:
        q = x[:, self.space.positions]
        if self.space.has_momenta:
            momentum, rest = x[:, self.space.rates], torch.cat([q, torch.zeros_like(q)], dim=1)
            mass = differentiate_rows(self._compute_momentum, rest)[..., self.space.rates]
            velocity = solve_mass(mass, momentum - self._compute_momentum(rest))
        else:
            velocity = self.compute_velocity(x)
            momentum = self._compute_momentum(torch.cat([q, velocity], dim=1))
        return (momentum * velocity).sum(dim=1) - self.call_module(torch.cat([q, velocity], dim=1))

    def compute_mass_scale(self) -> Tensor:
        if self.space.has_momenta:
            return super().compute_mass_scale()
        origin = torch.zeros_like(self.friction)[None]
        return self.compute_mass_and_force(origin, origin)[0][0].diagonal() * self.velocity_map[0]

    def _compute_momentum(self, x: Tensor) -> Tensor:
        return compute_row_gradients(self.call_module, x)[:, self.space.rates]


def solve_mass(mass: Tensor, force: Tensor) -> Tensor:
    """M⁻¹ `force` (B, N) for positive definite `mass` (B, N, N), by elimination on the whole batch.

    For small N this is faster than `torch.linalg.solve`, and a singular matrix gives NaN and not an exception.
    """
    pivot = mass[:, 0, :1]
    if force.shape[1] == 1:
        return force / pivot
    ratios = mass[:, 1:, 0] / pivot
    others = solve_mass(mass[:, 1:, 1:] - ratios[..., None] * mass[:, :1, 1:], force[:, 1:] - ratios * force[:, :1])
    return torch.cat([(force[:, :1] - (mass[:, 0, 1:] * others).sum(dim=1, keepdim=True)) / pivot, others], dim=1)


FORMS = frozendict(field=FieldDynamics, energy=EnergyDynamics, lagrangian=LagrangianDynamics)
