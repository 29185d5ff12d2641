"""Reduction of a constant-coefficient system to scalar equations.

Every solution of A(∂) f = 0 on a convex region has the form f = B g + Σⱼ Cⱼ hⱼ, where g is arbitrary and each entry of
hⱼ solves scalar equations q(∂)^m h = 0 with irreducible q. The polynomials q come from the annihilators of the
autonomous quantities. Factors are added until the rows that vanish on this representation are exactly the row module
of A, which by the Ehrenpreis–Palamodov fundamental principle proves that no solution is omitted.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy
from sympy import Expr, Poly, Symbol

from ssgp_bench.operators.algebra import operator_matrices
from ssgp_bench.operators.algebra.groebner import GroebnerBasis, compute_syzygies
from ssgp_bench.operators.algebra.ring import OperatorRing, Vector
from ssgp_bench.operators.problems.linear_operators import Jet, Operator, transpose_operators


@dataclass(frozen=True)
class ScalarEquation:
    """polynomial(∂)^multiplicity h = 0. The generators of `polynomial` are the inputs, standing for their derivatives.

    In a set of several equations, each is an ODE along its own input `axis`. A single equation has `axis` None.
    """

    polynomial: Poly
    multiplicity: int
    axis: int | None = None

    def to_operator(self, component: int) -> Operator:
        """The left side, as an operator on the function with index `component`."""
        no_shift = (sympy.S.Zero,) * len(self.polynomial.gens)
        return {Jet(component, order, no_shift): c for order, c in (self.polynomial**self.multiplicity).terms()}


@dataclass(frozen=True)
class AutonomousPart:
    """The solutions Σₖ columns[k]·hₖ, where every hₖ solves all of `equations`."""

    equations: tuple[ScalarEquation, ...]
    columns: list[Operator]


def decompose_system(
    ring: OperatorRing, rows: Sequence[Operator], free_columns: Sequence[Operator], output_count: int
) -> list[AutonomousPart]:
    """The parts that, together with the image of `free_columns`, give all solutions of the equations `rows`."""
    row_vectors = [ring.to_vector(row) for row in rows]
    row_basis = GroebnerBasis(ring, row_vectors, output_count)
    multiplicities: dict[tuple[tuple[Poly, int | None], ...], tuple[int, ...]] = {}
    parts: dict[tuple[tuple[Poly, int | None], ...], AutonomousPart] = {}
    while True:
        relations = _compute_relations(ring, free_columns, list(parts.values()), output_count)
        annihilators = [
            _compute_annihilator(ring, relation, row_vectors, output_count)
            for relation in relations
            if row_basis.reduce_vector(relation)
        ]
        if not annihilators:
            return [part for part in parts.values() if part.columns]
        candidates = [equations for ideal in annihilators for equations in _find_scalar_equations(ideal, ring)]
        # Components of lower dimension are usually covered by those of higher dimension, so they wait a round.
        codimension = min(map(len, candidates))
        previous = dict(multiplicities)
        for equations in (candidate for candidate in candidates if len(candidate) == codimension):
            key = tuple((equation.polynomial, equation.axis) for equation in equations)
            required = [equation.multiplicity for equation in equations]
            if key in previous:  # the previous multiplicities were too low
                required = [multiplicity + 1 for multiplicity in previous[key]]
            multiplicities[key] = tuple(map(max, required, multiplicities.get(key, required), strict=True))
        for key, powers in multiplicities.items():
            if previous.get(key) != powers:
                equations = tuple(ScalarEquation(q, m, axis) for (q, axis), m in zip(key, powers, strict=True))
                parts[key] = AutonomousPart(equations, _find_columns(ring, rows, free_columns, equations, output_count))


def _compute_relations(
    ring: OperatorRing, free_columns: Sequence[Operator], parts: Sequence[AutonomousPart], output_count: int
) -> list[Vector]:
    """Generators of the rows that vanish on all solutions found so far."""
    columns, latent_equations = list(free_columns), []
    for part in parts:
        for column in part.columns:
            latent_equations += [equation.to_operator(len(columns)) for equation in part.equations]
            columns.append(column)
    vectors = [ring.to_vector(row) for row in [*transpose_operators(columns, output_count), *latent_equations]]
    return [_truncate_vector(syzygy, output_count) for syzygy in compute_syzygies(ring, vectors, len(columns))]


def _compute_annihilator(ring: OperatorRing, relation: Vector, rows: Sequence[Vector], output_count: int) -> list[Poly]:
    """Generators of the ideal of polynomials a for which a·`relation` is a consequence of `rows`."""
    weights = (_truncate_vector(syzygy, 1) for syzygy in compute_syzygies(ring, [relation, *rows], output_count))
    terms = ({jet.order: c for jet, c in ring.to_operator(weight).items()} for weight in weights if weight)
    return [Poly.from_dict(term, *ring.inputs, domain=ring.field) for term in terms]


def _find_scalar_equations(ideal: Sequence[Poly], ring: OperatorRing) -> Iterator[tuple[ScalarEquation, ...]]:
    """Sets of equations whose varieties cover the components of highest dimension of the variety of `ideal`."""
    divisor = ideal[0]
    for generator in ideal[1:]:
        divisor = divisor.gcd(generator)
    if divisor.total_degree():
        yield from ((ScalarEquation(factor, power),) for factor, power in _factorise_polynomial(divisor))
        return
    inputs = ring.inputs
    subsets = (subset for size in reversed(range(len(inputs) - 1)) for subset in itertools.combinations(inputs, size))
    independent = next(subset for subset in subsets if not subset or not _eliminate_variables(ideal, subset, ring))
    choices = []
    for axis, x in enumerate(inputs):
        if x not in independent:
            eliminant = min(_eliminate_variables(ideal, (x, *independent), ring), key=lambda q: q.degree(x))
            factors = _factorise_polynomial(eliminant)
            choices.append([ScalarEquation(q, power, axis) for q, power in factors if q.degree(x)])
    yield from itertools.product(*choices)


def _factorise_polynomial(polynomial: Poly) -> list[tuple[Poly, int]]:
    """Monic factors and their multiplicities. `Poly.factor_list` would not split one with both √2 and π in it."""
    return [
        (Poly(factor, *polynomial.gens, domain=polynomial.domain).monic(), power)
        for square_free, power in polynomial.sqf_list()[1]
        for factor, _ in sympy.factor_list(sympy.numer(sympy.together(square_free.as_expr())))[1]
        if factor.has(*polynomial.gens)
    ]


def _eliminate_variables(ideal: Sequence[Poly], kept: Sequence[Symbol], ring: OperatorRing) -> list[Poly]:
    """Generators of the polynomials in `ideal` that contain only the variables `kept`."""
    eliminated = [x for x in ring.inputs if x not in kept]
    generators: list[Expr] = [polynomial.as_expr() for polynomial in ideal]
    basis = sympy.groebner(generators, *eliminated, *kept, order="lex", domain=ring.field)
    return [Poly(q, *ring.inputs, domain=ring.field) for q in basis.exprs if not q.has(*eliminated)]


def _find_columns(
    ring: OperatorRing,
    rows: Sequence[Operator],
    free_columns: Sequence[Operator],
    equations: Sequence[ScalarEquation],
    output_count: int,
) -> list[Operator]:
    """Generators of the columns c with A c = 0 modulo `equations`, apart from those that `free_columns` generate."""
    multiples = [equation.to_operator(index) for index in range(len(rows)) for equation in equations]
    vectors = [ring.to_vector(column) for column in [*transpose_operators(rows, output_count), *multiples]]
    kernel = [_truncate_vector(syzygy, output_count) for syzygy in compute_syzygies(ring, vectors, len(rows))]
    trivial = [*free_columns, *(equation.to_operator(index) for index in range(output_count) for equation in equations)]
    spanning = [ring.to_vector(column) for column in trivial]
    columns = []
    for vector in GroebnerBasis(ring, kernel, output_count).get_reduced_basis():
        if GroebnerBasis(ring, spanning, output_count).reduce_vector(vector):
            spanning.append(vector)
            columns.append(operator_matrices.clear_column_denominators(ring, ring.to_operator(vector)))
    return columns


def _truncate_vector(vector: Vector, component_count: int) -> Vector:
    return {term: scalar for term, scalar in vector.items() if term[0] < component_count}
