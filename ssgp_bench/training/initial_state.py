"""Estimation of initial states from noisy measurements, for any model.

The estimate minimises Σ_k ‖(y_k − h(φ(x₀, t_k), u_k)) / σ‖² over x₀, where φ is the model's rollout and h its
observation model. A long rollout makes this cost multimodal, so Levenberg–Marquardt starts at the first measured row
and extends its horizon in stages. Trajectories with the same elapsed times are solved as one batch.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged, InputError
from ssgp_bench.solvers.integrators import dopri5

_PERTURBATION = 1e-4  # of the finite differences, in state scales: large enough for a field in single precision
_HORIZON_GROWTH = 4  # a phase error that is small at one horizon stays below half a period at the next
_MAX_ITERATIONS = 25
_INTERMEDIATE_TOLERANCE = 1.0  # expected decrease of χ² at which a stage stops
_FINAL_TOLERANCE = 1e-2
_DEFAULT_NOISE = 0.1  # in state scales, for models that estimate none
_RESTART_COUNT = 16
# A fit counts as a local minimum if its mean squared residual exceeds both of these multiples.
_RESTART_NOISE_RATIO = 4.0  # of the noise variance
_RESTART_SIGNAL_RATIO = 0.01  # of the variance of the measurements
_OUTLIER_THRESHOLD = 6.0  # in robust standard deviations of the residuals
_MAX_BATCH_VALUES = 2_000_000  # bounds the memory of the Jacobians


class StateModel(Protocol):
    """The methods of `Model` that state estimation uses."""

    def field(self, x: np.ndarray, friction: np.ndarray | None) -> np.ndarray: ...
    def rollout(
        self, x0: np.ndarray, t: np.ndarray, friction: np.ndarray | None, u: np.ndarray | None = None
    ) -> np.ndarray: ...
    def observe(self, x: np.ndarray, u: np.ndarray | None) -> np.ndarray: ...
    def compute_residuals(self, measured: np.ndarray, predicted: np.ndarray) -> np.ndarray: ...
    def guess_states(self, data: Trajectories) -> np.ndarray: ...
    def get_scales(self) -> tuple[np.ndarray, float]: ...


@dataclass(frozen=True, eq=False)
class StateEstimate:
    """The state at the first row of each of I trajectories. It is NaN where every rollout diverged."""

    states: np.ndarray  # (I, D)
    covariances: np.ndarray  # (I, D, D), given the mean field


def estimate_initial_states(model: StateModel, data: Trajectories, noise: np.ndarray | None = None) -> StateEstimate:
    """The least-squares state at the first row of each trajectory, with its Gauss–Newton covariance.

    Args:
        model: provides the rollout and the observation model.
        data: in the model's units. Measurements may be NaN, also in the first rows.
        noise: the standard deviation (C,) of each measurement column. If None, the residuals give one level.
    """
    scale = model.get_scales()[0]
    measured_mask = np.isfinite(data.measurements).any(axis=1)
    if len(measured := data.keep_rows(measured_mask)) < len(data):
        raise InputError("too few observations to estimate a state: a trajectory has none")
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of columns without any value
        guesses = model.guess_states(measured)[measured.offsets[:-1]]
    anchor_indices = np.flatnonzero(measured_mask)[measured.offsets[:-1]] - data.offsets[:-1]
    column_count = data.measurements.shape[1]
    default_noise = _DEFAULT_NOISE * (scale if column_count == len(scale) else np.ones(column_count))
    std = default_noise if noise is None else np.where(noise > 0, noise, default_noise)

    states, covariances = np.empty((len(data), len(scale))), np.empty((len(data), len(scale), len(scale)))
    for indices, rows, times in group_by_times(data, _MAX_BATCH_VALUES // (column_count * (len(scale) + 1))):
        for anchor_index in np.unique(anchor_indices[indices]):
            members = anchor_indices[indices] == anchor_index
            inputs = None if data.inputs is None else data.inputs[rows[members]]
            problem = _StateProblem(model, times, data.measurements[rows[members]], inputs, std)
            with np.errstate(all="ignore"):  # diverged members are NaN
                result = problem.solve(guesses[indices[members]], int(anchor_index), noise is not None)
            states[indices[members]], covariances[indices[members]] = result
    return StateEstimate(states, covariances)


def group_by_times(data: Trajectories, max_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of trajectories whose elapsed times agree to rounding, each of at most `max_rows` rows if possible.

    Yields the trajectory indices (B,), their row indices (B, T) and the elapsed times (T,).
    """
    groups = defaultdict(list)
    for index, (times, _) in enumerate(data):
        elapsed = times - times[0]
        groups[np.round(elapsed / (elapsed[-1] or 1), 9).tobytes(), f"{elapsed[-1]:.9g}"].append(index)
    for members in groups.values():
        times = data.times[data.offsets[members[0]] : data.offsets[members[0] + 1]]
        batch_size = max(1, max_rows // len(times))
        for first in range(0, len(members), batch_size):
            indices = np.array(members[first : first + batch_size])
            yield indices, data.offsets[indices, None] + np.arange(len(times)), times - times[0]


def isolate_divergence(
    function: Callable[[np.ndarray], np.ndarray], indices: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """`function(indices)`, of shape (len(indices), *shape), with NaN for the members that raise `Diverged`."""
    try:
        return function(indices)
    except Diverged:
        if len(indices) == 1:
            return np.full((1, *shape), np.nan)
    return np.concatenate([isolate_divergence(function, half, shape) for half in np.array_split(indices, 2)])


def observe_paths(model: StateModel, paths: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
    """The noise-free measurements (..., T, C) of states (..., T, D), with inputs that broadcast to (..., T, U)."""
    if inputs is not None:
        inputs = np.broadcast_to(inputs, (*paths.shape[:-1], inputs.shape[-1])).reshape(-1, inputs.shape[-1])
    return model.observe(paths.reshape(-1, paths.shape[-1]), inputs).reshape(*paths.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class _StateProblem:
    """A batch of B least-squares problems with the same times."""

    model: StateModel
    times: np.ndarray  # (T,), from 0
    measurements: np.ndarray  # (B, T, C)
    inputs: np.ndarray | None  # (B, T, U)
    std: np.ndarray  # (C,)

    def solve(self, guesses: np.ndarray, anchor_index: int, is_noise_known: bool) -> tuple[np.ndarray, np.ndarray]:
        """States (B, D) and covariances (B, D, D), from guesses at `anchor_index`, the first measured row."""
        scale = self.model.get_scales()[0]
        states, residuals, jacobians = self._select(rows=slice(anchor_index, None))._search_globally(guesses)
        if anchor_index:
            states, residuals, jacobians = self._minimise(self._integrate_backward(states, anchor_index))
        residual_rows = np.where(np.isfinite(self.measurements), residuals.reshape(self.measurements.shape), np.nan)
        robust_std = 1.4826 * np.ma.median(np.ma.masked_invalid(np.abs(residual_rows)), axis=1).filled(1)
        outlier_mask = np.abs(residual_rows) > _OUTLIER_THRESHOLD * np.maximum(1, robust_std[:, None])
        measurements = np.where(outlier_mask, np.nan, self.measurements)
        if outlier_mask.any():
            states, residuals, jacobians = replace(self, measurements=measurements)._minimise(states)

        costs, dof = np.square(residuals).sum(axis=1), np.isfinite(measurements).sum(axis=(1, 2)) - len(scale)
        variance_ratios = np.where(dof > 0, costs / np.maximum(dof, 1), 1).clip(1 if is_noise_known else 1e-12)
        is_finite = np.isfinite(costs)
        # The unit prior keeps the variance of an unobservable direction at the scale of the state.
        precisions = np.nan_to_num(jacobians.mT @ jacobians / variance_ratios[:, None, None]) + np.eye(len(scale))
        covariances = np.linalg.pinv(precisions, hermitian=True) * np.outer(scale, scale)
        return np.where(is_finite[:, None], states, np.nan), np.where(is_finite[:, None, None], covariances, np.nan)

    def _select(self, members: Any = slice(None), rows: slice = slice(None)) -> _StateProblem:
        times, inputs = self.times[rows], None if self.inputs is None else self.inputs[members, rows]
        return replace(self, times=times - times[0], measurements=self.measurements[members, rows], inputs=inputs)

    def _search_globally(self, guesses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Extend the horizon from `guesses`, and again from dispersed states where that ends in a local minimum."""
        states, residuals, jacobians = self._extend_horizon(guesses)
        standardised = np.ma.masked_invalid(self.measurements / self.std)
        signal_costs = (standardised.anom(axis=1) ** 2).sum(axis=(1, 2)).filled(0)
        limits = np.maximum(
            _RESTART_NOISE_RATIO * standardised.count(axis=(1, 2)), _RESTART_SIGNAL_RATIO * signal_costs
        )
        scale = self.model.get_scales()[0]
        offsets = scale * np.random.default_rng(0).standard_normal((_RESTART_COUNT, len(scale)))
        costs = _compute_costs(residuals)
        for member in np.flatnonzero(costs > limits):
            centres = np.tile(guesses[member], (_RESTART_COUNT, 1))
            centres[::2, len(scale) // 2 :] = 0  # rates guessed from noisy or sparse positions can be far off
            restarts = self._select(np.full(_RESTART_COUNT, member))._extend_horizon(centres + offsets)
            best = _compute_costs(restarts[1]).argmin()
            if _compute_costs(restarts[1])[best] < costs[member]:
                states[member], residuals[member], jacobians[member] = (part[best] for part in restarts)
        return states, residuals, jacobians

    def _extend_horizon(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        value_counts = np.isfinite(self.measurements).sum(axis=2).cumsum(axis=1).min(axis=0)
        min_row_count = int(np.searchsorted(value_counts, states.shape[1])) + 1
        horizons = self.model.get_scales()[1] * float(_HORIZON_GROWTH) ** np.arange(12)
        row_counts = np.unique(np.maximum(min_row_count, np.searchsorted(self.times, horizons, side="right")))
        for row_count in row_counts[row_counts < len(self.times)]:
            states = self._select(rows=slice(row_count))._minimise(states, _INTERMEDIATE_TOLERANCE)[0]
        return self._minimise(states)

    def _integrate_backward(self, states: np.ndarray, anchor_index: int) -> np.ndarray:
        """The states at time 0 that lead to `states` at row `anchor_index`; `states` where that diverges."""
        initial_states, times = states.copy(), -self.times[anchor_index::-1]

        def evaluate_reversed(x: np.ndarray, **inputs: np.ndarray) -> np.ndarray:
            return -self.model.field(x, None, **inputs)

        for member in range(len(states)):
            inputs = None if self.inputs is None else self.inputs[[member], anchor_index::-1]
            with suppress(Diverged):
                initial_states[member] = dopri5.integrate_adaptive(
                    evaluate_reversed, states[[member]], times, inputs=inputs, scales=self.model.get_scales()
                )[0, -1]
        return initial_states

    def _minimise(
        self, states: np.ndarray, tolerance: float = _FINAL_TOLERANCE
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Levenberg–Marquardt on each member. Returns the states, and the result of `_linearise` near them."""
        scale, states = self.model.get_scales()[0], states.copy()
        residuals, jacobians = self._linearise(states)
        damping = np.full(len(states), 1e-6)
        value_counts = np.isfinite(self.measurements).sum(axis=(1, 2)).clip(1)
        active = np.flatnonzero(np.isfinite(_compute_costs(residuals)) & np.isfinite(jacobians).all(axis=(1, 2)))
        for _ in range(_MAX_ITERATIONS):
            gram = jacobians[active].mT @ jacobians[active]
            gradients = (jacobians[active].mT @ residuals[active, :, None])[..., 0]
            gram += (damping[active, None, None] * gram + 1e-6) * np.eye(len(scale))
            steps = -np.linalg.solve(gram, gradients[..., None])[..., 0]
            costs = _compute_costs(residuals[active])
            is_converged = -(gradients * steps).sum(axis=1) <= tolerance * costs / value_counts[active]
            is_converged |= np.abs(steps).max(axis=1, initial=0) < 1e-9
            states[active[is_converged]] += steps[is_converged] * scale
            active, steps, costs = active[~is_converged], steps[~is_converged], costs[~is_converged]
            if not len(active):
                break
            # A step of many state scales is outside the range of the linearisation, and its rollout may be slow.
            steps /= np.maximum(
                1, np.abs(steps).max(axis=1, keepdims=True) / (2 + np.abs(states[active] / scale).max())
            )
            trials = states[active] + steps * scale
            trial_residuals, trial_jacobians = self._select(active)._linearise(trials)
            is_better = (_compute_costs(trial_residuals) < costs) & np.isfinite(trial_jacobians).all(axis=(1, 2))
            accepted = active[is_better]
            states[accepted], residuals[accepted] = trials[is_better], trial_residuals[is_better]
            jacobians[accepted] = trial_jacobians[is_better]
            damping[active] = np.where(is_better, damping[active] / 10, np.maximum(10 * damping[active], 0.1))
        return states, residuals, jacobians

    def _linearise(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standardised residuals (B, T·C), zero where unmeasured, and their Jacobian (B, T·C, D) in state scales."""
        dimension = states.shape[1]
        perturbations = _PERTURBATION * self.model.get_scales()[0] * np.eye(dimension + 1, dimension, -1)

        def predict_measurements(members: np.ndarray) -> np.ndarray:
            x0 = (states[members, None] + perturbations).reshape(-1, dimension)
            inputs = None if self.inputs is None else self.inputs[members].repeat(dimension + 1, axis=0)
            predicted = observe_paths(self.model, self.model.rollout(x0, self.times, None, inputs), inputs)
            return predicted.reshape(len(members), dimension + 1, *predicted.shape[1:])

        shape = (dimension + 1, *self.measurements.shape[1:])
        predicted = isolate_divergence(predict_measurements, np.arange(len(states)), shape)
        observed_mask = np.isfinite(self.measurements)
        residuals = np.where(observed_mask, self.model.compute_residuals(self.measurements, predicted[:, 0]), 0)
        differences = np.where(
            observed_mask[:, None], self.model.compute_residuals(predicted[:, :1], predicted[:, 1:]), 0
        )
        jacobians = (differences / (self.std * _PERTURBATION)).reshape(len(states), dimension, -1).mT
        return (residuals / self.std).reshape(len(states), -1), jacobians


def _compute_costs(residuals: np.ndarray) -> np.ndarray:
    """χ² (B,), infinite for diverged members."""
    return np.nan_to_num(np.square(residuals).sum(axis=1), nan=np.inf, posinf=np.inf)
