"""Conversion of user-supplied observations and points to arrays."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ssgp_bench.datasets.arguments import convert_array, get_named_columns
from ssgp_bench.datasets.files.table import InputTable, format_titles, read_table
from ssgp_bench.errors import InputError

MAX_VALUES = 10_000  # the Gram matrix and its factor then take 1.6 GB


def read_observations(source: Any, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """x (n, inputs) and y (n, outputs) from a file, a DataFrame or a dict of columns. Unobserved entries are NaN."""
    table = _read_named_columns(source, [*inputs, *outputs])
    if table is None:
        raise InputError(f"data must be a file, a DataFrame or a dict of columns, not {type(source).__name__}")
    x = _parse_inputs(table, inputs)
    y = np.column_stack([table.parse_numbers(name) if name in table else np.full(len(x), np.nan) for name in outputs])
    if np.isnan(y).all():
        raise InputError(f"{table.name} has no value of any output ({', '.join(outputs)})")
    if table.unused_titles:
        logging.getLogger(__name__).warning(
            "%s: ignoring the columns %s", table.name, format_titles(table.unused_titles)
        )
    observed_mask = ~np.isnan(y).all(1)
    return x[observed_mask], y[observed_mask]


def validate_value_count(y: np.ndarray) -> None:
    """Raise InputError if `y` has more than `MAX_VALUES` finite entries."""
    if (count := int(np.isfinite(y).sum())) > MAX_VALUES:
        raise InputError(f"the data have {count:,} observed values; the limit is {MAX_VALUES:,}, so subsample them")


def read_points(source: Any, inputs: Sequence[str]) -> np.ndarray:
    """(n, inputs), from a source that `read_observations` accepts or an array. With one input, it may be (n,)."""
    if (table := _read_named_columns(source, inputs)) is not None:
        return _parse_inputs(table, inputs)
    x = np.array(convert_array(source, "points"))
    x = x.reshape(-1, 1) if len(inputs) == 1 and x.ndim < 2 else np.atleast_2d(x)
    if x.ndim != 2 or x.shape[1] != len(inputs) or not len(x):
        raise InputError(f"points must have the shape (n, {len(inputs)}) for {', '.join(inputs)}; got {x.shape}")
    for index, axis in np.argwhere(~np.isfinite(x)):
        raise InputError(f"points must be finite and not masked; got {inputs[axis]}={x[index, axis]} in row {index}")
    return x


def _parse_inputs(table: InputTable, inputs: Sequence[str]) -> np.ndarray:
    return np.column_stack([table.parse_times(name, complete=True) for name in inputs])


def _read_named_columns(source: Any, names: Sequence[str]) -> InputTable | None:
    """The table of `source`, or None if it is an array without column names."""
    if isinstance(source, str | os.PathLike | pd.DataFrame):
        return read_table(source, names)
    if (columns := get_named_columns(source)) is None:
        return None
    columns = {name: convert_array(v, name) if np.ma.isMaskedArray(v) else v for name, v in columns.items()}
    try:
        frame = pd.DataFrame(columns, index=[0] if all(map(pd.api.types.is_scalar, columns.values())) else None)
    except ValueError as error:
        raise InputError(f"the columns {', '.join(columns)} do not form a table: {error}") from None
    return read_table(frame, names)
