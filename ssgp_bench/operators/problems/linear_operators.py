"""Parsing, application, composition and formatting of linear differential and shift operators."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import sympy
from sympy import Expr, Symbol
from sympy.printing.str import StrPrinter

from ssgp_bench.configuration.formulas import FUNCTIONS, parse_formula
from ssgp_bench.errors import InputError

MAX_ORDER = 12


class Jet(NamedTuple):
    """(∂^order f)(x + shift), where f is the function with index `function`."""

    function: int
    order: tuple[int, ...]
    shift: tuple[Expr, ...]

    @classmethod
    def make_identity(cls, function: int, dimension: int) -> Jet:
        return cls(function, (0,) * dimension, (sympy.S.Zero,) * dimension)

    def differentiate(self, axis: int) -> Jet:
        return self._replace(order=tuple(n + (other_axis == axis) for other_axis, n in enumerate(self.order)))


# A row or column of an operator matrix, with coefficients left of the derivatives. `Jet.function` is the entry's index.
type Operator = dict[Jet, Expr]


@dataclass(frozen=True)
class LinearEquation:
    """operator · f = value. `text` is the source string, for messages."""

    operator: Operator
    value: Expr
    text: str


class OperatorParser:
    """Parses formulas that are linear in `functions` of `inputs`. `substitutions` defines the other names."""

    def __init__(self, inputs: Sequence[Symbol], functions: Sequence[str], substitutions: Mapping[str, Expr]) -> None:
        self.inputs, self.functions = inputs, functions
        self._jets: dict[Symbol, Jet] = {}
        function_symbols = {
            name: self._register_symbol(Jet.make_identity(function_index, len(inputs)))
            for function_index, name in enumerate(functions)
        }
        self._symbols_by_name = {**{x.name: x for x in inputs}, **function_symbols, **substitutions}
        shifted_calls = {
            name: partial(self._parse_shifted_call, function_index) for function_index, name in enumerate(functions)
        }
        self._callables: dict[str, Callable[..., Expr]] = {**FUNCTIONS, "diff": self._parse_derivative, **shifted_calls}

    def parse_expression(self, text: str) -> Expr:
        return parse_formula(text, self._symbols_by_name, self._callables)

    def parse_differences(self, text: str) -> list[Expr]:
        """[a − b] for `a = b`, and [a − c, b − c] for `a = b = c`."""
        parts = text.replace("==", "=").split("=")
        if len(parts) < 2 or not all(part.strip() for part in parts) or set(text) & set("<>!"):
            raise InputError(f"{text!r} is malformed: write an equation as left = right")
        *left_sides, right_side = map(self.parse_expression, parts)
        return [left_side - right_side for left_side in left_sides]

    def parse_equations(self, text: str) -> list[LinearEquation]:
        equations = []
        for difference in self.parse_differences(text):
            operator, constant_term = self.split_affine(difference, text)
            if not operator:
                raise InputError(f"{text!r} contains none of the outputs {', '.join(self.functions)}")
            equations.append(LinearEquation(operator, -constant_term, text))
        return equations

    def split_affine(self, formula: Expr, text: str) -> tuple[Operator, Expr]:
        """Split `formula` into its linear operator and its constant term. `text` is quoted in errors."""
        symbols = sorted(formula.free_symbols & self._jets.keys(), key=str)
        operator = collect_terms((self._jets[symbol], formula.diff(symbol)) for symbol in symbols)
        if any(coefficient.has(*symbols) for coefficient in operator.values()):
            terms = sympy.Add.make_args(sympy.expand(formula))
            nonlinear_term = next(term for term in terms if any(term.diff(symbol).has(*symbols) for symbol in symbols))
            raise InputError(f"in {text!r}, the term {format_formula(nonlinear_term.as_coeff_Mul()[1])} is nonlinear")
        return operator, sympy.expand(formula).xreplace(dict.fromkeys(symbols, sympy.S.Zero))

    def format_operator(self, operator: Operator) -> str:
        return format_formula(
            sympy.Add(*(coefficient * self._register_symbol(jet) for jet, coefficient in operator.items()))
        )

    def _register_symbol(self, jet: Jet) -> Symbol:
        name = self.functions[jet.function]
        if any(jet.shift):
            name += f"({', '.join(format_formula(x + step) for x, step in zip(self.inputs, jet.shift, strict=True))})"
        if any(jet.order):
            specifiers = (f"{x}, {n}" if n > 1 else x.name for x, n in zip(self.inputs, jet.order, strict=True) if n)
            name = f"diff({name}, {', '.join(specifiers)})"
        self._jets[Symbol(name)] = jet
        return Symbol(name)

    def _parse_shifted_call(self, function_index: int, *arguments: Expr) -> Symbol:
        shift = tuple(argument - x for argument, x in zip(arguments, self.inputs, strict=False))
        if len(arguments) != len(self.inputs) or not all(step.is_number for step in shift):
            raise ValueError(f"give {', '.join(map(str, self.inputs))} in this order, each plus or minus a number")
        return self._register_symbol(Jet(function_index, (0,) * len(shift), shift))

    def _parse_derivative(self, formula: Expr, *specifiers: Expr) -> Expr:
        axes: list[int] = []
        for previous, step in zip((None, *specifiers), specifiers, strict=False):
            if step in self.inputs:
                axes.append(self.inputs.index(step))
            elif previous in self.inputs and step.is_Integer and 0 < step <= MAX_ORDER:
                axes += axes[-1:] * (int(step) - 1)
            else:
                raise ValueError(f"{step} is neither an input nor an order from 1 to {MAX_ORDER} after one")
        if not 0 < len(axes) <= MAX_ORDER:
            raise ValueError(f"write diff(f, x), diff(f, x, 2) or diff(f, x, y), up to order {MAX_ORDER}")
        for axis in axes:
            symbols = formula.free_symbols & self._jets.keys()
            chain_rule_terms = [
                formula.diff(symbol) * self._register_symbol(self._jets[symbol].differentiate(axis))
                for symbol in symbols
            ]
            formula = sympy.Add(formula.diff(self.inputs[axis]), *chain_rule_terms)
        return formula


def collect_terms(terms: Iterable[tuple[Jet, Expr]]) -> Operator:
    """Sum the coefficients of equal jets, and drop the terms that cancel."""
    sums: Operator = defaultdict(lambda: sympy.S.Zero)
    for jet, coefficient in terms:
        sums[jet] += coefficient
    return {jet: coefficient for jet, coefficient in sums.items() if sympy.expand(coefficient) != 0}


def apply_row(row: Operator, functions: Sequence[Expr], inputs: Sequence[Symbol]) -> Expr:
    """Σ coefficient · jet, with the formulas `functions` substituted."""
    return sympy.Add(*(c * _evaluate_jet(functions[jet.function], jet, inputs) for jet, c in row.items()))


def apply_column(column: Operator, function: Expr, output_count: int, inputs: Sequence[Symbol]) -> list[Expr]:
    """The `output_count` formulas that result from applying `column` to the scalar formula `function`."""
    values = [sympy.S.Zero] * output_count
    for jet, coefficient in column.items():
        values[jet.function] += coefficient * _evaluate_jet(function, jet, inputs)
    return values


def transpose_operators(operators: Sequence[Operator], component_count: int) -> list[Operator]:
    """Convert the rows of an operator matrix to its `component_count` columns, or the columns to its rows."""
    return [
        {
            jet._replace(function=function_index): coefficient
            for function_index, operator in enumerate(operators)
            for jet, coefficient in operator.items()
            if jet.function == component
        }
        for component in range(component_count)
    ]


def compose_operators(row: Operator, rows: Sequence[Operator], inputs: Sequence[Symbol]) -> Operator:
    """The product of `row` and the operator matrix whose rows are `rows`."""
    terms = []
    for outer, factor in row.items():
        inner = rows[outer.function]
        for axis, count in enumerate(outer.order):
            for _ in range(count):
                differentiated = [(jet.differentiate(axis), c) for jet, c in inner.items()]
                inner = collect_terms(differentiated + [(jet, c.diff(inputs[axis])) for jet, c in inner.items()])
        for jet, coefficient in inner.items():
            shift = tuple(a + b for a, b in zip(jet.shift, outer.shift, strict=True))
            terms.append((jet._replace(shift=shift), factor * _shift_inputs(coefficient, outer.shift, inputs)))
    return collect_terms(terms)


def compute_denominator(operator: Operator, inputs: Sequence[Symbol]) -> Expr:
    """The least common multiple of the denominators that depend on `inputs`."""
    denominators = [sympy.denom(_combine_fractions(coefficient)) for coefficient in operator.values()]
    return sympy.lcm_list([item.as_independent(*inputs, as_Add=False)[1] for item in denominators])


def clear_denominators(row: Operator, inputs: Sequence[Symbol]) -> Operator:
    """Multiply `row` by its common denominator."""
    factor = compute_denominator(row, inputs)
    return row if factor == 1 else {jet: sympy.cancel(_combine_fractions(c) * factor) for jet, c in row.items()}


def _combine_fractions(coefficient: Expr) -> Expr:
    return sympy.together(coefficient.replace(sympy.tan, lambda angle: sympy.sin(angle) / sympy.cos(angle)))


def _evaluate_jet(function: Expr, jet: Jet, inputs: Sequence[Symbol]) -> Expr:
    return _shift_inputs(function.diff(*zip(inputs, jet.order, strict=True)), jet.shift, inputs)


def _shift_inputs(function: Expr, shift: Sequence[Expr], inputs: Sequence[Symbol]) -> Expr:
    return function.xreplace({x: x + step for x, step in zip(inputs, shift, strict=True) if step})


class _FormulaPrinter(StrPrinter):
    def _print_Exp1(self, _: Expr) -> str:
        return "exp(1)"  # `E` may be a user-defined symbol


def format_formula(formula: Expr) -> str:
    """Format `formula` in the syntax of `parse_formula`."""
    return _FormulaPrinter().doprint(formula)
