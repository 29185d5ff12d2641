"""Forecasts from estimated initial states, with their predictive uncertainty."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ssgp_bench.datasets.holdout import count_warmup_rows
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged
from ssgp_bench.models.fitted_model import FittedModel
from ssgp_bench.training.initial_state import StateEstimate, group_by_times, isolate_divergence

_MAX_BATCH_VALUES = 4_000_000  # of the rollouts that are in memory at once
# The variance oscillates at twice the frequency of the motion; this resolves it to a few percent.
_VARIANCE_POINTS_PER_TIME_SCALE = 8
_MAX_SAMPLED_ROWS = 32_000_000  # draws times rows by default, which bounds the time of a very long forecast
_MIN_SAMPLE_COUNT = 32  # a standard deviation is then accurate to 13%


@dataclass(frozen=True, eq=False)
class Forecast:
    """A model's forecast of one segment of measurements."""

    segment: Trajectories  # one trajectory
    warmup_count: int  # the leading rows that estimated the initial state
    states: np.ndarray  # (T, D)
    predicted: np.ndarray  # (T, C): the noise-free measurements
    residuals: np.ndarray  # (T, C): observed − predicted, NaN where nothing was observed
    std: np.ndarray | None = None  # (T, C): the predictive standard deviation, without observation noise

    @property
    def label(self) -> str:
        return self.segment.labels[0]

    @property
    def times(self) -> np.ndarray:
        return self.segment.times

    @property
    def observed(self) -> np.ndarray:
        """(T, C), with NaN for missing values."""
        return self.segment.measurements

    @property
    def errors(self) -> np.ndarray:
        """(T − `warmup_count`, C): predicted − observed on the rows after the warm-up."""
        return -self.residuals[self.warmup_count :]


def count_all_warmup_rows(data: Trajectories, period: float, duration: float | None = None) -> np.ndarray:
    """(I,): the warm-up rows of each trajectory: by `count_warmup_rows`, or those of the first `duration`."""
    counts = []
    for start, stop in pairwise(data.offsets):
        times, measurements = data.times[start:stop], data.measurements[start:stop]
        count = count_warmup_rows(times, measurements, period if duration is None else 0)
        # The factor keeps rounding from including the row at exactly `duration`.
        counts.append(max(count, np.searchsorted(times - times[0], (duration or 0) * (1 - 1e-9))))
    return np.array(counts)


def forecast_trajectories(
    model: FittedModel, data: Trajectories, warmup_counts: np.ndarray, sample_count: int = 0, seed: int = 0
) -> list[Forecast]:
    """Forecast each trajectory from the state that best fits its first `warmup_counts` (I,) rows.

    With `sample_count` posterior draws, the forecasts have a standard deviation. Raises `Diverged` if one diverges.
    """
    data = model.align_data(data)
    warmup = select_leading_rows(data, warmup_counts)
    forecasts: dict[int, Forecast] = {}
    for run_model, indices in group_by_run(model, warmup):
        estimate = run_model.estimate_initial_states(warmup.select(indices))
        targets = data.select(indices)
        outputs, std = compute_outputs(run_model, estimate, targets, None, sample_count, seed)
        states, predicted = np.split(outputs, [model.dimension], axis=1)
        if np.isnan(states).any():
            raise Diverged("the rollout diverged from every candidate initial state")
        residuals = run_model.compute_residuals(targets.measurements, predicted)
        for index, (start, stop) in zip(indices, pairwise(targets.offsets), strict=True):
            rows = slice(start, stop)
            forecasts[index] = Forecast(
                get_trajectory(data, index),
                int(warmup_counts[index]),
                states[rows],
                predicted[rows],
                residuals[rows],
                None if std is None else std[rows, model.dimension :],
            )
    return [forecasts[index] for index in range(len(data))]


