"""A multilayer perceptron, or the gradient of a scalar one, with its derivatives written out in NumPy."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ssgp_bench.models.shooting.structured_field import Approximator
from ssgp_bench.training.field_fitting.weight_prior import WeightPrior
from ssgp_bench.training.parameter_layout import ParameterLayout

# The initial prior variance of the first layer, times its fan-in. A small one starts from a nearly polynomial field.
_INPUT_GAIN = 0.25
_INITIAL_OUTPUT_SCALE = 0.1  # of the last layer, relative to a draw from its prior

type Activation = Callable[[np.ndarray, int], list[np.ndarray]]  # σ(a) and its derivatives, up to an order ≤ 2


def _evaluate_tanh(a: np.ndarray, order: int) -> list[np.ndarray]:
    values = [tanh := np.tanh(a)]
    if order > 0:
        values.append(1 - tanh * tanh)
    return values if order < 2 else [*values, -2 * tanh * values[1]]


def _evaluate_silu(a: np.ndarray, order: int) -> list[np.ndarray]:
    sigmoid = 1 / (1 + np.exp(np.minimum(-a, 80)))
    values = [a * sigmoid]
    if order > 0:
        complement = 1 - sigmoid
        values.append(sigmoid + values[0] * complement)
    return values if order < 2 else [*values, sigmoid * complement * (2 + a - 2 * values[0])]


def _evaluate_sin(a: np.ndarray, order: int) -> list[np.ndarray]:
    sine = np.sin(a)
    return [sine] if order == 0 else [sine, np.cos(a)] if order == 1 else [sine, np.cos(a), -sine]


def _evaluate_softplus(a: np.ndarray, order: int) -> list[np.ndarray]:
    decay = np.exp(-np.abs(a))
    values = [np.maximum(a, 0) + np.log(1 + decay)]
    if order > 0:
        values.append(np.exp(a - values[0]))
    return values if order < 2 else [*values, values[1] * (1 - values[1])]


ACTIVATIONS: frozendict[str, Activation] = frozendict(
    silu=_evaluate_silu, tanh=_evaluate_tanh, sin=_evaluate_sin, softplus=_evaluate_softplus
)


class _ForwardPass(NamedTuple):
    matrices: list[np.ndarray]  # of each layer
    inputs: list[np.ndarray]  # (n, ·) of each layer
    activations: list[list[np.ndarray]]  # σ and its derivatives, for each hidden layer


class Perceptron(Approximator):
    """g is the output of a network with the layer `sizes` (I, hidden widths, O)."""

    output_gain = 100.0  # the initial prior variance of the last layer, times its fan-in

    def __init__(self, sizes: Sequence[int], activation: str) -> None:
        self.sizes, self.activation, self.activate = list(sizes), activation, ACTIVATIONS[activation]
        # A layer's block is its matrix with the bias as one more row.
        self.layout = ParameterLayout({f"layer{i}": (a + 1, b) for i, (a, b) in enumerate(pairwise(sizes))})

    @property
    def weight_count(self) -> int:
        return self.layout.size

    def create_prior(self) -> WeightPrior:
        """Variances are learned for each matrix and each input, and for each weight of the first and the last layer.

        The last of these is automatic relevance determination: it removes units, and aligns others with coordinates.
        """
        variances, (layer_labels, input_labels, weight_labels) = (
            np.empty(self.weight_count),
            np.full((3, self.weight_count), -1),
        )
        layer_count, indices = len(self.sizes) - 1, np.arange(self.weight_count)
        for layer, block in enumerate(self.layout.unpack(indices).values()):
            matrix, bias, is_last = block[:-1], block[-1], layer == layer_count - 1
            gain = self.output_gain if is_last else _INPUT_GAIN if layer == 0 else 1.0
            variances[matrix], variances[bias] = gain / len(matrix), gain if is_last else 1.0
            layer_labels[matrix] = layer
            if layer == 0:
                input_labels[matrix] = np.arange(len(matrix))[:, None]
            if layer == 0 or is_last:
                weight_labels[matrix] = matrix
        return WeightPrior.from_groups(variances, layer_labels, input_labels, weight_labels)

    def draw_weights(self, rng: np.random.Generator) -> np.ndarray:
        """A draw from the initial prior, with a small last layer so that the initial field is near zero."""
        weights = rng.standard_normal(self.weight_count) * np.sqrt(self.create_prior().variances)
        list(self.layout.unpack(weights).values())[-1][:] *= _INITIAL_OUTPUT_SCALE
        return weights

    def evaluate(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        last = list(self.layout.unpack(weights).values())[-1]
        return self._run_forward(weights, z, 0).inputs[-1] @ last[:-1] + last[-1]

    def compute_potential(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        return Perceptron.evaluate(self, weights, z)[:, 0]

    def compute_input_jacobians(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        forward = self._run_forward(weights, z, 1)
        tangents = forward.matrices[0][:, None]  # (I, n, width)
        for matrix, activation in zip(forward.matrices[1:], forward.activations, strict=True):
            tangents = (tangents * activation[1]) @ matrix
        return tangents.transpose(1, 2, 0)

    def write_weight_vjps(self, weights: np.ndarray, z: np.ndarray, cotangents: np.ndarray, out: np.ndarray) -> None:
        forward, blocks = self._run_forward(weights, z, 1), list(self.layout.unpack(out).values())
        bar = cotangents.swapaxes(0, 1)  # (K, n, width): of the layer's output
        for layer in reversed(range(len(blocks))):
            _write_outer_products(blocks[layer], forward.inputs[layer], bar)
            if layer:
                bar = (bar @ forward.matrices[layer].T) * forward.activations[layer - 1][1]

    def _run_forward(self, weights: np.ndarray, z: np.ndarray, order: int) -> _ForwardPass:
        blocks = list(self.layout.unpack(weights).values())
        forward = _ForwardPass([block[:-1] for block in blocks], [z], [])
        for block in blocks[:-1]:
            forward.activations.append(self.activate(forward.inputs[-1] @ block[:-1] + block[-1], order))
            forward.inputs.append(forward.activations[-1][0])
        return forward


class PerceptronGradient(Perceptron):
    """g = ∇H, where H is the one output of the network. Its derivatives are forward mode over reverse mode."""

    output_gain = 1000.0  # differentiation multiplies the output by the small weights of the first layer

    def evaluate(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self._run_backward(self._run_forward(weights, z, 1))[0][0]

    def compute_input_jacobians(self, weights: np.ndarray, z: np.ndarray) -> np.ndarray:
        forward, directions = self._run_forward(weights, z, 2), np.eye(z.shape[1], dtype=z.dtype)[:, None]
        output_bar_tangents = self._push_tangents(forward, self._run_backward(forward)[0], directions)[1]
        return (output_bar_tangents[0] @ forward.matrices[0].T).transpose(1, 2, 0)

    def write_weight_vjps(self, weights: np.ndarray, z: np.ndarray, cotangents: np.ndarray, out: np.ndarray) -> None:
        # c·∇H is the derivative of H along c, so its gradient in the weights is the derivative of ∂H/∂weights along c.
        forward = self._run_forward(weights, z, 2)
        input_bars, output_bars = self._run_backward(forward)
        input_tangents, output_bar_tangents = self._push_tangents(forward, input_bars, cotangents.swapaxes(0, 1))
        *hidden_blocks, last_block = self.layout.unpack(out).values()
        for layer, block in enumerate(hidden_blocks):
            _write_outer_products(
                block, forward.inputs[layer], output_bar_tangents[layer], input_tangents[layer], output_bars[layer]
            )
        last_block[..., :-1, 0], last_block[..., -1, 0] = input_tangents[-1].swapaxes(0, 1), 0

    def _run_backward(self, forward: _ForwardPass) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The gradient of H in the input of each layer, and in the pre-activation of each hidden layer."""
        input_bars, output_bars = [forward.matrices[-1].T], []
        for matrix, activation in zip(forward.matrices[-2::-1], forward.activations[::-1], strict=True):
            output_bars.append(input_bars[-1] * activation[1])
            input_bars.append(output_bars[-1] @ matrix.T)
        return input_bars[::-1], output_bars[::-1]

    def _push_tangents(
        self, forward: _ForwardPass, input_bars: list[np.ndarray], directions: np.ndarray
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The derivatives (K, n, ·) along `directions` (K, n, I) of each layer's input and pre-activation gradient."""
        input_tangents, bar_tangents = [directions], []
        for layer, activation in enumerate(forward.activations):
            tangent = input_tangents[-1] @ forward.matrices[layer]
            input_tangents.append(tangent * activation[1])
            bar_tangents.append(tangent * (input_bars[layer + 1] * activation[2]))
        for layer in range(len(bar_tangents) - 1, 0, -1):
            bar_tangents[layer - 1] += (bar_tangents[layer] @ forward.matrices[layer].T) * forward.activations[
                layer - 1
            ][1]
        return input_tangents, bar_tangents


def _write_outer_products(
    block: np.ndarray,
    inputs: np.ndarray,
    bars: np.ndarray,
    input_tangents: np.ndarray | None = None,
    shared_bars: np.ndarray | None = None,
) -> None:
    """`block` (n, K, A + 1, B) = (`inputs`, 1) ⊗ `bars` + (`input_tangents`, 0) ⊗ `shared_bars`, as one product."""
    point_count, direction_count, row_count, column_count = block.shape
    left = np.zeros((point_count, direction_count, 2, row_count))
    right = np.zeros((point_count, direction_count, 2, column_count))
    left[:, :, 0, :-1], left[:, :, 0, -1], right[:, :, 0] = inputs[:, None], 1, bars.swapaxes(0, 1)
    if input_tangents is not None and shared_bars is not None:
        left[:, :, 1, :-1], right[:, :, 1] = input_tangents.swapaxes(0, 1), shared_bars[:, None]
    np.matmul(left.mT, right, out=block)
