"""Ordinary differential equations with constant coefficients, controllable or not, through the Smith form.

With S A T = D diagonal, the solutions are f = T h with D h = 0. A column of T past the rank carries a free
function, and one whose entry of D has roots carries exponential modes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy
from sympy import Expr, Poly
from sympy.polys.matrices import DomainMatrix
from sympy.polys.matrices.normalforms import smith_normal_decomp

from ssgp_bench.operators.algebra import operator_matrices
from ssgp_bench.operators.algebra.groebner import GroebnerBasis
from ssgp_bench.operators.algebra.ring import OperatorRing
from ssgp_bench.operators.problems.linear_operators import Jet, Operator

DERIVATIVE = sympy.Dummy("d")


@dataclass(frozen=True)
class OdeMode:
    """`column` applied to the h with q(∂ − rate)^multiplicity h = 0, where q(s) = sⁿ + Σ shape[k]·sᵏ."""

    column: Operator
    rate: Expr = sympy.S.Zero
    shape: tuple[Expr, ...] = (sympy.S.Zero,)
    multiplicity: int = 1


def solve_ode_system(
    ring: OperatorRing, rows: Sequence[Operator], output_count: int
) -> tuple[list[Operator], list[OdeMode]]:
    """The columns that take an arbitrary latent function, and the exponential modes, of the system `rows`."""
    domain = ring.field[DERIVATIVE]
    entries = [[domain.from_sympy(entry) for entry in to_polynomials(row, output_count)] for row in rows]
    diagonal, _, transform = smith_normal_decomp(DomainMatrix(entries, (len(rows), output_count), domain))
    invariants = [Poly(domain.to_sympy(entry), DERIVATIVE, domain=ring.field) for entry in diagonal.diagonal() if entry]
    columns = [
        _to_operator([Poly(domain.to_sympy(entry), DERIVATIVE, domain=ring.field) for entry in column])
        for column in transform.transpose().to_list()
    ]
    free_columns = operator_matrices.prune_columns(ring, columns[len(invariants) :], output_count)
    modes = []
    for invariant, column in zip(invariants, columns, strict=False):
        for factor, multiplicity in invariant.factor_list()[1]:
            mode_column = _simplify_mode_column(ring, column, factor**multiplicity, free_columns, output_count)
            modes += [
                OdeMode(mode_column, rate, shape, multiplicity) for rate, shape in _split_real_factors(factor.monic())
            ]
    return free_columns, modes


def _simplify_mode_column(
    ring: OperatorRing, column: Operator, modulus: Poly, free_columns: Sequence[Operator], output_count: int
) -> Operator:
    """Reduce `column` modulo `free_columns` and `modulus`, which removes the large coefficients of T."""
    zero = modulus * 0
    multiples = [_to_operator([zero] * component + [modulus]) for component in range(output_count)]
    remainder = ring.to_operator(
        GroebnerBasis(ring, map(ring.to_vector, [*free_columns, *multiples]), output_count).reduce_vector(
            ring.to_vector(column)
        )
    )
    entries = [Poly(entry, DERIVATIVE, domain=ring.field) for entry in to_polynomials(remainder, output_count)]
    inverse = next(entry for entry in entries if entry.gcd(modulus).degree() == 0).invert(modulus)
    return operator_matrices.clear_column_denominators(
        ring, _to_operator([(entry * inverse).rem(modulus) for entry in entries])
    )


def _split_real_factors(factor: Poly) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """(rate, shape) for each real root and conjugate pair of `factor`.

    A factor with learned parameters is not split, since its roots may become complex during training.
    """
    formula = factor.as_expr()
    if factor.degree() == 1 or formula.free_symbols != {DERIVATIVE}:
        rate = sympy.cancel(-factor.all_coeffs()[1] / factor.degree())
        centred = Poly(formula.xreplace({DERIVATIVE: DERIVATIVE + rate}), DERIVATIVE).all_coeffs()
        yield rate, tuple(sympy.factor(coefficient) for coefficient in centred[:0:-1])
        return
    # Roots of order one keep the root finder's absolute tolerance meaningful in any units.
    radius = max(abs(c.evalf()) ** (1 / k) for k, c in enumerate(factor.all_coeffs()) if k)
    unit = sympy.Rational(radius)
    for root in Poly(formula.xreplace({DERIVATIVE: unit * DERIVATIVE}), DERIVATIVE).nroots(n=50, maxsteps=2000):
        real, imaginary = (sympy.Rational(str((unit * part).evalf(20))) for part in root.as_real_imag())
        if imaginary >= 0:
            yield real, (imaginary**2, sympy.S.Zero) if imaginary else (sympy.S.Zero,)


def to_polynomials(operator: Operator, output_count: int) -> list[Expr]:
    """The entries of an operator in one input, as polynomials in `DERIVATIVE`."""
    entries = [sympy.S.Zero] * output_count
    for jet, coefficient in operator.items():
        entries[jet.function] += coefficient * DERIVATIVE ** jet.order[0]
    return entries


def _to_operator(entries: Sequence[Poly]) -> Operator:
    terms = ((component, order, c) for component, entry in enumerate(entries) for order, c in entry.terms())
    return {
        Jet(component, order, (sympy.S.Zero,)): coefficient for component, order, coefficient in terms if coefficient
    }
