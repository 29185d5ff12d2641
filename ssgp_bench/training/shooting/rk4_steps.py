"""All RK4 steps of a path at once, with their exact Jacobians. No step depends on another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssgp_bench.dynamics.parametric_field import FieldPoints, ParametricField
from ssgp_bench.solvers.jit import jit_entry

_STAGE_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_STAGE_FRACTIONS = (0.0, 0.5, 0.5, 1.0)  # of the step, along the previous stage's derivative
_STAGE_INPUTS = (0, 1, 1, 2)
_CHUNK_SIZE = 250_000  # entries of ∂f/∂θ at a time, so that they stay in the processor's cache


@dataclass(frozen=True, eq=False)
class RK4Steps:
    """The map Φ(x, θ) of one step, from each of n states."""

    field: ParametricField
    stages: list[FieldPoints]
    steps: np.ndarray  # (n,)
    end_states: np.ndarray  # (n, D)

    @classmethod
    def integrate(
        cls, field: ParametricField, starts: FieldPoints, steps: np.ndarray, stage_inputs: np.ndarray
    ) -> RK4Steps:
        """Step from `starts`, with inputs (3, n, U) at the start, the middle and the end of each step."""
        stages, end_states = [], starts.states.copy()
        increment = np.zeros_like(end_states)
        step_sizes = np.repeat(steps, end_states.shape[1]).reshape(end_states.shape)
        for weight, fraction, index in zip(_STAGE_WEIGHTS, _STAGE_FRACTIONS, _STAGE_INPUTS, strict=True):
            stages.append(starts._replace(states=starts.states + fraction * increment, inputs=stage_inputs[index]))
            increment = step_sizes * field.evaluate(stages[-1])
            end_states += weight * increment
        return cls(field, stages, steps, end_states)

    @cached_property
    def _adjoints(self) -> np.ndarray:
        """(5, n, D, D): the derivative of Φ with respect to f at each stage, and last with respect to x."""
        jacobians = np.array([self.field.compute_state_jacobians(stage) for stage in self.stages], float)
        adjoints = np.zeros((5, *jacobians.shape[1:]))
        _compute_adjoints(jacobians, self.steps, adjoints)
        return adjoints

    @property
    def state_jacobians(self) -> np.ndarray:
        """∂Φ/∂x, shape (n, D, D)."""
        return self._adjoints[4]

    def add_parameter_jacobians(self, columns: np.ndarray, out: np.ndarray, at: RK4Steps | None = None) -> None:
        """Add ∂Φ/∂θ[columns] to `out[:, :D, :len(columns)]`. With `at`, ∂f/∂θ is taken at its stages."""
        chunk_rows = max(16, _CHUNK_SIZE // max(1, len(columns) * self.end_states.shape[1]))
        for start in range(0, len(self.steps) if len(columns) else 0, chunk_rows):
            rows = slice(start, start + chunk_rows)
            for adjoints, (states, inputs, parameters, groups) in zip(
                self._adjoints, (at or self).stages, strict=False
            ):
                points = FieldPoints(states[rows], inputs[rows], parameters, groups[rows])
                jacobians = np.ascontiguousarray(self.field.compute_parameter_jacobians(points, columns))
                _add_products(adjoints[rows], jacobians, out[rows])


def integrate_fixed_steps(
    field: ParametricField,
    starts: FieldPoints,
    times: np.ndarray,
    input_polynomials: np.ndarray,
    max_step: float,
    noise: tuple[np.ndarray, np.random.Generator] | None = None,
) -> np.ndarray:
    """Paths (B, T, D) of a field that is not compiled. The arguments are those of `MechanismField.integrate`."""
    states, members = starts.states, np.arange(len(starts.states)) % input_polynomials.shape[3]
    paths = np.repeat(states[:, None], len(times), axis=1)
    for row, gap in enumerate(np.diff(times)):
        count = max(1, int(np.ceil(gap / max_step - 1e-6)))
        powers = np.linspace(0, gap, 2 * count + 1)[:, None] ** np.arange(input_polynomials.shape[1])
        inputs, steps = (
            np.tensordot(powers, input_polynomials[row], 1).mT[:, members],
            np.full(len(states), gap / count),
        )
        for index in range(count):
            states = RK4Steps.integrate(field, starts._replace(states=states), steps, inputs[2 * index :]).end_states
            if noise:
                states += np.sqrt(noise[0] * gap / count) * noise[1].standard_normal(states.shape)
        paths[:, row + 1] = states = np.where(np.isfinite(states).all(axis=1, keepdims=True), states, np.nan)
    return paths


@jit_entry
def _compute_adjoints(jacobians: np.ndarray, steps: np.ndarray, adjoints: np.ndarray) -> None:
    size = jacobians.shape[2]
    for row in range(len(steps)):
        for i in range(size):
            adjoints[4, row, i, i] = 1.0
            for stage in range(3, -1, -1):
                adjoints[stage, row, i, i] += steps[row] * _STAGE_WEIGHTS[stage]
                for j in range(size):
                    total = 0.0
                    for k in range(size):
                        total += adjoints[stage, row, i, k] * jacobians[stage, row, k, j]
                    adjoints[4, row, i, j] += total
                    if stage:
                        adjoints[stage - 1, row, i, j] += steps[row] * _STAGE_FRACTIONS[stage] * total


@jit_entry
def _add_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    row_count, size, column_count = right.shape
    for row in range(row_count):
        for i in range(size):
            for j in range(size):
                factor = left[row, i, j]
                for column in range(column_count):
                    out[row, i, column] += factor * right[row, j, column]
