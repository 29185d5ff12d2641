"""Adaptive Dormand–Prince 5(4) through SciPy: torchdiffeq's method without its import or its cost per step.

The members of a batch share their steps, so finite differences within a batch are smooth.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy.integrate import RK45
lazy from scipy.interpolate import CubicSpline

from ssgp_bench.errors import Diverged

TOLERANCE = 1e-8
MAX_STATE = 1e6  # in units of the state's scale; a larger state counts as divergence
# Smooth motion takes about 20 steps per time scale. A field that needs a hundred times as many has diverged.
MAX_STEPS_PER_TIME_SCALE = 2000


def integrate_adaptive(
    field: Callable[..., np.ndarray],
    x0: np.ndarray,
    times: np.ndarray,
    tolerance: float = TOLERANCE,
    *,
    inputs: np.ndarray | None = None,
    scales: tuple[np.ndarray | float, float] = (1.0, 1.0),
) -> np.ndarray:
    """Solve dx/dt = field(x), or field(x, u=u(t)) if there are inputs.

    Args:
        field: maps states (B, D) to their derivatives (B, D).
        x0: the states (B, D) at `times[0]`.
        times: (T,), increasing.
        tolerance: relative, and absolute in units of the state's scale.
        inputs: (B, T, U) at `times`, interpolated by a cubic spline.
        scales: the typical size (D,) of the state and the typical time, for the tolerance and the divergence limits.

    Returns:
        The states (B, T, D).
    """
    if len(times) == 1:
        return x0[:, None].astype(float)
    state_scale, time_scale = np.broadcast_to(scales[0], x0.shape).ravel(), scales[1]
    spline = None if inputs is None else CubicSpline(times, inputs, axis=1)

    def evaluate(time: float, flat: np.ndarray) -> np.ndarray:
        x = flat.reshape(x0.shape)
        return (field(x) if spline is None else field(x, u=spline(time))).ravel()

    # An adaptive step could skip a short pulse of the input.
    max_step = np.inf if inputs is None or not np.ptp(inputs, axis=1).any() else 2 * np.median(np.diff(times))
    path = np.empty((x0.size, len(times)))
    path[:, 0] = x0.ravel()
    row_count, step_count = 1, 0
    with np.errstate(all="ignore"):
        if not np.isfinite(evaluate(times[0], x0.ravel())).all():  # SciPy's search for a first step would not end
            raise Diverged("the field is not finite at the initial state of the rollout")
        solver = RK45(evaluate, times[0], x0.ravel(), times[-1], max_step, tolerance, tolerance * state_scale)
        while row_count < len(times):
            solver.step()
            step_count += 1
            elapsed = solver.t - times[0]
            step_limit = MAX_STEPS_PER_TIME_SCALE * (1 + elapsed / time_scale) + 10 * elapsed / max_step
            is_bounded = np.abs(solver.y / state_scale).max() < MAX_STATE
            if solver.status == "failed" or step_count > step_limit or not is_bounded:
                raise Diverged(f"the rollout diverged after {elapsed / np.ptp(times):.0%} of its duration")
            stop = int(np.searchsorted(times, solver.t, side="right"))
            if stop > row_count:
                path[:, row_count:stop] = solver.dense_output()(times[row_count:stop])
                row_count = stop
    return np.ascontiguousarray(path.reshape(*x0.shape, -1).swapaxes(1, 2))
