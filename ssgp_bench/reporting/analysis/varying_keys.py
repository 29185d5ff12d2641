"""The configuration keys that vary among a set of records.

A key is a cell column (`noise`), `budget`, `dissipative`, an override of the system (`system.parameters.alpha`), or
`model.<setting>`. The last form omits the model's name, so that one `window` sweep is one key for all its models.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ssgp_bench.benchmark.store.records import Record

CELL_KEYS = ("protocol", "system", "friction", "noise", "trajectories", "freq", "seed")
DEFAULT_VALUE = "default"  # of a system's key that a fit does not override; records do not store that value
_RUN_DEFAULTS = {"budget": "full", "dissipative": "true"}


def parse_variant(variant: str) -> dict[str, str]:
    """The overrides in a `variant` column, by key: `budget=quick width=8` gives `budget` and `model.width`."""
    overrides = re.findall(r"([^\s=]+)=(.*?)(?=\s[^\s=]+=|$)", variant)
    return {
        name if name in _RUN_DEFAULTS or name.startswith("system.") else f"model.{name}": value
        for name, value in overrides
    }


def remove_override(variant: str, key: str) -> str:
    """`variant` without its override of `key`."""
    overrides = parse_variant(variant)
    if key not in overrides:
        return variant
    return " ".join(f"{name.removeprefix('model.')}={value}" for name, value in overrides.items() if name != key)


def get_key_values(records: Sequence[Record]) -> list[dict[str, Any]]:
    """Each record's value of each key, as a float where it is numeric and otherwise as typed on the command line.

    A record has `model.<setting>` only if some record of the same model overrides that setting. A cell key that does
    not apply, such as the friction of a user's file, is absent.
    """
    variants = {variant: parse_variant(variant) for variant in {record.row["variant"] for record in records}}
    overridden_keys = defaultdict(set)
    for record in records:
        for key in variants[record.row["variant"]].keys() - _RUN_DEFAULTS.keys():
            overridden_keys[_get_scope(key, record)].add(key)

    key_values = []
    for record in records:
        row, settings = record.row, record.details.get("settings", {})
        values = _RUN_DEFAULTS | dict.fromkeys(sorted(overridden_keys[row["protocol"], row["system"]]), DEFAULT_VALUE)
        for key in sorted(overridden_keys[row["model"],]):
            values[key] = _format_setting(settings.get(key.removeprefix("model."), DEFAULT_VALUE))
        values |= variants[row["variant"]]
        cell_values = {key: row[key] for key in CELL_KEYS if row.get(key) is not None}
        key_values.append(cell_values | {key: _parse_number(value) for key, value in values.items()})
    return key_values


def find_varying_keys(records: Sequence[Record]) -> dict[str, list[Any]]:
    """The sorted values of each key that varies, the key with the most values first.

    A setting must vary within one model, and a key of the data within one system and protocol: two systems with
    different default noise levels are not a sweep over `noise`.
    """
    scoped_values = defaultdict(set)
    for record, values in zip(records, get_key_values(records), strict=True):
        for key, value in values.items():
            scoped_values[key, _get_scope(key, record)].add(value)
    varying: dict[str, set[Any]] = defaultdict(set)
    for (key, _), distinct in scoped_values.items():
        if len(distinct) > 1:
            varying[key] |= distinct
    return {key: sort_values(varying[key]) for key in sorted(varying, key=lambda key: -len(varying[key]))}


def sort_values(values: Iterable[Any]) -> list[Any]:
    """The distinct values: numbers in numeric order, then strings in natural order (`[9]` before `[10]`)."""
    return sorted(set(values), key=get_sort_key)


def get_sort_key(value: Any) -> tuple[bool, Any]:
    """The key by which `sort_values` orders a number or a string."""
    if not isinstance(value, str):
        return False, value
    parts = re.split(r"(\d+(?:\.\d+)?(?:e-?\d+)?)", value)
    return True, [float(part) if index % 2 else part for index, part in enumerate(parts)]


def format_key_value(value: Any) -> str:
    """A key's value as typed on the command line, such as `10` for 10.0."""
    return value if isinstance(value, str) else f"{value:.12g}"


def _get_scope(key: str, record: Record) -> tuple[str, ...]:
    """The identity of the records among which `key` is compared."""
    if key.startswith("model."):
        return (record.row["model"],)
    return () if key in ("protocol", "system") else (record.row["protocol"], record.row["system"])


def _format_setting(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_setting, value))}]"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    return format_key_value(value) if isinstance(value, float) else str(value)


def _parse_number(text: str) -> float | str:
    try:
        number = float(text)
    except ValueError:
        return text
    return number if number == number else text
