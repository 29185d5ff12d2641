"""A system's formulas as a `ParametricField`."""

from functools import cached_property

import numpy as np
import sympy

from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.systems.expressions import CompiledExpressions, compile_expressions
from ssgp_bench.systems.system import System

_RELATIVE_PERTURBATION = 1e-6  # for central differences


class FormulaField:
    """θ is the system's parameters, its viscous coefficients, and a factor on its dissipation law.

    The inputs are the system's, then its known constants. The Jacobians are central differences, all in one batch,
    which costs less than deriving and evaluating their formulas.
    """

    def __init__(self, system: System, state_scales: np.ndarray, sign_width: float) -> None:
        """`sign(v)` is smoothed over `sign_width`, so that a fixed step can resolve it."""
        self.system, self.state_scales, self.sign_width = system, state_scales, sign_width
        self._dissipation_factor = sympy.Dummy(real=True)
        self.parameter_symbols = [*system.parameters, *system.friction_symbols, self._dissipation_factor]

    @property
    def parameter_count(self) -> int:
        return len(self.parameter_symbols)

    def evaluate(self, points: FieldPoints) -> np.ndarray:
        return self._evaluate_arguments(self._stack_arguments(points))

    def compute_state_jacobians(self, points: FieldPoints) -> np.ndarray:
        return self._differentiate(points, np.arange(len(self.state_scales)), self.state_scales)

    def compute_parameter_jacobians(self, points: FieldPoints, columns: np.ndarray) -> np.ndarray:
        sizes = abs(points.parameters[:, columns]).max(axis=0)
        return self._differentiate(
            points, points.states.shape[1] + points.inputs.shape[1] + columns, np.where(sizes > 1e-9, sizes, 1)
        )

    def compute_energy(self, points: FieldPoints) -> np.ndarray:
        return self._energy_function(self._stack_arguments(points), np.empty(0))[..., 0]

    def _compile(self, expressions: list[sympy.Expr]) -> CompiledExpressions:
        system = self.system
        smoothed = [each.replace(sympy.sign, lambda value: sympy.tanh(value / self.sign_width)) for each in expressions]
        variables = [*system.state_symbols, *system.input_symbols, *system.constant_symbols, *self.parameter_symbols]
        return compile_expressions(smoothed, variables, [])

    @cached_property
    def _derivative_function(self) -> CompiledExpressions:
        """The velocities, the forces, and M unless it is the identity."""
        system = self.system
        forces = [
            force + (1 - self._dissipation_factor) * law
            for force, law in zip(system.forces, system.dissipation, strict=True)
        ]
        velocities = (
            system.derivatives[: system.dof_count]
            if system.space.has_momenta
            else system.state_symbols[system.space.rates]
        )
        return self._compile([*velocities, *forces, *(system.mass_matrix if system.has_mass_matrix else [])])  # type: ignore[misc]

    @cached_property
    def _energy_function(self) -> CompiledExpressions:
        return self._compile([self.system.energy])

    def _stack_arguments(self, points: FieldPoints) -> np.ndarray:
        return np.hstack(
            [points.states, points.inputs, points.parameters[points.parameter_rows, : self.parameter_count]]
        )

    def _evaluate_arguments(self, arguments: np.ndarray) -> np.ndarray:
        values, count = self._derivative_function(arguments, np.empty(0)), self.system.dof_count
        if self.system.has_mass_matrix:
            matrices = values[..., 2 * count :].reshape(*values.shape[:-1], count, count)
            matrices = np.where((np.linalg.det(matrices) > 0)[..., None, None], matrices, np.nan)
            values[..., count : 2 * count] = np.linalg.solve(matrices, values[..., count : 2 * count, None])[..., 0]
        return values[..., : 2 * count]

    def _differentiate(self, points: FieldPoints, indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        arguments, steps = self._stack_arguments(points), _RELATIVE_PERTURBATION * sizes
        perturbations = (steps[:, None] * np.eye(arguments.shape[1])[indices])[:, None]
        upper, lower = self._evaluate_arguments(np.array([arguments + perturbations, arguments - perturbations]))
        return np.moveaxis(upper - lower, 0, -1) / (2 * steps)
