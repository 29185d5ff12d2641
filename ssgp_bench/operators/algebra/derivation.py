"""Derivation of a problem's solution space, in exact arithmetic."""

from collections.abc import Collection, Sequence

import numpy as np
import sympy

from ssgp_bench.errors import InputError
from ssgp_bench.operators.algebra import ansatz, boundary, degeneracy, operator_matrices, smith
from ssgp_bench.operators.algebra.ansatz import Condition, Field
from ssgp_bench.operators.algebra.ring import OperatorRing
from ssgp_bench.operators.algebra.solution_space import SolutionSpace
from ssgp_bench.operators.problems.linear_operators import (
    LinearEquation,
    Operator,
    OperatorParser,
    apply_row,
    clear_denominators,
    compose_operators,
    compute_denominator,
    format_formula,
    transpose_operators,
)
from ssgp_bench.operators.problems.problem import Problem
from ssgp_bench.operators.spectral.boundary_treatment import impose_conditions
from ssgp_bench.operators.spectral.decomposition import decompose_system

type Span = tuple[float, float] | None  # the range of the first input

# Powers of an input that is this many extents from 0, such as a Unix time, would cancel catastrophically.
MAX_RELATIVE_OFFSET = 10


def derive_solutions(
    problem: Problem, points: np.ndarray, span: Span = None, known: Sequence[np.ndarray] | None = None
) -> SolutionSpace:
    """Describe all solutions of `problem`.

    Args:
        points: (n, inputs), the observed inputs, which select among equivalent descriptions.
        span: the parametrisation must have no pole in this range.
        known: for each input, the coordinates over which collocated conditions must hold; by default, `points`.
    """
    inputs, output_count = problem.symbols, len(problem.outputs)
    rows = [clear_denominators(equation.operator, inputs) for equation in problem.equations]
    if len(inputs) == 1 and rows and _has_constant_coefficients(rows, inputs):
        columns, modes = smith.solve_ode_system(OperatorRing(inputs, rows), rows, output_count)
        solutions = SolutionSpace(columns, modes, is_controllable=not modes)
        if columns and problem.parametrisation is None and "kernel" not in problem.definition:
            parameters = [sympy.Symbol(name) for name in problem.learned_parameters]
            solutions.modes = degeneracy.find_unforced_modes(rows, output_count, inputs, parameters) or modes
    else:
        solutions = _parametrise_system(problem, rows, span)

    supplied = problem.parametrisation
    if solutions.autonomous_parts:
        if "kernel" in problem.definition and not solutions.columns:
            raise InputError("`kernel` does not apply: no latent function of this system is free of equations")
        if supplied is not None:
            _validate_parametrisation(problem, supplied, solutions)
            solutions.columns = supplied
        solutions.mean = _derive_mean(problem, [], points)

        def find_mean(conditions: list[Condition]) -> Field | None:
            return _find_particular_solution(problem, conditions, points) if problem.mean is None else None

        impose_conditions(problem, rows, solutions, points, list(points.T) if known is None else known, find_mean)
        return solutions

    # With one input, conditioning on a boundary condition is exact. A supplied parametrisation must include them.
    unrestricted_columns = solutions.columns
    point_constraints = find_point_constraints(problem) if supplied is None or solutions.modes else None
    has_surfaces = bool(problem.boundary) and point_constraints is None
    solutions.point_constraints = point_constraints or []
    admissible_columns = ansatz.make_identity_columns(output_count, len(inputs))
    if has_surfaces:
        if solutions.modes or solutions.is_rational:
            raise InputError("a boundary of this form needs a controllable system with polynomial coefficients")
        admissible_columns, solutions.columns = boundary.impose_boundary_conditions(problem, unrestricted_columns)

    if supplied is not None:
        _validate_parametrisation(problem, supplied, solutions)
        solutions.columns = supplied
    elif has_surfaces or any(any(jet.shift) for row in rows for jet in row):
        missing = ansatz.find_missing_solutions(rows, admissible_columns, solutions.columns, output_count, inputs)
        if has_surfaces and not missing:
            missing = boundary.build_blending_solutions(problem, unrestricted_columns)
            solutions.blending_scale = boundary.estimate_boundary_distance(problem) if missing else None
        solutions.add_single_solutions(missing, len(inputs))

    solutions.mean = _derive_mean(problem, problem.boundary if has_surfaces else [], points)
    if not solutions.columns and not solutions.modes:
        formulas = zip(problem.outputs, map(format_formula, solutions.mean), strict=True)
        unique_solution = ", ".join(f"{name} = {text}" for name, text in formulas)
        raise InputError(f"the equations leave nothing to learn: their only solution is {unique_solution}")
    if supplied is None and "kernel" not in problem.definition:  # the user has not specified the prior
        if has_surfaces:
            solutions.curved_factors = boundary.list_curved_factors(problem)
        elif problem.mean is None:
            constant_fields = ansatz.list_polynomial_fields(output_count, 0, inputs)
            solutions.constants = ansatz.find_solutions_in_span(rows, constant_fields, inputs)
    return solutions


