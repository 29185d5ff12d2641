"""Model-free estimates: noise levels, resolutions, wrapped angles, a curve, and a held start."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.models.laplace.hypotheses.curves import Curve, find_curve, unwrap_angles

_NOISE_RANGE = (1e-4, 0.3)  # of a column's standard deviation: sparse rows make the motion look like noise
_MIN_WRAPPED_RANGE = 0.7  # of a period
_HELD_THRESHOLD = 5.0  # noise levels
_MIN_HELD_ROWS = 5
_RELEASE_FRACTION = 0.8  # of the largest excursion: a hand that holds an object moves less than the rest
_MIN_TICK_FRACTION = 0.9


@dataclass(frozen=True, eq=False)
class PreparedData:
    data: Trajectories  # the rows in use, with wrapped angles unwrapped
    rows: np.ndarray  # their indices in the original data
    periods: np.ndarray  # (N,): of each wrapped position, otherwise 0
    curve: Curve | None
    noise: np.ndarray  # (C,): rough standard deviations
    resolutions: np.ndarray  # (C,): the spacing of the values that a quantised column can take, otherwise 0

    @cached_property
    def coordinates(self) -> Trajectories:
        """The data in the model's coordinates, up to the sensors' parameters."""
        return self.data if self.curve is None else self.curve.convert_data(self.data)


def prepare_data(data: Trajectories, may_be_curve: bool = True) -> PreparedData:
    periods = np.array([_detect_period(data, column) for column in range(data.space.dof_count)])
    data = unwrap_angles(data, periods)
    resolutions = np.array([_estimate_resolution(values) for values in data.measurements.T])
    data = _centre_ticks(data, resolutions)
    noise = np.array([_estimate_noise(data, column) for column in range(data.measurements.shape[1])])
    curve = find_curve(data, noise) if may_be_curve and not periods.any() else None
    stds = np.ma.masked_invalid(data.measurements).std(axis=0).filled(np.nan)
    noise = np.clip(noise, *np.outer(_NOISE_RANGE, stds))
    is_used = ~_find_held_rows(data, noise) if data.inputs is None else np.ones(len(data.times), bool)
    return PreparedData(data.keep_rows(is_used), np.flatnonzero(is_used), periods, curve, noise, resolutions)


def _take_differences(values: np.ndarray, trajectory_indices: np.ndarray, order: int) -> np.ndarray:
    """Differences of the observed values within each trajectory."""
    mask = np.isfinite(values)
    indices = trajectory_indices[mask]
    return np.diff(values[mask], order)[indices[order:] == indices[:-order]]


def _estimate_noise(data: Trajectories, column: int) -> float:
    if not data.observed_columns[column]:
        return np.nan
    values = data.measurements[:, column]
    differences = _take_differences(values, data.trajectory_indices, 3)
    # 68% of a Gaussian lies within one standard deviation; the median would be 0 for quantised data.
    return float(np.quantile(abs(differences), 0.68) / np.sqrt(20) if len(differences) else np.nanstd(values))


def _estimate_resolution(values: np.ndarray) -> float:
    """The spacing of the distinct values, if they repeat and most of them are evenly spaced."""
    values = values[np.isfinite(values)]
    gaps = np.diff(np.unique(values))
    if not 0 < len(gaps) < len(values) / 2:
        return 0.0
    spacing = float(np.median(gaps))
    return spacing if np.mean(abs(gaps / spacing - 1) < 0.1) > 0.6 else 0.0


def _centre_ticks(data: Trajectories, resolutions: np.ndarray) -> Trajectories:
    """An encoder that writes a row at each tick is then on the boundary between its last two values."""
    states = data.states.copy()
    for column in np.flatnonzero(resolutions[data.space.positions]):
        increments = np.diff(states[:, column], prepend=np.nan)
        is_tick = abs(abs(increments) / resolutions[column] - 1) < 0.1
        if is_tick.mean() > _MIN_TICK_FRACTION:
            states[is_tick, column] -= increments[is_tick] / 2
    return replace(data, states=states)


def _detect_period(data: Trajectories, column: int) -> float:
    """2π or 360 if the position spans about that range and is smoother when unwrapped, otherwise 0."""
    values = data.states[:, column]
    span = np.nanmax(values) - np.nanmin(values) if data.observed_columns[column] else 0
    for period in 2 * np.pi, 360.0:
        if _MIN_WRAPPED_RANGE * period < span < 1.1 * period:
            unwrapped = unwrap_angles(data, period * (np.arange(column + 1) == column)).states[:, column]
            roughness = [np.square(_take_differences(v, data.trajectory_indices, 2)).sum() for v in (unwrapped, values)]
            if roughness[0] < 0.8 * roughness[1]:
                return period
    return 0.0


def _find_held_rows(data: Trajectories, noise: np.ndarray) -> np.ndarray:
    """(n,): the first rows of a trajectory in which it does not move, if that lasts longer than in a free release.

    After a free release, the distance grows at most quadratically: it takes as long to reach δ as to go on to 4δ.
    A start just before a turning point takes up to three times as long.
    """
    is_held, columns = np.zeros(len(data.times), bool), data.observed_columns
    for start, stop in pairwise(data.offsets):
        values = data.measurements[start:stop, columns]
        if len(values) < 3 * _MIN_HELD_ROWS:
            continue
        first_rows = np.ma.median(np.ma.masked_invalid(values[:_MIN_HELD_ROWS]), axis=0).filled(np.nan)
        distances = np.nan_to_num(abs(values - first_rows) / noise[columns]).max(axis=1)
        distances = np.minimum(distances[:-1], distances[1:])  # one outlier is no motion
        departure, arrival = (int(np.argmax(distances > k * _HELD_THRESHOLD)) for k in (1, 4))
        if arrival >= departure >= max(_MIN_HELD_ROWS, 3.5 * (arrival - departure + 1)):
            is_held[start : start + max(departure, _find_release(values / noise[columns]))] = True
    return is_held


def _find_release(values: np.ndarray) -> int:
    """The first row of free motion of an object that starts at rest in its equilibrium; 0 for any other start.

    Only an external force moves it from there, so the first excursion is left out until it has begun to return.
    """
    later_rows = np.ma.masked_invalid(values[len(values) // 2 :])
    excursions = np.nan_to_num(values - later_rows.mean(axis=0).filled(np.nan))
    excursions = excursions[:, abs(excursions).max(axis=0).argmax()]
    excursions = np.median([excursions[:-2], excursions[1:-1], excursions[2:]], axis=0)  # removes single outliers
    excursions = excursions / (excursions[abs(excursions).argmax()] or 1)
    peak = int(np.argmax(excursions > _RELEASE_FRACTION))
    # Growing oscillations before the peak are self-excited, and are free motion.
    if max(abs(excursions[0]), -excursions[: peak + 1].min()) > 1 - _RELEASE_FRACTION:
        return 0
    return peak + int(np.argmax(excursions[peak:] < _RELEASE_FRACTION**2))
