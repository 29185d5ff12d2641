"""The classical Runge–Kutta method and its exact discrete adjoint, for any compiled field.

It is explicit, of fourth order and of fixed step. A compiled field is a NamedTuple that registers `evaluate`, and
`compute_vjp` and `accumulate_gradient` if it is to be trained. It holds the gradient of its own parameters.
The suffix `_bar` marks a cotangent: the gradient of the loss with respect to that variable.

The kernels write to arrays that Python allocates. Without reference counting they compile faster, and since they
return no array, Numba cannot turn a `KeyboardInterrupt` into a `SystemError`.
"""

from typing import Any

import numpy as np

from ssgp_bench.solvers.jit import jit_dispatch, jit_entry, jit_kernel

STAGE_COUNT = 4
_STAGE_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_NEXT_STAGE_FRACTIONS = (0.5, 0.5, 1.0, 0.0)  # of the step, along this stage's derivative


@jit_dispatch
def evaluate(field: Any, x: np.ndarray, derivative: np.ndarray, slot: int) -> None:
    """Write the field at states (B, D) to `derivative`. The field may store intermediate values at index `slot`."""


@jit_dispatch
def compute_vjp(field: Any, x: np.ndarray, derivative_bar: np.ndarray, x_bar: np.ndarray, slot: int) -> None:
    """Write to `x_bar` the gradient in x of `derivative_bar`·field(x), after `evaluate` with the same `slot`."""


@jit_dispatch
def accumulate_gradient(field: Any, slot_count: int) -> None:
    """Complete the gradient of the field's parameters, after `compute_vjp` on the first `slot_count` slots."""


def evaluate_field(field: Any, x: np.ndarray) -> np.ndarray:
    """The field (B, D) at states `x` (B, D)."""
    derivative = np.empty_like(x)
    _evaluate_once(field, x, derivative, 0)
    return derivative


def compute_field_vjp(field: Any, x: np.ndarray, derivative_bar: np.ndarray) -> np.ndarray:
    """The gradient (B, D) in x of `derivative_bar`·field(x), directly after `evaluate_field` at the same states.

    The gradient in the field's parameters is added to the field's own.
    """
    x_bar = np.empty_like(x)
    _compute_vjp_once(field, x, derivative_bar, x_bar, 0)
    return x_bar


def count_substeps(intervals: np.ndarray, max_step: float) -> np.ndarray:
    """The number of steps (T − 1,) across the time `intervals` (T − 1, B). The members of a batch step together."""
    counts = np.zeros(len(intervals), np.int64)
    _count_substeps(intervals, max_step, counts)
    return counts