def eliminate_unobserved_outputs(problem: Problem, observed_outputs: Collection[int]) -> list[LinearEquation]:
    """The consequences of the equations that involve only the outputs with indices in `observed_outputs`."""
    inputs, operators = problem.symbols, [equation.operator for equation in problem.equations]
    if all(jet.function in observed_outputs for operator in operators for jet in operator):
        return problem.equations
    rows = [clear_denominators(operator, inputs) for operator in operators]
    values = [equation.value * compute_denominator(equation.operator, inputs) for equation in problem.equations]
    columns = transpose_operators(rows, len(problem.outputs))
    unobserved_columns = [column for i, column in enumerate(columns) if column and i not in observed_outputs]
    weights = operator_matrices.compute_left_kernel(OperatorRing(inputs, rows), unobserved_columns, len(rows))
    equations = [
        LinearEquation(compose_operators(row, rows, inputs), apply_row(row, values, inputs), "") for row in weights
    ]
    return [item for item in equations if item.operator and all(j.function in observed_outputs for j in item.operator)]


def find_point_constraints(problem: Problem) -> list[tuple[LinearEquation, float]] | None:
    """The boundary conditions as (equation, coordinate) pairs, or None unless they all hold at points of one input."""
    x = problem.symbols
    if len(x) > 1 or not all(f.free_symbols == {*x} and f.is_polynomial(*x) for _, f in problem.boundary):
        return None
    constraints = []
    for equation, surface in problem.boundary:
        if not (roots := ansatz.find_real_roots(surface)):
            raise InputError(f"no point lies on the boundary in {equation.text!r}")
        constraints += [(equation, root) for root in roots]
    return constraints


def format_parametrisation(problem: Problem, columns: Sequence[Operator]) -> dict[str, str]:
    """Format `columns` as the value of the key `parametrisation`."""
    if not columns:
        return {}
    parser = OperatorParser(problem.symbols, problem.make_latent_names(len(columns)), {})
    rows = transpose_operators(columns, len(problem.outputs))
    return dict(zip(problem.outputs, map(parser.format_operator, rows), strict=True))


def _has_constant_coefficients(rows: Sequence[Operator], inputs: Sequence[sympy.Symbol]) -> bool:
    """Whether `rows` are differential operators without shifts whose coefficients do not depend on `inputs`."""
    return not any(any(jet.shift) or c.has(*inputs) for row in rows for jet, c in row.items())


