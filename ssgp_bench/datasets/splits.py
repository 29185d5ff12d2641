"""The split into training and validation data."""

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import InputError

MIN_VALIDATION = 5  # trajectories, as in the paper
MIN_ROWS = 6  # of training data

# A long trajectory is split block by block, since the end of a decay alone would show only the rest state.
_MAX_BLOCK_ROWS = 200
_TRAINING_FRACTION = 0.75
_MIN_SPLIT_ROWS = 8  # leaves two validation rows


def count_validation_trajectories(trajectory_count: int) -> int:
    """Return 30% of `trajectory_count` and at least five, as in the paper."""
    return max(MIN_VALIDATION, 3 * trajectory_count // 10)


def split_validation(data: Trajectories, rng: np.random.Generator) -> tuple[Trajectories, Trajectories]:
    """Return training and validation data: whole trajectories if there are ten or more, otherwise ends of blocks."""
    if len(data) >= 2 * MIN_VALIDATION:
        permutation, count = rng.permutation(len(data)), count_validation_trajectories(len(data))
        return data.select(np.sort(permutation[count:])), data.select(np.sort(permutation[:count]))
    indices = data.trajectory_indices
    local_rows, row_counts = np.arange(len(indices)) - data.offsets[indices], np.diff(data.offsets)[indices]
    block_rows = np.minimum(row_counts, _MAX_BLOCK_ROWS)
    validation_mask = (local_rows % block_rows >= _TRAINING_FRACTION * block_rows) & (row_counts >= _MIN_SPLIT_ROWS)
    if not validation_mask.any():
        raise InputError(
            f"too few rows for a validation split: it needs {_MIN_SPLIT_ROWS} rows in one trajectory, "
            f"or {2 * MIN_VALIDATION} trajectories"
        )
    blocks = data.split_before(np.diff(validation_mask, prepend=False))
    return blocks.keep_rows(~validation_mask).drop_single_rows(), blocks.keep_rows(validation_mask).drop_single_rows()
