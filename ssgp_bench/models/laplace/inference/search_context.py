"""The steps of a search that apply to any field: starting, discretising, and alternating selection with refits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ssgp_bench.datasets.time_scales import estimate_fastest_rate
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.mechanism.mechanism_field import RELAXATION_PER_STEP
from ssgp_bench.dynamics.observation import Sensor
from ssgp_bench.dynamics.parametric_field import FieldPoints, ParametricField
from ssgp_bench.errors import Diverged
from ssgp_bench.models.laplace.hypotheses.parameter_prior import ParameterPrior
from ssgp_bench.models.laplace.hypotheses.preprocessing import PreparedData
from ssgp_bench.models.laplace.inference import horizon_weighting
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.gauss_newton import run_gauss_newton, search_line
from ssgp_bench.models.laplace.inference.horizon_weighting import has_model_error
from ssgp_bench.models.laplace.inference.noise_selection import add_run_effects, extend_noise_model, prune_noise_model
from ssgp_bench.models.laplace.inference.term_selection import (
    charge_for_small_terms,
    linearise_candidates,
    propose_structures,
)
from ssgp_bench.training.shooting import kalman
from ssgp_bench.training.shooting.multiple_shooting import Iterate, ShootingProblem
from ssgp_bench.training.shooting.noise_model import NoiseModel
from ssgp_bench.training.shooting.rk4_steps import RK4Steps
from ssgp_bench.training.shooting.time_grid import TimeGrid
from ssgp_bench.training.shooting.variance_updates import optimise_variances

SEARCH_STEPS, SEARCH_TOLERANCE = 8, 0.5  # of Gauss–Newton, between selections
_START_RANGE = 3.0  # standard deviations of a coordinate: the width of the prior on a segment's first state
_INITIAL_PROCESS_NOISE = 0.1  # of a coordinate's variance, per radian
_SUBSET_WORK = 30_000  # steps times coordinates
_MIN_BLOCK_ROWS, _BLOCK_ANGLE = 500, 30.0  # of a block of the subset, in rows and radians
_TRANSFER_ANNEALING = (1e-4, 1e-6, 1e-8)  # added process noise, in prior variances per radian
_FRICTION_CREDIT = 8.0  # nats: about the cost and the Occam factor of a term
_MAX_ROUNDS = 12
_MAX_REFIT_GAIN = 20.0  # nats by which a refit can exceed the linearised evidence
_MAX_DISCRETISATION_ERROR = 1.0  # χ², so the bias is below one standard error
_MAX_STOCHASTIC_ERROR = 0.003  # χ² per observation, that process noise absorbs unnoticed
_MIN_STEP_ANGLE = 0.06  # RK4's relative error is then 1e-7


@dataclass(eq=False)
class SearchContext:
    """The data and the settings. `curve` records the course of the search."""

    prepared: PreparedData
    settings: Mapping[str, Any]
    constants: np.ndarray | None = None  # (I, K): known parameters, which the field receives as further inputs
    curve: list[tuple[float, float, float]] = field(default_factory=list)

    @property
    def data(self) -> Trajectories:
        return self.prepared.data

    @cached_property
    def rate(self) -> float:
        """The fastest angular frequency in the data."""
        return estimate_fastest_rate(self.data)

    def create_iterate(
        self,
        dynamics: ParametricField,
        sensors: Sequence[Sensor],
        parameters: np.ndarray,
        states: np.ndarray,
        rate: float,
        scales: np.ndarray,
        effects: Mapping[int, np.ndarray] = frozendict(),
    ) -> Iterate:
        """Smooth the data under `parameters`, with the process noise that they need. `states` (n, D) is a guess.

        `effects` holds each run's deviation (I,) of the parameters that differ between runs, by increasing index.
        """
        columns, variances = [sensor.column for sensor in sensors], scales**2
        grid = self._create_grid(self.settings["step_angle"] / rate, False)
        is_latent = self.settings["latent_starts"] or ~np.isin(np.arange(len(variances)), columns)
        measurements = self.data.measurements[:, columns]
        floors = self.prepared.resolutions[columns] ** 2 / 12
        problem = ShootingProblem(
            dynamics, sensors, grid, measurements, _START_RANGE**2 * variances, True, floors, is_latent
        )
        points = FieldPoints(states, grid.data_inputs, parameters[None], np.zeros(len(states), np.intp))
        # The initial field may be wrong by all of its size.
        process = _INITIAL_PROCESS_NOISE * (rate * variances + np.square(dynamics.evaluate(points)).mean(axis=0) / rate)
        process[: len(process) // 2] = 0
        noise = NoiseModel(np.maximum(self.prepared.noise[columns] ** 2, floors), process)
        iterate = Iterate.create(_set_relaxation_time(problem), parameters, grid.interpolate_states(states), noise)
        if effects:
            iterate = iterate.with_changes(
                effect_indices=list(effects), effects=np.column_stack(list(effects.values()))
            )
            iterate = iterate.with_noise(effects={index: float(values.var()) for index, values in effects.items()})
        iterate = optimise_variances(iterate.correct_path(), 6).correct_path()
        if iterate.cost == np.inf:
            raise Diverged("training diverged: the field is not finite along the data at the initial parameters")
        return iterate

    def select_structure(self, fit: FitState, max_rounds: int = _MAX_ROUNDS) -> FitState:
        """Alternate between selecting terms and refitting, while the evidence rises."""
        for _ in range(max_rounds):
            if (linearised := linearise_candidates(fit)) is None:
                break
            design, model = linearised
            fit = charge_for_small_terms(fit, model)
            trials = (self.refit(search_line(trial, design, step)[0]) for trial, step in propose_structures(fit, model))
            if (better := next((trial for trial in trials if trial.log_evidence > fit.log_evidence), None)) is None:
                break
            fit = better
        return fit

    def refit(self, fit: FitState, max_steps: int = SEARCH_STEPS, tolerance: float = SEARCH_TOLERANCE) -> FitState:
        fit = run_gauss_newton(fit, max_steps, tolerance)
        self.curve.append((len(self.curve) + 1, -fit.iterate.log_likelihood / len(fit.iterate.innovations), np.nan))
        return fit

    def find_structure(self, fit: FitState) -> FitState:
        """From a first fit to the best terms, discretisation and run effects under white noise."""
        fit = self.select_structure(self._choose_input_shape(fit), 1)
        return self.select_structure(add_run_effects(self._refine_steps(fit), self.rate))

    def complete_search(self, fit: FitState) -> FitState:
        """After `find_structure`, choose the noise model, and revise the structure under it."""
        for round_index in range(2):
            extended = self._choose_input_shape(self._refine_steps(fit))
            if round_index == 0 and not has_model_error(extended):
                extended = extend_noise_model(extended, self.rate)
            if (extended := add_run_effects(extended, self.rate)) is fit:
                break
            fit = self.select_structure(extended)
        pruned = prune_noise_model(fit)
        return fit if pruned is fit else self.select_structure(pruned)

    def correct_weights(self, fit: FitState) -> FitState:
        """If the errors are filtered noise or model error, refit and reselect under `horizon_weighting`."""
        if not horizon_weighting.may_have_correlated_noise(fit):
            return fit
        # The new weights ignore the evidence of single rows for a friction law, so it carries over as prior odds.
        credits = _FRICTION_CREDIT * has_model_error(fit) * (fit.active & fit.prior.is_positive)
        weighted, spacing = fit.with_surcharges(-credits), self.data.spacing
        for _ in range(2 if fit.iterate.noise.process.any() else 0):
            weighted = self.select_structure(
                self.refit(horizon_weighting.apply_horizon_weights(weighted, self.rate, spacing))
            )
        iterate = weighted.iterate.with_noise(process=0 * weighted.iterate.noise.process)
        deterministic = self.refit(weighted.with_iterate(iterate), 4)
        if deterministic.is_converged and (
            corrected := horizon_weighting.apply_long_run_variances(deterministic, self.rate * spacing)
        ):
            return self.select_structure(self.refit(corrected))
        return weighted if has_model_error(fit) else fit

    def select_subset(self, dimension: int) -> SearchContext:
        """Evenly spread blocks of rows, the first of each trajectory among them, if all would make the search slow."""
        data = self.data
        row_work = np.ceil(data.spacing * self.rate / self.settings["step_angle"]) * dimension
        stride = int(len(data.times) * row_work / _SUBSET_WORK)
        block_size = max(_MIN_BLOCK_ROWS, int(_BLOCK_ANGLE / (self.rate * data.spacing)))
        is_kept = (np.arange(len(data.times)) - data.offsets[data.trajectory_indices]) // block_size % max(
            stride, 1
        ) == 0
        if is_kept.mean() > 0.6:
            return self
        subset = replace(
            self, prepared=replace(self.prepared, data=data.keep_rows(is_kept), rows=self.prepared.rows[is_kept])
        )
        subset.rate = self.rate
        return subset

    def transfer_fit(self, fit: FitState, states: np.ndarray) -> FitState:
        """A fit to another context's rows, as one to those of this context. `states` (n, D) is a guess."""
        source, noise = fit.iterate.problem, fit.iterate.noise
        grid = self._create_grid(source.grid.max_step, source.grid.inputs_are_held)
        measurements = self.data.measurements[:, [sensor.column for sensor in source.sensors]]
        problem = _set_relaxation_time(replace(source, grid=grid, measurements=measurements))
        iterate = fit.iterate.with_changes(problem=problem, path=grid.interpolate_states(states))
        intensities = self.rate * source.start_variances * (np.arange(states.shape[1]) >= states.shape[1] // 2)
        for factor in _TRANSFER_ANNEALING:
            iterate = iterate.with_noise(outliers=None, process=noise.process + factor * intensities).correct_path()
        if fit.estimated_noise is not None:  # fixed weights are not estimated again
            iterate = iterate.with_noise(process=noise.process).correct_path()
            fit = replace(fit, estimated_noise=replace(fit.estimated_noise, outliers=None))
        return self.refit(fit.with_iterate(iterate))

    def _create_grid(self, max_step: float, inputs_are_held: bool) -> TimeGrid:
        data = self.data
        if self.constants is not None and self.constants.size:
            measured = [] if data.inputs is None else [data.inputs]
            data = replace(data, inputs=np.hstack([*measured, self.constants[data.trajectory_indices]]))
        return TimeGrid.from_trajectories(data, max_step, self.settings["window"], inputs_are_held)

    def _replace_grid(self, fit: FitState, max_step: float, inputs_are_held: bool) -> FitState:
        problem = fit.iterate.problem
        grid = self._create_grid(max_step, inputs_are_held)
        path = grid.interpolate_states(fit.iterate.path, problem.grid)
        iterate = fit.iterate.with_changes(problem=_set_relaxation_time(replace(problem, grid=grid)), path=path)
        return fit.with_iterate(iterate.correct_path())

    def _choose_input_shape(self, fit: FitState) -> FitState:
        """Inputs that are held between rows, or that follow a spline."""
        grid = fit.iterate.problem.grid
        if not self.data.input_count:
            return fit
        trial = self._replace_grid(fit, grid.max_step, not grid.inputs_are_held)
        if trial.predicted_log_evidence < fit.log_evidence - _MAX_REFIT_GAIN:
            return fit
        return max(fit, self.refit(trial), key=lambda each: each.log_evidence)

    def _refine_steps(self, fit: FitState) -> FitState:
        """Shorten the steps if their error, estimated by step doubling, is significant beside the noise."""
        iterate, grid = fit.iterate, fit.iterate.problem.grid
        dynamics, starts, inputs = (
            iterate.problem.field,
            iterate.linearisation.steps.stages[0],
            grid.stage_inputs[[1, 1, 1]],
        )
        midpoints = RK4Steps.integrate(dynamics, starts, grid.steps / 2, inputs).end_states
        errors = np.zeros_like(iterate.smoothing.smoothed)
        errors[:, : midpoints.shape[1]] = (
            RK4Steps.integrate(dynamics, starts._replace(states=midpoints), grid.steps / 2, inputs).end_states
            - RK4Steps.integrate(dynamics, starts, grid.steps, inputs).end_states
        )
        squares = np.square(kalman.smooth_states(iterate.gains, errors, 0 * iterate.innovations).innovations).sum()
        limit = _MAX_DISCRETISATION_ERROR + iterate.noise.process.any() * _MAX_STOCHASTIC_ERROR * len(
            iterate.innovations
        )
        if not squares > limit:
            return fit
        jacobians = dynamics.compute_state_jacobians(fit.sample_points)
        rate = max(self.rate, float(np.quantile(abs(np.linalg.eigvals(jacobians)).max(axis=1), 0.75)))
        step = max(grid.steps.max() * (limit / 3 / squares) ** (1 / 8), _MIN_STEP_ANGLE / rate)
        if step > 0.9 * grid.steps.max():
            return fit
        return self.refit(self._replace_grid(fit, max(step, grid.steps.max() / 4), grid.inputs_are_held))


def compute_scales(states: np.ndarray) -> np.ndarray:
    """(D,): the standard deviation of each coordinate, or 1 for one that is constant."""
    stds = states.std(axis=0)
    return np.where(stds > 0, stds, 1.0)


def scale_term_priors(fit: FitState, unit_prior: ParameterPrior, rate: float) -> FitState:
    """Give the slabs of the terms their units: a weight of one `std` alone produces the typical derivative."""
    points, dynamics = fit.sample_points, fit.iterate.problem.field
    columns = np.flatnonzero([spec.kind == "term" for spec in unit_prior.specs])
    sizes = np.sqrt(np.square(dynamics.compute_parameter_jacobians(points, columns)).mean(axis=0))
    typical = np.maximum(rate * compute_scales(points.states), abs(sizes * fit.parameters[columns]).max(axis=1))
    count = len(typical) // 2
    typical[:count] = np.sqrt(np.square(dynamics.evaluate(points)[:, :count]).mean(axis=0))
    stds, norms = unit_prior.stds.copy(), np.nan_to_num(np.linalg.norm(sizes / typical[:, None], axis=0))
    stds[columns] /= np.where(norms > 0, norms, 1)
    return replace(fit, prior=replace(unit_prior, stds=stds))


def _set_relaxation_time(problem: ShootingProblem) -> ShootingProblem:
    if not hasattr(problem.field, "relaxation_time"):
        return problem
    relaxation_time = RELAXATION_PER_STEP * problem.grid.steps.max()
    return replace(problem, field=replace(problem.field, relaxation_time=relaxation_time))  # type: ignore[type-var]
