"""The neural ODE (Chen et al., 2018)."""

from typing import Any

from ssgp_bench.models.base import Traits
from ssgp_bench.models.neural.network_model import NetworkModel
from ssgp_bench.models.neural.network_parameters import NetworkParameters


class NODE(NetworkModel):
    """f is a network, fitted through rollouts."""

    traits = Traits(ode_solver=True)

    def build_field(self, parameters: NetworkParameters, slot_count: int, batch_size: int) -> Any:
        return parameters.build_output_field(slot_count, batch_size)
