"""The input u(t) that drives a generated system."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssgp_bench.errors import InputError
from ssgp_bench.systems.definition import parse_range, to_list
from ssgp_bench.systems.expressions import compile_expressions, create_symbols, parse_scalar


class InputSignal:
    """The formulas of `input`, in t and the `input_parameters`, which are drawn uniformly for each trajectory."""

    def __init__(self, definition: Mapping[str, Any]) -> None:
        ranges = dict(sorted((str(name), value) for name, value in definition.get("input_parameters", {}).items()))
        if "t" in ranges:
            raise InputError("input parameter t has the name of the time")
        bounds = [parse_range(f"input_parameters.{name}", value) for name, value in ranges.items()]
        self._bounds = np.array(bounds).reshape(-1, 2)
        time, *parameters = symbols = create_symbols(["t", *ranges])
        namespace = {symbol.name: symbol for symbol in symbols}
        formulas = [parse_scalar("input", formula, namespace) for formula in to_list(definition["input"])]
        self._function = compile_expressions(formulas, [time], parameters)

    def draw_parameters(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Parameter values (count, K) for `count` trajectories."""
        return rng.uniform(self._bounds[:, 0], self._bounds[:, 1], (count, len(self._bounds)))

    def compute_inputs(self, times: np.ndarray, parameter_values: np.ndarray) -> np.ndarray:
        """u (B, T, U) at `times` (T,), for `parameter_values` (B, K)."""
        grid = np.broadcast_to(times[:, None], (len(parameter_values), len(times), 1))
        return self._function(grid, parameter_values.T[..., None])
