"""The base class of the paper's five network baselines."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ssgp_bench.configuration.model_settings import Integer, Real
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.models.base import Model
from ssgp_bench.models.neural.network_parameters import NetworkParameters
from ssgp_bench.models.neural.network_training import NetworkTrainer
from ssgp_bench.solvers.fields.network import compute_network_output
from ssgp_bench.solvers.integrators import rk4
from ssgp_bench.training.window_training import ADAM_SETTINGS, WINDOW_SETTINGS, RolloutSolver


class NetworkModel(Model):
    """A field of tanh networks. The first is the Hamiltonian, unless a subclass overrides `build_field`.

    The trait `ode_solver` selects the training: on rollouts, or on finite differences.
    """

    declared_settings = frozendict(
        width=Integer(maximum=2048),
        steps=Integer(),
        batch=Integer(),
        weight_decay=Real(minimum=0),
        **ADAM_SETTINGS,
        **WINDOW_SETTINGS,
    )
    network_count: ClassVar[int] = 1

    def build_field(self, parameters: NetworkParameters, slot_count: int, batch_size: int) -> Any:
        """The compiled field, with tapes for `slot_count` evaluations of `batch_size` states."""
        return parameters.build_gradient_field(slot_count, batch_size)

    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        uses_rollouts = self.traits.ode_solver
        dtype = RolloutSolver.from_name(self.settings["solver"]).dtype if uses_rollouts else np.float32
        parameters = self._allocate_parameters(dtype)
        parameters.initialise_weights(rng)
        if not dissipative:
            for weights in parameters.weights[1:]:  # a network of zeros has zero gradient, so it stays zero
                for array in weights:
                    array[:] = 0
        trainer = NetworkTrainer(self.settings, parameters, self.build_field, validation)
        if uses_rollouts:
            self.arrays = trainer.fit_rollouts(data, dissipative and self.traits.dissipation, rng)
        else:
            self.arrays = trainer.fit_differences(data, rng)
        if self.traits.dissipation:
            self.arrays["friction"] = self.estimate_friction(data)

    def estimate_friction(self, data: Trajectories) -> np.ndarray:
        """The friction (N,) of the trained field."""
        return self.trained_parameters.friction.copy()

    @cached_property
    def trained_parameters(self) -> NetworkParameters:
        """The selected checkpoint, in double precision."""
        parameters = self._allocate_parameters(np.float64)
        parameters.values[:] = self.arrays["parameters"]
        return parameters

    def field(self, x: np.ndarray, friction: np.ndarray | None) -> np.ndarray:
        parameters = self.trained_parameters
        parameters.set_friction(parameters.friction if friction is None else friction)
        return rk4.evaluate_field(self.build_field(parameters, 1, len(x)), x)

    def hamiltonian(self, x: np.ndarray) -> np.ndarray:
        return compute_network_output(self.trained_parameters.weights[0], x)[:, 0]

    def _allocate_parameters(self, dtype: Any) -> NetworkParameters:
        dimension = len(self.units.scale)
        output_count = 1 if self.traits.conservation else dimension
        return NetworkParameters(dimension, self.settings["width"], output_count, self.network_count, dtype)