def integrate_with_error(
    field: Any, x0: np.ndarray, intervals: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Integrate from `x0` (B, D) across `intervals` (T − 1, B), with `counts` (T − 1,) steps in each.

    Returns:
        The states (T, B, D), and for each member (B,) the largest estimate of a step's error, relative to 1 + |x|.
        The estimate is the difference h (k₄ − f(x₁)) / 6 from the embedded third-order method, so it is pessimistic.
    """
    path, work = np.empty((len(intervals) + 1, *x0.shape), x0.dtype), np.empty((4, *x0.shape), x0.dtype)
    errors = np.zeros(len(x0))
    _integrate(field, x0, intervals, counts, path, work[:0], work, errors)
    return path, errors


def integrate_rollout(field: Any, x0: np.ndarray, intervals: np.ndarray, max_step: float) -> np.ndarray:
    """States (T, B, D) from `x0` (B, D), after each of the time `intervals` (T − 1, B)."""
    path, work = np.empty((len(intervals) + 1, *x0.shape), x0.dtype), np.empty((4, *x0.shape), x0.dtype)
    _integrate(field, x0, intervals, count_substeps(intervals, max_step), path, work[:0], work, _NO_ERRORS)
    return path


def compute_loss_and_gradient(
    field: Any, x0: np.ndarray, intervals: np.ndarray, targets: np.ndarray, max_step: float
) -> tuple[float, np.ndarray]:
    """Half the squared error of a rollout against `targets` (T, B, D; NaN is skipped), and its gradient in `x0`.

    The gradient in the field's parameters is added to the field's own.
    """
    counts = np.zeros(len(intervals), np.int64)
    stages = np.empty((STAGE_COUNT * _count_substeps(intervals, max_step, counts), *x0.shape), x0.dtype)
    path, work = np.empty(targets.shape, x0.dtype), np.zeros((9, *x0.shape), x0.dtype)
    _integrate(field, x0, intervals, counts, path, stages, work[5:], _NO_ERRORS)
    return _backpropagate(field, intervals, counts, path, stages, targets, work), work[0]


_NO_ERRORS = np.empty(0)


@jit_entry
def _evaluate_once(field: Any, x: np.ndarray, derivative: np.ndarray, slot: int) -> None:
    evaluate(field, x, derivative, slot)


@jit_entry
def _compute_vjp_once(field: Any, x: np.ndarray, derivative_bar: np.ndarray, x_bar: np.ndarray, slot: int) -> None:
    compute_vjp(field, x, derivative_bar, x_bar, slot)
    accumulate_gradient(field, slot + 1)


@jit_entry
def _count_substeps(intervals: np.ndarray, max_step: float, counts: np.ndarray) -> int:
    total = 0
    for j in range(len(intervals)):
        for b in range(intervals.shape[1]):
            counts[j] = max(counts[j], int(np.ceil(abs(intervals[j, b]) / max_step - 1e-6)))
        total += counts[j]
    return total


@jit_entry
def _integrate(
    field: Any,
    x0: np.ndarray,
    intervals: np.ndarray,
    counts: np.ndarray,
    path: np.ndarray,
    stages: np.ndarray,
    work: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Fill `path` (T, B, D), and unless they are empty, `errors` (B,) and the evaluation points `stages` (K, B, D)."""
    step_start, stage, derivative, last_derivative = work[0], work[1], work[2], work[3]
    copy_array(x0, path[0])
    slot = np.intp(0)  # a literal 0 would compile the field a second time
    for j in range(len(intervals)):
        x, interval = path[j + 1], intervals[j]
        copy_array(path[j], x)
        for step in range(counts[j]):
            copy_array(x, step_start)
            copy_array(x, stage)
            # The first stage of a step completes the error estimate of the one before. The last step has no successor.
            is_last = len(errors) > 0 and j == len(intervals) - 1 and step == counts[j] - 1
            for k in range(STAGE_COUNT + is_last):
                evaluate(field, x if k == STAGE_COUNT else stage, derivative, slot)
                if len(errors) and k % STAGE_COUNT == 0 and j + step + k > 0:
                    previous = j if step + k else j - 1
                    _update_errors(errors, x, last_derivative, derivative, intervals[previous], counts[previous])
                if k == STAGE_COUNT:
                    break
                if len(stages):
                    copy_array(stage, stages[slot])
                    slot += 1
                _add_scaled(x, x, derivative, interval, _STAGE_WEIGHTS[k] / counts[j])
                if k < STAGE_COUNT - 1:
                    _add_scaled(stage, step_start, derivative, interval, _NEXT_STAGE_FRACTIONS[k] / counts[j])
                else:
                    copy_array(derivative, last_derivative)


@jit_entry
def _backpropagate(
    field: Any,
    intervals: np.ndarray,
    counts: np.ndarray,
    path: np.ndarray,
    stages: np.ndarray,
    targets: np.ndarray,
    work: np.ndarray,
) -> float:
    """Return the loss, and leave its gradient in the initial state in `work[0]`. `work[:5]` starts as zeros."""
    x_bar, end_bar, stage_bar, derivative_bar, zero = work[0], work[1], work[2], work[3], work[4]
    slot = len(stages)
    loss = _add_residuals(path[-1], targets[-1], x_bar)
    for j in range(len(intervals) - 1, -1, -1):
        interval = intervals[j]
        for _ in range(counts[j]):
            copy_array(x_bar, end_bar)
            for k in range(STAGE_COUNT - 1, -1, -1):
                slot -= 1
                _add_scaled(derivative_bar, zero, end_bar, interval, _STAGE_WEIGHTS[k] / counts[j])
                if k < STAGE_COUNT - 1:
                    fraction = _NEXT_STAGE_FRACTIONS[k] / counts[j]
                    _add_scaled(derivative_bar, derivative_bar, stage_bar, interval, fraction)
                compute_vjp(field, stages[slot], derivative_bar, stage_bar, slot)
                add_array(stage_bar, x_bar)
        loss += _add_residuals(path[j], targets[j], x_bar)
    accumulate_gradient(field, len(stages))
    return loss


@jit_kernel
def copy_array(source: np.ndarray, target: np.ndarray) -> None:
    """`target[...] = source`, without Numba's check for overlap, which is slow to run and to compile."""
    for index in range(source.size):
        target.flat[index] = source.flat[index]


@jit_kernel
def add_array(source: np.ndarray, target: np.ndarray) -> None:
    """`target += source`."""
    for index in range(source.size):
        target.flat[index] += source.flat[index]


@jit_kernel
def _add_scaled(out: np.ndarray, x: np.ndarray, derivative: np.ndarray, interval: np.ndarray, fraction: float) -> None:
    for b in range(len(x)):
        step_size = out.dtype.type(interval[b] * fraction)
        for d in range(x.shape[1]):
            out[b, d] = x[b, d] + step_size * derivative[b, d]


@jit_kernel
def _update_errors(
    errors: np.ndarray, x: np.ndarray, last_stage: np.ndarray, next_stage: np.ndarray, interval: np.ndarray, count: int
) -> None:
    for b in range(len(x)):
        for d in range(x.shape[1]):
            error = abs(last_stage[b, d] - next_stage[b, d]) * interval[b] / (6 * count * (1 + abs(x[b, d])))
            if error > errors[b] or np.isnan(error):
                errors[b] = error


@jit_kernel
def _add_residuals(x: np.ndarray, targets: np.ndarray, x_bar: np.ndarray) -> float:
    loss = 0.0
    for index in range(x.size):
        if not np.isnan(targets.flat[index]):
            residual = x.flat[index] - targets.flat[index]
            x_bar.flat[index] += residual
            loss += residual * residual / 2
    return loss
