"""Exact arithmetic in an algebra of operators: derivatives and shifts, over polynomial or rational coefficients.

A monomial is a tuple of exponents, for the product in this order of

    the inputs | sine and cosine of each angle | the derivatives | each shift and its inverse.

sin² + cos² − 1 and shift·inverse − 1 commute with everything, so every module includes them
(`list_relations`). With rational coefficients the inputs move into the field of scalars, and their exponents stay 0.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import sympy
from sympy import Expr, Symbol
from sympy.polys.constructor import construct_domain

from ssgp_bench.errors import InputError
from ssgp_bench.operators.problems.linear_operators import Jet, Operator, collect_terms, format_formula

MAX_MULTIPLE = 64  # of the smallest angle or shift

type Monomial = tuple[int, ...]
type ModuleTerm = tuple[int, Monomial]  # a component and a monomial
type Vector = dict[ModuleTerm, Any]  # an element of a free left module; values are non-zero scalars


class OperatorRing:
    """The smallest such algebra that contains `operators`. `rational` allows denominators in the inputs."""

    def __init__(self, inputs: Sequence[Symbol], operators: Iterable[Operator], rational: bool = False) -> None:
        self.inputs, self.rational = list(inputs), rational
        terms = [term for operator in operators for term in operator.items()]
        coefficients = list(dict.fromkeys(coefficient for _, coefficient in terms))
        trigonometric_terms = sorted(
            set().union(*(self._find_trigonometric_terms(coefficient) for coefficient in coefficients)), key=str
        )
        axes = range(len(inputs))
        self.angles = [
            (i, rate)
            for i in axes
            for rate in _find_common_units(
                trigonometric.args[0].diff(inputs[i]) for trigonometric in trigonometric_terms
            )
        ]
        self.shifts = [(i, step) for i in axes for step in _find_common_units(jet.shift[i] for jet, _ in terms)]
        for axis in {axis for axis, _ in self.angles} & {axis for axis, _ in self.shifts}:
            raise InputError(f"shifts of {inputs[axis]} cannot be combined with sines and cosines of it")

        self._trigonometric_symbols = [sympy.Dummy() for _ in range(2 * len(self.angles))]
        self._functions = [*inputs, *(f(rate * inputs[i]) for i, rate in self.angles for f in (sympy.sin, sympy.cos))]
        self._derivative_offset = len(self._functions)  # index of the first derivative exponent
        self._shift_offset = self._derivative_offset + len(inputs)
        self.one: Monomial = (0,) * (self._shift_offset + 2 * len(self.shifts))

        self._expand_cached = cache(self._expand_coefficient)
        scalars = [scalar for coefficient in coefficients for _, scalar in self._expand_cached(coefficient)]
        scalars += [unit for _, unit in self.angles + self.shifts] + [sympy.S.One, *(inputs if rational else [])]
        self.field = construct_domain(scalars, field=True, extension=True)[0]
        self._convert_scalar = cache(self.field.from_sympy)

    def to_vector(self, operator: Operator) -> Vector:
        vector: Vector = {}
        for jet, coefficient in operator.items():
            counts = [
                count for i in range(len(self.inputs)) for count in _count_multiples(jet.shift[i], self.shifts, i)
            ]
            operator_exponents = (*jet.order, *(power for count in counts for power in (max(count, 0), max(-count, 0))))
            add_terms(
                vector,
                (
                    ((jet.function, m + operator_exponents), self._convert_scalar(c))
                    for m, c in self._expand_cached(coefficient)
                ),
            )
        return vector

    def to_operator(self, vector: Vector) -> Operator:
        terms = []
        for (component, monomial), scalar in sorted(vector.items()):
            shift = [sympy.S.Zero] * len(self.inputs)
            for index, (axis, step) in enumerate(self.shifts):
                shift[axis] += step * self._get_net_shift(monomial, index)
            jet = Jet(component, monomial[self._derivative_offset : self._shift_offset], tuple(shift))
            powers = (function**power for function, power in zip(self._functions, monomial, strict=False))
            terms.append((jet, self.field.to_sympy(scalar) * sympy.Mul(*powers)))
        return collect_terms(terms)

    def list_relations(self, components: Iterable[int]) -> list[Vector]:
        one, unit = self.one, self.field.one
        pythagorean_identities = [
            {_increment_exponent(one, position, 2): unit, _increment_exponent(one, position + 1, 2): unit, one: -unit}
            for position in range(len(self.inputs), self._derivative_offset, 2)
        ]
        inverses = [
            {_increment_exponent(_increment_exponent(one, position), position + 1): unit, one: -unit}
            for position in range(self._shift_offset, len(one), 2)
        ]
        return [
            {(i, m): c for m, c in relation.items()}
            for i in components
            for relation in pythagorean_identities + inverses
        ]

    def multiply_left(self, monomial: Monomial, vector: Vector) -> Vector:
        """monomial · vector, with every derivative and shift moved to the right of the coefficients."""
        for index, (axis, step) in enumerate(self.shifts):
            if count := self._get_net_shift(monomial, index):
                vector = add_terms({}, self._shift_terms(vector, axis, count * step))
        for axis in range(len(self.inputs)):
            for _ in range(monomial[self._derivative_offset + axis]):
                vector = add_terms({}, self._differentiate_terms(vector, axis))
        commuting_part = monomial[: self._derivative_offset] + (0,) * len(self.inputs) + monomial[self._shift_offset :]
        return {
            (i, tuple(map(int.__add__, m, commuting_part, strict=False))): scalar for (i, m), scalar in vector.items()
        }

    def combine_vectors(self, weights: Vector, vectors: Sequence[Vector]) -> Vector:
        """Σ weightsᵢ · vectorsᵢ, over the components for which there is a vector."""
        total: Vector = {}
        for (component, monomial), scalar in weights.items():
            if component < len(vectors):
                add_terms(
                    total, ((term, scalar * c) for term, c in self.multiply_left(monomial, vectors[component]).items())
                )
        return total

    def compute_adjoint(self, vector: Vector) -> Vector:
        """Reverse products, with ∂ -> −∂ and each shift inverted. This exchanges right and left modules."""
        total: Vector = {}
        for (component, monomial), scalar in vector.items():
            order = monomial[self._derivative_offset : self._shift_offset]
            inverted = tuple(monomial[self._shift_offset + (position ^ 1)] for position in range(2 * len(self.shifts)))
            function = monomial[: self._derivative_offset] + self.one[self._derivative_offset :]
            term = {(component, function): -scalar if sum(order) % 2 else scalar}
            add_terms(total, self.multiply_left(self.one[: self._derivative_offset] + order + inverted, term).items())
        return total

    def _get_net_shift(self, monomial: Monomial, index: int) -> int:
        return monomial[self._shift_offset + 2 * index] - monomial[self._shift_offset + 2 * index + 1]

    def _differentiate_terms(self, vector: Vector, axis: int) -> Iterator[tuple[ModuleTerm, Any]]:
        """The terms of ∂ · vector, by the product rule."""
        for (i, m), scalar in vector.items():
            yield (i, _increment_exponent(m, self._derivative_offset + axis)), scalar
            if self.rational:
                yield (i, m), self._convert_scalar(self.field.to_sympy(scalar).diff(self.inputs[axis]))
            elif m[axis]:
                yield (i, _increment_exponent(m, axis, -1)), scalar * m[axis]
            for index, (angle_axis, rate) in enumerate(self.angles):
                sine = len(self.inputs) + 2 * index
                for source, target, sign in (sine, sine + 1, 1), (sine + 1, sine, -1):
                    if angle_axis == axis and m[source]:
                        yield (
                            (i, _increment_exponent(_increment_exponent(m, source, -1), target)),
                            scalar * self._convert_scalar(sign * m[source] * rate),
                        )

    def _shift_terms(self, vector: Vector, axis: int, step: Expr) -> Iterator[tuple[ModuleTerm, Any]]:
        """The terms of the vector with x + step for x in its coefficients."""
        x = self.inputs[axis]
        for (i, m), scalar in vector.items():
            if self.rational:
                scalar = self._convert_scalar(self.field.to_sympy(scalar).xreplace({x: x + step}))
            for k in range(m[axis] + 1):
                yield (
                    (i, _increment_exponent(m, axis, -k)),
                    scalar * self._convert_scalar(math.comb(m[axis], k) * step**k),
                )

    def _find_trigonometric_terms(self, coefficient: Expr) -> set[Expr]:
        trigonometric_terms = {
            trigonometric
            for trigonometric in coefficient.atoms(sympy.sin, sympy.cos)
            if trigonometric.has(*self.inputs)
        }
        for trigonometric in trigonometric_terms:
            if any(trigonometric.args[0].diff(x).has(*self.inputs) for x in self.inputs):
                raise InputError(
                    f"the angle in the coefficient {format_formula(trigonometric)} is not linear in the inputs"
                )
        return trigonometric_terms

    def _expand_coefficient(self, coefficient: Expr) -> list[tuple[Monomial, Expr]]:
        """`coefficient` as a polynomial in the inputs, sines and cosines: (exponents, scalar) pairs."""
        angles = [sympy.Dummy() for _ in self.angles]
        names = dict(
            zip((f(a) for a in angles for f in (sympy.sin, sympy.cos)), self._trigonometric_symbols, strict=True)
        )
        replacements = {}
        for trigonometric in self._find_trigonometric_terms(coefficient):
            rates = [trigonometric.args[0].diff(x) for x in self.inputs]
            counts = [count for i, rate in enumerate(rates) for count in _count_multiples(rate, self.angles, i)]
            phase = trigonometric.args[0].xreplace(dict.fromkeys(self.inputs, sympy.S.Zero))
            angle = sum(count * each for count, each in zip(counts, angles, strict=True)) + phase
            replacements[trigonometric] = sympy.expand_trig(trigonometric.func(angle)).xreplace(names)
        formula = coefficient.xreplace(replacements)
        generators = [
            *([sympy.Dummy() for _ in self.inputs] if self.rational else self.inputs),
            *self._trigonometric_symbols,
        ]
        if not (formula.is_polynomial(*generators) and formula.is_rational_function(*self.inputs)):
            kind = "rational functions" if self.rational else "polynomials"
            raise InputError(f"the coefficient {format_formula(coefficient)} is not made of {kind}, sines and cosines")
        return sympy.Poly(formula, *generators).terms()


def add_terms(vector: Vector, terms: Iterable[tuple[ModuleTerm, Any]]) -> Vector:
    """Add `terms` to `vector` in place, and return it."""
    for term, scalar in terms:
        if term in vector:
            scalar = vector[term] + scalar
        if scalar:
            vector[term] = scalar
        else:
            vector.pop(term, None)
    return vector


def _increment_exponent(monomial: Monomial, position: int, increment: int = 1) -> Monomial:
    return (*monomial[:position], monomial[position] + increment, *monomial[position + 1 :])


def _find_common_units(quantities: Iterable[Expr]) -> list[Expr]:
    """The greatest common divisors of the additive parts of `quantities`: [1/2, π] for [1, 3/2 + π]."""
    factors: dict[Expr, list[Expr]] = {}
    for quantity in quantities:
        for kind, factor in sympy.expand(quantity).as_coefficients_dict().items():
            if factor:
                factors.setdefault(kind, []).append(factor)
    return [kind * abs(sympy.gcd_list(factors[kind])) for kind in sorted(factors, key=str)]


def _count_multiples(quantity: Expr, units: Sequence[tuple[int, Expr]], axis: int) -> list[int]:
    """The integer coefficients that express `quantity` in the `units` of `axis`."""
    parts = sympy.expand(quantity).as_coefficients_dict()
    split = [unit.as_coeff_Mul() for angle_axis, unit in units if angle_axis == axis]
    counts = [int(parts.get(kind, 0) / factor) for factor, kind in split]
    if any(abs(count) > MAX_MULTIPLE for count in counts):
        raise InputError(f"shifts, and rates of angles, may be up to {MAX_MULTIPLE} times their common divisor")
    return counts
