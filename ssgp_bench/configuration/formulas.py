"""The parser of users' formulas: a whitelist over Python's syntax tree, because SymPy's parsers run `eval`."""

import ast
import math
import operator
import sys
from collections.abc import Callable, Mapping

import sympy

from ssgp_bench.errors import InputError

# These limits bound the time of exact arithmetic and of expansion.
MAX_LENGTH = 2000  # characters
MAX_EXPONENT = 64
MAX_DIGITS = 400  # of an exact power

_FUNCTION_NAMES = ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log", "sqrt"]
FUNCTIONS: dict[str, Callable[..., sympy.Expr]] = {name: getattr(sympy, name) for name in _FUNCTION_NAMES}
# For friction laws and input signals, which are never differentiated symbolically.
NONSMOOTH_FUNCTIONS = FUNCTIONS | {"sign": sympy.sign, "abs": sympy.Abs}
_BINARY_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_UNARY_OPERATORS: dict[type, Callable[..., sympy.Expr]] = {ast.UAdd: operator.pos, ast.USub: operator.neg}


def parse_formula(
    text: str,
    symbols: Mapping[str, sympy.Expr],
    functions: Mapping[str, Callable[..., sympy.Expr]] = FUNCTIONS,
) -> sympy.Expr:
    """Parse arithmetic on numbers, `pi`, `symbols` and `functions`. Decimals are exact, and `^` is a power."""
    source = " ".join(str(text).replace("^", "**").split())
    if len(source) > MAX_LENGTH:
        raise InputError(f"a formula has {len(source)} characters; the limit is {MAX_LENGTH}")
    names = {"pi": sympy.pi, **symbols}

    def make_input_error(node: ast.expr, reason: str) -> InputError:
        part = ast.get_source_segment(source, node)
        return InputError(f"in {source!r}, {part!r} at column {node.col_offset + 1} {reason}")

    def convert_node(node: ast.expr) -> sympy.Expr:
        # Checked bottom-up, because SymPy does not terminate on a function of a number such as exp(exp(50)).
        if _overflows(expression := apply_node(node)):
            raise make_input_error(node, "overflows double precision")
        return expression

    def apply_node(node: ast.expr) -> sympy.Expr:
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                if value > sys.float_info.max:
                    raise make_input_error(node, "overflows double precision")
                return sympy.Rational(repr(value))
            case ast.Name(id=name):
                if name not in names:
                    raise make_input_error(node, f"is an unknown symbol; known: {', '.join(names)}")
                return names[name]
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _UNARY_OPERATORS:
                return _UNARY_OPERATORS[type(sign)](convert_node(operand))
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                base, exponent = convert_node(left), convert_node(right)
                if _is_power_too_large(base, exponent):
                    raise make_input_error(node, f"is too large a power; exponents go up to {MAX_EXPONENT}")
                return base**exponent
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _BINARY_OPERATORS:
                return _BINARY_OPERATORS[type(op)](convert_node(left), convert_node(right))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name not in functions:
                    raise make_input_error(node, f"calls an unknown function; known: {', '.join(functions)}")
                values = [convert_node(argument) for argument in arguments]
                if name in NONSMOOTH_FUNCTIONS and len(values) != 1:
                    raise make_input_error(node, "needs exactly one argument")
                try:
                    return functions[name](*values)
                except (TypeError, ValueError) as error:
                    raise make_input_error(node, f"has the wrong arguments: {' '.join(str(error).split())}") from None
        raise make_input_error(node, "is not allowed; use numbers, symbols, + - * / ** and functions")

    try:
        expression = convert_node(ast.parse(source, mode="eval").body)
    except SyntaxError as error:
        raise InputError(f"{source!r} is malformed at column {error.offset or len(source)}: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{source[:40]!r}... is nested too deeply") from None
    if isinstance(expression, sympy.Basic) and expression.has(sympy.zoo, sympy.nan, sympy.oo, -sympy.oo, sympy.I):
        raise InputError(f"{source!r} is not real and finite")
    return expression


def _overflows(expression: object) -> bool:
    """Return whether a constant expression, or a coefficient of any other, exceeds the range of a float."""
    if not isinstance(expression, sympy.Expr):
        return False
    if any(abs(number.p) > int(sys.float_info.max) * number.q for number in expression.atoms(sympy.Rational)):
        return True
    magnitude = abs(expression.evalf()) if expression.is_number else None
    return isinstance(magnitude, sympy.Float) and math.isinf(float(magnitude))


def _is_power_too_large(base: sympy.Expr, exponent: sympy.Expr) -> bool:
    """Exact arithmetic does not terminate on 9**9**9, nor on an equivalent nest of small powers."""
    if not exponent.is_number or not exponent.is_finite:
        return False
    magnitude = abs(complex(exponent))
    digit_count = max((math.log10(max(abs(n.p), n.q)) for n in base.atoms(sympy.Rational)), default=0)
    inner_exponent = max((abs(power.exp) for power in base.atoms(sympy.Pow) if power.exp.is_Rational), default=1)
    return bool(magnitude * inner_exponent > MAX_EXPONENT or magnitude * digit_count > MAX_DIGITS)
