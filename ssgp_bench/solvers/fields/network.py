"""Fields from a tanh network with two hidden layers: its output, or a matrix times its gradient.

The derivatives are written out, since autograd's cost per operation is many times the arithmetic at this size.
"""

from typing import NamedTuple

import numpy as np

from ssgp_bench.solvers.integrators import rk4
from ssgp_bench.solvers.jit import jit_kernel
from ssgp_bench.solvers.simd.blas import multiply_matrices


class NetworkWeights(NamedTuple):
    """The matrices and biases of the three layers."""

    first: np.ndarray  # (D, W)
    first_bias: np.ndarray  # (W,)
    second: np.ndarray  # (W, W)
    second_bias: np.ndarray  # (W,)
    last: np.ndarray  # (W, outputs)
    last_bias: np.ndarray  # (outputs,)


class OutputField(NamedTuple):
    """The network's output."""

    weights: NetworkWeights
    gradient: NetworkWeights
    hidden_tape: np.ndarray  # (variables, slot_count, B, W): the intermediate values of each evaluation
    state_tape: np.ndarray  # (variables, slot_count, B, D)
    work: np.ndarray  # as long as the largest weight matrix


class GradientField(NamedTuple):
    """`structure` times the gradient of the network's one output."""

    weights: NetworkWeights
    gradient: NetworkWeights
    hidden_tape: np.ndarray
    state_tape: np.ndarray
    work: np.ndarray
    structure: np.ndarray  # (D, D)
    structure_gradient: np.ndarray


# With z the input of a layer and h = tanh z: G is ∂output/∂z, and U is ∂output/∂h. `_BAR` marks a cotangent.
# They are NumPy integers because Numba compiles a function anew for each Python integer passed to it.
_H1, _H2, _Z1_BAR, _Z2_BAR, _G1, _G2, _U1, _U1_BAR, _LAST_BAR = np.arange(9)
_X, _DERIVATIVE_BAR, _NABLA, _NABLA_BAR = np.arange(4)


