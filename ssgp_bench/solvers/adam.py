"""Adam, with torch's defaults, one vector at a time so that it can be fused with the gradient."""

from typing import Any

import numpy as np

from ssgp_bench.solvers.jit import jit_entry, jit_kernel
from ssgp_bench.solvers.simd.vector import allocate_aligned, count_lanes, load_vector, store_vector

VALUE, MOMENTUM, SECOND_MOMENT = range(3)
_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


def allocate_adam_state(size: int, dtype: Any) -> np.ndarray:
    """(3, size): the values, then Adam's two moments. The size must be padded to whole vectors."""
    return allocate_aligned((3, size), dtype)


@jit_kernel
def compute_bias_corrections(learning_rate: float, step: int) -> tuple[float, float]:
    """The step size and epsilon with the bias compute_bias_corrections of a step, counted from 1, folded in."""
    denominator_correction = np.sqrt(1 - _BETA2**step)
    return learning_rate * denominator_correction / (1 - _BETA1**step), _EPSILON * denominator_correction


@jit_kernel
def compute_adam_update(
    value: Any, momentum: Any, second_moment: Any, gradient: Any, corrections: tuple[float, float]
) -> tuple[Any, Any, Any]:
    """The value and both moments after one step, for numbers or SIMD vectors."""
    momentum = momentum * _BETA1 + gradient * (1 - _BETA1)
    second_moment = second_moment * _BETA2 + gradient * gradient * (1 - _BETA2)
    return value - momentum * corrections[0] / (np.sqrt(second_moment) + corrections[1]), momentum, second_moment


@jit_entry
def apply_adam_step(state: np.ndarray, gradient: np.ndarray, learning_rate: float, step: int) -> None:
    """Update `state` by Adam step number `step`, and zero `gradient`."""
    corrections = compute_bias_corrections(learning_rate, step)
    for i in range(0, len(gradient), count_lanes(gradient)):
        previous = (
            load_vector(state, (VALUE, i)),
            load_vector(state, (MOMENTUM, i)),
            load_vector(state, (SECOND_MOMENT, i)),
        )
        updated = compute_adam_update(previous[0], previous[1], previous[2], load_vector(gradient, (i,)), corrections)
        for row in range(3):
            store_vector(state, (row, i), updated[row])
    for i in range(len(gradient)):
        gradient[i] = 0
