"""The sum of two compiled fields."""

from typing import Any, NamedTuple

import numpy as np

from ssgp_bench.solvers.integrators import rk4


class SumField(NamedTuple):
    """`first` + `second`."""

    first: Any
    second: Any
    work: np.ndarray  # (B, D)


@rk4.evaluate.register(SumField)
def _evaluate_sum(field: SumField, x: np.ndarray, derivative: np.ndarray, slot: int) -> None:
    rk4.evaluate(field.first, x, derivative, slot)
    rk4.evaluate(field.second, x, field.work, slot)
    rk4.add_array(field.work, derivative)


@rk4.compute_vjp.register(SumField)
def _compute_sum_vjp(field: SumField, x: np.ndarray, derivative_bar: np.ndarray, x_bar: np.ndarray, slot: int) -> None:
    rk4.compute_vjp(field.first, x, derivative_bar, x_bar, slot)
    rk4.compute_vjp(field.second, x, derivative_bar, field.work, slot)
    rk4.add_array(field.work, x_bar)


@rk4.accumulate_gradient.register(SumField)
def _accumulate_sum_gradient(field: SumField, slot_count: int) -> None:
    rk4.accumulate_gradient(field.first, slot_count)
    rk4.accumulate_gradient(field.second, slot_count)
