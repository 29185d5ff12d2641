"""The `variant` column: the differences from the defaults, written as overrides."""

from collections.abc import Iterator, Mapping
from typing import Any


def list_differences(values: Mapping[str, Any], defaults: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """`key=value` for each nested key of `values` that differs from `defaults`."""
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            yield from list_differences(value, defaults[key], f"{prefix}{key}.")
        elif key not in defaults or value != defaults[key]:
            yield f"{prefix}{key}={format_override(value)}"


def format_override(value: Any) -> str:
    """`value` in the syntax of a command-line override."""
    if isinstance(value, list):
        return f"[{','.join(map(format_override, value))}]"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
