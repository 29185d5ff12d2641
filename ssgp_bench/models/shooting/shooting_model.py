"""The base class of the models that train a `StructuredField` by multiple shooting."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.errors import Diverged
from ssgp_bench.models.base import Model
from ssgp_bench.models.shooting.structured_field import Approximator, FieldStructure, StructuredField
from ssgp_bench.training.field_fitting.shooting_trainer import SHOOTING_SETTINGS, ShootingFit, ShootingTrainer


class ShootingModel[A: Approximator](Model):
    """Trains each candidate approximator, and keeps the one with the lowest validation error.

    The trait `conservation` selects the Hamiltonian structure. The learned arrays are the field's `parameters`, those
    of `FieldStructure.to_arrays`, and those of `export_approximator`.
    """

    declared_settings = SHOOTING_SETTINGS

    @abstractmethod
    def draw_candidates(self, structure: FieldStructure, rng: np.random.Generator) -> Iterator[tuple[A, np.ndarray]]:
        """The approximators to train, each with its initial weights."""

    @abstractmethod
    def export_approximator(self, approximator: A, fit: ShootingFit) -> dict[str, np.ndarray]:
        """The arrays that `restore_approximator` and the posterior need."""

    @abstractmethod
    def restore_approximator(self, structure: FieldStructure) -> A:
        """The selected approximator, from `self.arrays`."""

    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        trainer = ShootingTrainer(self.settings, data, validation)
        structure = FieldStructure.from_data(data, self.units, self.traits.conservation)
        learns_friction, fits, last_error = dissipative and self.traits.dissipation, [], None
        for approximator, weights in self.draw_candidates(structure, rng):
            field = StructuredField(structure, approximator, learns_friction, data.input_count, np.float32)
            prior = field.extend_prior(approximator.create_prior())
            try:
                fits.append(trainer.fit_field(field, field.layout.pack({"weights": weights}), prior))
            except Diverged as error:
                last_error = error
        if last_error and not fits:
            raise last_error
        fit = min(fits, key=lambda each: each.validation_error)
        self.arrays = fit.to_arrays() | structure.to_arrays() | self.export_approximator(fit.field.approximator, fit)
        self.arrays |= {"learns_friction": np.array(learns_friction), "input_count": np.array(data.input_count)}
        if self.traits.dissipation:
            friction = fit.field.layout.unpack(fit.parameters)["friction"]
            self.arrays["friction"] = friction if learns_friction else np.zeros(data.space.dof_count)
        if learns_friction and self.traits.uncertainty:
            rows = fit.covariance_factor[fit.field.layout.slices["friction"]]
            self.arrays["friction_std"] = np.linalg.norm(rows, axis=1)

    @cached_property
    def trained_field(self) -> StructuredField[A]:
        """The field of `arrays["parameters"]`, in double precision."""
        arrays, structure = self.arrays, FieldStructure.from_arrays(self.arrays, self.traits.conservation)
        approximator = self.restore_approximator(structure)
        return StructuredField(structure, approximator, bool(arrays["learns_friction"]), int(arrays["input_count"]))

    def make_points(self, x: np.ndarray, u: np.ndarray | None) -> FieldPoints:
        """The arguments of `trained_field` at states `x` (B, D) and inputs `u` (B, U), which default to zero."""
        inputs = np.zeros((len(x), self.trained_field.input_count)) if u is None else u
        return FieldPoints(x, inputs, self.arrays["parameters"][None], np.zeros(len(x), np.intp))

    def field(self, x: np.ndarray, friction: np.ndarray | None, u: np.ndarray | None = None) -> np.ndarray:
        return self.trained_field.evaluate(self.make_points(x, u), friction)

    def hamiltonian(self, x: np.ndarray) -> np.ndarray:
        return self.trained_field.compute_energy(self.arrays["parameters"], x)
