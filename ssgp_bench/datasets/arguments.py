"""Conversion of the arguments of public functions. A value is converted with its meaning intact, or refused."""

import datetime
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from ssgp_bench.errors import InputError

_TIME_TYPES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def convert_array(value: Any, name: str) -> np.ndarray:
    """`value` as a float array. Masked and missing entries become NaN, and durations and dates become seconds.

    Dates count from 1970 UTC, as in a file. `name` is the argument's name in error messages.
    """
    if _is_pandas(value, "DataFrame"):
        columns = [convert_array(column, name) for _, column in value.items()]
        return np.stack(columns, axis=-1) if columns else np.empty((len(value), 0))
    try:
        array = _as_array(value)
        if array.dtype.kind in "mM":
            origin = np.datetime64(0, "s") if array.dtype.kind == "M" else np.timedelta64(0, "s")
            array = (array - origin) / np.timedelta64(1, "s")
        if array.dtype.kind == "c":
            raise TypeError("complex values")
        return np.ma.filled(array.astype(float, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of real numbers ({error})") from None


def convert_elapsed_times(value: Any, name: str = "t") -> np.ndarray:
    """Strictly increasing times (T,) as the time elapsed since the first, in seconds for dates and durations."""
    times = convert_array(value, name)
    if times.ndim != 1 or not len(times):
        raise InputError(f"{name} must be 1-D and not empty; got the shape {times.shape}")
    if np.isfinite(times).all() and (dates := _as_array(value)).dtype.kind == "M":
        times = convert_array(dates - dates[0], name)  # seconds since 1970 would round away the nanoseconds
    is_valid = np.isfinite(times) & np.r_[True, times[1:] > times[:-1]]
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise InputError(f"{name} must be finite and strictly increase; got {name}[{index}]={times[index]}")
    return times - times[0]


def get_named_columns(value: Any) -> dict[str, Any] | None:
    """The columns of a DataFrame, mapping, structured array or Series with text labels; None for unnamed values."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, Mapping) or _is_pandas(value, "DataFrame") or _is_pandas(value, "Series"):
        keys = list(value.keys())
        if any(isinstance(key, str) for key in keys):
            if len(set(keys)) < len(keys):
                raise InputError(f"the column names {keys} are not unique")
            return {str(key): value[key] for key in keys}
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        return get_named_columns(pd.DataFrame(value))
    return None


def convert_columns(value: Any, aliases: Sequence[Sequence[str]], name: str, allow_missing: bool = False) -> np.ndarray:
    """An array (..., C) from named columns in any order, or from an unnamed array as it is.

    Args:
        value: see `get_named_columns`. Columns that `aliases` does not name are ignored.
        aliases: the accepted names of each of the C columns, the preferred one first. An exact match takes
            precedence over one that differs in letter case.
        name: the argument's name in error messages.
        allow_missing: whether an absent column is filled with NaN instead of being refused.
    """
    columns = get_named_columns(value)
    if columns is None:
        return convert_array(value, name)
    keys: list[str | None] = [None] * len(aliases)
    # By rank, so that one column's preferred name is never taken as another's alternative.
    for normalise in str, str.casefold:
        for rank in range(max(map(len, aliases), default=0)):
            for index, names in enumerate(aliases):
                if keys[index] is None and rank < len(names):
                    matches = (key for key in columns if key not in keys and normalise(key) == normalise(names[rank]))
                    keys[index] = next(matches, None)
    absent = [names[0] for names, key in zip(aliases, keys, strict=True) if key is None]
    if absent and (not allow_missing or len(absent) == len(aliases)):
        raise InputError(f"{name} has the columns {list(columns)}, and lacks {', '.join(map(repr, absent))}")
    arrays = [np.array(np.nan) if key is None else convert_array(columns[key], f"{name}[{key!r}]") for key in keys]
    try:
        return np.stack(np.broadcast_arrays(*arrays), axis=-1)
    except ValueError:
        raise InputError(f"the columns of {name} differ in shape: {[array.shape for array in arrays]}") from None


def convert_indices(index: Any, count: int) -> np.ndarray:
    """The indices (K,) that an integer, slice, boolean mask or sequence of integers selects from `count` items.

    The rules are NumPy's, so an index out of range raises `IndexError`.
    """
    if isinstance(index, Iterable) and not isinstance(index, np.ndarray):
        index = list(index)
    return np.atleast_1d(np.arange(count)[index])


def convert_integer(value: Any, name: str, minimum: int) -> int:
    """`value` as an int, after checking that it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def convert_data_source(value: Any, key: str) -> str | list[str]:
    """The path or paths of a data key. Hydra parses a name such as `2024` as a number."""
    items = value if isinstance(value, list) else [value]
    if not items or not all(type(item) in (str, int) for item in items):
        raise InputError(f"{key} must be a file, a directory, a glob or a list of them, not {value!r}")
    return list(map(str, items)) if isinstance(value, list) else str(value)


def convert_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` expanded."""
    return Path(path).expanduser()


def _is_pandas(value: Any, class_name: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(pd, class_name))


def _as_array(value: Any) -> np.ndarray:
    """A possibly masked array with a numeric, datetime64 or timedelta64 dtype, where the values allow one."""
    if isinstance(value, list | tuple) and any(np.ma.isMaskedArray(item) for item in value):
        return np.array([convert_array(item, "an item") for item in value])
    array = value if np.ma.isMaskedArray(value) else np.asarray(value)
    if array.dtype.kind != "O" or np.ma.isMaskedArray(array):
        return array
    flat = array.ravel()
    is_missing = pd.isna(flat)
    first = next(iter(flat[~is_missing]), None)
    if not isinstance(first, _TIME_TYPES):
        return np.where(is_missing, np.nan, flat).reshape(array.shape)
    if isinstance(first, datetime.timedelta | np.timedelta64):
        return pd.to_timedelta(flat).to_numpy().reshape(array.shape)
    return pd.to_datetime(flat, utc=True).tz_localize(None).to_numpy().reshape(array.shape)
