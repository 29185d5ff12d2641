"""Symplectic random Fourier features, and rollouts of the fields that they give."""

import numpy as np

from ssgp_bench.dynamics.state_space import compute_damped_flow
from ssgp_bench.models.compiled import sample_rollouts
from ssgp_bench.solvers.fields.fourier import FourierField


def compute_symplectic_features(x: np.ndarray, frequencies: np.ndarray, friction: np.ndarray) -> np.ndarray:
    """Ψ(x) of eq. 9 as (B, D, 2, M), for the cosine and the sine weights. The frequencies (D, M) are 2π s."""
    phases = x @ frequencies
    directions = compute_damped_flow(frequencies.T, friction).T
    return directions[:, None] * np.stack([-np.sin(phases), np.cos(phases)], axis=1)[:, None]


def build_symplectic_coefficients(frequencies: np.ndarray, weights: np.ndarray, friction: np.ndarray) -> np.ndarray:
    """Ψ(x) w of eq. 8, for weights (2, M), as the coefficients of a `FourierField`."""
    directions = compute_damped_flow(frequencies.T, friction).T
    return np.stack([frequencies, directions * weights[1], -directions * weights[0]])


def sample_fourier_fields(coefficients: list[np.ndarray], x0: np.ndarray, t: np.ndarray, max_step: float) -> np.ndarray:
    """Rollouts (n, B, T, D) of n fields. Single precision is far finer than their standard deviation."""
    return sample_rollouts(
        (FourierField.from_coefficients(draw, np.float32) for draw in coefficients), x0.astype(np.float32), t, max_step
    )