def limit_sample_count(sample_count: int, row_count: int) -> int:
    """`sample_count`, or fewer draws if there are very many rows."""
    return min(sample_count, max(_MIN_SAMPLE_COUNT, _MAX_SAMPLED_ROWS // row_count))


def get_trajectory(data: Trajectories, index: int) -> Trajectories:
    """`data.select([index])`, in time proportional to the length of that trajectory."""
    rows = np.arange(*data.offsets[index : index + 2])
    return data.take_rows(rows, np.array([0, len(rows)]), np.array([index]))


def select_leading_rows(data: Trajectories, counts: np.ndarray) -> Trajectories:
    """The first `counts` (I,) rows of each trajectory."""
    return data.keep_rows(np.arange(len(data.times)) < (data.offsets[:-1] + counts)[data.trajectory_indices])


def group_by_run(model: FittedModel, warmup: Trajectories) -> Iterator[tuple[FittedModel, list[int]]]:
    """The model adapted to each trajectory's run, with the indices of the trajectories that share it."""
    shared_indices = []
    for index in range(len(warmup)):
        if (run_model := model.adapt(get_trajectory(warmup, index))) is model:
            shared_indices.append(index)
        else:
            yield run_model, [index]
    if shared_indices:
        yield model, shared_indices


def compute_outputs(
    model: FittedModel, initial: StateEstimate, targets: Trajectories, friction: Any, sample_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The states and measurements (n, D + C) at the times of `targets`, and their predictive standard deviation.

    The variance is that of `sample_count` posterior rollouts plus that which the initial state's covariance causes. It
    is None without draws or a posterior. Both results are NaN for a trajectory whose rollouts diverge.
    """
    width = model.dimension + len(model.layout.observed_mask)
    outputs = np.full((len(targets.times), width), np.nan)
    std = outputs.copy() if sample_count and model.traits.uncertainty else None
    for indices, rows, times in group_by_times(targets, _MAX_BATCH_VALUES // (width * (model.dimension + 1))):
        inputs = None if targets.inputs is None else targets.inputs[rows]
        batch = _Batch(model, initial.states[indices], initial.covariances[indices], times, inputs, friction)
        shape, members = (len(times), width), np.flatnonzero(np.isfinite(batch.states).all(axis=1))
        if len(members):
            outputs[rows[members]] = isolate_divergence(batch.compute_mean, members, shape)
        members = members[np.isfinite(outputs[rows[members, 0], 0])]
        if std is not None and len(members):
            compute_std = partial(batch.compute_std, means=outputs[rows], sample_count=sample_count, seed=seed)
            std[rows[members]] = isolate_divergence(compute_std, members, shape)
    return outputs, std


def compute_mean_squares(errors: Sequence[np.ndarray]) -> np.ndarray:
    """(C,): each column's mean square over its observed values; NaN where it has none."""
    return np.ma.masked_invalid(np.concatenate(errors) ** 2).mean(axis=0).filled(np.nan)


@dataclass(frozen=True, eq=False)
class _Batch:
    """B forecasts with the same elapsed times. Methods take the indices of some members."""

    model: FittedModel
    states: np.ndarray  # (B, D)
    covariances: np.ndarray  # (B, D, D)
    times: np.ndarray  # (T,)
    inputs: np.ndarray | None  # (B, T, U)
    friction: Any

    def compute_mean(self, members: np.ndarray) -> np.ndarray:
        return self._predict_outputs(self.states[members], self.times, members)

    def compute_std(self, members: np.ndarray, means: np.ndarray, sample_count: int, seed: int) -> np.ndarray:
        rows, states, inputs = self._select_variance_rows(), self.states[members], self._get_inputs(members)
        times, mean = self.times[rows], means[np.ix_(members, rows)]
        total, square_total = np.zeros((2, *mean.shape))
        chunk_size = max(1, _MAX_BATCH_VALUES // mean.size)
        for first in range(0, sample_count, chunk_size):
            count, chunk_seed = min(chunk_size, sample_count - first), seed + (first << 32)
            paths = self.model.sample(states, times, count, self.friction, chunk_seed, u=inputs)
            deviations = self._compute_deviations(self._append_measurements(paths, inputs), mean)
            total += deviations.sum(axis=0)
            square_total += np.einsum("i...,i...->...", deviations, deviations)
        variance = np.maximum(square_total - total**2 / sample_count, 0) / (sample_count - 1)
        if self.covariances[members].any():
            # A secant of one standard deviation along each principal axis; unlike a tangent, it stays bounded.
            scale = self.model.state_scale
            eigenvalues, eigenvectors = np.linalg.eigh(self.covariances[members] / np.outer(scale, scale))
            for steps in np.moveaxis(eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None], -1, 0):
                shifted = self._predict_outputs(states + steps * scale, times, members)
                variance += self._compute_deviations(shifted, mean) ** 2
        if len(times) < len(self.times):
            variance = np.apply_along_axis(partial(np.interp, self.times, times), 1, variance)
        return np.sqrt(variance)

    def _select_variance_rows(self) -> np.ndarray:
        """The indices of enough times to resolve the variance. Inputs need all of their rows."""
        if self.inputs is not None:
            return np.arange(len(self.times))
        bins = np.floor(self.times * (_VARIANCE_POINTS_PER_TIME_SCALE / self.model.time_scale))
        return np.union1d(np.flatnonzero(np.diff(bins, prepend=-1)), len(bins) - 1)

    def _get_inputs(self, members: np.ndarray) -> np.ndarray | None:
        return None if self.inputs is None else self.inputs[members]

    def _predict_outputs(self, states: np.ndarray, times: np.ndarray, members: np.ndarray) -> np.ndarray:
        inputs = self._get_inputs(members)
        return self._append_measurements(self.model.predict(states, times, self.friction, u=inputs), inputs)

    def _append_measurements(self, paths: np.ndarray, inputs: np.ndarray | None) -> np.ndarray:
        return np.concatenate([paths, self.model.observe(paths, u=inputs)], axis=-1)

    def _compute_deviations(self, outputs: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """`outputs` − `mean`, in place, and modulo the period of a wrapped measurement."""
        dimension = self.model.dimension
        outputs[..., :dimension] -= mean[..., :dimension]
        outputs[..., dimension:] = self.model.compute_residuals(outputs[..., dimension:], mean[..., dimension:])
        return outputs
