"""ODE systems that lose controllability at special values of their learned parameters.

Near such values, as for a bipendulum with almost equal lengths, an unforced oscillation is B g only for a huge g, to
which the prior gives almost no probability. The unforced responses solve the equations for all parameter values and
include the uncontrollable modes of the special ones, so they get Gaussian weights of their own.
"""

import random
from collections.abc import Sequence

import sympy
from sympy import Symbol
from sympy.polys.matrices import DomainMatrix

from ssgp_bench.operators.algebra import smith
from ssgp_bench.operators.algebra.ring import OperatorRing
from ssgp_bench.operators.algebra.smith import DERIVATIVE, OdeMode
from ssgp_bench.operators.problems.linear_operators import Jet, Operator

MINOR_COUNT = 3  # random combinations of the maximal minors; three have a common root only if all minors do
MAX_RANDOM_INTEGER = 97


def find_unforced_modes(
    rows: Sequence[Operator], output_count: int, inputs: Sequence[Symbol], parameters: Sequence[Symbol]
) -> list[OdeMode]:
    """The modes with the inputs of the system set to 0, or [] if no non-zero `parameters` make it less controllable.

    The test is exact, on a random line in parameter space, which meets every hypersurface of special values.
    """
    if not any(coefficient.has(*parameters) for row in rows for coefficient in row.values()):
        return []
    rng, position = random.Random(0), sympy.Dummy()

    def draw_integer(*_: int) -> int:
        return rng.randint(1, MAX_RANDOM_INTEGER)

    line = {parameter: draw_integer() + draw_integer() * position for parameter in parameters}
    symbolic = sympy.Matrix([smith.to_polynomials(row, output_count) for row in rows])
    for atom in sympy.ordered(filter(_is_opaque, symbolic.atoms(sympy.Function, sympy.NumberSymbol, sympy.Pow))):
        line[atom] = draw_integer() + (draw_integer() * position if atom.has(*parameters) else sympy.S.Zero)
    entries = []
    for formulas in symbolic.xreplace(line).tolist():
        denominator = sympy.lcm_list([sympy.denom(sympy.together(formula)) for formula in formulas])
        entries.append([sympy.cancel(formula * denominator) for formula in formulas])
    matrix, domain = sympy.Matrix(entries), sympy.QQ[DERIVATIVE, position]

    # The outputs of highest order are the states, and the others are the inputs of the system.
    order = sorted(range(output_count), key=lambda i: -max(sympy.degree(entry, DERIVATIVE) for entry in matrix[:, i]))
    pivots = matrix[:, order].subs({DERIVATIVE: draw_integer(), position: draw_integer()}).rref()[1]
    minors = []
    for _ in range(MINOR_COUNT):
        left, right = (
            sympy.Matrix(len(pivots), len(rows), draw_integer),
            sympy.Matrix(output_count, len(pivots), draw_integer),
        )
        square = DomainMatrix.from_Matrix((left * matrix * right).expand()).convert_to(domain)
        minors.append(sympy.Poly(domain.to_sympy(square.det()), DERIVATIVE, position))
    common = minors[0].gcd(minors[1]).gcd(minors[2])
    first, *others = (minor.quo(common) for minor in minors)
    special = sympy.gcd_list([first.resultant(other).as_expr() for other in others])
    factors = [factor for factor, _ in sympy.factor_list(special)[1]]
    if all(any(sympy.cancel(factor / value).is_number for value in line.values()) for factor in factors):
        return []
    states = {order[pivot] for pivot in pivots}
    unforced = [*rows, *({Jet.make_identity(i, 1): sympy.S.One} for i in range(output_count) if i not in states)]
    return smith.solve_ode_system(OperatorRing(inputs, unforced), unforced, output_count)[1]


def _is_opaque(atom: sympy.Expr) -> bool:
    """Whether `atom` is not a rational function of its arguments."""
    return not (atom.is_Pow and atom.exp.is_Integer)
