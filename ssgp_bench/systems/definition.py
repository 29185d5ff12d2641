"""Validation of the keys of a system's YAML file."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from ssgp_bench.errors import InputError

# Record keys hash a definition. It always holds these keys, and the optional ones only where a file sets them,
# so that a new key changes no stored result.
_HASHED_DEFAULTS: dict[str, Any] = {"hamiltonian": None, "starts": None, "parameters": {}, "noise": 0.1}
_OPTIONAL_KEYS = ("mass", "potential", "dissipation", "force", "input", "input_parameters", "observed", "duration")
# Defaults of the benchmark's keys of the same name. They are columns of a cell, and not part of the definition.
CELL_KEYS = ("protocol", "friction", "trajectories", "freq")
DEFAULT_DURATION = 10.0


def is_finite_number(value: Any) -> bool:
    """Whether `value` is an int or float within the range of double precision."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def parse_range(key: str, value: Any) -> tuple[float, float]:
    """The bounds of `value`, which is a number or `[low, high]`. `key` names it in the error."""
    bounds = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(bounds) != 2 or not all(map(is_finite_number, bounds)) or bounds[0] > bounds[1]:
        raise InputError(f"{key} must be a number or a range [low, high], not {value!r}")
    if not math.isfinite(float(bounds[1]) - bounds[0]):
        raise InputError(f"the width of {key}={value!r} overflows double precision")
    return float(bounds[0]), float(bounds[1])


def to_list(value: Any) -> list[Any]:
    """A list as it is, None as an empty list, and any other value as a list of one item."""
    return value if isinstance(value, list) else [] if value is None else [value]


def build_definition(content: Mapping[str, Any], protocol: str) -> dict[str, Any]:
    """The validated keys of a system file. Under `protocol="printed"`, its `printed` block replaces keys."""
    printed = content.get("printed", {})
    if not isinstance(printed, Mapping):
        raise InputError("`printed` must hold the keys that differ under that protocol")
    common = {key: value for key, value in content.items() if key not in ("printed", *CELL_KEYS)}
    for key in {*common, *printed} - {*_HASHED_DEFAULTS, *_OPTIONAL_KEYS}:
        known_keys = ", ".join([*_HASHED_DEFAULTS, *_OPTIONAL_KEYS])
        raise InputError(
            f"unknown key {key!r}; the keys are {known_keys}, and outside `printed` {', '.join(CELL_KEYS)}"
        )
    merged = _HASHED_DEFAULTS | common | (dict(printed) if protocol == "printed" else {})
    definition = {key: value for key, value in merged.items() if key in _HASHED_DEFAULTS or value not in (None, {})}

    if "mass" in definition or "potential" in definition:
        if definition["hamiltonian"] is not None:
            raise InputError("give either `hamiltonian`, or `mass` and `potential`, but not both")
    elif not isinstance(definition["hamiltonian"], str):
        raise InputError(
            "`hamiltonian` must be a formula in q and p, such as p**2/2 + 1 - cos(q); or give `mass` and `potential`"
        )
    for key in "parameters", "input_parameters":
        if not isinstance(definition.get(key, {}), Mapping):
            raise InputError(f"`{key}` must map names to numbers, such as {{k: 2.5}}")
    for name, value in definition["parameters"].items():
        if not (isinstance(name, str) and is_finite_number(value)):
            raise InputError(f"parameter {name!r} must have a name and a finite number, not {value!r}")
    if not (is_finite_number(noise := definition["noise"]) and noise >= 0):
        raise InputError(f"`noise` must be a standard deviation of 0 or more, not {noise!r}")
    if (duration := get_duration(definition)) == DEFAULT_DURATION:
        definition.pop("duration", None)
    else:
        definition["duration"] = duration
    parameters = {name: float(value) for name, value in definition["parameters"].items()}
    return definition | {"parameters": parameters, "noise": float(noise)}


def get_duration(content: Mapping[str, Any]) -> float:
    """The duration of a training trajectory, from a system file's content or a definition."""
    duration = content.get("duration")
    if duration is not None and not (is_finite_number(duration) and duration > 0):
        raise InputError(f"`duration` must be a positive number of seconds, not {duration!r}")
    return float(duration or DEFAULT_DURATION)
