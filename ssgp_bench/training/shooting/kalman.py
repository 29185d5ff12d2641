"""Kalman filter and disturbance smoother for the corrections δx to a path, with scalar observations.

    δx[k] = A[k] δx[k−1] + d[k] + w[k],    w[k] ~ N(0, Q[k])
    r[i] = c[i]·δx[rows[i]] + e[i],        e[i] ~ N(0, variances[i])

A row that starts a segment has A = 0 and its prior covariance as Q. Elsewhere Q may be zero, which gives
deterministic dynamics. All recursions are stable for chaotic dynamics, and linear in the number of rows.
The notation follows Durbin and Koopman, "Time Series Analysis by State Space Methods".
"""

from typing import NamedTuple

import numpy as np

from ssgp_bench.solvers.jit import jit_entry, jit_kernel


class FilterGains(NamedTuple):
    """The part of the filter that does not depend on the defects or the residuals."""

    transitions: np.ndarray  # A (n, D, D)
    row_offsets: np.ndarray  # (n + 1,): observations row_offsets[k]:row_offsets[k + 1] belong to row k
    loadings: np.ndarray  # c (m, D)
    gains: np.ndarray  # (m, D)
    innovation_variances: np.ndarray  # (m,)
    covariances: np.ndarray  # (n, D, D): of the filtered states


class Smoothing(NamedTuple):
    """The result of the forward and the backward pass."""

    innovations: np.ndarray  # (m,), standardised
    filtered: np.ndarray  # (n, D)
    smoothed: np.ndarray  # (n, D)
    observation_scores: np.ndarray  # (m,): the smoothed e, divided by its prior variance
    state_scores: np.ndarray  # (n, D): the smoothed w is Q times this


def compute_gains(
    transitions: np.ndarray,
    process_covariances: np.ndarray,
    row_offsets: np.ndarray,
    loadings: np.ndarray,
    variances: np.ndarray,
) -> FilterGains:
    """Run the covariance recursion. `process_covariances` (n, D, D) is overwritten."""
    gains, innovation_variances = np.empty_like(loadings), variances.copy()
    result = FilterGains(transitions, row_offsets, loadings, gains, innovation_variances, process_covariances)
    _propagate_covariances(*result, np.empty(transitions.shape[1:]))
    return result


def smooth_states(gains: FilterGains, defects: np.ndarray, residuals: np.ndarray) -> Smoothing:
    """The posterior mean of δx, given the defects d (n, D) and the residuals r (m,)."""
    result = Smoothing(
        residuals.copy(), defects.copy(), np.empty_like(defects), np.empty_like(residuals), np.zeros_like(defects)
    )
    _propagate_means(*gains, *result)
    return result


def whiten_jacobian(gains: FilterGains, step_jacobians: np.ndarray, sensor_jacobians: np.ndarray) -> np.ndarray:
    """The Jacobian (m, P) of the standardised one-step predictions: the design matrix with the states eliminated.

    `step_jacobians` (n, D, P) is ∂d/∂θ, and `sensor_jacobians` (m, P) is −∂r/∂θ.
    """
    design = sensor_jacobians.copy()
    _propagate_columns(*gains[:5], step_jacobians, design, np.zeros((2, *step_jacobians.shape[1:])))
    return design


def compute_score_variances(gains: FilterGains) -> tuple[np.ndarray, np.ndarray]:
    """The variances (m,) of `observation_scores` and the covariances (n, D, D) of `state_scores`, under the model."""
    observation_variances, state_covariances = np.empty(len(gains.gains)), np.zeros_like(gains.transitions)
    _propagate_information(*gains[:5], observation_variances, state_covariances, np.empty(gains.transitions.shape[1:]))
    return observation_variances, state_covariances


@jit_kernel
def _add_congruence(matrix: np.ndarray, middle: np.ndarray, out: np.ndarray, work: np.ndarray) -> None:
    """out += matrix · middle · matrixᵀ, for a symmetric `middle`."""
    size = len(work)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += matrix[i, k] * middle[j, k]
            work[i, j] = total
    for i in range(size):
        for j in range(i + 1):
            total = out[i, j]
            for k in range(size):
                total += work[i, k] * matrix[j, k]
            out[i, j] = out[j, i] = total


