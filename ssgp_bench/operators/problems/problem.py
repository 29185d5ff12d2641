"""Parsing and validation of a problem definition. `example.py` parses `observations`, `truth` and `figure`."""

import difflib
import json
import keyword
import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sympy
import yaml
from sympy import Expr, Symbol

from ssgp_bench.configuration import registry
from ssgp_bench.configuration.formulas import FUNCTIONS
from ssgp_bench.errors import InputError
from ssgp_bench.operators.kernels import Kernel, SquaredExponential
from ssgp_bench.operators.problems.kernel_parser import format_kernel, parse_kernel
from ssgp_bench.operators.problems.linear_operators import (
    LinearEquation,
    Operator,
    OperatorParser,
    format_formula,
    transpose_operators,
)

PROBLEM_KEYS = ["description", "inputs", "outputs", "equations", "parameters", "boundary", "mean", "parametrisation"]
PROBLEM_KEYS += ["coefficients", "kernel", "noise", "observations", "truth", "figure"]
MAX_INPUTS, MAX_OUTPUTS, MAX_PARAMETERS, MAX_BYTES = 8, 32, 20, 1_000_000


@dataclass(frozen=True)
class Parameter:
    """A learned physical parameter. `start` is its initial value, and sets its scale."""

    start: float = 1.0
    positive: bool = False


