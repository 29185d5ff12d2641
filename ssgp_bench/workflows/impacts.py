"""Detection of impacts, which are jumps of a velocity, without a model."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ssgp_bench.datasets.trajectories import Trajectories

_SIDE_ROWS = 5  # of each one-sided quadratic, which leaves two degrees of freedom
_MAX_ROWS = 20_000  # longer trajectories are block-averaged first
_MAX_CURVATURE = 0.3  # (ω Δt)², which is 11 rows a period
_MIN_JUMP_TO_MEDIAN = 12.0  # relative to the median jump, which noise and curvature cause: 8 standard deviations
_MIN_JUMP_TO_SPEED = 0.3  # relative to the 95th percentile of the speed
_MAX_MISFIT_TO_JUMP = 0.15  # of either quadratic, relative to the jump times the row spacing
_MAX_CROSSING_DISTANCE = 1.0  # in rows: the two sides must meet, unlike those of a wrapped angle or an outlier


def find_impacts(data: Trajectories) -> list[tuple[int, float]]:
    """The trajectory index and the time of each impact.

    Quadratics are fitted to the positions on both sides of each interval between rows. An impact is a difference of
    their slopes that neither the noise nor their own accelerations explain. Averaging pairs of rows and repeating the
    test finds impacts in oversampled, noisy data.
    """
    positions = (data.states if data.has_positions else data.interpolate_missing())[:, data.space.positions]
    impacts = []
    for index, (times, _) in enumerate(data):
        columns = positions[data.offsets[index] : data.offsets[index + 1]].T
        candidates = [_scan_resolutions(times[np.isfinite(column)], column[np.isfinite(column)]) for column in columns]
        impacts += [(index, float(time)) for time in max(candidates, key=len)]
    return impacts


def _scan_resolutions(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The impact times at the resolution that shows the most."""
    impact_times = np.empty(0)
    while len(times) >= 4 * _SIDE_ROWS:
        if len(times) <= _MAX_ROWS and _is_smooth(values):
            impact_times = max(impact_times, _find_slope_jumps(times, values), key=len)
        times, values = ((array[:-1:2] + array[1::2]) / 2 for array in (times, values))
    return impact_times


def _is_smooth(values: np.ndarray) -> bool:
    """Whether the rows still resolve the motion, so that one-sided quadratics can follow it."""
    return bool(np.abs(np.diff(values, 2)).mean() < _MAX_CURVATURE * np.abs(values - np.median(values)).mean())


def _find_slope_jumps(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    time_windows, value_windows = (sliding_window_view(array, 2 * _SIDE_ROWS) for array in (times, values))
    centres = time_windows[:, _SIDE_ROWS - 1 : _SIDE_ROWS + 1].mean(axis=1)
    spacings = np.ptp(time_windows, axis=1) / (2 * _SIDE_ROWS - 1)
    offsets = ((time_windows - centres[:, None]) / spacings[:, None]).reshape(-1, 2, _SIDE_ROWS)
    design = offsets[..., None] ** np.arange(3)
    targets = (value_windows - value_windows[:, :1]).reshape(-1, 2, _SIDE_ROWS, 1)
    # (windows, side, power): position, velocity and half the acceleration, with the row spacing as the unit of time.
    coefficients = np.linalg.solve(design.mT @ design + 1e-9 * np.eye(3), design.mT @ targets)[..., 0]
    misfits = np.linalg.norm(targets - design @ coefficients[..., None], axis=(2, 3)).max(axis=1)
    position_jumps, velocity_jumps = (coefficients[:, 1, :2] - coefficients[:, 0, :2]).T
    jump_sizes, speeds = np.abs(velocity_jumps), np.abs(coefficients[..., 1]).max(axis=1) / spacings
    is_impact = (
        (jump_sizes > _MIN_JUMP_TO_MEDIAN * np.median(jump_sizes))
        & (jump_sizes / spacings > _MIN_JUMP_TO_SPEED * np.quantile(speeds, 0.95))
        & (jump_sizes > 2 * np.abs(coefficients[..., 2]).max(axis=1) * _SIDE_ROWS)
        & (misfits < _MAX_MISFIT_TO_JUMP * jump_sizes)
        & (np.abs(position_jumps) < _MAX_CROSSING_DISTANCE * jump_sizes)
        & (np.diff(offsets.reshape(len(offsets), -1)).max(axis=1) < 1.9)  # no gap in the window
    )
    indices = np.flatnonzero(is_impact)
    indices = indices[np.diff(indices, prepend=-np.inf) > _SIDE_ROWS]
    return centres[indices] - spacings[indices] * position_jumps[indices] / velocity_jumps[indices]
