"""Titles and file names of groups of fits, built from the keys that are constant in them."""

from collections.abc import Collection, Sequence
from typing import Any

from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.analysis.selection import format_selected_value
from ssgp_bench.reporting.formatting import format_count, format_list

_TITLE_TEMPLATES = {
    "protocol": "protocol {}",
    "system_overrides": "{}",
    "revision": "data #{}",
    "noise": "noise {}",
    "seed": "seed {}",
    "friction": "friction {}",
    "trajectories": "{} trajectories",
    "freq": "{} Hz",
}
CELL_TITLE_KEYS = ("friction", "trajectories", "freq")
_MAX_NAMED_SYSTEMS = 3


def get_constant_values(group: FitGroup, omitted_keys: Collection[str] = ()) -> dict[str, Any]:
    """The data keys that have one value in `group` and apply to it, with that value."""
    values = {key: group.get_values(key) for key in _TITLE_TEMPLATES if key not in omitted_keys}
    return {
        key: distinct[0] for key, distinct in values.items() if len(distinct) == 1 and distinct[0] not in (None, "")
    }


def format_values(values: dict[str, Any]) -> str:
    """The result of `get_constant_values` as text, such as `friction 0.05, 20 trajectories, 5 Hz`."""
    parts = [_TITLE_TEMPLATES[key].format(format_selected_value(value)) for key, value in values.items()]
    return ", ".join("1 trajectory" if part == "1 trajectories" else part for part in parts)


def format_title(group: FitGroup, omitted_keys: Collection[str] = ()) -> str:
    """The systems of `group` and its constant keys."""
    values = format_values(get_constant_values(group, omitted_keys))
    return ", ".join(filter(None, [format_list(_list_systems(group)), values]))


def format_origin(group: FitGroup) -> str:
    """The suffix of a title that states whether `group` has published fits."""
    if not group.has_published_fits:
        return ""
    return " (* includes published fits)" if group.has_own_fits else " (published results)"


def format_name(kind: str, group: FitGroup, *qualifiers: str, omitted_keys: Collection[str] = ()) -> str:
    """The words of a file name: `kind`, the protocol, the systems, the constant keys, `qualifiers` and the origin."""
    values = get_constant_values(group, [*omitted_keys, "revision"])
    words = [kind, values.pop("protocol"), *_list_systems(group), values.pop("system_overrides", "")]
    words += [f"{key} {format_selected_value(value)}" for key, value in values.items()]
    origin = ("with published" if group.has_own_fits else "published") if group.has_published_fits else ""
    return " ".join(filter(None, [*words, *qualifiers, origin]))


def format_pooled_name(kind: str, group: FitGroup, *qualifiers: str) -> str:
    """`format_name` for an item that aggregates over cells, with their count if there are several."""
    cell_count = format_count(len(group.cells), "cell") if len(group.cells) > 1 else ""
    return format_name(kind, group, cell_count, *qualifiers)


def _list_systems(group: FitGroup) -> Sequence[str]:
    systems = group.get_values("system")
    return systems if len(systems) <= _MAX_NAMED_SYSTEMS else [format_count(len(systems), "system")]
