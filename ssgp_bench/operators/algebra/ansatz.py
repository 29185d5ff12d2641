"""Individual solutions by the method of undetermined coefficients, and validation of user-supplied ones."""

import itertools
import random
from collections.abc import Iterator, Sequence

import sympy
from sympy import Expr, Symbol
from sympy.core.evalf import PrecisionExhausted
from sympy.polys.constructor import construct_domain
from sympy.polys.matrices import DomainMatrix
from sympy.polys.rings import PolyRing

from ssgp_bench.errors import InputError
from ssgp_bench.operators.problems.linear_operators import (
    Jet,
    LinearEquation,
    Operator,
    apply_column,
    apply_row,
    format_formula,
)

# Bounds on the ansatz, which keep an unsuccessful search within a few seconds.
MAX_UNKNOWNS = 1200
MAX_MEAN_DEGREE = 6
MAX_TRANSCENDENTAL_FACTORS = 24
MAX_MISSING_SOLUTION_DEGREE = 2

type Field = list[Expr]  # one formula for each output
type Condition = tuple[LinearEquation, Expr]  # (equation, F) holds on F = 0, and so everywhere if F is 0


def make_identity_columns(output_count: int, dimension: int) -> list[Operator]:
    """The columns of the identity operator on `output_count` functions of `dimension` inputs."""
    return [{Jet.make_identity(component, dimension): sympy.S.One} for component in range(output_count)]


def list_polynomial_fields(output_count: int, degree: int, inputs: Sequence[Symbol]) -> list[Field]:
    """A monomial basis of the vector fields of total degree at most `degree`."""
    return [
        _make_unit_field(component, output_count, power)
        for power in _list_monomials(inputs, degree)
        for component in range(output_count)
    ]


def find_real_roots(polynomial: Expr) -> list[float]:
    """The distinct real roots of a univariate polynomial."""
    (x,) = polynomial.free_symbols
    coefficients = sympy.Poly(polynomial, x).sqf_part().all_coeffs()
    rational_coefficients = [c if c.is_Rational else sympy.Rational(c.evalf(40)) for c in coefficients]
    return [float(root) for root in sympy.Poly(rational_coefficients, x).real_roots()]


def find_particular_solution(
    conditions: Sequence[Condition], output_count: int, inputs: Sequence[Symbol], origin: Sequence[Expr]
) -> Field | None:
    """A solution of `conditions`, or None if the ansatz contains none.

    The ansatz is a polynomial in x − `origin` times the transcendental factors of the right-hand sides.
    """
    transcendental_factors = _collect_transcendental_factors([equation.value for equation, _ in conditions], inputs)
    variables = _list_variables([surface for _, surface in conditions], inputs)
    variables[: len(inputs)] = [x - start for x, start in zip(inputs, origin, strict=True)]
    # A planar boundary is substituted. On a curved boundary F = 0, the residual may be any multiple of F.
    restrictions: list[tuple[LinearEquation, dict[Symbol, Expr]]] = []
    curved_factors = []
    for equation, surface in conditions:
        for factor in factor_surface(surface, inputs) if surface != 0 else [surface]:
            is_planar = factor != 0 and not any(factor.diff(x).has(*inputs) for x in inputs)
            curved_factors += [(len(restrictions), factor)] if factor != 0 and not is_planar else []
            restrictions.append((equation, next(_solve_surface(factor, inputs)) if is_planar else {}))

    target = [equation.value.xreplace(substitution) for equation, substitution in restrictions]
    for degree in range(MAX_MEAN_DEGREE + 1):
        functions = list(
            dict.fromkeys(
                power * transcendental
                for power in _list_monomials(variables, degree)
                for transcendental in transcendental_factors
            )
        )
        if len(functions) * (output_count + len(curved_factors)) > MAX_UNKNOWNS:
            break
        slack_vectors = [
            _make_unit_field(index, len(restrictions), factor * function)
            for index, factor in curved_factors
            for function in functions
        ]
        fields = [
            _make_unit_field(component, output_count, function)
            for function in functions
            for component in range(output_count)
        ]
        residuals = [
            [apply_row(item.operator, field, inputs).xreplace(substitution) for item, substitution in restrictions]
            for field in fields
        ]
        for weights in _find_linear_relations([*slack_vectors, *residuals, target], inputs):
            if weights[-1]:
                return _combine_fields([-weight / weights[-1] for weight in weights[len(slack_vectors) : -1]], fields)
    return None


def factor_surface(surface: Expr, inputs: Sequence[Symbol]) -> list[Expr]:
    """The distinct irreducible factors of the formula F of a boundary F = 0."""
    return [factor for factor, _ in sympy.factor_list(sympy.numer(sympy.together(surface)))[1] if factor.has(*inputs)]


