"""The field f = M (E g(z) + k(x)) + G u around a function approximator g of the standardised state z.

| | With momenta | With velocities |
|---|---|---|
| Hamiltonian: M = S − R | g = ∇H | g = ∇V(q), and k = (0, v) |
| Unstructured: M = I | g = f | g = dv/dt, and k = (v, 0) |

The inputs u act on the momenta or velocities through the constant matrix G.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.dynamics.state_space import StateSpace, build_structure_matrix
from ssgp_bench.models.units import Units
from ssgp_bench.training.field_fitting.trainable_field import TrainableField
from ssgp_bench.training.field_fitting.weight_prior import WeightPrior
from ssgp_bench.training.parameter_layout import ParameterLayout

_COEFFICIENT_VARIANCE = 100.0  # of the prior on the friction and on G: flat, for data of order one


class Approximator(ABC):
    """A function g from I inputs to O outputs, with P weights. It computes in the precision of `z` (n, I)."""

    is_linear: bool = False  # in the weights

    @property
    @abstractmethod
    def weight_count(self) -> int:
        """P."""

    @abstractmethod
    def create_prior(self) -> WeightPrior:
        """The initial prior of the weights."""

    @abstractmethod
    def evaluate(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        """g, shape (n, O)."""

    @abstractmethod
    def compute_potential(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The scalar (n,) whose gradient is g, if g is a gradient."""

    @abstractmethod
    def compute_input_jacobians(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        """∂g/∂z, shape (n, O, I)."""

    @abstractmethod
    def write_weight_vjps(self, weights: np.ndarray, z: np.ndarray, cotangents: np.ndarray, out: np.ndarray) -> None:
        """Write `cotangents` (n, K, O) times ∂g/∂weights to `out` (n, K, P)."""

    def adapt_basis(
        self, weights: np.ndarray, prior: WeightPrior, z: np.ndarray
    ) -> tuple[Self, np.ndarray, WeightPrior]:
        """See `TrainableField.adapt_basis`."""
        return self, weights, prior


@dataclass(frozen=True, eq=False)
class FieldStructure:
    """All of the field that is not learned."""

    space: StateSpace
    is_hamiltonian: bool
    centre: np.ndarray  # (D,): z = (x − centre) / scale
    scale: np.ndarray  # (D,)
    velocity_map: np.ndarray  # (2, N): dq/dt = velocity_map[0] · v + velocity_map[1], in the model's units

    @classmethod
    def from_data(cls, data: Trajectories, units: Units, is_hamiltonian: bool) -> FieldStructure:
        """The structure for `data`, which are in the model's `units`."""
        states, space = np.nan_to_num(data.interpolate_missing()), data.space
        velocity_map = np.array([units.scale, units.centre])[:, space.rates] * units.time / units.scale[space.positions]
        std = states.std(axis=0)
        return cls(space, is_hamiltonian, states.mean(axis=0), np.where(std > 0, std, 1), velocity_map)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], is_hamiltonian: bool) -> FieldStructure:
        """The inverse of `to_arrays`."""
        space = StateSpace(arrays["velocity_map"].shape[1], bool(arrays["has_momenta"]))
        return cls(space, is_hamiltonian, arrays["state_mean"], arrays["state_std"], arrays["velocity_map"])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The arrays to save."""
        return {
            "has_momenta": np.array(self.space.has_momenta),
            "state_mean": self.centre,
            "state_std": self.scale,
            "velocity_map": self.velocity_map,
        }

    @property
    def argument_count(self) -> int:
        """I: g depends on this many leading coordinates."""
        return self.space.dof_count if self.is_hamiltonian and not self.space.has_momenta else len(self.scale)

    @property
    def output_count(self) -> int:
        """O."""
        return len(self.scale) if self.space.has_momenta else self.space.dof_count

    @cached_property
    def embedding(self) -> np.ndarray:
        """E (D, O)."""
        matrix = np.diag(1 / self.scale if self.is_hamiltonian else self.scale)
        if self.space.has_momenta:
            return matrix
        return matrix[:, self.space.positions if self.is_hamiltonian else self.space.rates]

    @cached_property
    def known_term(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix (D, D) and the offset (D,) of the affine function k."""
        matrix, offset = np.zeros((len(self.scale),) * 2), np.zeros(len(self.scale))
        if not self.space.has_momenta:
            rows = self.space.rates if self.is_hamiltonian else self.space.positions
            matrix[rows, self.space.rates], offset[rows] = np.diag(self.velocity_map[0]), self.velocity_map[1]
        return matrix, offset

    def standardise_states(self, x: np.ndarray) -> np.ndarray:
        """z (n, I)."""
        count = self.argument_count  # coordinates first: NumPy broadcasts slowly over a short last axis
        return ((np.ascontiguousarray(x.T[:count]) - self.centre[:count, None]) / self.scale[:count, None]).T

    def embed_outputs(self, outputs: np.ndarray, x: np.ndarray) -> np.ndarray:
        """E g + k (n, D) from the `outputs` g at the states `x`. It is ∇H for a Hamiltonian structure."""
        embedded, (matrix, offset) = outputs @ self.embedding.T, self.known_term
        return embedded if self.space.has_momenta else embedded + x @ matrix.T + offset


