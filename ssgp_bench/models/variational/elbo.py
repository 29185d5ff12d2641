"""The compiled dof_count of variational inference on Fourier features (eqs. 13 to 18): draws, gradients and updates.

There are G Gaussian processes on shared spectral points: one, the Hamiltonian, for `ssgp`, and one for each
coordinate for `rff`. Each has cosine and sine weights, whose two blocks of q(w) share one Cholesky factor.
"""

from typing import Any, NamedTuple

import numpy as np

from ssgp_bench.solvers.adam import (
    MOMENTUM,
    SECOND_MOMENT,
    VALUE,
    allocate_adam_state,
    apply_adam_step,
    compute_adam_update,
    compute_bias_corrections,
)
from ssgp_bench.solvers.fields.fourier import COSINE, FREQUENCY, SINE
from ssgp_bench.solvers.jit import jit_entry, jit_kernel
from ssgp_bench.solvers.simd.vector import (
    PADDING,
    allocate_aligned,
    count_lanes,
    load_vector,
    make_zero_vectors,
    pad_length,
    store_vector,
    sum_lanes,
)
from ssgp_bench.training.parameter_layout import ParameterLayout

_LOG_BLOCK_SIZE = 16  # factors of the determinant per logarithm; more could underflow


class VariationalParameters(NamedTuple):
    """What is learned besides the factor, or its gradient: views into one vector. Signs do not matter."""

    mean: np.ndarray  # (G, 2, M): b, for the cosines and the sines
    lengthscales: np.ndarray  # (D,)
    initial_std: np.ndarray  # (D,): the diagonal of √A
    signal: np.ndarray  # (G,): σ₀
    noise: np.ndarray  # (1,): σ
    friction_sqrt: np.ndarray  # (N,)


