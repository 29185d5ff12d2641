"""Symplectic ODE-Net and its dissipative form (Zhong et al., 2020)."""

from ssgp_bench.models.base import Traits
from ssgp_bench.models.neural.network_model import NetworkModel


class SymODEN(NetworkModel):
    """f = S∇H with a network H, fitted through rollouts."""

    traits = Traits(conservation=True, ode_solver=True)


class DissipativeSymODEN(NetworkModel):
    """f = (S − R)∇H with a network H, fitted through rollouts."""

    traits = Traits(conservation=True, dissipation=True, ode_solver=True)
