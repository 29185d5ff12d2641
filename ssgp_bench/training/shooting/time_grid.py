"""The times at which the state is latent: the data's rows, and enough between them for one RK4 step each."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
lazy from scipy.interpolate import make_interp_spline

from ssgp_bench.datasets.trajectories import Trajectories

# A gap of more steps starts a new segment: its states would cost more than the link across it is worth.
_MAX_GAP_STEPS = 64
_SPLINE_DEGREE = 5  # on a band-limited input, it leaves a third of the error of straight lines


def fit_input_polynomials(times: np.ndarray, inputs: np.ndarray, is_held: bool) -> np.ndarray:
    """Coefficients (T, K, U) of the inputs (T, U) after each of the times, in increasing powers of t − times[k].

    Held inputs keep their value until the next row. The others follow a spline.
    """
    degree = 0 if is_held or not inputs.size else min(_SPLINE_DEGREE, len(times) - 1)
    if degree == 0:
        return inputs[:, None].copy()
    spline = make_interp_spline(times, inputs, degree, check_finite=False)
    factorials = np.cumprod([1, *range(1, degree + 1)])
    return np.stack([spline(times, order) / factorials[order] for order in range(degree + 1)], axis=1)


@dataclass(frozen=True, eq=False)
class TimeGrid:
    """Row k is reached from row k − 1 by one step. A row that starts a segment has a step of 0."""

    steps: np.ndarray  # (n,)
    data_rows: np.ndarray  # (m,): the grid row of each row of the data
    trajectory_indices: np.ndarray  # (n,)
    stage_inputs: np.ndarray  # (3, n, U): at the start, the middle and the end of the step into each row
    data_inputs: np.ndarray  # (m, U)
    max_step: float
    inputs_are_held: bool

    @classmethod
    def from_trajectories(
        cls, data: Trajectories, max_step: float, window: float = np.inf, inputs_are_held: bool = False
    ) -> TimeGrid:
        """Steps of at most `max_step`, in segments that last at most `window`."""
        gaps = np.diff(data.times, prepend=data.times[0])
        is_start = gaps > _MAX_GAP_STEPS * max(max_step, data.spacing / 4)
        is_start[(data.split_segments(window) if window < np.inf else data).offsets[:-1]] = True
        gaps[is_start] = 0
        counts = np.ceil(gaps / max_step - 1e-6).clip(1).astype(int)
        data_rows, steps = np.cumsum(counts) - 1, np.repeat(gaps / counts, counts)
        next_rows = np.repeat(np.arange(len(counts)), counts)
        inputs = np.empty((len(counts), 0)) if data.inputs is None else data.inputs
        stage_inputs = np.empty((3, len(steps), data.input_count))
        previous_rows = next_rows - ~is_start[next_rows]
        elapsed = gaps[next_rows] - steps * (data_rows[next_rows] - np.arange(len(steps)) + [[1], [0.5], [0]])
        for start, stop in pairwise([*np.flatnonzero(is_start), len(counts)] if data.input_count else []):
            polynomials = fit_input_polynomials(data.times[start:stop], inputs[start:stop], inputs_are_held)
            rows = slice(data_rows[start], data_rows[stop - 1] + 1)
            coefficients = np.moveaxis(polynomials[previous_rows[rows] - start], 1, 0)
            stage_inputs[:, rows] = np.polynomial.polynomial.polyval(elapsed[:, rows, None], coefficients, tensor=False)
        return cls(
            steps, data_rows, data.trajectory_indices[next_rows], stage_inputs, inputs, max_step, inputs_are_held
        )

    @cached_property
    def segment_starts(self) -> np.ndarray:
        return np.flatnonzero(self.steps == 0)

    @cached_property
    def trajectory_starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.trajectory_indices, prepend=-1))

    @cached_property
    def fractional_rows(self) -> np.ndarray:
        """(n,): the position of each grid row among the data's rows."""
        return np.interp(np.arange(len(self.steps)), self.data_rows, np.arange(len(self.data_rows)))

    def interpolate_states(self, states: np.ndarray, source: TimeGrid | None = None) -> np.ndarray:
        """A path (n, D) on this grid, linearly from states at the data's rows, or at the rows of `source`."""
        known_rows = np.arange(len(states)) if source is None else source.fractional_rows
        return np.column_stack([np.interp(self.fractional_rows, known_rows, column) for column in states.T])