def _parametrise_system(problem: Problem, rows: list[Operator], span: Span) -> SolutionSpace:
    """Parametrise `rows` over the first coefficient ring in which they are controllable and have no pole in `span`.

    An uncontrollable system with constant coefficients is decomposed instead.
    """
    inputs, output_count = problem.symbols, len(problem.outputs)
    supplied = problem.parametrisation or []
    if problem.coefficients is not None:
        rational_choices = [problem.coefficients == "rational"]
    elif any(compute_denominator(column, inputs) != 1 for column in supplied):
        rational_choices = [True]
    elif not any(c.has(*inputs) for row in rows for c in row.values()):
        rational_choices = [False]
    else:  # Rational coefficients give the simpler prior, where they are usable.
        prefers_rational = span is not None and not supplied and find_point_constraints(problem) is not None
        rational_choices = [prefers_rational, not prefers_rational]

    reason = ""
    for is_rational in rational_choices:
        ring = OperatorRing(inputs, rows, is_rational)
        columns = operator_matrices.compute_right_kernel(ring, rows, output_count)
        if autonomous_rows := operator_matrices.find_autonomous_rows(ring, rows, columns, output_count):
            if _has_constant_coefficients(rows, inputs):
                ring = OperatorRing(inputs, rows)
                columns = operator_matrices.compute_right_kernel(ring, rows, output_count) if is_rational else columns
                parts = decompose_system(ring, rows, columns, output_count)
                return SolutionSpace(columns, autonomous_parts=parts, is_controllable=False)
            quantity = OperatorParser(inputs, problem.outputs, {}).format_operator(autonomous_rows[0])
            reason = (
                f"the system is not controllable ({quantity} satisfies an autonomous equation), and it has variable "
                "coefficients or shifts, for which there are no exponential solutions to use instead; add a source "
                "term as one more output"
            )
            continue
        poles = _find_poles(problem, supplied or columns) if is_rational and len(inputs) == 1 else []
        poles_in_span = [pole for pole in poles if span is not None and span[0] <= pole <= span[1]]
        if not poles_in_span:
            return SolutionSpace(columns, poles=poles, is_rational=is_rational)
        reason = reason or f"it has a pole at {inputs[0]} = {poles_in_span[0]:g}, within the range of the points"
    raise InputError(f"no usable parametrisation exists, because {reason}")


def _find_poles(problem: Problem, columns: Sequence[Operator]) -> list[float]:
    product = sympy.Mul(*(compute_denominator(column, problem.symbols) for column in columns))
    factors = [factor for factor, _ in sympy.factor_list(product)[1] if factor.free_symbols == {*problem.symbols}]
    return sorted(root for factor in factors for root in ansatz.find_real_roots(factor))


def _validate_parametrisation(problem: Problem, supplied: list[Operator], solutions: SolutionSpace) -> None:
    """Raise InputError unless `supplied` and `solutions.columns` generate the same module."""
    output_count = len(problem.outputs)
    if not solutions.is_rational and any(compute_denominator(column, problem.symbols) != 1 for column in supplied):
        raise InputError("the given parametrisation has denominators, but this problem has polynomial coefficients")
    ring = OperatorRing(problem.symbols, [*supplied, *solutions.columns], solutions.is_rational)
    for index in operator_matrices.find_columns_outside(ring, supplied, solutions.columns, output_count):
        name = problem.make_latent_names(len(supplied))[index]
        raise InputError(
            f"in the given parametrisation, the terms in {name} violate the equations or boundary conditions"
        )
    for index in operator_matrices.find_columns_outside(ring, solutions.columns, supplied, output_count):
        formulas = format_parametrisation(problem, [solutions.columns[index]])
        omitted = ", ".join(f"{name} = {text}" for name, text in formulas.items())
        raise InputError(f"the given parametrisation generates only some of the solutions; it omits {omitted}")


def _derive_mean(problem: Problem, boundary_conditions: list[Condition], points: np.ndarray) -> Field:
    """The supplied mean after validation, or else a particular solution."""
    conditions = [(equation, sympy.S.Zero) for equation in problem.equations] + boundary_conditions
    if problem.mean is not None:
        ansatz.validate_mean(problem.mean, conditions, problem.symbols)
        return problem.mean
    mean = _find_particular_solution(problem, boundary_conditions, points)
    if mean is None:
        text = next(equation.text for equation, _ in conditions if equation.value != 0)
        raise InputError(
            f"{text!r} is inhomogeneous, and no simple function meets all the conditions; if they are consistent, "
            "give one solution as `mean`"
        )
    return mean


def _find_particular_solution(
    problem: Problem, boundary_conditions: list[Condition], points: np.ndarray
) -> Field | None:
    conditions = [(equation, sympy.S.Zero) for equation in problem.equations] + boundary_conditions
    if all(equation.value == 0 for equation, _ in conditions):
        return [sympy.S.Zero] * len(problem.outputs)
    origin = [
        sympy.Rational(repr(float(x.min()))) if len(x) and np.abs(x).min() > MAX_RELATIVE_OFFSET * np.ptp(x) else 0
        for x in points.T
    ]
    return ansatz.find_particular_solution(conditions, len(problem.outputs), problem.symbols, origin)