def find_solutions_in_span(
    rows: Sequence[Operator],
    fields: Sequence[Field],
    inputs: Sequence[Symbol],
    faces: Sequence[tuple[Operator, dict[Symbol, Expr]]] = (),
) -> list[Field]:
    """A basis of the linear combinations of `fields` that solve the homogeneous equations `rows`.

    Each of `faces` is a further equation, and the substitution under which it must hold.
    """
    equations = [*((row, {}) for row in rows), *faces]
    residuals = [[apply_row(row, field, inputs).xreplace(face) for row, face in equations] for field in fields]
    relations = _find_linear_relations(residuals, inputs)
    return [list(map(sympy.factor, _combine_fields(weights, fields))) for weights in relations]


def find_missing_solutions(
    rows: Sequence[Operator],
    admissible_columns: Sequence[Operator],
    columns: Sequence[Operator],
    output_count: int,
    inputs: Sequence[Symbol],
) -> list[Field]:
    """Low-degree solutions that are in the image of `admissible_columns` but not in the image of `columns`.

    Examples are Poiseuille flow between two no-slip walls, and x = 1, u = 0 for x′(t) = u(t + 1) − u(t).
    """
    variables = _list_variables([c for column in admissible_columns for c in column.values()], inputs)

    def apply_to_monomials(matrix: Sequence[Operator], degree: int) -> list[Field]:
        return [
            apply_column(item, power, output_count, inputs)
            for power in _list_monomials(variables, degree)
            for item in matrix
        ]

    missing = find_solutions_in_span(rows, apply_to_monomials(admissible_columns, MAX_MISSING_SOLUTION_DEGREE), inputs)
    order = max((sum(jet.order) + any(jet.shift) for column in columns for jet in column), default=0)
    for degree in range(MAX_MISSING_SOLUTION_DEGREE, MAX_MISSING_SOLUTION_DEGREE + order + 2):
        if missing:
            image_basis = apply_to_monomials(columns, degree)
            pivots = _build_coefficient_matrix(image_basis + missing, inputs).rref()[1]
            missing = [missing[pivot - len(image_basis)] for pivot in pivots if pivot >= len(image_basis)]
    return missing


def satisfies_condition(field: Field, condition: Condition, inputs: Sequence[Symbol]) -> bool:
    """Whether `field` satisfies `condition`."""
    equation, surface = condition
    residual = apply_row(equation.operator, field, inputs) - equation.value
    return _is_zero(residual) or (
        surface != 0 and all(_is_zero(residual.subs(branch)) for branch in _solve_surface(surface, inputs))
    )


def validate_mean(mean: Field, conditions: Sequence[Condition], inputs: Sequence[Symbol]) -> None:
    """Raise InputError unless `mean` satisfies all `conditions`."""
    for equation, surface in conditions:
        if not satisfies_condition(mean, (equation, surface), inputs):
            residual = format_formula(apply_row(equation.operator, mean, inputs) - equation.value)
            raise InputError(f"the mean does not satisfy {equation.text!r}: the sides differ by {residual[:200]}")


def _solve_surface(surface: Expr, inputs: Sequence[Symbol]) -> Iterator[dict[Symbol, Expr]]:
    """One substitution per branch of `surface` = 0, which expresses one input in terms of the others."""
    for factor in factor_surface(surface, inputs):
        candidate_inputs = [x for x in inputs if factor.has(x)]
        x = min(candidate_inputs, key=lambda x: sympy.degree(factor, x) if factor.is_polynomial(x) else sympy.oo)
        try:
            roots = sympy.solve(factor, x, simplify=False, check=False)
        except NotImplementedError:
            roots = []
        if not roots:
            raise InputError(f"cannot check the mean on {format_formula(factor)} = 0, which cannot be solved for {x}")
        yield from ({x: root} for root in roots)


def _is_zero(formula: Expr) -> bool:
    """Whether `formula` cancels to working precision at random points. Unlike a tolerance, this is unit-invariant."""
    rng = random.Random(0)
    for _ in range(3):
        point = {x: sympy.Rational(rng.randint(1, 10006), 10007) for x in sorted(formula.free_symbols, key=str)}
        try:
            if formula.xreplace(point).evalf(5, strict=True) != 0:
                return False
        except PrecisionExhausted:
            continue
    return True


