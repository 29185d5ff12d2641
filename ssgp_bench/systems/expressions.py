"""A system's formulas: from YAML values to SymPy expressions, and from those to NumPy functions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from ssgp_bench.configuration.formulas import NONSMOOTH_FUNCTIONS, parse_formula
from ssgp_bench.errors import InputError
from ssgp_bench.systems.definition import is_finite_number, to_list

type CompiledExpressions = Callable[[np.ndarray, np.ndarray], np.ndarray]
type Namespace = Mapping[str, sympy.Expr]

_MAX_NUMPY_INTEGER = 2**63 - 1  # NumPy's functions reject a larger Python int


def create_symbols(names: Iterable[str]) -> list[sympy.Symbol]:
    """A real symbol for each name."""
    return [sympy.Symbol(name, real=True) for name in names]


def parse_scalar(key: str, value: Any, namespace: Namespace) -> sympy.Expr:
    """The formula or number `value` of the YAML key `key`, in the names of `namespace`."""
    if not (isinstance(value, str) or is_finite_number(value)):
        raise InputError(f"`{key}` must be a formula or a finite number, not {value!r}")
    try:
        return parse_formula(str(value), namespace, NONSMOOTH_FUNCTIONS)
    except InputError as error:
        raise InputError(f"`{key}`: {error}") from None


def parse_vector(key: str, value: Any, length: int, namespace: Namespace) -> sympy.Matrix:
    """A column of `length` formulas, one for each degree of freedom."""
    if len(items := to_list(value)) != length:
        raise InputError(f"`{key}` must have {length} formula(s), one for each degree of freedom, not {len(items)}")
    return sympy.Matrix([parse_scalar(key, item, namespace) for item in items])


def parse_mass_matrix(value: Any, dof_count: int, namespace: Namespace) -> sympy.Matrix:
    """M (N, N), from one formula for every coordinate, a list for the diagonal, or a list of rows."""
    if not isinstance(value, list):
        return parse_scalar("mass", value, namespace) * sympy.eye(dof_count)
    if not any(isinstance(row, list) for row in value):
        return sympy.diag(*parse_vector("mass", value, dof_count, namespace))
    if any(len(to_list(rows)) != dof_count for rows in (value, *value)):
        raise InputError(f"`mass` must have {dof_count} rows of {dof_count} formulas")
    matrix = sympy.Matrix([parse_vector("mass", row, dof_count, namespace).T for row in value])
    for (row, column), entry in (matrix - matrix.T).todok().items():
        if sympy.expand_mul(entry) != 0:
            raise InputError(
                f"`mass` must be symmetric; its entry ({row + 1}, {column + 1}) differs from the transpose"
            )
    return matrix


def compile_expressions(
    expressions: Sequence[sympy.Expr], variables: Sequence[sympy.Symbol], parameters: Sequence[sympy.Symbol]
) -> CompiledExpressions:
    """A function from values of `variables` (..., V) and of `parameters` (P, ...) to those of `expressions` (..., E).

    Overflow and invalid operations give inf or NaN, without a warning.
    """
    rationals = sympy.Tuple(*expressions).atoms(sympy.Rational)
    floats = {n: sympy.Float(n, 17) for n in rationals if max(abs(n.p), n.q) > _MAX_NUMPY_INTEGER}
    if floats:
        expressions = sympy.Tuple(*expressions).xreplace(floats)
    function = sympy.lambdify([*variables, *parameters], list(expressions), "numpy", dummify=True, cse=True)

    def evaluate_expressions(x: np.ndarray, parameter_values: np.ndarray) -> np.ndarray:
        result = np.empty((*x.shape[:-1], len(expressions)))
        with np.errstate(all="ignore"):
            for index, column in enumerate(function(*(x[..., d] for d in range(len(variables))), *parameter_values)):
                result[..., index] = column
        return result

    return evaluate_expressions
