"""The field Σₘ aₘ cos(ωₘ·x) + bₘ sin(ωₘ·x) with vector amplitudes, of which eq. 8 is a case."""

from typing import Any, NamedTuple

import numpy as np

from ssgp_bench.solvers.integrators import rk4
from ssgp_bench.solvers.simd.sincos import sincos
from ssgp_bench.solvers.simd.vector import (
    allocate_aligned,
    count_lanes,
    load_vector,
    make_zero_vectors,
    pad_length,
    replace_item,
    store_vector,
    sum_lanes,
)

FREQUENCY, COSINE, SINE = range(3)


class FourierField(NamedTuple):
    """A compiled field of M Fourier features."""

    coefficients: np.ndarray  # (3, D, M): ω, a and b; M is padded with zeros
    gradient: np.ndarray  # like `coefficients`
    axes: tuple[int, ...]  # range(D): a tuple's length is known when compiling, so loops over it unroll

    @classmethod
    def create_zeros(cls, dimension: int, feature_count: int, dtype: Any) -> FourierField:
        """The zero field."""
        shape = (3, dimension, pad_length(feature_count))
        return cls(allocate_aligned(shape, dtype), allocate_aligned(shape, dtype), tuple(range(dimension)))

    @classmethod
    def from_coefficients(cls, coefficients: np.ndarray, dtype: Any = np.float64) -> FourierField:
        """From ω, a and b stacked as (3, D, M)."""
        field = cls.create_zeros(coefficients.shape[1], coefficients.shape[2], dtype)
        field.coefficients[..., : coefficients.shape[2]] = coefficients
        return field


@rk4.evaluate.register(FourierField)
def _evaluate_fourier(field: FourierField, x: np.ndarray, derivative: np.ndarray, slot: int) -> None:
    coefficients, dimension = field.coefficients, len(field.axes)
    for b in range(len(x)):
        sums = make_zero_vectors(coefficients, field.axes)
        for m in range(0, coefficients.shape[2], count_lanes(coefficients)):
            phase = load_vector(coefficients, (FREQUENCY, 0, m)) * x[b, 0]
            for d in range(1, dimension):
                phase = phase + load_vector(coefficients, (FREQUENCY, d, m)) * x[b, d]
            sine, cosine = sincos(phase)
            for d in range(dimension):
                term = (
                    load_vector(coefficients, (COSINE, d, m)) * cosine + load_vector(coefficients, (SINE, d, m)) * sine
                )
                sums = replace_item(sums, d, sums[d] + term)
        for d in range(dimension):
            derivative[b, d] = sum_lanes(sums[d])


@rk4.compute_vjp.register(FourierField)
def _compute_fourier_vjp(
    field: FourierField, x: np.ndarray, derivative_bar: np.ndarray, x_bar: np.ndarray, slot: int
) -> None:
    # The sines are recomputed, which is faster than loading them from beyond the first-level cache.
    coefficients, gradient, dimension = field.coefficients, field.gradient, len(field.axes)
    for b in range(len(x)):
        sums = state = cotangent = make_zero_vectors(coefficients, field.axes)
        for d in range(dimension):
            state, cotangent = (
                replace_item(state, d, state[d] + x[b, d]),
                replace_item(cotangent, d, cotangent[d] + derivative_bar[b, d]),
            )
        for m in range(0, coefficients.shape[2], count_lanes(coefficients)):
            phase = cosine_bar = sine_bar = make_zero_vectors(coefficients, field.axes)[0]
            for d in range(dimension):
                phase = phase + load_vector(coefficients, (FREQUENCY, d, m)) * state[d]
                cosine_bar = cosine_bar + load_vector(coefficients, (COSINE, d, m)) * cotangent[d]
                sine_bar = sine_bar + load_vector(coefficients, (SINE, d, m)) * cotangent[d]
            sine, cosine = sincos(phase)
            phase_bar = sine_bar * cosine - cosine_bar * sine
            for d in range(dimension):
                sums = replace_item(sums, d, sums[d] + load_vector(coefficients, (FREQUENCY, d, m)) * phase_bar)
                store_vector(
                    gradient, (FREQUENCY, d, m), load_vector(gradient, (FREQUENCY, d, m)) + phase_bar * state[d]
                )
                store_vector(gradient, (COSINE, d, m), load_vector(gradient, (COSINE, d, m)) + cosine * cotangent[d])
                store_vector(gradient, (SINE, d, m), load_vector(gradient, (SINE, d, m)) + sine * cotangent[d])
        for d in range(dimension):
            x_bar[b, d] = sum_lanes(sums[d])


@rk4.accumulate_gradient.register(FourierField)
def _accumulate_fourier_gradient(field: FourierField, slot_count: int) -> None:
    """No operation: `compute_vjp` has already added to the gradient."""
