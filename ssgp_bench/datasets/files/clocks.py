"""Analysis of time stamps: rollovers, backward jumps, and the regular clock behind rounded or batched stamps."""

import numpy as np

# Shuffled rows step backward half of the time, and concatenated takes once per take.
_MIN_SHUFFLED_FRACTION = 0.25
_SEAMS_PER_DISPLACEMENT = 3  # moving one block of rows changes at most three adjacencies
_SEAM_STEP_RANGE = (0.6, 1.5)  # relative to the short and the long steps between rows that are in order
_MAX_ROLLOVER_FRACTION = 1 / 24  # of the period: a step across a rollover that is plausible for any sampling rate
_COUNTER_MODULI = np.r_[
    np.outer(2.0 ** np.array([8, 10, 12, 15, 16, 24, 31, 32]), [1, 1e-3, 1e-6]).ravel(), 10.0 ** np.arange(10), 60, 3600
]

_BURST_STEP_FRACTION = 0.25  # of the mean step: a shorter step lies within a burst
_MIN_BURST_ROW_FRACTION = 0.3  # bursts of two rows give 0.5, and a Poisson process gives 0.22
_MIN_REPEATS = 3  # fewer repeated stamps are duplicate rows
_MIN_BURSTS = 8  # fewer bursts of distinct stamps can be regular by chance
_PAUSE_FACTOR = 2.5  # relative to the 90% quantile of the steps between bursts
_MAX_RESIDUAL_STEPS = 1.5  # a rounded stamp changes within one step of the true crossing
_MAX_INCREMENT_RATIO = 3  # between the mean squared increments within and between bursts
_MIN_JITTER = 0.02  # of a step: a smaller error is negligible, so the stamps are kept exactly
_MIN_JITTER_ROWS = 30
_JITTER_SIGNIFICANCE = 6  # in standard errors, which ignore the correlation of differences and are up to 1.8 too small
_MAX_SPREAD_INCREMENT = 0.05  # in standard deviations: a change that timing within one stamp hardly affects


