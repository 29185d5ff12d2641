"""Kernels, controllability and intersections of operator matrices.

A matrix is a list of rows or of columns. Columns generate right modules, which the adjoint turns into the left
modules that Gröbner bases handle.
"""

from collections.abc import Sequence

import sympy

from ssgp_bench.operators.algebra.groebner import GroebnerBasis, compute_syzygies, minimise_generators
from ssgp_bench.operators.algebra.ring import OperatorRing, Vector
from ssgp_bench.operators.problems.linear_operators import Operator, transpose_operators

MAX_CLEARED_DENOMINATOR = 12  # clears [1, 2/3] to [3, 2], but does not scale a column with 9.81 by 100


def compute_right_kernel(ring: OperatorRing, rows: Sequence[Operator], output_count: int) -> list[Operator]:
    """Irredundant columns B that generate all columns with A B = 0, where A has the rows `rows`."""
    return _normalise_columns(
        ring,
        compute_syzygies(ring, _compute_adjoints(ring, transpose_operators(rows, output_count)), len(rows)),
        output_count,
    )


def compute_left_kernel(ring: OperatorRing, columns: Sequence[Operator], output_count: int) -> list[Operator]:
    """Rows that generate all rows r with r B = 0: the equations that B g satisfies for every g."""
    relations = compute_syzygies(
        ring, [ring.to_vector(row) for row in transpose_operators(columns, output_count)], len(columns)
    )
    return [
        ring.to_operator(_clear_scalar_denominators(ring, row))
        for row in minimise_generators(ring, relations, output_count)
    ]


def find_autonomous_rows(
    ring: OperatorRing, rows: Sequence[Operator], columns: Sequence[Operator], output_count: int
) -> list[Operator]:
    """Equations that B g satisfies but A does not imply. The system is controllable if there are none."""
    basis = GroebnerBasis(ring, map(ring.to_vector, rows), output_count)
    return [row for row in compute_left_kernel(ring, columns, output_count) if basis.reduce_vector(ring.to_vector(row))]


def intersect_columns(
    ring: OperatorRing, first: Sequence[Operator], second: Sequence[Operator], output_count: int
) -> list[Operator]:
    """B₁C₁, where [C₁; C₂] is the right kernel of [B₁ B₂]."""
    left = _compute_adjoints(ring, first)
    pullback = compute_syzygies(ring, left + _compute_adjoints(ring, second), output_count)
    return _normalise_columns(ring, [ring.combine_vectors(weights, left) for weights in pullback], output_count)


def prune_columns(ring: OperatorRing, columns: Sequence[Operator], output_count: int) -> list[Operator]:
    """Irredundant generators of the module of `columns`. A redundant column would add a latent process."""
    return _normalise_columns(ring, _compute_adjoints(ring, columns), output_count)


def find_columns_outside(
    ring: OperatorRing, columns: Sequence[Operator], others: Sequence[Operator], output_count: int
) -> list[int]:
    """The indices of the `columns` that are not in the module that `others` generate."""
    basis = GroebnerBasis(ring, _compute_adjoints(ring, others), output_count)
    return [number for number, vector in enumerate(_compute_adjoints(ring, columns)) if basis.reduce_vector(vector)]


def clear_column_denominators(ring: OperatorRing, column: Operator) -> Operator:
    """Multiply `column` by the common denominator of its scalars."""
    return ring.to_operator(
        ring.compute_adjoint(_clear_scalar_denominators(ring, ring.compute_adjoint(ring.to_vector(column))))
    )


def _compute_adjoints(ring: OperatorRing, columns: Sequence[Operator]) -> list[Vector]:
    return [ring.compute_adjoint(ring.to_vector(column)) for column in columns]


def _normalise_columns(ring: OperatorRing, adjoints: Sequence[Vector], output_count: int) -> list[Operator]:
    relation_basis = GroebnerBasis(ring, [], output_count)
    scaled = [_normalise_scale(ring, vector) for vector in minimise_generators(ring, adjoints, output_count)]
    columns = [ring.to_operator(relation_basis.reduce_vector(ring.compute_adjoint(vector))) for vector in scaled]
    return [_normalise_sign(column) for column in columns]


def _normalise_scale(ring: OperatorRing, vector: Vector) -> Vector:
    """With rational coefficients, scale `vector` so that the latent process equals an output, if possible."""
    if ring.rational:
        for component, monomial in sorted(vector):
            if monomial == ring.one and sum(other == component for other, _ in vector) == 1:
                return {term: scalar / vector[component, monomial] for term, scalar in vector.items()}
    return _clear_scalar_denominators(ring, vector)


def _clear_scalar_denominators(ring: OperatorRing, vector: Vector) -> Vector:
    scalars = [sympy.cancel(ring.field.to_sympy(scalar)) for scalar in vector.values()]
    multiple = sympy.lcm_list([sympy.denom(scalar) for scalar in scalars])
    number, primitive_part = multiple.as_content_primitive()
    factor = ring.field.from_sympy(multiple if abs(number) <= MAX_CLEARED_DENOMINATOR else primitive_part)
    return {term: scalar * factor for term, scalar in vector.items()}


def _normalise_sign(column: Operator) -> Operator:
    """Make the first entry positive, and factor all entries, which reduces cancellation near a boundary."""
    first = max(column, key=lambda jet: (-jet.function, jet.order[::-1]))
    sign = -1 if column[first].could_extract_minus_sign() else 1
    return {jet: sympy.factor(sign * coefficient) for jet, coefficient in column.items()}