class VariationalState(NamedTuple):
    """The variational posterior with its optimiser state. Rows over the spectral points are padded with zeros."""

    parameters: VariationalParameters
    gradient: VariationalParameters
    state: np.ndarray  # Adam's, whose values `parameters` views
    flat_gradient: np.ndarray
    factor: np.ndarray  # (G, 3, M, M): the lower-triangular √C, with Adam's moments
    spectral_normals: np.ndarray  # (D, M): standard normal; divided by the length scales they are 2π s (eq. 7)
    weights: np.ndarray  # (G, 2, M): the last draw of w
    weights_gradient: np.ndarray
    weight_normals: np.ndarray  # (G, 2, M): the ε of that draw, weight_sample_count over L
    trace: np.ndarray  # (G,): of C, at that draw
    triangle_mask: np.ndarray  # ones, then zeros: a slice of it masks the upper triangle
    symplectic: bool

    @classmethod
    def create_zeros(cls, dimension: int, feature_count: int, symplectic: bool, dtype: Any) -> VariationalState:
        """The state for `feature_count` spectral points, with all values zero."""
        process_count, padded_count = 1 if symplectic else dimension, pad_length(feature_count)
        weight_shape = (process_count, 2, padded_count)
        layout = ParameterLayout(
            {
                "mean": weight_shape,
                "lengthscales": (dimension,),
                "initial_std": (dimension,),
                "signal": (process_count,),
                "noise": (1,),
                "friction_sqrt": (dimension // 2,),
            }
        )
        state = allocate_adam_state(pad_length(layout.size), dtype)
        flat_gradient = allocate_aligned(state.shape[1:], dtype)
        return cls(
            parameters=VariationalParameters(**layout.unpack(state[VALUE])),
            gradient=VariationalParameters(**layout.unpack(flat_gradient)),
            state=state,
            flat_gradient=flat_gradient,
            factor=allocate_aligned((process_count, 3, feature_count, padded_count), dtype),
            spectral_normals=np.zeros((dimension, padded_count), dtype),
            weights=allocate_aligned(weight_shape, dtype),
            weights_gradient=allocate_aligned(weight_shape, dtype),
            weight_normals=allocate_aligned(weight_shape, dtype),
            trace=np.zeros(process_count),
            triangle_mask=np.repeat(np.array([1, 0], dtype), PADDING),
            symplectic=symplectic,
        )


@jit_entry
def write_coefficients(posterior: VariationalState, weights: np.ndarray, coefficients: np.ndarray) -> None:
    """Write the field with these weights (G, 2, M) as a `FourierField`'s coefficients: eqs. 8 and 9 if symplectic."""
    parameters, (dimension, padded_count) = posterior.parameters, posterior.spectral_normals.shape
    dof_count = dimension // 2
    for d in range(dimension):
        for m in range(padded_count):
            coefficients[FREQUENCY, d, m] = posterior.spectral_normals[d, m] / parameters.lengthscales[d]
    if not posterior.symplectic:
        for d in range(dimension):
            for m in range(padded_count):
                coefficients[COSINE, d, m], coefficients[SINE, d, m] = weights[d, 0, m], weights[d, 1, m]
        return
    for q in range(dof_count):
        p, friction = q + dof_count, parameters.friction_sqrt[q] ** 2
        for m in range(padded_count):
            q_direction = coefficients[FREQUENCY, p, m]
            p_direction = -coefficients[FREQUENCY, q, m] - friction * q_direction
            coefficients[COSINE, q, m], coefficients[SINE, q, m] = (
                q_direction * weights[0, 1, m],
                -q_direction * weights[0, 0, m],
            )
            coefficients[COSINE, p, m], coefficients[SINE, p, m] = (
                p_direction * weights[0, 1, m],
                -p_direction * weights[0, 0, m],
            )


@jit_kernel
def _backpropagate_coefficients(
    posterior: VariationalState, coefficients: np.ndarray, coefficients_bar: np.ndarray, scale: float
) -> None:
    """The adjoint of `write_coefficients`, for the gradient `scale` × `coefficients_bar`. Clears `coefficients_bar`."""
    parameters, gradient, weights, weights_bar = (
        posterior.parameters,
        posterior.gradient,
        posterior.weights,
        posterior.weights_gradient,
    )
    dimension, padded_count = posterior.spectral_normals.shape
    dof_count = dimension // 2
    for i in range(coefficients_bar.size):
        coefficients_bar.flat[i] *= scale
    if posterior.symplectic:
        for i in range(weights_bar.size):
            weights_bar.flat[i] = 0
        for q in range(dof_count):
            p, friction, friction_bar = q + dof_count, parameters.friction_sqrt[q] ** 2, 0.0
            for m in range(padded_count):
                q_direction = coefficients[FREQUENCY, p, m]
                p_direction = -coefficients[FREQUENCY, q, m] - friction * q_direction
                weights_bar[0, 0, m] -= (
                    q_direction * coefficients_bar[SINE, q, m] + p_direction * coefficients_bar[SINE, p, m]
                )
                weights_bar[0, 1, m] += (
                    q_direction * coefficients_bar[COSINE, q, m] + p_direction * coefficients_bar[COSINE, p, m]
                )
                q_direction_bar = (
                    coefficients_bar[COSINE, q, m] * weights[0, 1, m] - coefficients_bar[SINE, q, m] * weights[0, 0, m]
                )
                p_direction_bar = (
                    coefficients_bar[COSINE, p, m] * weights[0, 1, m] - coefficients_bar[SINE, p, m] * weights[0, 0, m]
                )
                coefficients_bar[FREQUENCY, p, m] += q_direction_bar - friction * p_direction_bar
                coefficients_bar[FREQUENCY, q, m] -= p_direction_bar
                friction_bar -= q_direction * p_direction_bar
            gradient.friction_sqrt[q] = 2 * parameters.friction_sqrt[q] * friction_bar
    else:
        for d in range(dimension):
            for m in range(posterior.factor.shape[2]):  # the padding would learn a constant
                weights_bar[d, 0, m], weights_bar[d, 1, m] = (
                    coefficients_bar[COSINE, d, m],
                    coefficients_bar[SINE, d, m],
                )
    for d in range(dimension):
        log_frequency_bar = 0.0
        for m in range(padded_count):
            log_frequency_bar += coefficients_bar[FREQUENCY, d, m] * coefficients[FREQUENCY, d, m]
        gradient.lengthscales[d] = -log_frequency_bar / parameters.lengthscales[d]
    for i in range(coefficients_bar.size):
        coefficients_bar.flat[i] = 0


@jit_entry
def draw_sample(
    posterior: VariationalState,
    normals: np.ndarray,
    weight_sample_count: int,
    observed: np.ndarray,
    initial_states: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Draw the field's `coefficients` (eq. 18), and `initial_states` (B, D) around `observed` (eq. 16).

    `normals` holds ε for the initial states (B·D), then for the weights (G·2·M). The mean of L draws of w is one
    draw with the covariance divided by L.
    """
    factor, weight_normals, mean = posterior.factor, posterior.weight_normals, posterior.parameters.mean
    feature_count, offset, normal_scale = factor.shape[2], observed.size, 1 / np.sqrt(weight_sample_count)
    for g in range(len(factor)):
        for block in range(2):
            for m in range(feature_count):
                weight_normals[g, block, m] = normals[offset + m] * normal_scale
            offset += feature_count
        squares = make_zero_vectors(factor, (0,))[0]
        for i in range(feature_count):
            cosine, sine = make_zero_vectors(factor, (0, 0))
            for j in range(0, i + 1, count_lanes(factor)):
                entries = load_vector(factor, (g, VALUE, i, j))
                cosine, sine = (
                    cosine + entries * load_vector(weight_normals, (g, 0, j)),
                    sine + entries * load_vector(weight_normals, (g, 1, j)),
                )
                squares = squares + entries * entries
            posterior.weights[g, 0, i] = mean[g, 0, i] + sum_lanes(cosine)
            posterior.weights[g, 1, i] = mean[g, 1, i] + sum_lanes(sine)
        posterior.trace[g] = sum_lanes(squares)
    write_coefficients(posterior, posterior.weights, coefficients)
    for i in range(observed.size):
        initial_states.flat[i] = observed.flat[i] + posterior.parameters.initial_std[i % observed.shape[1]] * normals[i]


@jit_kernel
def _compute_initial_state_kl(posterior: VariationalState, observed: np.ndarray) -> float:
    """Σᵢ KL[N(yᵢ, A) ‖ N(0, I)]. Adds its gradient."""
    divergence = 0.0
    for d in range(observed.shape[1]):
        initial_std = posterior.parameters.initial_std[d]
        for b in range(len(observed)):
            divergence += (observed[b, d] ** 2 + initial_std**2 - 1) / 2
        divergence -= len(observed) * np.log(abs(initial_std))
        posterior.gradient.initial_std[d] += len(observed) * (initial_std - 1 / initial_std)
    return divergence


@jit_kernel
def _compute_weight_kl(posterior: VariationalState, g: int) -> float:
    """KL[q(w) ‖ p(w)] of one process. Adds its gradient, except that in the factor."""
    mean, signal, feature_count = (
        posterior.parameters.mean[g],
        posterior.parameters.signal[g],
        posterior.factor.shape[2],
    )
    prior_variance, squares, log_determinant, product = signal**2 / feature_count, 2 * posterior.trace[g], 0.0, 1.0
    for i in range(mean.size):
        squares += mean.flat[i] ** 2
        posterior.gradient.mean[g].flat[i] += mean.flat[i] / prior_variance
    for i in range(feature_count):  # a logarithm for each entry would take a tenth of the epoch
        product *= abs(posterior.factor[g, VALUE, i, i])
        if (i + 1) % _LOG_BLOCK_SIZE == 0 or i == feature_count - 1:
            log_determinant, product = log_determinant + 2 * np.log(product), 1.0
    posterior.gradient.signal[g] += (2 * feature_count - squares / prior_variance) / signal
    return squares / (2 * prior_variance) + feature_count * (np.log(prior_variance) - 1) - log_determinant


@jit_kernel
def _update_factor(posterior: VariationalState, g: int, corrections: tuple[float, float]) -> None:
    """Adam on the factor. Its gradient has rank two plus the KL term, and is never stored."""
    factor, weight_normals, triangle_mask, lane_count = (
        posterior.factor,
        posterior.weight_normals,
        posterior.triangle_mask,
        count_lanes(posterior.factor),
    )
    feature_count, scalar_type = factor.shape[2], factor.dtype.type
    shrinkage = scalar_type(2 * feature_count / posterior.parameters.signal[g] ** 2)
    for i in range(feature_count):
        cosine_bar, sine_bar = posterior.weights_gradient[g, 0, i], posterior.weights_gradient[g, 1, i]
        entropy = scalar_type(2) / factor[g, VALUE, i, i]
        for j in range(0, i + 1, lane_count):
            entries = load_vector(factor, (g, VALUE, i, j))
            gradient = (
                load_vector(weight_normals, (g, 0, j)) * cosine_bar
                + load_vector(weight_normals, (g, 1, j)) * sine_bar
                + entries * shrinkage
            )
            if j + lane_count > i:  # the vector that holds the diagonal
                lower_mask = load_vector(triangle_mask, (PADDING - 1 - (i - j),))
                gradient = (
                    gradient * lower_mask - (lower_mask - load_vector(triangle_mask, (PADDING - (i - j),))) * entropy
                )
            updated = compute_adam_update(
                entries,
                load_vector(factor, (g, MOMENTUM, i, j)),
                load_vector(factor, (g, SECOND_MOMENT, i, j)),
                gradient,
                corrections,
            )
            store_vector(factor, (g, VALUE, i, j), updated[0])
            store_vector(factor, (g, MOMENTUM, i, j), updated[1])
            store_vector(factor, (g, SECOND_MOMENT, i, j), updated[2])


@jit_entry
def update_posterior(
    posterior: VariationalState,
    normals: np.ndarray,
    targets: np.ndarray,
    rollout_loss: tuple[float, np.ndarray],
    coefficients: np.ndarray,
    coefficients_bar: np.ndarray,
    learning_rate: float,
    step: int,
) -> float:
    """One Adam step on minus the ELBO (eq. 13), whose value is returned, given the rollout of a `draw_sample`."""
    gradient, noise, (half_squared_error, initial_states_bar) = (
        posterior.gradient,
        posterior.parameters.noise[0],
        rollout_loss,
    )
    observed_count = 0
    for value in targets.flat:
        observed_count += not np.isnan(value)
    loss = half_squared_error / noise**2 + observed_count * np.log(np.sqrt(2 * np.pi) * abs(noise))
    gradient.noise[0] = (observed_count - 2 * half_squared_error / noise**2) / noise
    _backpropagate_coefficients(posterior, coefficients, coefficients_bar, 1 / noise**2)
    for i in range(gradient.mean.size):
        gradient.mean.flat[i] = posterior.weights_gradient.flat[i]
    for i in range(initial_states_bar.size):
        gradient.initial_std[i % initial_states_bar.shape[1]] += initial_states_bar.flat[i] * normals[i] / noise**2
    loss += _compute_initial_state_kl(posterior, targets[0])
    for g in range(len(posterior.factor)):
        loss += _compute_weight_kl(posterior, g)
        _update_factor(posterior, g, compute_bias_corrections(learning_rate, step))
    apply_adam_step(posterior.state, posterior.flat_gradient, learning_rate, step)
    return loss
