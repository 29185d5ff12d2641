"""Cross-validation on a user's recording: the held-out rows, and their division into test segments."""

import numpy as np

from ssgp_bench.datasets.time_scales import estimate_period
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import InputError

FOLD_COUNT = 5
HORIZON = 12  # in periods; beyond it, phase drift dominates the error of every model
MAX_TEST_SEGMENTS = 20  # bounds the cost of scoring
MIN_BLOCK_ROWS = 4  # two to estimate the initial state, and two to score

# Interior blocks come first, since the ends of a decay lie outside the region that the remaining data cover.
_BLOCK_ORDER = (3, 1, 4, 2, 0)
_MIN_SPLIT_ROWS = FOLD_COUNT * MIN_BLOCK_ROWS


def split_holdout(data: Trajectories, seed: int = 0, fold: int = 0) -> tuple[Trajectories, Trajectories]:
    """Return the training part (about 80%) and the test part. Five consecutive folds hold out each row once."""
    data = data.drop_single_rows()
    row_counts = np.diff(data.offsets)
    max_row_count = row_counts.max(initial=0)
    is_balanced = len(data) >= FOLD_COUNT and max_row_count <= row_counts.sum() / 2
    if is_balanced or (len(data) > 1 and max_row_count < _MIN_SPLIT_ROWS):
        fold_count = min(FOLD_COUNT, len(data))
        permutation = np.random.default_rng([seed, fold // fold_count]).permutation(len(data))
        test_mask = permutation[data.trajectory_indices] % fold_count == fold % fold_count
    elif max_row_count >= _MIN_SPLIT_ROWS:
        test_mask = _assign_blocks(data) % FOLD_COUNT == _BLOCK_ORDER[(fold + seed) % FOLD_COUNT]
        data = data.split_before(np.diff(test_mask, prepend=False))
    else:
        raise InputError(f"{row_counts.sum()} rows are too few for a hold-out split, which needs {_MIN_SPLIT_ROWS}")
    return data.keep_rows(~test_mask).drop_single_rows(), data.keep_rows(test_mask).drop_single_rows()


def _assign_blocks(data: Trajectories) -> np.ndarray:
    """Return each row's block index (n,). A long trajectory has many blocks, so that every fold covers all of it."""
    horizon = HORIZON * estimate_period(data)
    block_indices = []
    for index, (times, _) in enumerate(data):
        duration = np.median(np.diff(times)) * len(times)  # excludes gaps
        blocks_per_fold = max(1, min(int(duration / (FOLD_COUNT * horizon)), len(times) // _MIN_SPLIT_ROWS))
        block_count = FOLD_COUNT * blocks_per_fold if len(times) >= _MIN_SPLIT_ROWS else 1
        block_indices.append(index + np.arange(len(times)) * block_count // len(times))
    return np.concatenate(block_indices)


def select_test_segments(data: Trajectories, duration: float) -> Trajectories:
    """Return up to `MAX_TEST_SEGMENTS` evenly spaced segments of at most `duration` that have rows to score."""
    required_columns = np.flatnonzero(data.observed_columns[data.space.positions])
    for segments in data.split_segments(duration), data:
        usable_indices = [
            index
            for index, measurements in enumerate(np.split(segments.measurements, segments.offsets[1:-1]))
            if _count_state_rows(measurements, required_columns) < len(measurements)
        ]
        if usable_indices:
            ranks = np.linspace(0, len(usable_indices) - 1, MAX_TEST_SEGMENTS).round().astype(int)
            return segments.select(np.take(usable_indices, np.unique(ranks)))
    raise InputError("the trajectories have too few observed values to estimate an initial state and score a forecast")


def count_warmup_rows(times: np.ndarray, observed: np.ndarray, period: float) -> int:
    """Return the number of leading rows of a segment that estimate its initial state; the others are scored.

    That is a quarter of the rows or one `period`, whichever is less, but enough to determine a state. `observed`
    (T, D) or (T, C) holds the segment's states or measurements, with NaN for missing values.
    """
    required_columns = np.flatnonzero(np.isfinite(observed[:, : observed.shape[1] // 2]).any(axis=0))
    period_row_count = int(np.searchsorted(times, times[0] + period))
    return max(_count_state_rows(observed, required_columns), min(len(times) // 4, period_row_count))


def _count_state_rows(observed: np.ndarray, required_columns: np.ndarray) -> int:
    """Return the fewest leading rows with C values of `observed` (T, C), one in each required column, or T + 1."""
    value_counts = np.isfinite(observed).cumsum(axis=0)
    is_sufficient = (value_counts.sum(axis=1) >= observed.shape[1]) & value_counts[:, required_columns].all(axis=1)
    return 1 + int(np.sum(~is_sufficient))