class Problem:
    """Equations, boundary conditions and prior settings, parsed from `definition`, the content of a problem file.

    `boundary` holds pairs (equation, F): the equation holds on the surface F = 0.
    """

    def __init__(self, definition: Mapping[str, Any]) -> None:
        self.definition = entries = {key: value for key, value in definition.items() if value is not None}
        validate_mapping("the problem", entries, PROBLEM_KEYS)
        self._reserved_names = {*FUNCTIONS, "pi", "diff", "on", "or"}
        self.inputs = self._read_names("inputs", MAX_INPUTS)
        self.outputs = self._read_names("outputs", MAX_OUTPUTS)
        for name in {f"{output}_std" for output in self.outputs} & self._reserved_names:
            raise InputError(f"the name {name} is needed for a column of the prediction; choose another")
        self.symbols = [Symbol(name) for name in self.inputs]
        self.substitutions: dict[str, Expr] = {}
        self.learned_parameters: dict[str, Parameter] = {}
        self._read_parameters(entries.get("parameters", {}))

        if "equations" not in entries:
            raise InputError("the problem has no equations; write `equations: []` for an unconstrained GP")
        parser = OperatorParser(self.symbols, self.outputs, self.substitutions)
        self.equations = [
            item
            for text in _validate_formula_list("equations", entries["equations"])
            for item in parser.parse_equations(text)
        ]
        self.boundary = [
            item
            for text in _validate_formula_list("boundary", entries.get("boundary", []))
            for item in self._parse_boundary_condition(text)
        ]
        self.mean = self._read_mean(entries["mean"]) if "mean" in entries else None
        self.parametrisation = (
            self._read_parametrisation(entries["parametrisation"]) if "parametrisation" in entries else None
        )
        self.coefficients = entries.get("coefficients")
        if self.coefficients not in (None, "polynomial", "rational"):
            raise InputError(f"coefficients must be polynomial or rational, not {self.coefficients!r}")
        self.kernels = self._read_kernels()
        self.noise = self._read_noise(entries.get("noise", {}))
        self._validate_parameter_usage()
        self.definition = json.loads(json.dumps(entries, default=_to_json_value))

    def parse_expression(self, text: Any) -> Expr:
        """Parse a formula in the inputs and parameters."""
        return OperatorParser(self.symbols, [], self.substitutions).parse_expression(text)

    def parse_number(self, text: Any, label: str) -> float:
        """Parse a constant formula. `label` names the setting in errors."""
        value = self.parse_expression(text) if not isinstance(text, list | dict) else sympy.nan
        if not (value.is_number and value.is_real and math.isfinite(float(value))):
            raise InputError(f"{label} must be a number, not {text!r}")
        return float(value)

    def list_formulas(self) -> list[Expr]:
        """All coefficients, right-hand sides, surfaces and entries of the mean."""
        formulas = [*(self.mean or []), *(surface for _, surface in self.boundary)]
        for equation in [*self.equations, *(equation for equation, _ in self.boundary)]:
            formulas += [equation.value, *equation.operator.values()]
        return formulas

    def format_equation(self, equation: LinearEquation) -> str:
        """`equation` as `operator = value`. Its own `text` may state several equations."""
        operator = OperatorParser(self.symbols, self.outputs, {}).format_operator(equation.operator)
        return f"{operator} = {format_formula(equation.value)}"

    def make_latent_names(self, latent_count: int) -> list[str]:
        """Names g1, g2, … for the latent processes, distinct from all user-defined names."""
        prefix = "g"
        while any(re.fullmatch(rf"{prefix}\d+", name) for name in self._reserved_names):
            prefix += "g"
        return [f"{prefix}{index + 1}" for index in range(latent_count)]

    def _reserve_name(self, name: Any, key: str) -> str:
        if not isinstance(name, str):
            raise InputError(f"{key}: {name!r} is not a name; YAML needs quotes around names such as on and no")
        if not name.isidentifier() or keyword.iskeyword(name) or unicodedata.normalize("NFKC", name) != name:
            raise InputError(f"{key}: {name!r} cannot be a name in a formula; use plain letters, digits and _")
        if name in self._reserved_names:
            raise InputError(f"{key}: the name {name} is already in use")
        self._reserved_names.add(name)
        return name

    def _read_names(self, key: str, max_count: int) -> list[str]:
        names = self.definition.get(key)
        if not isinstance(names, list | tuple) or not 0 < len(names) <= max_count:
            raise InputError(
                f"{key} must be a list of 1 to {max_count} names, such as [{'x, y' if key == 'inputs' else 'u, v'}]"
            )
        return [self._reserve_name(name, key) for name in names]

    def _read_parameters(self, node: Any) -> None:
        items = (
            [(name, None) for name in node]
            if isinstance(node, list | tuple)
            else validate_mapping("parameters", node).items()
        )
        for name, value in items:
            self._reserve_name(name, "parameters")
            if value is None or isinstance(value, Mapping):
                options = validate_mapping(f"parameters.{name}", value or {}, ["start", "positive"])
                start, positive = (
                    self.parse_number(options.get("start", 1), f"the start of {name}"),
                    options.get("positive", False),
                )
                if not isinstance(positive, bool):
                    raise InputError(f"parameters.{name}.positive must be true or false, not {positive!r}")
                if start == 0 or (positive and start < 0):
                    raise InputError(
                        f"the start of {name} sets its scale, so it must {'be above' if positive else 'not be'} 0"
                    )
                self.substitutions[name], self.learned_parameters[name] = Symbol(name), Parameter(start, positive)
            else:
                self.substitutions[name] = self.parse_expression(value)
        if len(self.learned_parameters) > MAX_PARAMETERS:
            raise InputError(
                f"{len(self.learned_parameters)} parameters are to be learned; the limit is {MAX_PARAMETERS}"
            )

    def _validate_parameter_usage(self) -> None:
        formulas = self.list_formulas()
        for name in self.learned_parameters:
            if not any(formula.has(Symbol(name)) for formula in formulas):
                raise InputError(f"the parameter {name} occurs in no equation, so it cannot be learned")

    def _parse_boundary_condition(self, text: str) -> list[tuple[LinearEquation, Expr]]:
        """Parse `u = v = 0 on x = 0 or x = 1` into one (equation, surface) pair per combination."""
        parts = re.split(r"\s+on\s+", text)
        if len(parts) != 2:
            raise InputError(f"the boundary condition {text!r} is malformed: write it like u = 0 on x = 1")
        surface_parser = OperatorParser(self.symbols, [], self.substitutions)
        surfaces = [
            surface
            for surface_text in re.split(r"\s+or\s+", parts[1])
            for surface in surface_parser.parse_differences(surface_text)
        ]
        if len(surfaces) > len(re.split(r"\s+or\s+", parts[1])) or not all(
            surface.has(*self.symbols) for surface in surfaces
        ):
            raise InputError(f"in {text!r}, each boundary must be one equation in {', '.join(self.inputs)}")
        equations = OperatorParser(self.symbols, self.outputs, self.substitutions).parse_equations(parts[0])
        return [
            (LinearEquation(item.operator, item.value, text), surface) for item in equations for surface in surfaces
        ]

    def _read_mean(self, node: Any) -> list[Expr]:
        formulas = validate_mapping("mean", node, self.outputs)
        return [self.parse_expression(formulas.get(name, 0)) for name in self.outputs]

    def _read_parametrisation(self, node: Any) -> list[Operator]:
        formulas = validate_mapping("parametrisation", node, self.outputs)
        latents = self.make_latent_names(MAX_OUTPUTS)
        used_latents = [
            name for name in latents if any(re.search(rf"\b{name}\b", str(text)) for text in formulas.values())
        ]
        parser, rows = OperatorParser(self.symbols, used_latents or latents[:1], self.substitutions), []
        for name in self.outputs:
            if name not in formulas:
                raise InputError(f"the parametrisation has no formula for {name}")
            row, constant_term = parser.split_affine(parser.parse_expression(formulas[name]), str(formulas[name]))
            if constant_term != 0:
                raise InputError(
                    f"in the parametrisation of {name}, {format_formula(constant_term)} belongs in the mean"
                )
            rows.append(row)
        return [column for column in transpose_operators(rows, len(used_latents)) if column]

    def _read_kernels(self) -> list[Kernel]:
        if "kernel" not in self.definition:
            return [SquaredExponential()]
        node = self.definition["kernel"]
        items = node if isinstance(node, list | tuple) else [node]
        texts = [format_kernel(item, self.inputs) if isinstance(item, Kernel) else item for item in items]
        if not texts or not all(isinstance(text, str) for text in texts):
            raise InputError("write the kernel as a formula, such as squared_exponential(lengthscale=1, variance=1)")
        self.definition["kernel"] = texts
        return [
            parse_kernel(text, self.inputs, lambda part: self.parse_number(part, "a kernel's setting"))
            for text in texts
        ]

    def _read_noise(self, node: Any) -> list[float | None]:
        """The noise standard deviation of each output, or None where it is learned."""
        noise_by_output = (
            validate_mapping("noise", node, self.outputs)
            if isinstance(node, Mapping)
            else dict.fromkeys(self.outputs, node)
        )
        noise = [
            None if noise_by_output.get(name) is None else self.parse_number(noise_by_output[name], "noise")
            for name in self.outputs
        ]
        if any(std is not None and std < 0 for std in noise):
            raise InputError("noise is a standard deviation, and cannot be negative")
        return noise


