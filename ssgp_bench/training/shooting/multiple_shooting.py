"""The likelihood of a field's parameters, with the states eliminated by an iterated Kalman smoother.

A large process noise decouples the steps, which makes the problem a regression; none gives whole-trajectory
shooting. Annealing it therefore leads from an easy problem to the exact one. One Gauss–Newton iteration is

    design = iterate.linearise(columns)                  # innovations ≈ design.matrix @ step
    step = solve(design.matrix, iterate.innovations)     # with the caller's prior and damping
    trial = iterate.apply_step(design, step)             # accept it if trial.cost plus the prior's cost fell
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssgp_bench.dynamics.observation import Sensitivities, Sensor, Signals, wrap_residuals
from ssgp_bench.dynamics.parametric_field import FieldPoints, ParametricField
from ssgp_bench.training.shooting import kalman
from ssgp_bench.training.shooting.noise_model import NoiseModel, add_process_covariances
from ssgp_bench.training.shooting.rk4_steps import RK4Steps
from ssgp_bench.training.shooting.time_grid import TimeGrid


@dataclass(frozen=True, eq=False)
class ShootingProblem:
    """A field, its sensors and their data."""

    field: ParametricField
    sensors: Sequence[Sensor]
    grid: TimeGrid
    measurements: np.ndarray  # (m, C): one column per sensor, NaN where missing
    start_variances: np.ndarray  # (D,): of the diffuse prior on each segment's first state, centred on its estimate
    # With process noise, the joint maximum over states and θ underestimates the damping. True takes ∂f/∂θ at the
    # filtered states instead, which is the consistent prediction-error method, and adds the log determinant to `cost`.
    is_filtering: bool = False
    min_variances: np.ndarray | float = 0.0  # (C,): of the white noise, such as that of a sensor's resolution
    is_start_latent: np.ndarray | bool = True  # (D,): false fixes that coordinate of each segment's first state

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The data row and the sensor of each scalar observation."""
        rows, sensors = np.nonzero(np.isfinite(self.measurements))
        return rows, sensors

    @cached_property
    def row_offsets(self) -> np.ndarray:
        return np.searchsorted(self.grid.data_rows[self.cells[0]], np.arange(len(self.grid.steps) + 1))

    @cached_property
    def cell_trajectories(self) -> np.ndarray:
        return self.grid.trajectory_indices[self.grid.data_rows[self.cells[0]]]

    @cached_property
    def reading_variances(self) -> np.ndarray:
        """(C,): the variance of each sensor's data."""
        return np.nanvar(self.measurements, axis=0)

    def select_cells(self, values: np.ndarray) -> np.ndarray:
        """The entries of `values` (m, C, ...) that belong to observations."""
        is_complete = len(self.cells[0]) == self.measurements.size
        return values.reshape(self.measurements.size, *values.shape[2:]) if is_complete else values[self.cells]


