"""RK4 with error control for compiled fields. It returns to Python between blocks of steps, so Ctrl-C stops it."""

from typing import Any

import numpy as np

from ssgp_bench.solvers.integrators import rk4

# Bound on the third-order estimate of a step's relative error. The fourth-order result is several times closer.
TOLERANCE = 1e-4
_BLOCK_STEP_COUNT = 256  # at `max_step`; a block is integrated again if it misses the tolerance
_BLOCK_BATCH_SIZE = 64
_MAX_REFINEMENT = 1024  # a member that needs steps shorter than `max_step` by more than this factor has diverged
_UNSTABLE_REFINEMENT = 4.0  # the largest refinement at a time: the estimate is meaningless for an unstable step


def integrate_controlled(field: Any, x0: np.ndarray, times: np.ndarray, max_step: float) -> np.ndarray:
    """States (B, T, D) at increasing `times` (T,), in the precision of `x0` (B, D); NaN after a member diverges."""
    block_duration = _BLOCK_STEP_COUNT * max_step
    grid = times
    if len(times) > 1 and np.diff(times).max() > block_duration:
        grid = np.union1d(times, np.arange(times[0], times[-1], block_duration))
    intervals = np.diff(grid)
    block_indices = np.cumsum(rk4.count_substeps(intervals[:, None], max_step)) // _BLOCK_STEP_COUNT
    block_starts = np.flatnonzero(np.diff(block_indices, prepend=-1))
    path = np.full((len(grid), *x0.shape), np.nan, x0.dtype)
    path[0] = x0
    for start, stop in zip(block_starts, [*block_starts[1:], len(intervals)], strict=False):
        finite_members = np.flatnonzero(np.isfinite(path[start]).all(axis=1))
        for first in range(0, len(finite_members), _BLOCK_BATCH_SIZE):
            members = finite_members[first : first + _BLOCK_BATCH_SIZE]
            _integrate_block(field, path[start : stop + 1], members, intervals[start:stop, None], max_step)
    return (path if grid is times else path[np.searchsorted(grid, times)]).swapaxes(0, 1)


def _integrate_block(field: Any, path: np.ndarray, members: np.ndarray, intervals: np.ndarray, max_step: float) -> None:
    """Fill `path[1:, members]`, repeating with shorter steps for the members that miss the tolerance."""
    step_size = max_step
    while len(members) and step_size > max_step / _MAX_REFINEMENT:
        counts = rk4.count_substeps(intervals, step_size).clip(1)
        states, errors = rk4.integrate_with_error(field, path[0, members], intervals.repeat(len(members), 1), counts)
        is_accepted = errors <= TOLERANCE
        path[:, members[is_accepted]] = states[:, is_accepted]
        members = members[~is_accepted]
        refinement = np.fmin(1.2 * (errors.max() / TOLERANCE) ** 0.25, _UNSTABLE_REFINEMENT)
        step_size = float((intervals[:, 0] / counts).max() / max(refinement, 1.2))