@jit_entry
def _propagate_covariances(
    transitions: np.ndarray,
    row_offsets: np.ndarray,
    loadings: np.ndarray,
    gains: np.ndarray,
    variances: np.ndarray,
    covariances: np.ndarray,
    work: np.ndarray,
) -> None:
    size = len(work)
    for row in range(len(transitions)):
        if row:
            _add_congruence(transitions[row], covariances[row - 1], covariances[row], work)
        for index in range(row_offsets[row], row_offsets[row + 1]):
            predicted_variance = 0.0
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += covariances[row, i, j] * loadings[index, j]
                work[0, i] = total
                predicted_variance += total * loadings[index, i]
            variances[index] += max(predicted_variance, 0.0)
            for i in range(size):
                gain = gains[index, i] = work[0, i] / variances[index]
                for j in range(size):
                    covariances[row, i, j] -= gain * work[0, j]


@jit_entry
def _propagate_means(
    transitions: np.ndarray,
    row_offsets: np.ndarray,
    loadings: np.ndarray,
    gains: np.ndarray,
    variances: np.ndarray,
    covariances: np.ndarray,
    innovations: np.ndarray,
    filtered: np.ndarray,
    smoothed: np.ndarray,
    observation_scores: np.ndarray,
    state_scores: np.ndarray,
) -> None:
    row_count, size = filtered.shape
    for row in range(row_count):
        for i in range(size if row else 0):
            for j in range(size):
                filtered[row, i] += transitions[row, i, j] * filtered[row - 1, j]
        for index in range(row_offsets[row], row_offsets[row + 1]):
            innovation = innovations[index]
            for i in range(size):
                innovation -= loadings[index, i] * filtered[row, i]
            for i in range(size):
                filtered[row, i] += gains[index, i] * innovation
            observation_scores[index] = innovation / variances[index]
            innovations[index] = innovation / np.sqrt(variances[index])
    for row in range(row_count - 1, -1, -1):
        for i in range(size):
            total = filtered[row, i]
            for j in range(size):
                total += covariances[row, i, j] * state_scores[row, j]
            smoothed[row, i] = total
        for index in range(row_offsets[row + 1] - 1, row_offsets[row] - 1, -1):
            score = observation_scores[index]
            for i in range(size):
                score -= gains[index, i] * state_scores[row, i]
            for i in range(size):
                state_scores[row, i] += loadings[index, i] * score
            observation_scores[index] = score
        for i in range(size if row else 0):
            for j in range(size):
                state_scores[row - 1, j] += transitions[row, i, j] * state_scores[row, i]


@jit_entry
def _propagate_columns(
    transitions: np.ndarray,
    row_offsets: np.ndarray,
    loadings: np.ndarray,
    gains: np.ndarray,
    variances: np.ndarray,
    step_jacobians: np.ndarray,
    design: np.ndarray,
    work: np.ndarray,
) -> None:
    row_count, size, column_count = step_jacobians.shape
    for row in range(row_count):
        now, before = row & 1, 1 - (row & 1)
        for i in range(size):
            for column in range(column_count):
                work[now, i, column] = step_jacobians[row, i, column]
            for j in range(size):
                factor = transitions[row, i, j]
                if factor != 0:
                    for column in range(column_count):
                        work[now, i, column] += factor * work[before, j, column]
        for index in range(row_offsets[row], row_offsets[row + 1]):
            for i in range(size):
                factor = loadings[index, i]
                if factor != 0:
                    for column in range(column_count):
                        design[index, column] += factor * work[now, i, column]
            for i in range(size):
                factor = gains[index, i]
                for column in range(column_count):
                    work[now, i, column] -= factor * design[index, column]
            factor = 1 / np.sqrt(variances[index])
            for column in range(column_count):
                design[index, column] *= factor


@jit_entry
def _propagate_information(
    transitions: np.ndarray,
    row_offsets: np.ndarray,
    loadings: np.ndarray,
    gains: np.ndarray,
    variances: np.ndarray,
    observation_variances: np.ndarray,
    information: np.ndarray,
    work: np.ndarray,
) -> None:
    size = len(work)
    for row in range(len(transitions) - 1, -1, -1):
        for index in range(row_offsets[row + 1] - 1, row_offsets[row] - 1, -1):
            variance = 1 / variances[index]
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += information[row, i, j] * gains[index, j]
                work[0, i] = total
                variance += total * gains[index, i]
            observation_variances[index] = variance
            for i in range(size):
                loading, factor = loadings[index, i], variance * loadings[index, i] - work[0, i]
                for j in range(size):
                    information[row, i, j] += factor * loadings[index, j] - loading * work[0, j]
        if row:
            _add_congruence(transitions[row].T, information[row], information[row - 1], work)