@dataclass(frozen=True, eq=False)
class StructuredField[A: Approximator](TrainableField):
    """θ holds the blocks `weights`, `friction` (N,) if it is learned, and `input_matrix` (N, U)."""

    structure: FieldStructure
    approximator: A
    learns_friction: bool
    input_count: int
    dtype: Any = np.float64  # of the approximator

    @cached_property
    def layout(self) -> ParameterLayout:
        dof_count = self.structure.space.dof_count
        return ParameterLayout(
            {
                "weights": (self.approximator.weight_count,),
                "friction": (dof_count * self.learns_friction,),
                "input_matrix": (dof_count, self.input_count),
            }
        )

    @property
    def is_linear_in_weights(self) -> bool:
        return self.approximator.is_linear

    def extend_prior(self, weight_prior: WeightPrior) -> WeightPrior:
        """The prior of θ, from that of the approximator's weights."""
        variances = np.full(self.layout.size - self.approximator.weight_count, _COEFFICIENT_VARIANCE)
        return WeightPrior.concatenate([weight_prior, WeightPrior.from_groups(variances)])

    def build_matrix(self, friction: np.ndarray) -> np.ndarray:
        """M (D, D). An empty `friction` means none."""
        if not self.structure.is_hamiltonian:
            return np.eye(len(self.structure.scale))
        return build_structure_matrix(friction if len(friction) else np.zeros(self.structure.space.dof_count))

    def evaluate(self, points: FieldPoints, friction: np.ndarray | None = None) -> np.ndarray:
        blocks, z = self._prepare_arguments(points)
        matrix = self.build_matrix(blocks["friction"] if friction is None else friction)
        derivatives = (
            self.structure.embed_outputs(self.approximator.evaluate(blocks["weights"], z), points.states) @ matrix.T
        )
        if self.input_count:
            derivatives[:, self.structure.space.rates] += points.inputs @ blocks["input_matrix"].T
        return derivatives

    def compute_state_jacobians(self, points: FieldPoints) -> np.ndarray:
        (blocks, z), structure = self._prepare_arguments(points), self.structure
        matrix, count = self.build_matrix(blocks["friction"]), structure.argument_count
        inner = self.approximator.compute_input_jacobians(blocks["weights"], z)
        # One matrix product for all points: vec(A J B) = (A ⊗ Bᵀ) vec(J).
        outer = (matrix @ structure.embedding)[:, None, :, None] * np.diag(1 / structure.scale)[:, None, :count]
        jacobians = (inner.reshape(len(z), -1) @ outer.reshape(matrix.size, -1).T).reshape(-1, *matrix.shape)
        return jacobians if structure.space.has_momenta else jacobians + matrix @ structure.known_term[0]

    def write_parameter_vjps(self, points: FieldPoints, cotangents: np.ndarray, out: np.ndarray) -> None:
        (blocks, z), rates, out_blocks = (
            self._prepare_arguments(points),
            self.structure.space.rates,
            self.layout.unpack(out),
        )
        inner = np.tensordot(cotangents, self.build_matrix(blocks["friction"]) @ self.structure.embedding, 1)
        self.approximator.write_weight_vjps(blocks["weights"], z, inner.astype(self.dtype), out_blocks["weights"])
        if self.learns_friction:
            outputs = self.approximator.evaluate(blocks["weights"], z)
            velocities = self.structure.embed_outputs(outputs, points.states)[:, None, rates]
            out_blocks["friction"][:] = -cotangents[..., rates] * velocities
        out_blocks["input_matrix"][:] = cotangents[..., rates, None] * points.inputs[:, None, None]

    def compute_energy(self, parameters: np.ndarray, x: np.ndarray) -> np.ndarray:
        """H (n,) at states `x` (n, D), for a Hamiltonian structure."""
        (matrix, offset), z = self.structure.known_term, self.structure.standardise_states(x)
        potential = self.approximator.compute_potential(self.layout.unpack(parameters)["weights"], z)
        return potential + np.vecdot(x @ matrix.T / 2 + offset, x)

    def adapt_basis(
        self, parameters: np.ndarray, prior: WeightPrior, states: np.ndarray
    ) -> tuple[Self, np.ndarray, WeightPrior]:
        block = self.layout.slices["weights"]
        weight_prior = replace(prior, offsets=prior.offsets[block], basis=prior.basis[block])
        z = self.structure.standardise_states(states)
        approximator, weights, weight_prior = self.approximator.adapt_basis(parameters[block], weight_prior, z)
        if approximator is self.approximator:
            return self, parameters, prior
        parameters = parameters.copy()
        parameters[block] = weights
        return replace(self, approximator=approximator), parameters, self.extend_prior(weight_prior)

    def _prepare_arguments(self, points: FieldPoints) -> tuple[dict[str, np.ndarray], np.ndarray]:
        blocks = self.layout.unpack(points.parameters[0])
        blocks["weights"] = blocks["weights"].astype(self.dtype)
        return blocks, self.structure.standardise_states(points.states).astype(self.dtype)
