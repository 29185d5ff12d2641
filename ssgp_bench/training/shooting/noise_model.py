"""The random parts of a state-space model, and the covariances that they add to the filter."""

from dataclasses import dataclass, field

import numpy as np

from ssgp_bench.solvers.jit import jit_entry


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """Variances for C sensors, D state coordinates and I trajectories."""

    white: np.ndarray  # (C,), or (I, C) for a level per trajectory
    process: np.ndarray  # (D,): the variance per unit of time that white noise adds to each coordinate
    relative: np.ndarray | None = None  # (C,): multiplies the square of the reading
    outliers: np.ndarray | None = None  # mask over the scalar observations
    effects: dict[int, float] = field(default_factory=dict)  # of θ[index] between trajectories


# The response to an impulse during a step is interpolated linearly between the identity and the transition A.
# With S = diag(process), that gives Q = h ((S + A S Aᵀ) / 3 + (S Aᵀ + A S) / 6).


@jit_entry
def add_process_covariances(transitions: np.ndarray, steps: np.ndarray, process: np.ndarray, out: np.ndarray) -> None:
    """Add each step's Q to the leading (D, D) block of `out`."""
    size = len(process)
    for row in range(len(steps)):
        for d in range(size):
            variance = steps[row] * process[d] / 3
            if variance != 0:
                out[row, d, d] += variance
                for i in range(size):
                    response = variance * transitions[row, i, d]
                    out[row, i, d] += response / 2
                    out[row, d, i] += response / 2
                    for j in range(size):
                        out[row, i, j] += response * transitions[row, j, d]


@jit_entry
def sum_process_scores(
    transitions: np.ndarray, steps: np.ndarray, scores: np.ndarray, covariances: np.ndarray, out: np.ndarray
) -> None:
    """Add to `out` (2, D) the sum of rᵀ (∂Q/∂process[d]) r over the state scores r, and its expectation."""
    size = out.shape[1]
    for row in range(len(steps)):
        for d in range(size):
            projection, expected = 0.0, covariances[row, d, d]
            for i in range(size):
                total = covariances[row, i, d]
                for j in range(size):
                    total += covariances[row, i, j] * transitions[row, j, d]
                projection += scores[row, i] * transitions[row, i, d]
                expected += total * transitions[row, i, d]
            out[0, d] += steps[row] / 3 * (scores[row, d] ** 2 + projection * (projection + scores[row, d]))
            out[1, d] += steps[row] / 3 * expected
