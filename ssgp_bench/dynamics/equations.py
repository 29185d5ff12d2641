"""Learned equations of motion as plain data, and their text, LaTeX and SymPy forms."""

import ast
import math
import re
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

lazy import pandas as pd
lazy import sympy as sp

lazy from ssgp_bench.configuration.formulas import FUNCTIONS, parse_formula

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*+(?!\()")  # of a variable, as opposed to a function
_DERIVATIVE = re.compile(r"(v|a|dq|dp|dv)(\d*)")
_PLACEHOLDER = re.compile(r"(?P<operator>\*\*|[-+*/]?)(?P<space> *)\{(?P<index>\d+)\}(?=(?P<power> *\*\*)?)")
_UNIT_FACTOR = re.compile(r"([^\W\d²³]+|°)(?:\^?(-?\d)|([²³]))?")
_LINE_WIDTH = 110


@dataclass(frozen=True)
class Coefficient:
    """An estimated number with its 95% interval, which is NaN if the model gives none."""

    term: str  # what it multiplies, as a formula in canonical names: "sin(q1 - q2)", "v*abs(v)", "sign(v)"
    kind: str  # "mass", "potential", "hamiltonian", "friction", "input", "force", "parameter" or "sensor"
    value: float
    lower: float
    upper: float
    unit_powers: dict[str, float] = field(default_factory=dict)  # by canonical column name: {"q": 1, "t": -2}
    note: str = ""  # such as "rests on the preference for a diagonal mass matrix"

    def format_value(self) -> str:
        """The value, to the significant digits that resolve its interval."""
        return f"{self.value:z.{count_digits(self.lower, self.upper)}g}"


@dataclass(frozen=True)
class Equation:
    """`left` = `right`. Each side is a formula with the placeholder `{i}` for coefficient i.

    Formulas use the canonical names q, v or p, u, and `a` for dv/dt, numbered if there are several.
    """

    left: str  # "a", "{0}*a1 + {1}*cos(q1 - q2)*a2", or the time derivative of a coordinate: "dq1", "dp1"
    right: str  # "-{2}*sin(q) - {3}*v"


@dataclass(frozen=True, repr=False)
class Equations:
    """Equations of motion in the names and units of the training data. `str` gives them with their coefficients."""

    equations: list[Equation]
    estimates: list[Coefficient]
    notes: list[str] = field(default_factory=list)  # such as that a Gaussian part remains
    titles: dict[str, str] = field(default_factory=dict)  # the user's name for each canonical name
    units: dict[str, str] = field(default_factory=dict)  # the unit of each canonical name, where the file states it
    # Columns with one entry for each run: its label, its known parameters, and the coefficients that differ.
    run_table: dict[str, list[Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        rows = [
            [
                row["term"],
                row["kind"],
                estimate.format_value(),
                format_interval(estimate.lower, estimate.upper),
                row["unit"],
                row["note"],
            ]
            for estimate, row in zip(self.estimates, self.list_coefficients(), strict=True)
        ]
        run_rows = [
            [f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in row]
            for row in zip(*self.run_table.values(), strict=True)
        ]
        blocks = [
            "\n".join(textwrap.fill(line, _LINE_WIDTH, subsequent_indent="    ") for line in self.format_equations()),
            format_columns(["Term", "Kind", "Value", "95% interval", "Unit", "Note"], rows),
            format_columns(list(self.run_table), run_rows),
            "\n".join(self.notes),
        ]
        return "\n\n".join(filter(None, blocks))

    @property
    def coefficients(self) -> pd.DataFrame:
        """A row for each coefficient: `term`, `kind`, `value`, `lower`, `upper` (95%), `unit` and `note`."""
        return pd.DataFrame(
            self.list_coefficients(), columns=["term", "kind", "value", "lower", "upper", "unit", "note"]
        )

    @property
    def runs(self) -> pd.DataFrame:
        """`run_table` as a DataFrame. It is empty unless the runs differ."""
        return pd.DataFrame(self.run_table)

    @property
    def sympy(self) -> list[sp.Eq]:
        """The equations with full-precision coefficients, in plain symbols that carry the columns' names.

        A derivative that has no column keeps its canonical name, such as `v` or `a`.
        """
        values = [sp.Float(estimate.value) for estimate in self.estimates]
        symbols = {sp.Symbol(name): sp.Symbol(title) for name, title in self.titles.items()}
        return [
            sp.Eq(
                *(sp.Add(*_parse_terms(side, values)).xreplace(symbols) for side in (equation.left, equation.right)),
                evaluate=False,
            )
            for equation in self.equations
        ]

    @property
    def latex(self) -> str:
        """An `aligned` environment, for use in math mode."""
        values = [sp.Float(estimate.format_value(), 15) for estimate in self.estimates]

        def format_side(formula: str) -> str:
            terms = [
                sp.latex(
                    term, symbol_names={symbol: self._format_latex_name(symbol.name) for symbol in term.free_symbols}
                )
                for term in _parse_terms(formula, values)
            ]
            return " ".join([terms[0], *(term if term.startswith("-") else f"+ {term}" for term in terms[1:])])

        lines = [f"{format_side(equation.left)} &= {format_side(equation.right)}" for equation in self.equations]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def format_equations(self) -> list[str]:
        """One line of text for each equation. A prime is a time derivative."""
        return [
            " = ".join(
                self.substitute_names(_PLACEHOLDER.sub(self._format_placeholder, side))
                for side in (equation.left, equation.right)
            )
            for equation in self.equations
        ]

    def list_coefficients(self) -> list[dict[str, Any]]:
        """The rows of `coefficients`."""
        return [
            {
                "term": estimate.term if estimate.kind == "parameter" else self.substitute_names(estimate.term),
                "kind": estimate.kind,
                "value": float(estimate.value),
                "lower": float(estimate.lower),
                "upper": float(estimate.upper),
                "unit": format_unit(estimate.unit_powers, self.units, self.titles),
                "note": estimate.note,
            }
            for estimate in self.estimates
        ]

    def _format_placeholder(self, match: re.Match[str]) -> str:
        """A coefficient's value, with a negative sign merged into a preceding + or −."""
        estimate, operator = self.estimates[int(match["index"])], match["operator"]
        text = estimate.format_value()
        if estimate.value < 0 and (match["power"] or operator in ("*", "/", "**")):
            text = f"({text})"
        elif estimate.value < 0 and operator:
            is_unary = match.string[: match.start()].rstrip()[-1:] in ("", "(", "*", "/")
            operator, text = "-" if operator == "+" else "" if is_unary else "+", text[1:]
        return f"{operator}{'' if match.start() == 0 else match['space']}{text}"

    def _resolve_name(self, name: str) -> tuple[str, int]:
        """The title of the column that a canonical name is a time derivative of, and the order of the derivative."""
        match = _DERIVATIVE.fullmatch(name)
        if name in self.titles or not match:
            return self.titles.get(name, name), 0
        base_name, order = {"v": ("q", 1), "a": ("q", 2)}.get(match[1], (match[1][-1], 1))
        title, base_order = self._resolve_name(base_name + match[2])
        return title, base_order + order

    def substitute_names(self, formula: str) -> str:
        """`formula` with the user's titles in place of the canonical names."""

        def format_name(match: re.Match[str]) -> str:
            title, order = self._resolve_name(match[0])
            return (title if title.isidentifier() else f'"{title}"') + "'" * order

        return _NAME.sub(format_name, formula)

    def _format_latex_name(self, name: str) -> str:
        title, order = self._resolve_name(name)
        spelled = re.sub(r"[α-κμ-ξπρσ-ω]", lambda match: unicodedata.name(match[0]).split()[-1].lower(), title)
        match = re.fullmatch(r"([A-Za-z]+)_?\d*", spelled)
        if match and (len(match[1]) == 1 or match[1].lower() in sp.core.alphabets.greeks):
            text = sp.latex(sp.Symbol(spelled))
        else:
            escaped = re.sub(r"[\\{}$&#%_^~]", lambda match: f"\\symbol{{{ord(match[0])}}}", spelled)
            text = f"\\textrm{{{escaped}}}"
        return f"\\{'d' * order}ot{{{text}}}" if order else text


def count_digits(lower: float, upper: float) -> int:
    """The significant digits, from 3 to 8, at which the ends of an interval differ; 4 without an interval."""
    if not 0 < upper - lower < math.inf:
        return 4
    return int(min(8, max(3, math.log10(max(abs(lower), abs(upper)) / (upper - lower)) + 2.5)))


def format_interval(lower: float, upper: float) -> str:
    """`lower to upper`; `fixed` if they are equal, and empty if either is NaN."""
    if math.isnan(lower) or math.isnan(upper):
        return ""
    digit_count = count_digits(lower, upper)
    return "fixed" if lower == upper else f"{lower:z.{digit_count}g} to {upper:z.{digit_count}g}"


def format_unit(powers: Mapping[str, float], units: Mapping[str, str], titles: Mapping[str, str]) -> str:
    """The product of columns' units to `powers`, such as `rad/s^2`. `[x]` is the unstated unit of the column x."""
    totals: defaultdict[str, float] = defaultdict(float)
    for name, power in powers.items():
        for symbol, exponent in _factor_unit(name, units, titles):
            totals[symbol] += exponent * power
    numerator, denominator = (
        [
            symbol + (f"^{abs(power):g}" if abs(power) != 1 else "")
            for symbol, power in totals.items()
            if sign * power > 0
        ]
        for sign in (1, -1)
    )
    if not denominator:
        return " ".join(numerator)
    return f"{' '.join(numerator) or 1}/" + (denominator[0] if len(denominator) == 1 else f"({' '.join(denominator)})")


def format_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A left-aligned text table without its empty columns."""
    columns = [[title, *cells] for title, *cells in zip(header, *rows, strict=True) if any(cells)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*padded, strict=True))


def _factor_unit(name: str, units: Mapping[str, str], titles: Mapping[str, str]) -> list[tuple[str, int]]:
    """The unit of a column as symbols with exponents. A unit that is no simple product or quotient is one symbol."""
    if not units.get(name):
        if match := re.fullmatch(r"([va])(\d*)", name):
            time_factors = [
                (symbol, -power * (1 + (match[1] == "a"))) for symbol, power in _factor_unit("t", units, titles)
            ]
            return _factor_unit(f"q{match[2]}", units, titles) + time_factors
        return [(f"[{titles.get(name, name)}]", 1)]
    factors = []
    for index, part in enumerate(units[name].split("/")):
        for text in re.split(r"[ *·]+", part.strip()):
            if not (match := _UNIT_FACTOR.fullmatch(text)):
                return [(f"({units[name]})", 1)]
            exponent = int(match[2]) if match[2] else unicodedata.digit(match[3] or "1")
            factors.append((match[1], -exponent if index else exponent))
    return factors


def _parse_terms(formula: str, values: Sequence[sp.Float]) -> Iterator[sp.Expr]:
    """The terms of a sum in their written order. They pass the formula whitelist, since model files are untrusted."""
    source = re.sub(r"\{(\d+)\}", r"_c\1", formula).replace("^", "**")
    symbols = {name: sp.Symbol(name) for name in _NAME.findall(source) if name != "pi"}
    functions = {name: sp.Function(name) for name in re.findall(r"(\w+)\(", source)}
    functions |= {"abs": sp.Abs, "Abs": sp.Abs, "sign": sp.sign, **FUNCTIONS}
    substitutions = {sp.Symbol(f"_c{index}"): value for index, value in enumerate(values)}
    node, terms = ast.parse(source.strip(), mode="eval").body, []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        terms.append((1 if isinstance(node.op, ast.Add) else -1, node.right))
        node = node.left
    for sign, term in reversed([*terms, (1, node)]):
        yield (sign * parse_formula(ast.unparse(term), symbols, functions)).xreplace(substitutions)
