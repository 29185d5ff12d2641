"""Integrals of sampled data against smooth test functions, which give derivatives without differencing the noise."""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array, csr_array

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import InputError
from ssgp_bench.training.window_training import SEGMENT_DURATION

_MAX_SEGMENTS = 100
_MIN_SUPPORT_ROWS = 4.5  # of a test function
_MAX_HALF_WIDTH = 0.49  # of a segment's duration
_POWER = 4  # the test function is (1 − s²) to this power, for s from −1 to 1


class WeakForm:
    """K randomly placed test functions of duration `support`, with `derivatives` (K, D) integrated against them."""

    def __init__(
        self, data: Trajectories, support: float, functions_per_segment: int, rng: np.random.Generator
    ) -> None:
        support = max(support, _MIN_SUPPORT_ROWS * data.spacing)
        segments = data.split_before(np.diff(data.times, prepend=0) > support / 3)
        self._data = segments = segments.split_segments(max(SEGMENT_DURATION, 3 * support)).drop_single_rows()
        # Every window in a usable segment holds two rows or more.
        usable = [i for i, (times, _) in enumerate(segments) if _MAX_HALF_WIDTH * np.ptp(times) > np.diff(times).max()]
        if not usable:
            raise InputError("sindy needs runs of at least four rows without a gap")
        windows = []
        for index in rng.permutation(usable)[:_MAX_SEGMENTS]:
            times = segments.times[slice(*segments.offsets[index : index + 2])]
            half_width = min(support / 2, _MAX_HALF_WIDTH * np.ptp(times))
            count = math.ceil(functions_per_segment * min(1, np.ptp(times) / SEGMENT_DURATION))
            centres = rng.uniform(times[0] + half_width, times[-1] - half_width, count)
            windows.append(
                segments.offsets[index] + np.searchsorted(times, np.add.outer(centres, [-half_width, half_width]))
            )
        self._weights, derivative_weights = compute_weights(segments.times, np.concatenate(windows))
        self.derivatives = derivative_weights @ segments.states

    def integrate(self, function: Callable[[np.ndarray, np.ndarray | None], np.ndarray]) -> np.ndarray:
        """(K, F): the integrals of `function(states, inputs)` (n, F) against the test functions."""
        return self._weights @ function(self._data.states, self._data.inputs)


def compute_weights(times: np.ndarray, windows: np.ndarray) -> tuple[csr_array, csr_array]:
    """Matrices (K, n) that give ∫ φ x dt and ∫ φ x′ dt for values x (n,) that are interpolated linearly.

    Test function k spans the rows from `windows[k, 0]` up to, and without, `windows[k, 1]`.
    """
    starts, stops = windows.T
    owners = np.repeat(np.arange(len(windows)), stops - starts - 1)  # the test function of each interval
    lefts = starts[owners] + np.arange(len(owners)) - np.searchsorted(owners, owners)
    first, last, lengths = times[starts[owners]], times[stops[owners] - 1], times[lefts + 1] - times[lefts]
    nodes, node_weights = np.polynomial.legendre.leggauss(_POWER + 1)  # exact for φ times a straight line
    fractions = (nodes[:, None] + 1) / 2
    positions = 2 * (times[lefts] + fractions * lengths - first) / (last - first) - 1
    values = node_weights[:, None] / 2 * (1 - positions**2) ** _POWER
    means, moments = values.sum(axis=0), (values * fractions).sum(axis=0)

    def assemble_matrix(on_left: np.ndarray, on_right: np.ndarray) -> csr_array:
        indices = np.tile(owners, 2), np.r_[lefts, lefts + 1]
        return coo_array((np.r_[on_left, on_right], indices), (len(windows), len(times))).tocsr()

    return assemble_matrix(lengths * (means - moments), lengths * moments), assemble_matrix(-means, means)