def _collect_transcendental_factors(formulas: Sequence[Expr], inputs: Sequence[Symbol]) -> list[Expr]:
    """1, and the non-polynomial factors of `formulas` and of their derivatives."""
    transcendental_factors, queue = [sympy.S.One], list(formulas)
    while queue and len(transcendental_factors) < MAX_TRANSCENDENTAL_FACTORS:
        for function in _separate_constants(queue.pop(0), inputs):
            transcendental = sympy.Mul(
                *(factor for factor in sympy.Mul.make_args(function) if not factor.is_polynomial(*inputs))
            )
            if transcendental not in transcendental_factors:
                transcendental_factors.append(transcendental)
                queue += [transcendental.diff(x) for x in inputs]
    return transcendental_factors


def _list_variables(formulas: Sequence[Expr], inputs: Sequence[Symbol]) -> list[Expr]:
    angles = {
        trigonometric.args[0]
        for formula in formulas
        for trigonometric in formula.atoms(sympy.sin, sympy.cos)
        if trigonometric.has(*inputs)
    }
    return [*inputs, *(f(angle) for angle in sorted(angles, key=str) for f in (sympy.sin, sympy.cos))]


def _list_monomials(variables: Sequence[Expr], degree: int) -> list[Expr]:
    """Monomials in ascending degree, reduced modulo sin² + cos² = 1."""
    choices = (item for n in range(degree + 1) for item in itertools.combinations_with_replacement(variables, n))
    return [sympy.Mul(*item) for item in choices if all(item.count(f) < 2 for f in item if isinstance(f, sympy.cos))]


def _make_unit_field(component: int, output_count: int, function: Expr) -> Field:
    return [function if index == component else sympy.S.Zero for index in range(output_count)]


def _combine_fields(weights: Sequence[Expr], fields: Sequence[Field]) -> Field:
    entries = zip(*fields, strict=True)
    return [sympy.Add(*(sympy.factor(w) * f for w, f in zip(weights, entry, strict=True))) for entry in entries]


def _find_generators(formula: Expr) -> set[Expr]:
    """The subexpressions in which `formula` is a polynomial with rational coefficients."""
    if formula.is_Add or formula.is_Mul or (formula.is_Pow and formula.exp.is_Integer and formula.exp > 0):
        return set().union(*map(_find_generators, formula.args))
    return set() if formula.is_Rational else {formula}


def _separate_constants(formula: Expr, inputs: Sequence[Symbol]) -> dict[Expr, Expr]:
    """Map each function of `inputs` in `formula` to its coefficient, modulo sin² + cos² = 1; faster than `expand`."""
    atoms = _find_generators(formula)
    cosines = sorted((atom for atom in atoms if isinstance(atom, sympy.cos)), key=str)
    sines = [sympy.sin(*cosine.args) for cosine in cosines]
    generators = list(dict.fromkeys([*cosines, *sines, *inputs, *sorted(atoms, key=str)]))
    ring = PolyRing(generators, sympy.QQ)
    pythagorean_identities = [
        ring(cosine) ** 2 + ring(sine) ** 2 - 1 for cosine, sine in zip(cosines, sines, strict=True)
    ]
    varying = [generator.has(*inputs) for generator in generators]
    coefficients: dict[Expr, Expr] = {}
    for exponents, scalar in ring(formula).rem(pythagorean_identities).items():
        powers = [
            (generator**n, varies) for generator, n, varies in zip(generators, exponents, varying, strict=True) if n
        ]
        function = sympy.Mul(*(power for power, varies in powers if varies))
        constant = sympy.Mul(sympy.QQ.to_sympy(scalar), *(power for power, varies in powers if not varies))
        coefficients[function] = coefficients.get(function, 0) + constant
    return coefficients


def _build_coefficient_matrix(vectors: Sequence[Field], inputs: Sequence[Symbol]) -> DomainMatrix:
    """One column per vector, and one row per (component, function of `inputs`) that occurs."""
    rows: dict[tuple[int, Expr], int] = {}
    matrix_entries = {
        (rows.setdefault((component, function), len(rows)), column): constant
        for column, vector in enumerate(vectors)
        for component, entry in enumerate(vector)
        if entry != 0
        for function, constant in _separate_constants(entry, inputs).items()
    }
    distinct = list(dict.fromkeys([sympy.S.One, *matrix_entries.values()]))
    field, converted = construct_domain(distinct, field=True, extension=True)
    scalars = dict(zip(distinct, converted, strict=True))
    return DomainMatrix.from_dok(
        {position: scalars[c] for position, c in matrix_entries.items()}, (len(rows), len(vectors)), field
    )


def _find_linear_relations(vectors: Sequence[Field], inputs: Sequence[Symbol]) -> list[list[Expr]]:
    """A basis, in echelon form, of the constant weights that combine `vectors` to zero."""
    reduced, pivots = _build_coefficient_matrix(vectors, inputs).rref()
    return reduced.nullspace_from_rref(pivots).to_Matrix().tolist()
