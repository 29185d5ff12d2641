"""The keys of a problem file that the model does not receive: `observations`, `truth` and `figure`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy

from ssgp_bench.errors import InputError
from ssgp_bench.operators.kernels import as_tensor
from ssgp_bench.operators.problems.expression_tree import evaluate_trees, to_tree
from ssgp_bench.operators.problems.points import MAX_VALUES
from ssgp_bench.operators.problems.problem import Problem, validate_mapping


class ProblemExample:
    """A problem with its synthetic observations, its true solution and its figure settings."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        truth = validate_mapping(
            "truth", problem.definition.get("truth", {}), [*problem.outputs, *problem.learned_parameters]
        )
        self.true_parameters = {
            name: problem.parse_number(truth[name], f"the true {name}")
            for name in problem.learned_parameters
            if name in truth
        }
        self.truth = {name: self._parse_true_formula(truth[name]) for name in problem.outputs if name in truth}
        blocks = problem.definition.get("observations", [])
        if not isinstance(blocks, list):
            raise InputError("observations must be a list, each item with `at` and `values`; give a file as data=FILE")
        self._observation_blocks = [
            self._parse_observation_block(validate_mapping("an observation", item, ["at", "values", "noise"]))
            for item in blocks
        ]

        figure = validate_mapping(
            "figure", problem.definition.get("figure", {}), ["ranges", "arrows", "region", "sphere"]
        )
        self.ranges = {
            name: self._parse_numbers(node, f"figure.ranges.{name}")
            for name, node in validate_mapping("figure.ranges", figure.get("ranges", {}), problem.inputs).items()
        }
        if not all(len(bounds) == 1 or (len(bounds) == 2 and bounds[0] < bounds[1]) for bounds in self.ranges.values()):
            raise InputError("each of figure.ranges must be one value, or [low, high]")
        self.region = [self._parse_true_formula(text) for text in _as_list(figure.get("region", []))]
        self.sphere = problem.parse_number(figure["sphere"], "figure.sphere") if "sphere" in figure else None
        if self.sphere is not None and (self.sphere <= 0 or len(problem.inputs) != 3):
            raise InputError("figure.sphere is a positive radius, and needs three inputs")
        self.arrows = _as_list(figure.get("arrows", []))
        component_count = 2 if self.sphere is None else 3
        if self.arrows and (
            len(self.arrows) != component_count or not all(name in problem.outputs for name in self.arrows)
        ):
            raise InputError(f"figure.arrows must name {component_count} of {', '.join(problem.outputs)}")

    def generate_observations(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """x (n, inputs) and y (n, outputs) of the key `observations`, with noise drawn from `seed`."""
        if seed < 0:
            raise InputError(f"seed must not be negative, not {seed}")
        rng = np.random.default_rng(seed)
        point_blocks, value_blocks = (
            [np.zeros((0, len(self.problem.inputs)))],
            [np.zeros((0, len(self.problem.outputs)))],
        )
        for x, y, noise in self._observation_blocks:
            point_blocks.append(x)
            value_blocks.append(y + noise * rng.standard_normal(y.shape))
        return np.vstack(point_blocks), np.vstack(value_blocks)

    def evaluate_formulas(self, formulas: Sequence[sympy.Expr], x: np.ndarray) -> np.ndarray:
        """The values (n, len(formulas)) at x (n, inputs)."""
        return evaluate_trees([to_tree(item) for item in formulas], as_tensor(x), self.problem.inputs, {}).numpy()

    def _parse_true_formula(self, text: Any) -> sympy.Expr:
        formula = self.problem.parse_expression(text).subs(
            {sympy.Symbol(name): v for name, v in self.true_parameters.items()}
        )
        for symbol in formula.free_symbols - set(self.problem.symbols):
            raise InputError(f"{text!r} needs the true value of {symbol}; give it under `truth`")
        return formula

    def _parse_numbers(self, node: Any, label: str) -> np.ndarray:
        return np.array([self.problem.parse_number(item, label) for item in _as_list(node)])

    def _parse_observation_block(self, block: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, float]:
        problem = self.problem
        x = self._parse_points(validate_mapping("`at` of an observation", block.get("at"), problem.inputs))
        y = np.full((len(x), len(problem.outputs)), np.nan)
        formulas = dict(self.truth) if "values" not in block else {}
        for name, node in validate_mapping(
            "`values` of an observation", block.get("values", {}), problem.outputs
        ).items():
            if not isinstance(node, list):
                formulas[name] = self._parse_true_formula(node)
            elif len(node) == len(x):
                y[:, problem.outputs.index(name)] = self._parse_numbers(node, f"a value of {name}")
            else:
                raise InputError(f"an observation has {len(node)} values of {name} at {len(x)} points")
        for name, formula in formulas.items():
            y[:, problem.outputs.index(name)] = values = self.evaluate_formulas([formula], x)[:, 0]
            if not np.isfinite(values).all():
                raise InputError(f"an observation of {name} is not finite")
        if np.isnan(y).all():
            raise InputError("an observation needs `values`, or the problem needs a `truth` to take them from")
        return x, y, problem.parse_number(block.get("noise", 0), "the noise of an observation")

    def _parse_points(self, at: Mapping[str, Any]) -> np.ndarray:
        """The points (n, inputs) of `at`: the Cartesian product of the zipped lists and each range."""
        coordinate_lists, ranges = {}, {}
        for name in self.problem.inputs:
            if name not in at:
                raise InputError(f"`at` of an observation has no value of {name}")
            if isinstance(at[name], Mapping):
                node = validate_mapping(f"the range of {name}", at[name], ["from", "to", "points"])
                ranges[name] = [
                    self.problem.parse_number(node.get(key, []), f"`{key}` in the range of {name}")
                    for key in ("from", "to", "points")
                ]
            else:
                coordinate_lists[name] = self._parse_numbers(at[name], f"a value of {name}")
        lengths = {len(values) for values in coordinate_lists.values()} - {1} or {1}
        counts = [max(lengths), *(int(points) for *_, points in ranges.values())]
        if len(lengths) > 1 or min(counts) < 1 or math.prod(counts) > MAX_VALUES:
            raise InputError(f"`at` of an observation needs lists of one length, and 1 to {MAX_VALUES:,} points")
        list_index, *range_indices = np.indices(counts).reshape(len(counts), -1)
        columns = {name: np.broadcast_to(values, counts[0])[list_index] for name, values in coordinate_lists.items()}
        for (name, (low, high, points)), range_index in zip(ranges.items(), range_indices, strict=True):
            columns[name] = np.linspace(low, high, int(points))[range_index]
        return np.column_stack([columns[name] for name in self.problem.inputs])


def _as_list(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [node]
