"""The dissipative Hamiltonian neural network (Sosanya and Greydanus, 2022)."""

from typing import Any

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.models.base import Traits
from ssgp_bench.models.neural.network_model import NetworkModel
from ssgp_bench.models.neural.network_parameters import NetworkParameters
from ssgp_bench.solvers.fields.sums import SumField
from ssgp_bench.solvers.integrators import rk4

_MAX_FRICTION_ROWS = 4000  # bounds the memory of the friction estimate


class DHNN(NetworkModel):
    """f = S∇H + ∇D with two networks, fitted to finite differences."""

    traits = Traits(conservation=True, dissipation=True)
    network_count = 2

    def build_field(self, parameters: NetworkParameters, slot_count: int, batch_size: int) -> Any:
        first, second = (parameters.build_gradient_field(slot_count, batch_size, index) for index in range(2))
        return SumField(first, second, np.empty_like(first.state_tape[0, 0]))

    def estimate_friction(self, data: Trajectories) -> np.ndarray:
        """The model has no friction parameter. This is the r for which ∂D/∂p is closest to −r ∂H/∂p."""
        x, space = data.states[:: 1 + len(data.states) // _MAX_FRICTION_ROWS].copy(), data.space
        conservative = self.field(x, np.zeros(space.dof_count))
        velocity, drag = conservative[:, space.positions], (self.field(x, None) - conservative)[:, space.rates]
        return 0.0 - (drag * velocity).sum(axis=0) / (velocity**2).sum(axis=0)

    def field(self, x: np.ndarray, friction: np.ndarray | None) -> np.ndarray:
        if friction is None:
            return super().field(x, None)
        self.trained_parameters.set_friction(friction)
        return rk4.evaluate_field(self.trained_parameters.build_gradient_field(1, len(x)), x)
