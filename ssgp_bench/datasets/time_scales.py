"""Three model-free estimates of the time scale of a set of trajectories.

| Function | Statistic | Use |
|---|---|---|
| `estimate_rate` | First zero of the autocorrelation | Normalising time; always finite |
| `estimate_fastest_rate` | Peak of the power of second differences | Step sizes and segment lengths |
| `estimate_period` | Intervals between crossings of the mean | Forecast horizons; infinite without oscillation |
"""

from typing import Protocol

import numpy as np

from ssgp_bench.dynamics.state_space import StateSpace

# Lags grow geometrically, so that a scan costs O(n log n). Locating a peak needs a finer grid than a zero does.
_ZERO_LAG_GROWTH = 1.3
_PEAK_LAG_GROWTH = 1.2
_MIN_DIFFERENCE_COUNT = 20  # fewer give too noisy a power to locate a peak
_MIN_PEAK_TO_NOISE = 5  # the power at lag 1 is an upper bound on that of the noise
_MIN_OSCILLATING_POWER = 0.05  # the fraction of the variance that must lie in complete half-cycles


class SampledData(Protocol):
    """The members of `Trajectories` that the estimates read."""

    @property
    def times(self) -> np.ndarray: ...
    @property
    def offsets(self) -> np.ndarray: ...
    @property
    def trajectory_indices(self) -> np.ndarray: ...
    @property
    def measurements(self) -> np.ndarray: ...
    @property
    def space(self) -> StateSpace: ...
    @property
    def has_positions(self) -> bool: ...
    def interpolate_missing(self) -> np.ndarray: ...


def estimate_rate(data: SampledData) -> float:
    """Return the angular frequency π / (2τ), where τ is the first zero of any measured column's autocorrelation.

    White noise does not shift that zero, whereas it would dominate finite differences.
    """
    indices, observed_mask, starts = data.trajectory_indices, ~np.isnan(data.measurements), data.offsets[:-1]
    values = np.where(observed_mask, data.measurements, 0)
    means = np.add.reduceat(values, starts) / np.maximum(1, np.add.reduceat(observed_mask, starts))
    centred = (values - means[indices]) * observed_mask
    variance = (centred**2).sum(axis=0) / np.maximum(1, observed_mask.sum(axis=0))
    previous_delay, previous, lag = 0.0, np.ones(len(variance)), 1
    while len(left := np.flatnonzero(indices[:-lag] == indices[lag:])):
        delay = float(np.median(data.times[left + lag] - data.times[left]))
        normaliser = (observed_mask[left] & observed_mask[left + lag]).sum(axis=0) * variance
        products = (centred[left] * centred[left + lag]).sum(axis=0)
        correlation = np.divide(products, normaliser, out=previous.copy(), where=normaliser > 0)
        if (negative_mask := correlation < 0).any():
            fraction = (previous[negative_mask] / (previous - correlation)[negative_mask]).min()
            return np.pi / 2 / (previous_delay + fraction * (delay - previous_delay))
        previous_delay, previous, lag = delay, correlation, max(lag + 1, int(_ZERO_LAG_GROWTH * lag))
    return np.pi / 2 / previous_delay


def estimate_fastest_rate(data: SampledData) -> float:
    """Return `estimate_rate`, or the angular frequency of a faster oscillation superimposed on a slow trend.

    A decelerating rotor is an example. Second differences remove the trend, and their power peaks at a lag of half
    the oscillation's period.
    """
    rate, states, indices = estimate_rate(data), data.interpolate_missing(), data.trajectory_indices
    lag, powers, delay = 1, [], 0.0
    while delay * rate < np.pi / 2:
        left = np.flatnonzero(indices[: -2 * lag] == indices[2 * lag :])
        if len(left) <= _MIN_DIFFERENCE_COUNT:
            break
        powers.append(np.square(states[left] - 2 * states[left + lag] + states[left + 2 * lag]).mean(axis=0))
        if len(powers) > 2 and ((powers[-1] < powers[-2]) & (powers[-2] > _MIN_PEAK_TO_NOISE * powers[0])).any():
            return np.pi / delay
        delay = float(np.median(data.times[left + lag] - data.times[left]))
        lag = max(lag + 1, int(_PEAK_LAG_GROWTH * lag))
    return rate


def estimate_period(data: SampledData) -> float:
    """Return twice the weighted median interval between crossings of the mean, or infinity without oscillation.

    The positions are used if any are observed, and otherwise the velocities and accelerations.
    """
    durations, weights = [], []
    for column in data.measurements.T[data.space.positions if data.has_positions else slice(None)]:
        observed_mask = np.isfinite(column)
        values, times, indices = (array[observed_mask] for array in (column, data.times, data.trajectory_indices))
        centred = values - (np.bincount(indices, values) / np.bincount(indices).clip(1))[indices]
        crossings = 1 + np.flatnonzero((np.diff(centred > 0) != 0) & (np.diff(indices) == 0))
        complete_mask = np.diff(indices[crossings]) == 0
        # Weighting each half-cycle by its power suppresses the crossings that noise causes near the mean.
        power = np.cumsum(centred**2)
        durations.append(np.diff(times[crossings])[complete_mask])
        weights.append(np.diff(power[crossings - 1])[complete_mask] / power[-1] if complete_mask.any() else np.empty(0))
    duration, weight = np.concatenate(durations), np.concatenate(weights)
    if weight.sum() < _MIN_OSCILLATING_POWER:
        return np.inf
    return 2 * float(np.quantile(duration, 0.5, weights=weight, method="inverted_cdf"))
