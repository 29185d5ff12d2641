"""One-dimensional slices of the results: the rows along which one key varies while the other data keys are fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ssgp_bench.benchmark.store.records import Record
from ssgp_bench.reporting.analysis.fit_groups import FitGroup, group_rows
from ssgp_bench.reporting.analysis.method_labels import Row, format_method_label, get_display_name
from ssgp_bench.reporting.analysis.paper_results import get_distance_from_default_cell
from ssgp_bench.reporting.analysis.varying_keys import (
    DEFAULT_VALUE,
    find_varying_keys,
    get_key_values,
    remove_override,
    sort_values,
)

_FIXED_KEYS = ("noise", "trajectories", "freq", "seed")  # systems and frictions are panels of one figure instead
_DEFAULT_KEY = "trajectories"  # the axis of the paper's Figure 3


@dataclass(frozen=True, eq=False)
class KeySweep:
    """The rows of `group` against the sorted `values` of `key`.

    Each row has two more entries. `x` is its value of the key, or None if the key is a setting that its model does not
    vary. `series` identifies its line: the method without its override of the key, which `label` omits too.
    """

    key: str
    values: list[Any]
    group: FitGroup


def find_sweeps(suite: FitGroup, records: Mapping[str, Record], key: str | None = None) -> list[KeySweep]:
    """The slices that together show every swept row of `suite`.

    The key with the most values gets all its slices. Each further key gets those with rows that no earlier slice shows,
    and at least the nearest to the paper's default cell that has fits of the user's. If nothing varies, the result is
    one point for each method.

    Args:
        suite: Systems that share figures.
        records: By key, at least the records of `suite`.
        key: If given, all slices of this key and no others.
    """
    row_records = [records[row["fit_rows"][0]["key"]] for row in suite.rows]
    rows = [
        {**row, "row_index": index, "key_values": values}
        for index, (row, values) in enumerate(zip(suite.rows, get_key_values(row_records), strict=True))
    ]
    keys = [key] if key else [name for name in find_varying_keys(row_records) if name not in ("protocol", "system")]
    # With and without friction are the panels of the other keys' figures, so they alone are a sweep of last resort.
    panel_keys = ["friction"] if len(set(suite.get_values("friction"))) <= 2 else []
    sweeps: list[KeySweep] = []
    shown_indices: set[int] = set()
    for name in sorted(keys, key=lambda name: name in panel_keys):
        needs_slice = name not in panel_keys
        for sweep in _slice_rows(rows, name):
            swept_indices = _find_swept_rows(sweep)
            if swept_indices and (
                (needs_slice and sweep.group.has_own_fits) or key or not swept_indices <= shown_indices
            ):
                sweeps.append(sweep)
                shown_indices |= swept_indices
                needs_slice = False
    return sweeps if sweeps or key else _slice_rows(rows, _DEFAULT_KEY)


def _slice_rows(rows: Sequence[Row], key: str) -> list[KeySweep]:
    """All slices along `key`, the nearest to the paper's default cell first."""

    def get_fixed_values(row: Row) -> tuple[Any, ...]:
        return row["revision"], *(
            (name, value)
            for name, value in sorted(row["key_values"].items())
            if name != key and value != DEFAULT_VALUE and (name in _FIXED_KEYS or name.startswith("system."))
        )

    sweeps = []
    for slice_rows in group_rows(rows, get_fixed_values).values():
        points = [_convert_to_point(row, key) for row in slice_rows]
        values = sort_values(point["x"] for point in points if point["x"] is not None)
        sweeps += [KeySweep(key, values, FitGroup(points))] if values else []
    return sorted(sweeps, key=lambda sweep: min(map(get_distance_from_default_cell, sweep.group.rows)))


def _convert_to_point(row: Row, key: str) -> Row:
    variant = remove_override(row["variant"], key)
    label = format_method_label(get_display_name(row["model"]), row["bound"], variant, row["version"])
    return {**row, "x": row["key_values"].get(key), "series": (row["model"], variant, row["version"]), "label": label}


def _find_swept_rows(sweep: KeySweep) -> set[int]:
    """The indices of the rows that lie on a line of at least two points."""
    lines = group_rows(
        sweep.group.rows,
        lambda row: (row["system"], row["series"], None if sweep.key == "friction" else row["friction"]),
    )
    return {row["row_index"] for line in lines.values() if len(line) > 1 for row in line}