@dataclass(frozen=True, eq=False)
class PathLinearisation:
    """The dynamics and the sensors about one path. It does not depend on the noise variances."""

    problem: ShootingProblem
    parameters: np.ndarray  # (P,)
    path: np.ndarray  # (n, D)
    effect_indices: Sequence[int] = ()  # the parameters that differ between trajectories, in increasing order
    effects: np.ndarray | None = None  # (I, E): their deviations from `parameters`

    def make_points(self, states: np.ndarray, inputs: np.ndarray, trajectory_indices: np.ndarray) -> FieldPoints:
        if self.effects is None:
            return FieldPoints(states, inputs, self.parameters[None], np.zeros(len(states), np.intp))
        parameters = np.tile(self.parameters, (len(self.effects), 1))
        parameters[:, self.effect_indices] += self.effects
        return FieldPoints(states, inputs, parameters, trajectory_indices)

    @cached_property
    def steps(self) -> RK4Steps:
        grid = self.problem.grid
        previous_states = np.concatenate([self.path[:1], self.path[:-1]])
        previous_states[grid.segment_starts] = self.path[grid.segment_starts]
        starts = self.make_points(previous_states, grid.stage_inputs[0], grid.trajectory_indices)
        return RK4Steps.integrate(self.problem.field, starts, grid.steps, grid.stage_inputs)

    @cached_property
    def signals(self) -> Signals:
        grid = self.problem.grid
        states = self.path.take(grid.data_rows, axis=0)
        return Signals(
            self.problem.field, self.make_points(states, grid.data_inputs, grid.trajectory_indices[grid.data_rows])
        )

    @cached_property
    def readings(self) -> np.ndarray:
        """(m, C): the noise-free measurements."""
        return np.column_stack([sensor.measure(self.signals) for sensor in self.problem.sensors])

    @cached_property
    def residual_matrix(self) -> np.ndarray:
        residuals = self.problem.measurements - self.readings
        for index, sensor in enumerate(self.problem.sensors):
            residuals[:, index] = wrap_residuals(residuals[:, index], sensor.period)
        return residuals

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.problem.select_cells(self.residual_matrix)

    @cached_property
    def sensitivities(self) -> list[Sensitivities]:
        result = [Sensitivities(np.zeros_like(self.signals.points.states), {}, {}) for _ in self.problem.sensors]
        for sensor, out in zip(self.problem.sensors, result, strict=True):
            sensor.differentiate(self.signals, out)
        return result

    @cached_property
    def effect_jacobians(self) -> tuple[np.ndarray, np.ndarray]:
        return self.compute_jacobians(np.array(self.effect_indices, int), self.path.shape[1])

    def compute_jacobians(
        self, columns: np.ndarray, size: int, at: PathLinearisation | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """∂Φ/∂θ[columns] padded to (n, size, ·), and the observations' ∂h/∂θ[columns]."""
        field, positions = self.problem.field, {index: position for position, index in enumerate(columns.tolist())}
        field_columns = columns[columns < field.parameter_count]
        step_jacobians = np.zeros((len(self.path), size, len(columns)))
        self.steps.add_parameter_jacobians(field_columns, step_jacobians, at.steps if at else None)
        sensor_jacobians = np.zeros((*self.problem.measurements.shape, len(columns)))
        # A state that has seen its observation would correlate the Jacobian with that observation's noise.
        predicted = self if at is None else replace(self, path=at.steps.end_states)
        if len(field_columns) and any(each.derivatives for each in predicted.sensitivities):
            field_jacobians = field.compute_parameter_jacobians(predicted.signals.points, field_columns)
        for sensor, sensitivities in enumerate(predicted.sensitivities):
            for index in sensitivities.parameters.keys() & positions.keys():
                sensor_jacobians[:, sensor, positions[index]] = sensitivities.parameters[index]
            for d, weight in sensitivities.derivatives.items() if len(field_columns) else ():
                sensor_jacobians[:, sensor, : len(field_columns)] += np.reshape(weight, (-1, 1)) * field_jacobians[:, d]
        return step_jacobians, self.problem.select_cells(sensor_jacobians)

    def compute_defects(self, size: int) -> np.ndarray:
        """(n, size): Φ(x[k−1]) − x[k], then the offsets of the effects' prior means."""
        defects = self.steps.end_states - self.path
        if size == defects.shape[1]:
            return defects
        dimension, defects = defects.shape[1], np.pad(defects, [(0, 0), (0, size - defects.shape[1])])
        if self.effects is not None:
            defects[self.problem.grid.trajectory_starts, dimension : dimension + self.effects.shape[1]] = -self.effects
        return defects

    def shift_path(self, corrections: np.ndarray) -> PathLinearisation:
        """The linearisation after adding `corrections` (n, size) to the path and the effects."""
        dimension, effects = self.path.shape[1], self.effects
        if effects is not None:
            effects = effects + corrections[self.problem.grid.trajectory_starts, dimension:][:, : effects.shape[1]]
        return replace(self, path=self.path + corrections[:, :dimension], effects=effects)


@dataclass(frozen=True, eq=False)
class Design:
    """The Gauss–Newton system in the parameters `columns`."""

    columns: np.ndarray
    matrix: np.ndarray  # (observations, len(columns)): the Jacobian of the standardised predictions
    step_jacobians: np.ndarray
    sensor_jacobians: np.ndarray


@dataclass(frozen=True, eq=False)
class Iterate:
    """State of the Gauss–Newton iteration. All that derives from it is computed on demand.

    The filter's state is x, followed by the effects.
    """

    linearisation: PathLinearisation
    noise: NoiseModel

    @classmethod
    def create(cls, problem: ShootingProblem, parameters: np.ndarray, path: np.ndarray, noise: NoiseModel) -> Iterate:
        return cls(PathLinearisation(problem, parameters, path), noise)

    @property
    def problem(self) -> ShootingProblem:
        return self.linearisation.problem

    @property
    def parameters(self) -> np.ndarray:
        return self.linearisation.parameters

    @property
    def path(self) -> np.ndarray:
        """(n, D): the point of linearisation. `correct_path` moves it to the smoothed states."""
        return self.linearisation.path

    def with_changes(self, **changes: object) -> Iterate:
        """A copy with other attributes of `PathLinearisation`, such as `problem`, `parameters` or `path`."""
        return Iterate(replace(self.linearisation, **changes), self.noise)  # type: ignore[arg-type]

    def with_noise(self, **changes: object) -> Iterate:
        """A copy with other attributes of `NoiseModel`. It reuses the linearisation."""
        return Iterate(self.linearisation, replace(self.noise, **changes))  # type: ignore[arg-type]

    @cached_property
    def observation_variances(self) -> np.ndarray:
        problem, noise, sensors = self.problem, self.noise, self.problem.cells[1]
        variances = noise.white[sensors] if noise.white.ndim == 1 else noise.white[problem.cell_trajectories, sensors]
        if noise.relative is not None:
            variances = variances + noise.relative[sensors] * problem.select_cells(self.linearisation.readings) ** 2
        if noise.outliers is not None:
            outlier_variances = np.maximum(problem.reading_variances[sensors], self.linearisation.residuals**2)
            variances = np.where(noise.outliers, variances + outlier_variances, variances)
        return variances

    @cached_property
    def gains(self) -> kalman.FilterGains:
        linearisation, noise, problem, grid = self.linearisation, self.noise, self.problem, self.problem.grid
        dimension = self.path.shape[1]
        size = dimension + len(linearisation.effect_indices)
        transitions, covariances = np.zeros((2, len(self.path), size, size))
        loadings, states = np.zeros((len(problem.cells[0]), size)), slice(0, dimension)
        transitions[:, states, states] = linearisation.steps.state_jacobians
        transitions[grid.segment_starts] = 0
        add_process_covariances(transitions, grid.steps, noise.process, covariances)
        covariances[grid.segment_starts, states, states] = np.diag(problem.start_variances * problem.is_start_latent)
        loadings[:, states] = problem.select_cells(np.stack([each.states for each in linearisation.sensitivities], 1))
        if linearisation.effect_indices:
            effects = slice(dimension, size)
            transitions[:, states, effects], loadings[:, effects] = linearisation.effect_jacobians
            transitions[:, effects, effects] = np.eye(size - dimension)
            transitions[grid.trajectory_starts] = 0
            variances = [noise.effects[index] for index in linearisation.effect_indices]
            covariances[grid.trajectory_starts, effects, effects] = np.diag(variances)
        return kalman.compute_gains(transitions, covariances, problem.row_offsets, loadings, self.observation_variances)

    @cached_property
    def smoothing(self) -> kalman.Smoothing:
        return self.smooth_about(self.linearisation)

    @cached_property
    def score_variances(self) -> tuple[np.ndarray, np.ndarray]:
        return kalman.compute_score_variances(self.gains)

    def smooth_about(self, linearisation: PathLinearisation) -> kalman.Smoothing:
        """Smooth about a nearby path with this iterate's gains, which saves its Jacobians."""
        defects = linearisation.compute_defects(self.gains.loadings.shape[1])
        return kalman.smooth_states(self.gains, defects, linearisation.residuals)

    @property
    def innovations(self) -> np.ndarray:
        """The standardised one-step prediction errors, one for each of `problem.cells`."""
        return self.smoothing.innovations

    @property
    def is_stochastic(self) -> bool:
        return self.problem.is_filtering and bool(self.noise.process.any())

    @cached_property
    def log_likelihood(self) -> float:
        """log p(y | θ, noise), with the states integrated out; −inf if a step diverged."""
        total = self.innovations @ self.innovations + np.log(2 * np.pi * self.gains.innovation_variances).sum()
        return -float(total) / 2 if np.isfinite(total) else -np.inf

    @property
    def cost(self) -> float:
        """What a Gauss–Newton step at fixed noise variances should lower; inf if a step diverged."""
        if self.is_stochastic or self.log_likelihood == -np.inf:
            return -self.log_likelihood
        return float(self.innovations @ self.innovations) / 2

    def correct_path(self) -> Iterate:
        """The iterate at the smoothed states."""
        return Iterate(self.linearisation.shift_path(self.smoothing.smoothed), self.noise)

    def linearise(self, columns: np.ndarray) -> Design:
        """The Gauss–Newton system in the parameters with the increasing indices `columns`."""
        filtered = self.linearisation.shift_path(self.smoothing.filtered) if self.is_stochastic else None
        jacobians = self.linearisation.compute_jacobians(columns, self.gains.loadings.shape[1], filtered)
        matrix = kalman.whiten_jacobian(self.gains, *jacobians)
        if filtered is not None and any(each.derivatives for each in self.linearisation.sensitivities):
            # Where a sensor reads the field, θ also rescales the state, which a refitted filter gain would undo.
            nuisance = self._linearise_in_gains()
            matrix = matrix - nuisance @ np.linalg.lstsq(nuisance, matrix)[0]
        return Design(columns, matrix, *jacobians)

    def _linearise_in_gains(self) -> np.ndarray:
        """(observations, D·C): the Jacobian of the standardised predictions in a constant shift of the gain."""
        problem, (row_count, dimension) = self.problem, self.path.shape
        innovations = np.zeros((row_count + 1, len(problem.sensors)))  # row k has those of row k − 1
        innovations[problem.grid.data_rows[problem.cells[0]] + 1, problem.cells[1]] = self.innovations
        innovations[problem.grid.segment_starts] = 0
        shifts = self.linearisation.steps.state_jacobians[..., None] * innovations[:-1, None, None]
        shifts = np.pad(
            shifts.reshape(row_count, dimension, -1), [(0, 0), (0, self.gains.loadings.shape[1] - dimension), (0, 0)]
        )
        return kalman.whiten_jacobian(self.gains, shifts, np.zeros((len(self.innovations), shifts.shape[2])))

    def apply_step(self, design: Design, step: np.ndarray, correction_count: int = 1) -> Iterate:
        """Add `step` to θ[design.columns]. The path follows to first order, and is then corrected."""
        shape, parameters = design.step_jacobians.shape, self.parameters.copy()
        parameters[design.columns] += step
        defects = self.linearisation.compute_defects(shape[1])
        defects += (design.step_jacobians.reshape(-1, shape[2]) @ step).reshape(shape[:2])
        residuals = self.linearisation.residuals - design.sensor_jacobians @ step
        corrections = kalman.smooth_states(self.gains, defects, residuals).smoothed
        moved = replace(self.linearisation.shift_path(corrections), parameters=parameters)
        for _ in range(correction_count):
            moved = moved.shift_path(self.smooth_about(moved).smoothed)
        return Iterate(moved, self.noise)
