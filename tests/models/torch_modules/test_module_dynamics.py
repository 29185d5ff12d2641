"""The equations that a module defines, against the double pendulum's textbook equations and autograd."""

import numpy as np
import pytest
import torch
from torch import nn

from ssgp_bench.dynamics.state_space import StateSpace
from ssgp_bench.models.shooting.structured_field import FieldStructure
from ssgp_bench.models.torch_modules.delan import MechanismDynamics, MechanismNetwork
from ssgp_bench.models.torch_modules.module_dynamics import LagrangianDynamics


def make_structure(dof_count, has_momenta, velocity_map=(1.0, 0.0)):
    velocity_map = np.outer(velocity_map, np.ones(dof_count))
    return FieldStructure(
        StateSpace(dof_count, has_momenta), True, np.zeros(2 * dof_count), np.ones(2 * dof_count), velocity_map
    )


class DoublePendulumLagrangian(nn.Module):
    """Unit masses, lengths and gravity."""

    def forward(self, x):
        q1, q2, v1, v2 = x.T
        return v1**2 + v2**2 / 2 + v1 * v2 * torch.cos(q1 - q2) + 2 * torch.cos(q1) + torch.cos(q2)


def test_lagrangian_gives_the_double_pendulum_equations():
    x, no_inputs = torch.tensor([[0.7, -0.4, 0.5, 1.1]]).double(), torch.zeros(1, 0).double()
    q1, q2, v1, v2 = x[0].numpy()
    mass = np.array([[2, np.cos(q1 - q2)], [np.cos(q1 - q2), 1]])
    force = np.array([-(v2**2), v1**2]) * np.sin(q1 - q2) - [2 * np.sin(q1), np.sin(q2)]
    with_velocities, with_momenta = (
        LagrangianDynamics(DoublePendulumLagrangian(), make_structure(2, has_momenta), 0, False).double()
        for has_momenta in (False, True)
    )
    np.testing.assert_allclose(with_velocities(x, no_inputs)[0], [v1, v2, *np.linalg.solve(mass, force)])
    coupling = v1 * v2 * np.sin(q1 - q2)
    derivative = with_momenta(torch.tensor([[q1, q2, *mass @ [v1, v2]]]), no_inputs)[0]
    np.testing.assert_allclose(derivative, [v1, v2, -coupling - 2 * np.sin(q1), coupling - np.sin(q2)])


@pytest.mark.parametrize("has_momenta", [True, False])
def test_closed_form_delan_matches_autograd(has_momenta):
    torch.manual_seed(0)
    network, structure = MechanismNetwork(3, 5), make_structure(3, has_momenta, (1.3, 0.2))
    nn.init.normal_(network.factor_output.weight, std=0.3)
    arguments = [torch.randn(shape).double() for shape in [(4, 6), (4, 3), (3,)]]
    actual, expected = (
        dynamics_class(network, structure, 0, False).double().compute_derivative(*arguments)
        for dynamics_class in (MechanismDynamics, LagrangianDynamics)
    )
    torch.testing.assert_close(actual, expected)
