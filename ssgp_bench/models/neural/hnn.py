"""The Hamiltonian neural network (Greydanus et al., 2019)."""

from ssgp_bench.models.base import Traits
from ssgp_bench.models.neural.network_model import NetworkModel


class HNN(NetworkModel):
    """f = S∇H with a network H, fitted to finite differences."""

    traits = Traits(conservation=True)
