"""A sum of terms as a `ParametricField`, whose parameters are the terms' weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ssgp_bench.dynamics.mechanism import field_kernel, rollout_kernel
from ssgp_bench.dynamics.mechanism.field_kernel import CompiledTerms
from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.dynamics.terms import Role, Term, encode_terms
from ssgp_bench.solvers.simd.vector import allocate_aligned
from ssgp_bench.solvers.simd.vector_arrays import LANE_COUNT

RELAXATION_PER_STEP = 0.6  # of dry friction: the least that RK4 resolves
_RELATIVE_PERTURBATION = 1e-8  # the square root of the machine epsilon, for forward differences
_KICKS_PER_CALL = 256


@dataclass(frozen=True, eq=False)
class MechanismField:
    """Terms of zero weight cost nothing, so `terms` may be a large dictionary. Not thread-safe."""

    terms: Sequence[Term]
    has_momenta: bool
    input_count: int
    scales: np.ndarray  # (D,): the typical size of each coordinate
    relaxation_time: float  # of dry friction; at least 0.4 of an RK4 step, or the step is unstable
    _tables: dict[bytes, CompiledTerms] = field(default_factory=dict, init=False)

    @property
    def parameter_count(self) -> int:
        return len(self.terms)

    @cached_property
    def encoded_terms(self) -> tuple[np.ndarray, np.ndarray]:
        return encode_terms(self.terms, len(self.scales))

    def evaluate(self, points: FieldPoints) -> np.ndarray:
        return self._run_kernel(points, self._find_nonzero(points.parameters), field_kernel.VALUES, 1)[..., 0]

    def compute_state_jacobians(self, points: FieldPoints) -> np.ndarray:
        indices = self._find_nonzero(points.parameters)
        return self._run_kernel(points, indices, field_kernel.STATE_JACOBIANS, len(self.scales))

    def compute_parameter_jacobians(self, points: FieldPoints, columns: np.ndarray) -> np.ndarray:
        is_other = points.parameters[:, : len(self.terms)].any(axis=0)
        is_other[columns] = False
        indices = np.concatenate([columns, np.flatnonzero(is_other)])
        return self._run_kernel(points, indices, field_kernel.PARAMETER_JACOBIANS, len(columns))

    def compute_mass_matrices(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """M (n, N, N) at `states` (n, D)."""
        matrices = np.zeros((len(states), len(self.scales) // 2, len(self.scales) // 2))
        for index in self._find_nonzero(weights[None]):
            if (term := self.terms[index]).role == Role.MASS:
                matrices[:, term.first, term.second] += weights[index] * term.basis.evaluate(states)
                matrices[:, term.second, term.first] = matrices[:, term.first, term.second]
        return matrices

    def compute_energy(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The kinetic plus the potential energy (n,) at `states` (n, D)."""
        matrices, rates = self.compute_mass_matrices(states, weights), states[:, len(self.scales) // 2 :]
        conjugates = (
            np.linalg.solve(matrices, rates[..., None])[..., 0] if self.has_momenta else np.matvec(matrices, rates)
        )
        indices = [index for index in self._find_nonzero(weights[None]) if self.terms[index].role == Role.ENERGY]
        return sum(
            (weights[i] * self.terms[i].basis.evaluate(states) for i in indices), np.vecdot(rates, conjugates) / 2
        )

    def integrate(
        self,
        starts: FieldPoints,
        times: np.ndarray,
        input_polynomials: np.ndarray,
        time_scale: float,
        tolerance: float,
        noise: tuple[np.ndarray, np.random.Generator] | None = None,
    ) -> np.ndarray:
        """Paths (B, T, D) from `starts`, with NaN from where they diverge.

        Args:
            input_polynomials: (T, K, U, G), as `fit_input_polynomials` gives them; start b uses index b mod G.
            noise: The variance (D,) per unit of time of white process noise, and its source.
        """
        (count, dimension), indices = starts.states.shape, self._find_nonzero(starts.parameters)
        table, paths = self._get_table(indices), np.empty((count, len(times), dimension))
        paths[:, 0], kicks = starts.states, np.empty((0, dimension, LANE_COUNT))
        for first in range(0, count, LANE_COUNT):
            members = np.arange(first, first + LANE_COUNT).clip(max=count - 1)
            weights = starts.parameters[np.ix_(starts.parameter_rows[members], indices)]
            table.terms[:, field_kernel.UNIT_FORCE, field_kernel.WEIGHT] = weights.T
            states, out = starts.states[members].T.copy(), paths[first : first + LANE_COUNT]
            inputs = input_polynomials.take(members[: len(out)], axis=3, mode="wrap")
            progress, stages = np.array([0, 0, time_scale / 10, 0]), np.empty((7, dimension, LANE_COUNT))
            while progress[rollout_kernel.ROW] < len(times) - 1:
                if noise:
                    kicks = np.sqrt(noise[0])[:, None] * noise[1].standard_normal((_KICKS_PER_CALL, *states.shape))
                rollout_kernel.advance_lanes(
                    table, states, times, inputs, self.scales, time_scale, tolerance, kicks, progress, stages, out
                )
        return paths

    def _find_nonzero(self, parameters: np.ndarray) -> np.ndarray:
        return parameters[:, : len(self.terms)].any(axis=0).nonzero()[0]

    def _get_table(self, indices: np.ndarray) -> CompiledTerms:
        if (key := indices.tobytes()) not in self._tables:
            if len(self._tables) > 3:  # an iteration alternates between the active terms and a set of columns
                self._tables.clear()
            (codes, waves), dimension = self.encoded_terms, len(self.scales)
            width = max(dimension + 2, self.input_count)
            work = allocate_aligned((field_kernel.count_work_rows(dimension // 2), width, LANE_COUNT), float)
            terms = allocate_aligned((len(indices), 2, width, LANE_COUNT), float)
            options = self.has_momenta, float(self.relaxation_time)
            self._tables[key] = CompiledTerms(codes[indices], waves[indices], *options, work, terms)
        return self._tables[key]

    def _run_kernel(self, points: FieldPoints, indices: np.ndarray, mode: int, column_count: int) -> np.ndarray:
        table, weights = self._get_table(indices), points.parameters.take(indices, axis=1)
        dry_terms = ((table.codes[:, 0] == Role.DRY.value) & (weights[0] != 0)).nonzero()[0]
        states, inputs = np.ascontiguousarray(points.states), np.ascontiguousarray(points.inputs)
        out, perturbations = np.empty((*states.shape, column_count)), _RELATIVE_PERTURBATION * self.scales
        field_kernel.evaluate_batch(
            table, states, inputs, weights, points.parameter_rows, mode, perturbations, dry_terms, out
        )
        return out
