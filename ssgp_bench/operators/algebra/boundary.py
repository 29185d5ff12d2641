"""Boundary conditions on curves and surfaces F = 0, imposed by intersecting parametrisations.

The intersection omits a finite-dimensional space of smooth solutions. For example, a stream function is constant
on each wall, and the intersection makes these constants equal, so that the net flux between two walls is zero.
`build_blending_solutions` supplies the omitted solutions.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import sympy
from scipy.sparse.csgraph import connected_components
from sympy import Expr, Symbol

from ssgp_bench.operators.algebra import ansatz, operator_matrices
from ssgp_bench.operators.algebra.ansatz import Field
from ssgp_bench.operators.algebra.ring import OperatorRing
from ssgp_bench.operators.kernels import expand_leibniz
from ssgp_bench.operators.problems.linear_operators import (
    Jet,
    Operator,
    apply_row,
    clear_denominators,
    transpose_operators,
)
from ssgp_bench.operators.problems.problem import Problem

BLENDING_LENGTH = Symbol("level.blending")  # a learned hyperparameter


def impose_boundary_conditions(problem: Problem, columns: Sequence[Operator]) -> tuple[list[Operator], list[Operator]]:
    """Parametrise the functions that satisfy the homogeneous boundary conditions.

    Returns that parametrisation, and its intersection with the image of `columns`.
    """
    output_count, dimension = len(problem.outputs), len(problem.inputs)
    factors_by_operator: dict[frozenset[tuple[Jet, Expr]], dict[Expr, None]] = {}
    for equation, surface in problem.boundary:
        key = frozenset(clear_denominators(equation.operator, problem.symbols).items())
        factors_by_operator.setdefault(key, {}).update(dict.fromkeys(ansatz.factor_surface(surface, problem.symbols)))
    # R f = 0 on F = 0 is equivalent to R f = F·a for some smooth a.
    conditions = [
        dict(sorted(key)) | {Jet.make_identity(output_count + index, dimension): -sympy.Mul(*factors)}
        for index, (key, factors) in enumerate(factors_by_operator.items())
    ]
    ring = OperatorRing(problem.symbols, [*conditions, *columns])
    joint_kernel = operator_matrices.compute_right_kernel(ring, conditions, output_count + len(conditions))
    outputs = [{jet: c for jet, c in column.items() if jet.function < output_count} for column in joint_kernel]
    admissible_columns = operator_matrices.prune_columns(ring, outputs, output_count)
    return admissible_columns, operator_matrices.intersect_columns(ring, columns, admissible_columns, output_count)


def list_curved_factors(problem: Problem) -> list[Expr]:
    """The nonlinear irreducible factors of the boundary surfaces."""
    inputs = problem.symbols
    factors = dict.fromkeys(
        factor for _, surface in problem.boundary for factor in ansatz.factor_surface(surface, inputs)
    )
    return [factor for factor in factors if any(factor.diff(x).has(*inputs) for x in inputs)]


def saturate_column(column: Operator, levels: Mapping[Expr, Symbol], inputs: Sequence[Symbol]) -> Operator:
    """Compose `column` with a positive weight that replaces each factor F in `levels` by F/√(1 + F²/level²).

    The image is unchanged. Without the weight, the prior variance grows polynomially with the distance from an
    obstacle.
    """
    powers = [dict(sympy.factor_list(sympy.numer(coefficient))[1]) for coefficient in column.values()]
    weight = sympy.S.One
    for factor, level in levels.items():
        weight /= sympy.sqrt(1 + (factor / level) ** 2) ** max(exponents.get(factor, 0) for exponents in powers)
    result: Operator = {}
    for jet, coefficient in column.items():
        for multiplicity, inner, outer in expand_leibniz(jet.order):
            term = multiplicity * coefficient * apply_row({jet._replace(function=0, order=outer): 1}, [weight], inputs)
            result[jet._replace(order=inner)] = result.get(jet._replace(order=inner), 0) + term
    return {jet: coefficient for jet, coefficient in result.items() if coefficient != 0}


def build_blending_solutions(problem: Problem, columns: Sequence[Operator]) -> list[Field]:
    """Solutions B(w·g), where B g = 0, and w is 1 on one connected boundary component and 0 on the others.

    w is rational, because often no such polynomial exists. It depends on the symbol `BLENDING_LENGTH`, the distance
    beyond which a boundary has no further influence.
    """
    inputs = problem.symbols
    factors = list(
        dict.fromkeys(factor for _, surface in problem.boundary for factor in ansatz.factor_surface(surface, inputs))
    )
    adjacency = [
        [first is second or not _are_disjoint(first, second, inputs) for first in factors] for second in factors
    ]
    component_count, labels = connected_components(np.array(adjacency))
    order = max((sum(jet.order) for column in columns for jet in column), default=0)
    if component_count == 1 or order == 0 or any(any(jet.shift) for column in columns for jet in column):
        return []
    vanishing_order = order + max(sum(jet.order) for equation, _ in problem.boundary for jet in equation.operator)

    def compute_saturated_distance(factor: Expr) -> Expr:
        """(distance / BLENDING_LENGTH)² near the surface `factor` = 0, and at most 1 elsewhere."""
        return factor**2 / (factor**2 + BLENDING_LENGTH**2 * sum(factor.diff(x) ** 2 for x in inputs))

    distances = [
        sympy.Mul(*map(compute_saturated_distance, itertools.compress(factors, labels == label)))
        for label in range(component_count)
    ]
    blending_weights = [
        sympy.Mul(*distances[:label], *distances[label + 1 :]) ** (vanishing_order // 2 + 1)
        for label in range(component_count)
    ]
    rows = transpose_operators(columns, len(problem.outputs))
    gauges = ansatz.find_solutions_in_span(rows, ansatz.list_polynomial_fields(len(columns), order - 1, inputs), inputs)
    return [
        [apply_row(row, [blending_weight / sum(blending_weights) * g for g in gauge], inputs) for row in rows]
        for blending_weight in blending_weights[:-1]
        for gauge in gauges
    ]


def estimate_boundary_distance(problem: Problem) -> Expr:
    """The root sum of squares of the first-order distances F/|∇F| from the boundary factors."""
    inputs = problem.symbols
    factors = {factor: None for _, surface in problem.boundary for factor in ansatz.factor_surface(surface, inputs)}
    return sympy.sqrt(sum(factor**2 / sum(factor.diff(x) ** 2 for x in inputs) for factor in factors))


def _are_disjoint(first: Expr, second: Expr, inputs: Sequence[Symbol]) -> bool:
    """Whether a resultant proves that the surfaces `first` = 0 and `second` = 0 have no common real point."""
    for x in inputs:
        if first.has(x) and second.has(x) and first.is_polynomial(x) and second.is_polynomial(x):
            resultant = sympy.resultant(first, second, x)
            if resultant.is_number:
                return resultant != 0
            if len(resultant.free_symbols) == 1 and resultant.is_polynomial() and not ansatz.find_real_roots(resultant):
                return True
    return False