def allocate_tapes(
    weights: NetworkWeights, slot_count: int, batch_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`hidden_tape`, `state_tape` and `work`, for `slot_count` evaluations of `batch_size` states."""
    (dimension, width), dtype = weights.first.shape, weights.first.dtype
    work = np.empty(max(dimension, width) ** 2, dtype)
    return (
        np.empty((9, slot_count, batch_size, width), dtype),
        np.empty((4, slot_count, batch_size, dimension), dtype),
        work,
    )


def compute_network_output(weights: NetworkWeights, x: np.ndarray) -> np.ndarray:
    """The output (B, outputs) at states `x` (B, D), in NumPy."""
    hidden = np.tanh(np.tanh(x @ weights.first + weights.first_bias) @ weights.second + weights.second_bias)
    return hidden @ weights.last + weights.last_bias


@jit_kernel
def _apply_tanh(z: np.ndarray, bias: np.ndarray) -> None:
    """tanh in place, from a continued fraction at half the argument: it vectorises, and is within 3e-9."""
    scalar_type = z.dtype.type
    for b in range(len(z)):
        for i in range(len(bias)):
            half = min(max((z[b, i] + bias[i]) * scalar_type(0.5), scalar_type(-5.5)), scalar_type(5.5))
            s = half * half
            odd = half * (
                scalar_type(34459425)
                + s * (scalar_type(4729725) + s * (scalar_type(135135) + s * (scalar_type(990) + s)))
            )
            even = scalar_type(34459425) + s * (
                scalar_type(16216200) + s * (scalar_type(945945) + s * (scalar_type(13860) + s * scalar_type(45)))
            )
            z[b, i] = scalar_type(2) * odd * even / (even * even + odd * odd)


@jit_kernel
def _compute_hidden_layers(weights: NetworkWeights, x: np.ndarray, h1: np.ndarray, h2: np.ndarray) -> None:
    multiply_matrices(x, weights.first, h1)
    _apply_tanh(h1, weights.first_bias)
    multiply_matrices(h1, weights.second, h2)
    _apply_tanh(h2, weights.second_bias)


@jit_kernel
def _backpropagate_tanh(source: np.ndarray, h: np.ndarray, target: np.ndarray) -> None:
    for i in range(h.size):
        target.flat[i] = source.flat[i] - source.flat[i] * h.flat[i] * h.flat[i]


@jit_kernel
def _add_product(target: np.ndarray, left: np.ndarray, right: np.ndarray, work: np.ndarray) -> None:
    """Add to `target` (I, J) the outer products of `left` (slots, B, I) and `right` (slots, B, J)."""
    row_count, product = left.shape[0] * left.shape[1], work[: target.size].reshape(target.shape)
    multiply_matrices(left.reshape((row_count, left.shape[2])).T, right.reshape((row_count, right.shape[2])), product)
    rk4.add_array(product, target)


@jit_kernel
def _add_column_sums(target: np.ndarray, values: np.ndarray) -> None:
    for slot in range(len(values)):
        for b in range(values.shape[1]):
            for i in range(len(target)):
                target[i] += values[slot, b, i]


@jit_kernel
def _accumulate_hidden_gradient(
    gradient: NetworkWeights, hidden_tape: np.ndarray, state_tape: np.ndarray, work: np.ndarray, slot_count: int
) -> None:
    # One product over all evaluations is several times faster than one for each.
    z1_bar, z2_bar = hidden_tape[_Z1_BAR, :slot_count], hidden_tape[_Z2_BAR, :slot_count]
    _add_product(gradient.first, state_tape[_X, :slot_count], z1_bar, work)
    _add_product(gradient.second, hidden_tape[_H1, :slot_count], z2_bar, work)
    _add_column_sums(gradient.first_bias, z1_bar)
    _add_column_sums(gradient.second_bias, z2_bar)


@jit_kernel
def _record_vjp_arguments(state_tape: np.ndarray, slot: int, x: np.ndarray, derivative_bar: np.ndarray) -> None:
    rk4.copy_array(x, state_tape[_X, slot])
    rk4.copy_array(derivative_bar, state_tape[_DERIVATIVE_BAR, slot])


@rk4.evaluate.register(OutputField)
def _evaluate_output(field: OutputField, x: np.ndarray, derivative: np.ndarray, slot: int) -> None:
    weights, h2 = field.weights, field.hidden_tape[_H2, slot]
    _compute_hidden_layers(weights, x, field.hidden_tape[_H1, slot], h2)
    multiply_matrices(h2, weights.last, derivative)
    for b in range(len(x)):
        for d in range(x.shape[1]):
            derivative[b, d] += weights.last_bias[d]


@rk4.compute_vjp.register(OutputField)
def _compute_output_vjp(
    field: OutputField, x: np.ndarray, derivative_bar: np.ndarray, x_bar: np.ndarray, slot: int
) -> None:
    weights, hidden_tape = field.weights, field.hidden_tape
    z1_bar, z2_bar = hidden_tape[_Z1_BAR, slot], hidden_tape[_Z2_BAR, slot]
    _record_vjp_arguments(field.state_tape, slot, x, derivative_bar)
    multiply_matrices(derivative_bar, weights.last.T, z2_bar)
    _backpropagate_tanh(z2_bar, hidden_tape[_H2, slot], z2_bar)
    multiply_matrices(z2_bar, weights.second.T, z1_bar)
    _backpropagate_tanh(z1_bar, hidden_tape[_H1, slot], z1_bar)
    multiply_matrices(z1_bar, weights.first.T, x_bar)


@rk4.accumulate_gradient.register(OutputField)
def _accumulate_output_gradient(field: OutputField, slot_count: int) -> None:
    _accumulate_hidden_gradient(field.gradient, field.hidden_tape, field.state_tape, field.work, slot_count)
    derivative_bar = field.state_tape[_DERIVATIVE_BAR, :slot_count]
    _add_product(field.gradient.last, field.hidden_tape[_H2, :slot_count], derivative_bar, field.work)
    _add_column_sums(field.gradient.last_bias, derivative_bar)


@rk4.evaluate.register(GradientField)
def _evaluate_gradient(field: GradientField, x: np.ndarray, derivative: np.ndarray, slot: int) -> None:
    weights, hidden_tape = field.weights, field.hidden_tape
    h1, h2, g1, g2, last = (
        hidden_tape[_H1, slot],
        hidden_tape[_H2, slot],
        hidden_tape[_G1, slot],
        hidden_tape[_G2, slot],
        weights.last,
    )
    _compute_hidden_layers(weights, x, h1, h2)
    for b in range(len(x)):
        for i in range(len(last)):
            g2[b, i] = last[i, 0] - last[i, 0] * h2[b, i] * h2[b, i]
    u1 = hidden_tape[_U1, slot]
    multiply_matrices(g2, weights.second.T, u1)
    _backpropagate_tanh(u1, h1, g1)
    nabla = field.state_tape[_NABLA, slot]
    multiply_matrices(g1, weights.first.T, nabla)
    multiply_matrices(nabla, field.structure.T, derivative)


@rk4.compute_vjp.register(GradientField)
def _compute_gradient_vjp(
    field: GradientField, x: np.ndarray, derivative_bar: np.ndarray, x_bar: np.ndarray, slot: int
) -> None:
    weights, hidden_tape = field.weights, field.hidden_tape
    h1, h2, g2, u1 = hidden_tape[_H1, slot], hidden_tape[_H2, slot], hidden_tape[_G2, slot], hidden_tape[_U1, slot]
    z1_bar, z2_bar, u1_bar, last_bar = (
        hidden_tape[_Z1_BAR, slot],
        hidden_tape[_Z2_BAR, slot],
        hidden_tape[_U1_BAR, slot],
        hidden_tape[_LAST_BAR, slot],
    )
    _record_vjp_arguments(field.state_tape, slot, x, derivative_bar)
    nabla_bar = field.state_tape[_NABLA_BAR, slot]
    multiply_matrices(derivative_bar, field.structure, nabla_bar)
    multiply_matrices(nabla_bar, weights.first, u1_bar)
    _backpropagate_tanh(u1_bar, h1, u1_bar)
    g2_bar = last_bar  # overwritten in place below
    multiply_matrices(u1_bar, weights.second, g2_bar)
    for i in range(h2.size):
        z2_bar.flat[i] = -(h2.flat[i] + h2.flat[i]) * g2.flat[i] * g2_bar.flat[i]
    _backpropagate_tanh(g2_bar, h2, last_bar)
    multiply_matrices(z2_bar, weights.second.T, z1_bar)
    _backpropagate_tanh(z1_bar, h1, z1_bar)
    for i in range(h1.size):
        z1_bar.flat[i] -= (h1.flat[i] + h1.flat[i]) * u1.flat[i] * u1_bar.flat[i]
    multiply_matrices(z1_bar, weights.first.T, x_bar)


@rk4.accumulate_gradient.register(GradientField)
def _accumulate_gradient_field_gradient(field: GradientField, slot_count: int) -> None:
    gradient, hidden_tape, state_tape = field.gradient, field.hidden_tape, field.state_tape
    _accumulate_hidden_gradient(gradient, hidden_tape, state_tape, field.work, slot_count)
    _add_product(gradient.first, state_tape[_NABLA_BAR, :slot_count], hidden_tape[_G1, :slot_count], field.work)
    _add_product(gradient.second, hidden_tape[_U1_BAR, :slot_count], hidden_tape[_G2, :slot_count], field.work)
    _add_column_sums(gradient.last.reshape(len(gradient.last)), hidden_tape[_LAST_BAR, :slot_count])
    derivative_bar = state_tape[_DERIVATIVE_BAR, :slot_count]
    _add_product(field.structure_gradient, derivative_bar, state_tape[_NABLA, :slot_count], field.work)
