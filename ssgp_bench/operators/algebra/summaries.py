"""A solution space as text."""

import sympy

from ssgp_bench.operators.algebra.derivation import format_parametrisation
from ssgp_bench.operators.algebra.smith import OdeMode
from ssgp_bench.operators.algebra.solution_space import SolutionSpace
from ssgp_bench.operators.constraint_findings import Findings
from ssgp_bench.operators.problems.linear_operators import Operator, OperatorParser, format_formula, transpose_operators
from ssgp_bench.operators.problems.problem import Problem
from ssgp_bench.operators.spectral.decomposition import AutonomousPart

MAX_EXACT_DENOMINATOR = 1000  # a larger one comes from a numerical root, and is printed as a decimal


def summarise_solutions(problem: Problem, solutions: SolutionSpace) -> Findings:
    """The findings of the algebra, without diagnostics."""
    modes = [_format_autonomous_part(problem, part) for part in solutions.autonomous_parts]
    region = solutions.region if problem.boundary else None
    bounds = zip(problem.inputs, region.bounds.tolist(), strict=True) if region else ()
    return Findings(
        parametrisation=format_parametrisation(problem, solutions.columns),
        mean={name: format_formula(f) for name, f in zip(problem.outputs, solutions.mean, strict=True) if f != 0},
        modes=modes + [_format_ode_mode(problem, mode) for mode in solutions.modes],
        controllable=solutions.is_controllable,
        poles=solutions.poles,
        notes=[],
        bounds={name: [low, high] for name, (low, high) in bounds if low < high},
        inequalities=list(map(format_formula, region.inequalities)) if region else [],
    )


def _format_outputs(problem: Problem, columns: list[Operator], latent_names: list[str]) -> str:
    parser = OperatorParser(problem.symbols, latent_names, {})
    formulas = map(parser.format_operator, transpose_operators(columns, len(problem.outputs)))
    template = "({}) = ({})" if len(problem.outputs) > 1 else "{} = {}"
    return template.format(", ".join(problem.outputs), ", ".join(formulas))


def _format_ode_mode(problem: Problem, mode: OdeMode) -> str:
    d = sympy.Symbol(f"d{problem.inputs[0]}")
    polynomial = sympy.expand(sum(c * (d - mode.rate) ** k for k, c in enumerate([*mode.shape, 1])))
    decimals = {n: sympy.Float(n, 6) for n in polynomial.atoms(sympy.Rational) if n.q > MAX_EXACT_DENOMINATOR}
    operator = format_formula(polynomial.xreplace(decimals) ** mode.multiplicity)
    equation = "h constant" if operator == d.name else f"[{operator}] h = 0"
    return f"{_format_outputs(problem, [mode.column], ['h'])} with {equation}"


def _format_autonomous_part(problem: Problem, part: AutonomousPart) -> str:
    names = [f"h{index + 1}" for index in range(len(part.columns))] if len(part.columns) > 1 else ["h"]
    derivatives = [sympy.Symbol(f"d{name}") for name in problem.inputs]
    operators = (
        sympy.numer(sympy.together(equation.polynomial.as_expr(*derivatives))) ** equation.multiplicity
        for equation in part.equations
    )
    equations = " and ".join(f"[{format_formula(operator)}] h = 0" for operator in operators)
    return f"{_format_outputs(problem, part.columns, names)} with {equations}"
