"""The parameter vector of the paper's network baselines, and the compiled fields that view it."""

from typing import Any

import numpy as np

from ssgp_bench.dynamics.state_space import build_structure_matrix
from ssgp_bench.solvers.adam import VALUE, allocate_adam_state
from ssgp_bench.solvers.fields.network import GradientField, NetworkWeights, OutputField, allocate_tapes
from ssgp_bench.solvers.simd.vector import PADDING, allocate_aligned
from ssgp_bench.training.parameter_layout import ParameterLayout


class NetworkParameters:
    """The weights of `network_count` networks and the friction, as views into one vector that Adam updates."""

    def __init__(self, dimension: int, width: int, output_count: int, network_count: int, dtype: Any) -> None:
        layer_shapes = {
            "first": (dimension, width),
            "first_bias": (width,),
            "second": (width, width),
            "second_bias": (width,),
            "last": (width, output_count),
            "last_bias": (output_count,),
        }
        shapes = {f"{index}.{name}": shape for index in range(network_count) for name, shape in layer_shapes.items()}
        layout = ParameterLayout(shapes | {"friction": (dimension // 2,)}, PADDING)

        def unpack_vector(vector: np.ndarray) -> tuple[list[NetworkWeights], np.ndarray]:
            blocks = layout.unpack(vector)
            networks = [{name: blocks[f"{index}.{name}"] for name in layer_shapes} for index in range(network_count)]
            return [NetworkWeights(**layers) for layers in networks], blocks["friction"]

        self.adam_state = allocate_adam_state(layout.size, dtype)
        self.values, self.flat_gradient = self.adam_state[VALUE], allocate_aligned((layout.size,), dtype)
        self.weights, self.friction = unpack_vector(self.values)
        self.gradients, self.friction_gradient = unpack_vector(self.flat_gradient)
        self.structure = build_structure_matrix(self.friction).astype(dtype)  # S − R
        self.structure_gradient = np.zeros_like(self.structure)

    def initialise_weights(self, rng: np.random.Generator) -> None:
        """Draw orthogonal matrices, and biases that are uniform within ±1/√(fan-in)."""
        for weights in self.weights:
            for matrix, bias in zip(weights[::2], weights[1::2], strict=True):
                left, _, right = np.linalg.svd(rng.standard_normal(matrix.shape), full_matrices=False)
                matrix[:], bias[:] = left @ right, rng.uniform(-1, 1, len(bias)) / np.sqrt(len(matrix))

    def set_friction(self, friction: np.ndarray) -> None:
        """Write `friction` (N,) into `structure`, in place, since compiled fields view it."""
        np.fill_diagonal(self.structure[len(friction) :, len(friction) :], -friction)

    def build_output_field(self, slot_count: int, batch_size: int) -> OutputField:
        """The output of the first network."""
        return OutputField(self.weights[0], self.gradients[0], *allocate_tapes(self.weights[0], slot_count, batch_size))

    def build_gradient_field(self, slot_count: int, batch_size: int, index: int = 0) -> GradientField:
        """(S − R)∇ of the first network, or the plain gradient of a later one."""
        structure = np.eye(len(self.structure), dtype=self.values.dtype) if index else self.structure
        tapes = allocate_tapes(self.weights[index], slot_count, batch_size)
        return GradientField(self.weights[index], self.gradients[index], *tapes, structure, self.structure_gradient)
