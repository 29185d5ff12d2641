"""The fields of `dsymoden` and `node`, trained by multiple shooting."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ssgp_bench.configuration.model_settings import Choice, Integer, ListOf
from ssgp_bench.models.base import Traits
from ssgp_bench.models.shooting.perceptron import ACTIVATIONS, Perceptron, PerceptronGradient
from ssgp_bench.models.shooting.shooting_model import ShootingModel
from ssgp_bench.models.shooting.structured_field import FieldStructure
from ssgp_bench.training.field_fitting.shooting_trainer import ShootingFit


class NetworkShootingModel(ShootingModel[Perceptron]):
    """A perceptron of `depth` hidden layers with `width`·√N units each. Validation selects the `activation`."""

    declared_settings = frozendict(
        width=Integer(maximum=256), depth=Integer(maximum=4), activation=ListOf(Choice(tuple(ACTIVATIONS)))
    )

    def draw_candidates(
        self, structure: FieldStructure, rng: np.random.Generator
    ) -> Iterator[tuple[Perceptron, np.ndarray]]:
        seed = rng.integers(2**63)
        for activation in self.settings["activation"]:
            network = self._build_network(structure, activation)
            yield network, network.draw_weights(np.random.default_rng(seed))  # independent of the other candidates

    def export_approximator(self, approximator: Perceptron, fit: ShootingFit) -> dict[str, np.ndarray]:
        return {"activation_index": np.array(self.settings["activation"].index(approximator.activation))}

    def restore_approximator(self, structure: FieldStructure) -> Perceptron:
        return self._build_network(structure, self.settings["activation"][int(self.arrays["activation_index"])])

    def _build_network(self, structure: FieldStructure, activation: str) -> Perceptron:
        widths = [round(self.settings["width"] * np.sqrt(structure.space.dof_count))] * self.settings["depth"]
        if structure.is_hamiltonian:
            return PerceptronGradient([structure.argument_count, *widths, 1], activation)
        return Perceptron([structure.argument_count, *widths, structure.output_count], activation)


class NODEShooting(NetworkShootingModel):
    """f is a network."""

    traits = Traits(ode_solver=True, missing_values=True, inputs=True, latent_states=True)


class DissipativeSymODENShooting(NetworkShootingModel):
    """f = (S − R)∇H with a network H."""

    traits = replace(NODEShooting.traits, conservation=True, dissipation=True)