def read_definition(source: str | Path | Mapping[str, Any]) -> Mapping[str, Any]:
    """The problem definition for `source`: a mapping, the name of a built-in problem, or a YAML file."""
    if isinstance(source, Mapping):
        return source
    path = Path(source).expanduser()
    if isinstance(source, str) and source.isidentifier() and not path.is_file():
        return registry.read_config_file("problem", source)[0]
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES:,} bytes; observations belong in a data file")
        content = yaml.load(path.read_bytes(), _StrictYamlLoader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return validate_mapping(str(path), content)


class _StrictYamlLoader(yaml.SafeLoader):
    """Rejects duplicate keys, which would drop equations, and aliases, which allow exponential expansion."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        content = super().construct_mapping(node, deep)
        if len(content) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is repeated", problem_mark=node.start_mark)
        return content

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)


def validate_mapping(label: str, node: Any, keys: Collection[str] | None = None) -> Mapping[str, Any]:
    """Return `node` if it is a mapping whose keys are all in `keys`; otherwise raise InputError about `label`."""
    if not isinstance(node, Mapping):
        raise InputError(f"{label} must be a mapping" + (f" with the keys {', '.join(keys)}" if keys else ""))
    for key in node:
        if keys is not None and key not in keys:
            suggestions = difflib.get_close_matches(str(key), keys, n=1)
            hint = f"did you mean {suggestions[0]}?" if suggestions else f"the keys are {', '.join(keys)}"
            raise InputError(f"{label} has an unknown key {key!r}; {hint}")
    return node


def _validate_formula_list(key: str, node: Any) -> list[str]:
    texts = [node] if isinstance(node, str) else node
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{key} must be a list of formulas, each in quotes")
    return list(texts)


def _to_json_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
