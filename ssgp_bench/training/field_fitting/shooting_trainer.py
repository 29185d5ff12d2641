"""Levenberg–Marquardt on the weights of any field, with latent states, while process noise is annealed to zero."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from ssgp_bench.configuration.model_settings import Integer, Real, Setting
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged
from ssgp_bench.training.field_fitting.latent_paths import LatentPaths, limit_rows
from ssgp_bench.training.field_fitting.trainable_field import TrainableField
from ssgp_bench.training.field_fitting.weight_prior import WeightPrior, compute_covariance_factor, factorise_precision
from ssgp_bench.training.shooting import kalman
from ssgp_bench.training.shooting.multiple_shooting import Design, Iterate
from ssgp_bench.training.shooting.variance_updates import MIN_RELATIVE_NOISE, VarianceScores

SHOOTING_SETTINGS: Mapping[str, Setting] = frozendict(steps=Integer(), max_step=Real(), max_values=Integer(minimum=100))

# The memory of each stage (see `LatentPaths`), in units of the shortest, and its share of the setting `steps`.
_STAGES = ((1.0, 0.15), (3.0, 0.1), (12.0, 0.55), (np.inf, 0.2))
SHORTEST_MEMORY = 0.25  # about a tenth of a period, in the model's time
_COARSE_STEP_RATIO = 2.0  # of the middle stages' RK4 step to `max_step`: their process noise exceeds its error
_MAX_STEP_ANGLE = 0.4  # in radians. RK4 then errs by 2e-4 of the frequency.
_MAX_STEP_REFINEMENT = 3.0  # bounds the cost of a stiff field
_VALIDATION_MEMORY = 4.0  # about a period
# A later stage is preferred unless its validation error is higher by this factor, which is beyond sampling noise.
_VALIDATION_MARGIN = 1.1
# A stage ends after two steps that gain less, in nats. A network needs the lower one: its prior converges slowly.
_LINEAR_TOLERANCE, _NONLINEAR_TOLERANCE = 0.3, 0.01
_MIN_PREDICTED_GAIN = 0.003  # a rejected step that promised less is not retried
_INITIAL_DAMPING = 100.0  # in units of the prior precision
_NETWORK_WARMUP_ITERATIONS = 4  # before them, the weights say more about their initial draw than about the prior
_LINEAR_PRIOR_UPDATES = 3  # per linearisation: for a field that is linear in its weights, they need no new one
_ADAPTATION_INTERVAL = 4  # iterations between changes of basis, within a stage
_MAX_TRIAL_COUNT = 8
_BOUND_PRECISION = 1e14  # holds a parameter at its bound
_CHUNK_VALUE_COUNT = 100_000  # entries of ∂f/∂θ at a time, so that intermediate arrays stay in the cache


@dataclass(frozen=True, eq=False)
class ShootingFit[F: TrainableField]:
    """The Laplace posterior N(`parameters`, L Lᵀ) of a field's parameters, where L is `covariance_factor`."""

    field: F
    parameters: np.ndarray  # (P,)
    covariance_factor: np.ndarray  # (P, P)
    noise: np.ndarray  # (D,): standard deviations, NaN for coordinates that were not observed
    validation_error: float
    learning_curve: np.ndarray  # (K, 3): iteration, training error and validation error after each stage

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The entries of `Model.arrays` that every model trained by shooting has."""
        return {
            "parameters": self.parameters,
            "noise": self.noise,
            "validation_mse": np.array(self.validation_error),
            "learning_curve": self.learning_curve,
        }


class ShootingTrainer:
    """Fits fields to `data`. It minimises |y − x|²/σ² + |x[k+1] − Φ(x[k], θ)|²/Q + θᵀ V⁻¹ θ over all states x and θ.

    Φ is an RK4 step, Q falls to zero in stages, and σ² and the prior variances V maximise the evidence.
    """

    def __init__(self, settings: Mapping[str, Any], data: Trajectories, validation: Trajectories) -> None:
        self.step_count, self.max_step = settings["steps"], settings["max_step"]
        self.training_paths = LatentPaths(limit_rows(data, settings["max_values"], self.max_step))
        self.validation_paths = LatentPaths(limit_rows(validation, settings["max_values"], self.max_step))

    def fit_field[F: TrainableField](self, field: F, parameters: np.ndarray, prior: WeightPrior) -> ShootingFit[F]:
        """Train from the initial `parameters` and `prior`. Raises `Diverged` if no stage has a finite error."""
        paths, selected, best_error = self.training_paths, None, np.inf
        curve: list[tuple[int, float, float]] = []
        warmup_count = round(field.warmup_share * self.step_count)
        shortest_memory = max(SHORTEST_MEMORY, paths.data.spacing)
        with np.errstate(all="ignore"):  # a trial step may overflow; it is then rejected
            iterate = paths.create_iterate(field, parameters, self.max_step)
            step = self.max_step
            optimiser = _Optimiser(paths, field, iterate, prior, warmup_count)
            for memory_ratio, share in _STAGES:
                memory = memory_ratio * shortest_memory
                if curve:
                    ratio = _COARSE_STEP_RATIO if memory < np.inf else 1
                    optimiser.iterate = paths.change_step(optimiser.iterate, ratio * step)
                try:
                    optimiser.run_stage(
                        memory, max(1, round(share * (self.step_count - warmup_count))) + warmup_count * (not curve)
                    )
                except Diverged:
                    if selected is None:
                        raise
                    break
                step = self._choose_step(optimiser.iterate)
                error = self.compute_validation_error(optimiser.field, optimiser.iterate.parameters, step)
                curve.append((optimiser.iteration_count, _compute_prediction_error(optimiser.iterate), error))
                best_error = min(best_error, error)
                if error <= _VALIDATION_MARGIN * best_error:
                    selected = optimiser.make_fit(error)
        if selected is None or not np.isfinite(best_error):
            raise Diverged(f"training diverged: no stage has a finite validation error (max_step={self.max_step})")
        return replace(selected, learning_curve=np.array(curve, np.float32))

    def _choose_step(self, iterate: Iterate) -> float:
        """`max_step`, or less if the field turns faster than `_MAX_STEP_ANGLE` in it on a tenth of the path."""
        points = iterate.linearisation.signals.points
        rows = slice(None, None, 1 + len(points.states) // 200)
        jacobians = iterate.problem.field.compute_state_jacobians(
            points._replace(states=points.states[rows], inputs=points.inputs[rows])
        )
        rate = np.quantile(np.abs(np.linalg.eigvals(np.nan_to_num(jacobians))).max(axis=1), 0.9)
        return float(np.clip(_MAX_STEP_ANGLE / rate, self.max_step / _MAX_STEP_REFINEMENT, self.max_step))

    def compute_validation_error(self, field: TrainableField, parameters: np.ndarray, step: float) -> float:
        """The mean squared error of predicting each validation row from about the preceding period."""
        paths = self.validation_paths
        iterate = paths.create_iterate(field, parameters, step)
        for memory in SHORTEST_MEMORY, 1.0, _VALIDATION_MEMORY:
            iterate = paths.set_noise(iterate, iterate.noise.white, memory).correct_path()
        return _compute_prediction_error(iterate)


def _compute_prediction_error(iterate: Iterate) -> float:
    """The sum of the squared one-step prediction errors of a row, averaged over rows; inf if a step diverged."""
    total = iterate.innovations**2 @ iterate.gains.innovation_variances
    return float(total * len(iterate.problem.sensors) / len(iterate.innovations)) if np.isfinite(total) else np.inf


def linearise_at_midpoints(field: TrainableField, iterate: Iterate) -> Design:
    """`iterate.linearise` with ∂Φ/∂θ ≈ h (I + ∂Φ/∂x)/2 · ∂f/∂θ at each step's midpoint.

    It evaluates ∂f/∂θ once for each step and not four times. Its O(h²) error affects the search direction only:
    the residuals are exact, so the estimate stays consistent.
    """
    steps, (row_count, dimension) = iterate.linearisation.steps, iterate.path.shape
    points = steps.stages[1]._replace(states=(steps.stages[1].states + steps.stages[2].states) / 2)
    cotangents = (steps.state_jacobians + np.eye(dimension)) * (steps.steps[:, None, None] / 2)
    step_jacobians = np.empty((row_count, dimension, field.parameter_count))
    chunk_rows = max(field.min_chunk_rows, _CHUNK_VALUE_COUNT // step_jacobians[0].size)
    for start in range(0, row_count, chunk_rows):
        rows = slice(start, start + chunk_rows)
        chunk = points._replace(states=points.states[rows], inputs=points.inputs[rows])
        field.write_parameter_vjps(chunk, cotangents[rows], step_jacobians[rows])
    sensor_jacobians = np.broadcast_to(
        np.zeros(field.parameter_count), (len(iterate.innovations), field.parameter_count)
    )
    matrix = kalman.whiten_jacobian(iterate.gains, step_jacobians, sensor_jacobians)
    return Design(np.arange(field.parameter_count), matrix, step_jacobians, np.zeros((1, field.parameter_count)))


class _Optimiser[F: TrainableField]:
    """State of the Levenberg–Marquardt iteration."""

    def __init__(self, paths: LatentPaths, field: F, iterate: Iterate, prior: WeightPrior, warmup_count: int) -> None:
        self.paths, self.field, self.iterate, self.prior = paths, field, iterate, prior
        self.damping = 0.0 if field.is_linear_in_weights else _INITIAL_DAMPING
        self.iteration_count, self.warmup_count = 0, warmup_count + _NETWORK_WARMUP_ITERATIONS
        self.gram = np.empty((0, 0))

    def run_stage(self, memory: float, max_iterations: int) -> None:
        """Iterate at one level of process noise, and update the prior and the noise on the way."""
        if self.iteration_count:
            self._adapt_basis()
        self.iterate = self.paths.set_noise(self.iterate, self.iterate.noise.white, memory).correct_path()
        is_linear, small_gain_count = self.field.is_linear_in_weights, 0
        for index in range(max_iterations):
            if index and index % _ADAPTATION_INTERVAL == 0:
                self._adapt_basis()
            design = linearise_at_midpoints(self.field, self.iterate)
            self.gram, gradient = design.matrix.T @ design.matrix, self.iterate.innovations @ design.matrix
            self.iteration_count += 1
            # A network's weights get every other iteration to follow the new prior.
            is_due = (
                self.iteration_count > 1 if is_linear else self.iteration_count > self.warmup_count and index % 2 == 1
            )
            determined_count = self._update_prior(gradient) if is_due else None
            gain = self._take_step(design, gradient)
            if determined_count is not None:
                self._update_noise(memory, determined_count)
            # A rejection may mean that the path is too far from the smoothed states for the costs to be comparable.
            if not gain and np.isfinite((corrected := self.iterate.correct_path()).cost):
                self.iterate = corrected
            is_small = gain < (_LINEAR_TOLERANCE if is_linear else _NONLINEAR_TOLERANCE)
            small_gain_count = small_gain_count + 1 if is_small else 0
            if small_gain_count == 2:
                break

    def make_fit(self, validation_error: float) -> ShootingFit[F]:
        """The posterior at the current iterate."""
        noise = np.full(self.paths.data.dimension, np.nan)
        noise[self.paths.columns] = np.sqrt(self.iterate.noise.white)
        factor = compute_covariance_factor(self.gram, self.prior)
        return ShootingFit(self.field, self.iterate.parameters, factor, noise, validation_error, np.empty((0, 3)))

    def _adapt_basis(self) -> None:
        field, parameters, self.prior = self.field.adapt_basis(self.iterate.parameters, self.prior, self.iterate.path)
        if field is not self.field:
            self.field = field
            self.iterate = self.iterate.with_changes(
                problem=replace(self.iterate.problem, field=field), parameters=parameters
            )

    def _update_prior(self, gradient: np.ndarray) -> float:
        """Update the prior's hyperparameters, and return the effective number of parameters."""
        parameters, is_linear = self.iterate.parameters, self.field.is_linear_in_weights
        information = gradient + self.gram @ parameters
        for _ in range(_LINEAR_PRIOR_UPDATES if is_linear else 1):
            factor = compute_covariance_factor(self.gram, self.prior)
            fractions = (1 - np.vecdot(factor, factor) / self.prior.variances).clip(0)
            mean = factor @ (information @ factor) if is_linear else parameters
            self.prior = self.prior.update_hyperparameters(mean, fractions)
        return float(fractions.sum())

    def _update_noise(self, memory: float, determined_count: float) -> None:
        iterate, problem = self.iterate, self.iterate.problem
        actual, expected = VarianceScores(iterate).sum_observation_scores(problem.cells[1], len(problem.sensors))
        residual_fraction = max(1 - determined_count / len(iterate.innovations), 0.5)
        white = iterate.noise.white * np.clip(actual / expected / residual_fraction, 0.1, 10)
        white = np.maximum(white, MIN_RELATIVE_NOISE**2 * problem.reading_variances)
        if np.isfinite(white).all():
            self.iterate = self.paths.set_noise(iterate, white, memory)

    def _take_step(self, design: Design, gradient: np.ndarray) -> float:
        """Raise the damping until a step lowers the cost. Return the decrease, or 0 if there is none."""
        parameters, precisions = self.iterate.parameters, 1 / self.prior.variances
        cost = self.iterate.cost + self.prior.compute_cost(parameters)
        descent, bounded = gradient - precisions * parameters, self.field.nonnegative_indices
        initial_damping = self.damping
        for _ in range(_MAX_TRIAL_COUNT):
            step, factor = self._solve_step((1 + self.damping) * precisions, descent)
            predicted_gain = step @ descent - (step @ self.gram @ step + precisions @ step**2) / 2
            if not self.field.is_linear_in_weights:
                # Geodesic acceleration: solve the same system for the residuals that the linear model did not predict.
                probe = self.iterate.apply_step(design, step, correction_count=0).linearisation
                curvature = (
                    self.iterate.smooth_about(probe).innovations - self.iterate.innovations + design.matrix @ step
                )
                step = step + cho_solve((factor, True), curvature @ design.matrix, check_finite=False)
            step[bounded] = np.maximum(step[bounded], -parameters[bounded])
            trial = self.iterate.apply_step(design, step)
            gain = cost - trial.cost - self.prior.compute_cost(trial.parameters)
            if gain > 0:
                self.iterate = trial
                self.damping *= max(0.2, 1 - (2 * min(gain / predicted_gain, 1) - 1) ** 3)
                return gain
            if predicted_gain < _MIN_PREDICTED_GAIN:
                break
            self.damping = max(4 * self.damping, 0.3)
        self.damping = initial_damping  # the failure was not due to the step's length
        return 0.0

    def _solve_step(self, precisions: np.ndarray, descent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The damped step, and the Cholesky factor of its system. A parameter that would be negative is held at 0."""
        parameters, bounded = self.iterate.parameters, self.field.nonnegative_indices
        factor = factorise_precision(self.gram, precisions)
        step = cho_solve((factor, True), descent, check_finite=False)
        if len(active := bounded[parameters[bounded] + step[bounded] < 0]):
            penalties = np.zeros_like(precisions)
            penalties[active] = _BOUND_PRECISION
            factor = factorise_precision(self.gram, precisions + penalties)
            step = cho_solve((factor, True), descent - penalties * parameters, check_finite=False)
        return step, factor