def unwrap_rollovers(times: np.ndarray, trajectory_indices: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `times` (n,) continued across the rollovers of a clock with `period`, and the rows that follow one."""
    rows = np.flatnonzero(np.isfinite(times))
    rows = rows[np.argsort(trajectory_indices[rows], kind="stable")]
    same_trajectory = np.diff(trajectory_indices[rows]) == 0
    steps = np.diff(times[rows]) * same_trajectory
    jump_mask = abs(steps) > period / 2
    max_step = max(_MAX_ROLLOVER_FRACTION * period, 2 * abs(steps[~jump_mask]).max(initial=0))
    rollover_mask = jump_mask & (abs(steps) < period) & (period - abs(steps) <= max_step)
    if not (steps[~jump_mask] < 0).any():  # the rows are in order, so a long forward step is a pause
        rollover_mask &= steps < 0
    counts = np.r_[0, np.cumsum(-np.sign(steps) * rollover_mask)]
    starts = np.flatnonzero(np.r_[True, ~same_trajectory])
    unwrapped = times.copy()
    unwrapped[rows] += period * (counts - np.minimum.reduceat(counts, starts)[np.r_[0, np.cumsum(~same_trajectory)]])
    return unwrapped, rows[1:][rollover_mask]


def unwrap_counter(times: np.ndarray) -> np.ndarray:
    """Return `times` (T,) with the counter's modulus added at each backward step.

    The modulus is a usual one if that agrees with the typical step, and otherwise the one that gives that step.
    """
    steps = np.diff(times)
    typical_step = np.median(steps[steps >= 0]) if (steps >= 0).any() else 0
    modulus = typical_step - np.median(steps[steps < 0])
    nearest = _COUNTER_MODULI[abs(_COUNTER_MODULI - modulus).argmin()]
    modulus = nearest if abs(nearest - modulus) < typical_step else modulus
    return times + modulus * np.r_[0, np.cumsum(steps < 0)]


def is_shuffled(steps: np.ndarray) -> bool:
    """Whether so many of the `steps` between consecutive rows are negative that the row order has no meaning."""
    return bool((steps < 0).sum() >= _MIN_SHUFFLED_FRACTION * (steps != 0).sum())


def is_sortable(times: np.ndarray) -> bool:
    """Whether sorting `times` (T,) merely returns displaced rows to a clock that is as regular as the rest.

    Sorting a clock that restarts interleaves the takes, and sorting one that wraps leaves a long gap.
    """
    steps, order = np.diff(times), np.argsort(times, kind="stable")
    seam_mask, sorted_steps = np.diff(order) != 1, np.diff(times[order])
    if seam_mask.all() or seam_mask.sum() > _SEAMS_PER_DISPLACEMENT * (steps < 0).sum():
        return False
    low, high = np.quantile(sorted_steps[~seam_mask], [0.02, 0.98]) * _SEAM_STEP_RANGE
    return bool(((low <= sorted_steps[seam_mask]) & (sorted_steps[seam_mask] <= high)).all())


def find_uneven_trajectories(times: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the indices of the trajectories with repeated stamps, or with enough uneven steps to analyse."""
    step_counts = np.diff(offsets) - 1
    indices = np.repeat(np.arange(len(step_counts)), step_counts)
    steps = np.delete(np.diff(times), offsets[1:-1] - 1)
    mean_steps = (np.bincount(indices, steps, len(step_counts)) / step_counts.clip(1))[indices]
    uneven_counts = np.bincount(indices, abs(steps - mean_steps) > _MIN_JITTER * mean_steps, len(step_counts))
    return np.flatnonzero((np.bincount(indices, steps == 0, len(step_counts)) > 0) | (uneven_counts > _MIN_BURSTS))


def recover_regular_clock(times: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the evenly spaced times behind stamps that are rounded, jittered or assigned in bursts, or None.

    Both the stamps and the measurements must show such a clock: the row index at which the stamp advances is linear
    in the stamp, and the measurements change as much within a burst as between bursts. A pause keeps its length.

    Args:
        times: (T,), not decreasing.
        values: (T, C), the measurements.
    """
    steps = np.diff(times)
    if not steps.any():
        return None
    pause_mask = steps > _PAUSE_FACTOR * np.quantile(steps[steps > _BURST_STEP_FRACTION * np.quantile(steps, 0.9)], 0.9)
    within_mask = steps <= _BURST_STEP_FRACTION * steps[~pause_mask].mean()
    boundaries = np.flatnonzero(~within_mask & ~pause_mask)
    has_repeats = (steps == 0).sum() >= _MIN_REPEATS
    has_bursts = within_mask.mean() > _MIN_BURST_ROW_FRACTION and len(boundaries) >= _MIN_BURSTS
    if not (has_repeats or has_bursts):
        return _remove_jitter(times, values) if steps.all() else None
    if not _is_evenly_sampled(values, within_mask, ~within_mask & ~pause_mask):
        return None
    segments = np.r_[0, np.cumsum(pause_mask)]
    boundary_segments = segments[boundaries]
    boundary_counts = np.bincount(boundary_segments, minlength=segments[-1] + 1)
    if boundary_counts.min() < 1 or boundary_counts.max() < 3:
        return None

    def compute_segment_means(array: np.ndarray) -> np.ndarray:
        return np.bincount(boundary_segments, array) / boundary_counts

    mean_indices = compute_segment_means(boundaries)
    centred_indices = boundaries - mean_indices[boundary_segments]
    fits = []
    # A stamp marks the end of its burst, the middle (rounding to nearest) or the start (truncation).
    for weight in 0, 0.5, 1:
        crossings = times[boundaries] - times[0] + weight * steps[boundaries]
        mean_crossings = compute_segment_means(crossings)
        centred = crossings - mean_crossings[boundary_segments]
        step = centred @ centred_indices / (centred_indices @ centred_indices)
        fits.append((np.ptp(centred - step * centred_indices), step, mean_crossings - step * mean_indices))
    residual_range, step, intercepts = min(fits, key=lambda fit: fit[0])
    burst_sizes = np.diff(boundaries)[np.diff(boundary_segments) == 0]
    # Bursts of one size come from a fixed buffer, whose stamps may be late by up to a burst.
    tolerance = max(_MAX_RESIDUAL_STEPS, burst_sizes[0] if np.ptp(burst_sizes) == 0 else 0)
    regular = times[0] + step * np.arange(len(times)) + (intercepts - intercepts[0])[segments]
    return regular if residual_range <= tolerance * step and (np.diff(regular) > 0).all() else None


def _remove_jitter(times: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the regular clock that distinct stamps `times` (T,) scatter about, or None unless `values` follow it.

    If the stamps are exact, an increment of `values` (T, C) exceeds the mean of its neighbours by the slope times the
    excess of its step. The regression coefficient of the first on the second is then 1, and for a regular clock 0.
    """
    steps = np.diff(times)
    if len(times) < _MIN_JITTER_ROWS:
        return None
    typical_step = steps[steps < _MAX_RESIDUAL_STEPS * np.quantile(steps, 0.75)].mean()
    ticks = np.r_[0, np.cumsum(np.rint(steps / typical_step).clip(1))]  # skips the ticks of dropped rows
    centred_ticks, elapsed = ticks - ticks.mean(), times - times[0]
    step = centred_ticks @ elapsed / (centred_ticks @ centred_ticks)
    residuals = elapsed - elapsed.mean() - step * centred_ticks
    if residuals.std() < _MIN_JITTER * step or np.ptp(residuals) > step:
        return None
    scaled = values / _compute_scales(values)
    slopes = (scaled[3:] - scaled[:-3]) / (times[3:] - times[:-3])[:, None]
    expected, observed = slopes * np.diff(times, 3)[:, None], np.diff(scaled, 3, axis=0)
    valid_mask = np.isfinite(observed) & (ticks[3:] - ticks[:-3] == 3)[:, None]
    expected, observed = expected[valid_mask], observed[valid_mask]
    if len(expected) < _MIN_JITTER_ROWS or not (power := expected @ expected):
        return None
    coefficient = expected @ observed / power
    standard_error = np.std(observed - coefficient * expected) / np.sqrt(power)
    is_regular = coefficient < min(0.5, 1 - _JITTER_SIGNIFICANCE * standard_error)
    return times[0] + step * ticks if is_regular else None


def spread_repeated_stamps(times: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return `times` (T,) with equal stamps spread over the clock's resolution, or None if that could matter.

    This applies to irregular rows, such as encoder ticks, between which the measurements `values` (T, C) change little.
    """
    steps = np.diff(times)
    if (steps == 0).sum() < _MIN_REPEATS or not steps.any() or not _is_evenly_sampled(values, steps == 0, steps > 0):
        return None
    _, starts, groups, counts = np.unique(times, return_index=True, return_inverse=True, return_counts=True)
    changes = (values[starts + counts - 1] - values[starts])[counts > 1]
    if _compute_mean_square(changes / _compute_scales(values)) > _MAX_SPREAD_INCREMENT**2:
        return None
    return times + steps[steps > 0].min() * (np.arange(len(times)) - starts[groups]) / counts[groups]


def _is_evenly_sampled(values: np.ndarray, within_mask: np.ndarray, between_mask: np.ndarray) -> bool:
    """Whether `values` (T, C) look like consecutive samples of one signal, both within and between bursts.

    That excludes rows that really are close in time, duplicated rows, and several trajectories sorted by time.
    """
    scaled = values / _compute_scales(values)
    increments = np.diff(scaled, axis=0)
    within, between = _compute_mean_square(increments[within_mask]), _compute_mean_square(increments[between_mask])
    if not (0 < between < _MAX_INCREMENT_RATIO * within and within < _MAX_INCREMENT_RATIO * between):
        return False
    burst_size = max(2, round(len(within_mask) / between_mask.sum()))
    lag_1, lag_2, lag_burst = (_compute_mean_square(scaled[lag:] - scaled[:-lag]) for lag in (1, 2, burst_size))
    # Doubling the lag multiplies the increments' power by 4 for a smooth signal and by 1 for noise. Interleaved
    # trajectories have almost none at the lag of a burst.
    return lag_2 > 2 * lag_1 or lag_burst > lag_1 / 2


def _compute_scales(values: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation (C,), or NaN if it is empty or constant."""
    return np.ma.masked_equal(np.ma.masked_invalid(values).std(axis=0), 0).filled(np.nan)


def _compute_mean_square(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(finite @ finite / max(1, len(finite)))
