"""Adaptive Dormand–Prince rollouts of eight states at a time, each with its own weights and inputs."""

import numpy as np

from ssgp_bench.dynamics.mechanism.field_kernel import DERIVATIVE, INPUTS, STATE, CompiledTerms, evaluate_lanes
from ssgp_bench.solvers.jit import jit_entry
from ssgp_bench.solvers.simd.vector_arrays import LANE_COUNT

_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR_WEIGHTS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
_MAX_MAGNITUDE = 1e8  # times a coordinate's scale
_STEPS_PER_TIME_SCALE = 2000.0  # smooth motion takes about 10; a lane that needs more has diverged
_STEPS_PER_CALL = 20_000  # so that Python can raise KeyboardInterrupt between calls
# Entries of `progress`, which carries the integration from one call to the next.
ROW, ELAPSED, STEP, STEP_DEBT = range(4)


@jit_entry
def advance_lanes(
    table: CompiledTerms,
    states: np.ndarray,
    times: np.ndarray,
    input_polynomials: np.ndarray,
    scales: np.ndarray,
    time_scale: float,
    tolerance: float,
    kicks: np.ndarray,
    progress: np.ndarray,
    stages: np.ndarray,
    out: np.ndarray,
) -> None:
    """Continue from `states` (D, 8), and write the rows that are reached to `out` (lanes, T, D); NaN once diverged.

    Args:
        input_polynomials: (T, K, U, lanes), as `fit_input_polynomials` gives them.
        kicks: (steps, D, 8): white noise per square root of time, one entry for each step; empty for none.
        stages: (7, D, 8): scratch space.
    """
    work, dimension, lane_count = table.work, len(states), len(out)
    row, elapsed, step, debt = int(progress[ROW]), progress[ELAPSED], progress[STEP], progress[STEP_DEBT]
    for attempt in range(len(kicks) if len(kicks) else _STEPS_PER_CALL):
        if row == len(times) - 1:
            break
        remaining = times[row + 1] - times[row] - elapsed
        size = min(step, remaining, time_scale / 4 if len(kicks) else np.inf)
        for stage in range(7):
            for d in range(dimension):
                for lane in range(LANE_COUNT):
                    work[STATE, d, lane] = states[d, lane]
                for k in range(stage):
                    for lane in range(LANE_COUNT):
                        work[STATE, d, lane] += size * _TABLEAU[stage, k] * stages[k, d, lane]
            for d in range(input_polynomials.shape[2]):
                for lane in range(lane_count):
                    value = 0.0
                    for power in range(input_polynomials.shape[1] - 1, -1, -1):
                        value = value * (elapsed + size * _NODES[stage]) + input_polynomials[row, power, d, lane]
                    work[INPUTS, d, lane] = value
            evaluate_lanes(table)
            for d in range(dimension):
                for lane in range(LANE_COUNT):
                    stages[stage, d, lane] = work[DERIVATIVE, d, lane]
        error, worst_lane = 1e-10, 0
        for lane in range(lane_count):
            for d in range(0 if np.isnan(states[0, lane]) else dimension):
                total = 0.0
                for k in range(7):
                    total += _ERROR_WEIGHTS[k] * stages[k, d, lane]
                ratio = abs(size * total) / (tolerance * (scales[d] + 1e-3 * abs(states[d, lane])))
                if not (ratio < 1e10 and abs(work[STATE, d, lane]) < _MAX_MAGNITUDE * scales[d]):
                    ratio = 1e10
                if ratio > error:
                    error, worst_lane = ratio, lane
        factor = min(5.0, max(0.2, 0.9 * error**-0.2))
        step = max(step, size * factor) if error <= 1 and size < step else size * factor
        debt += 1
        if error <= 1:
            debt = max(0.0, debt - _STEPS_PER_TIME_SCALE * size / time_scale - (size == remaining))
            elapsed += size
            for d in range(dimension):
                for lane in range(lane_count):
                    kick = np.sqrt(size) * kicks[attempt, d, lane] if len(kicks) else 0.0
                    states[d, lane] = np.nan if np.isnan(states[d, lane]) else work[STATE, d, lane] + kick
            if size == remaining:
                row, elapsed = row + 1, 0.0
                for lane in range(lane_count):
                    for d in range(dimension):
                        out[lane, row, d] = states[d, lane]
        if debt > _STEPS_PER_TIME_SCALE or step < 1e-12 * time_scale:
            debt, step = 0.0, time_scale / 10
            for d in range(dimension):
                states[d, worst_lane] = np.nan
    progress[ROW], progress[ELAPSED], progress[STEP], progress[STEP_DEBT] = row, elapsed, step, debt
