"""Boundary conditions on the faces of a box that the method of images imposes exactly.

If x -> 2a − x together with the output signs S is a symmetry of the equations, then f(x) + S f(2a − x) is a solution
whose odd derivatives vanish on x = a. Two such faces on one axis restrict its frequencies to a lattice.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy
from sympy import Expr, Symbol
from sympy.polys.matrices import DomainMatrix

from ssgp_bench.errors import InputError
from ssgp_bench.operators.algebra import ansatz
from ssgp_bench.operators.problems.linear_operators import Jet, LinearEquation, Operator, format_formula
from ssgp_bench.operators.problems.problem import Problem

MAX_PARITY_CANDIDATES = 64  # each group of coupled outputs doubles the number of symmetries


@dataclass(frozen=True)
class BoundaryCondition:
    """`equation` holds on `surface` = 0. For a face x[axis] = position, `axis` is not None."""

    equation: LinearEquation
    surface: Expr
    axis: int | None = None
    position: Expr = sympy.S.Zero

    def format_text(self, inputs: Sequence[Symbol]) -> str:
        """The condition on this surface alone, as in a problem file."""
        if self.axis is None:
            return f"{self.equation.text} on {format_formula(self.surface)} = 0"
        position = self.position if len(str(self.position)) < 10 else sympy.Float(self.position, 6)
        return f"{self.equation.text} on {inputs[self.axis]} = {format_formula(position)}"


@dataclass(frozen=True)
class Reflection:
    """Output j has parity `signs[j]` about x[axis] = `position`.

    With a second face at distance `length`, the frequencies along `axis` are (n + `lattice_offset`)·π/`length`.
    """

    axis: int
    position: Expr
    signs: tuple[int, ...]
    length: Expr | None = None
    lattice_offset: float = 0.0


def split_boundary_conditions(problem: Problem) -> list[BoundaryCondition]:
    """The boundary conditions of `problem`, with one entry for each equation and irreducible surface."""
    inputs, conditions = problem.symbols, []
    for equation, surface in problem.boundary:
        if unknown := surface.free_symbols - set(inputs):
            raise InputError(f"in {equation.text!r}, the surface depends on the learned parameter {unknown.pop()}")
        equation = LinearEquation(equation.operator, equation.value, problem.format_equation(equation))
        for factor in ansatz.factor_surface(surface, inputs):
            x, *other_inputs = sorted(factor.free_symbols, key=str)
            if other_inputs or not factor.is_polynomial(x):
                conditions.append(BoundaryCondition(equation, factor))
                continue
            is_linear = sympy.degree(factor, x) == 1
            roots = sympy.solve(factor, x) if is_linear else map(sympy.Rational, ansatz.find_real_roots(factor))
            conditions += [BoundaryCondition(equation, x - root, inputs.index(x), root) for root in roots]
    return conditions


def find_face_parity(
    rows: Sequence[Operator], conditions: Sequence[BoundaryCondition], output_count: int, inputs: Sequence[Symbol]
) -> tuple[tuple[int, ...], list[BoundaryCondition]] | None:
    """Output signs of a reflection that is equivalent to some of one face's `conditions`, and those conditions.

    Equivalence excludes a clamped beam, for which an odd reflection would add the condition u″ = 0.
    """
    axis = conditions[0].axis
    assert axis is not None
    candidates = []
    for signs in itertools.islice(_list_symmetries(rows, axis, output_count), MAX_PARITY_CANDIDATES):
        satisfied = [
            condition
            for condition in conditions
            if all(
                _get_parity(jet, axis, signs) < 0 and not any(jet.shift) and not coefficient.has(*inputs)
                for jet, coefficient in condition.equation.operator.items()
            )
        ]
        operators = [condition.equation.operator for condition in satisfied]
        if satisfied and _implies_parity(rows, operators, axis, signs):
            candidates.append((signs, satisfied))
    return min(candidates, key=lambda pair: any(item.equation.value != 0 for item in pair[1]), default=None)


def reflect_column(column: Operator, reflections: Sequence[Reflection]) -> Operator:
    """The column C′ with S·(C h)(R x) = C′(h∘R)(x), for the composition R of `reflections`."""
    return {
        jet: sympy.prod(_get_parity(jet, item.axis, item.signs) for item in reflections) * coefficient
        for jet, coefficient in column.items()
    }


def _get_parity(jet: Jet, axis: int, signs: Sequence[int]) -> int:
    return signs[jet.function] * (-1) ** jet.order[axis]


def _list_symmetries(
    rows: Sequence[Operator], axis: int, output_count: int, signs: tuple[int, ...] = ()
) -> Iterator[tuple[int, ...]]:
    """The extensions of `signs` under which all terms of each row have the same parity along `axis`."""
    if any(len({_get_parity(jet, axis, signs) for jet in row if jet.function < len(signs)}) > 1 for row in rows):
        return
    if len(signs) == output_count:
        yield signs
        return
    for sign in 1, -1:
        yield from _list_symmetries(rows, axis, output_count, (*signs, sign))


def _implies_parity(rows: Sequence[Operator], conditions: Sequence[Operator], axis: int, signs: Sequence[int]) -> bool:
    """Whether `rows` and `conditions` force the Taylor coefficients that the reflection cancels to vanish on the face.

    The test is exact linear algebra at random values of the parameters and of the tangential derivatives.
    """
    rng = random.Random(0)
    operators = [*rows, *conditions]
    symbols = sorted(set().union(*(c.free_symbols for operator in operators for c in operator.values())), key=str)
    values = {symbol: rng.randint(2, 10007) for symbol in symbols}
    frequencies = [rng.randint(2, 10007) for _ in next(iter(rows[0])).order]
    orders = [max(jet.order[axis] for jet in operator) for operator in operators]
    prolongation_count = sum(orders) + 1
    taylor_count = prolongation_count + max(orders)

    def build_matrix_row(operator: Operator, extra_order: int) -> list[Expr]:
        entries = [sympy.S.Zero] * (len(signs) * taylor_count)
        for jet, coefficient in operator.items():
            value = coefficient.subs(values)
            tangential = sympy.prod(frequencies[other] ** n for other, n in enumerate(jet.order) if other != axis)
            index = jet.function * taylor_count + jet.order[axis] + extra_order
            entries[index] += tangential * (value if value.is_Rational else sympy.Rational(value.evalf(30)))
        return entries

    def compute_rank(matrix: list[list[Expr]]) -> int:
        return DomainMatrix.from_list_sympy(len(matrix), len(matrix[0]), matrix).to_field().rank()

    known = [build_matrix_row(row, order) for row in rows for order in range(prolongation_count)]
    known += [build_matrix_row(condition, 0) for condition in conditions]
    cancelled = [
        build_matrix_row({Jet.make_identity(output, len(frequencies)): sympy.S.One}, order)
        for output, sign in enumerate(signs)
        for order in range(max(orders) + 1)
        if sign * (-1) ** order < 0
    ]
    return compute_rank(known + cancelled) == compute_rank(known)
