"""Selecting the records of a report by cell and model."""

from collections.abc import Mapping, Sequence
from typing import Any

from ssgp_bench.benchmark.store.records import Record
from ssgp_bench.benchmark.store.results import get_cell_id
from ssgp_bench.errors import InputError
from ssgp_bench.reporting.analysis.varying_keys import CELL_KEYS, parse_variant, sort_values

SELECTION_KEYS = (*CELL_KEYS, "budget", "model")
_MAX_LISTED_VALUES = 30  # in an error message


def select_records(records: Sequence[Record], selection: Mapping[str, Sequence[Any]]) -> list[Record]:
    """The records whose value of each key in `selection` is among the given ones.

    Raises:
        InputError: If a value matches none of the records that the preceding keys select.
    """
    applied: list[str] = []
    for key, values in selection.items():
        available = sort_values(value for record in records if (value := _get_value(record.row, key)) is not None)
        for value in values:
            if not any(_matches_value(stored, value) for stored in available):
                choices = ", ".join(map(format_selected_value, available[:_MAX_LISTED_VALUES])) or "none"
                raise InputError(
                    f"no fit has {' '.join([*applied, f'{key}={format_selected_value(value)}'])}; "
                    f"the values of {key} are: {choices}{', ...' if len(available) > _MAX_LISTED_VALUES else ''}"
                )
        records = [record for record in records if matches_selection(record.row, {key: values})]
        applied.append(f"{key}={','.join(map(format_selected_value, values))}")
    return list(records)


def select_own_cells(records: Sequence[Record]) -> list[Record]:
    """The records of the cells that have at least one fit that is not published."""
    own_cells = {get_cell_id(record.row) for record in records if not record.details.get("published")}
    if not own_cells:
        raise InputError("own_cells=true selects the cells of your fits, but output_dir has no matching fit")
    return [record for record in records if get_cell_id(record.row) in own_cells]


def matches_selection(row: Mapping[str, Any], selection: Mapping[str, Sequence[Any]]) -> bool:
    return all(any(_matches_value(_get_value(row, key), one) for one in values) for key, values in selection.items())


def format_selected_value(value: Any) -> str:
    """A value as titles print it: a float to four significant digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _get_value(row: Mapping[str, Any], key: str) -> Any:
    return parse_variant(row["variant"]).get(key, "full") if key == "budget" else row.get(key)


def _matches_value(stored: Any, requested: Any) -> bool:
    return stored == requested or format_selected_value(stored) == format_selected_value(requested)
