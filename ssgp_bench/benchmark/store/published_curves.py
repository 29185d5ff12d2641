"""The curves of an export: one file per cell, so that adding fits leaves the files of other cells unchanged."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssgp_bench.benchmark.store.records import CELL_COLUMNS, Record, get_record_path, omit_default_columns
from ssgp_bench.benchmark.store.results import normalise_values
from ssgp_bench.storage.serialization import Arrays, Format, compute_digest

FORMAT = Format("set of published curves", 1)

# The paper's detailed figures show these cells, so only they keep every curve of the example rollout.
SHOWCASE_CELL = {"trajectories": 20, "freq": 5.0}
# In each group, the first curve holds the times.
_CUMULATIVE_CURVES = ("time", "cumulative_trajectory_error", "cumulative_energy_error")
_PORTRAIT_CURVES = ("showcase_time", "truth", "prediction")
_SHOWCASE_CURVES = (
    *_PORTRAIT_CURVES,
    *("truth_task2", "prediction_task2", "conservative_part", "dissipative_part", "band_low", "band_high"),
)
# Enough points for a smooth line: over the paper's 15 s, one every 0.25 s and every 0.05 s.
_CUMULATIVE_POINT_COUNT, _ROLLOUT_POINT_COUNT = 61, 301


def read_curves(directory: Path, row: Mapping[str, Any]) -> dict[str, Arrays]:
    """Return, by key, the curves of all published fits in the cell of `row`."""
    path = get_curves_path(directory, row)
    if not path.exists():
        return {}
    header, arrays = FORMAT.read(path)
    return {
        key: {
            name: arrays["values"][offset : offset + math.prod(shape)].reshape(shape)
            for name, (offset, shape) in index.items()
        }
        for key, index in header["fits"].items()
    }


def get_curves_path(directory: Path, row: Mapping[str, Any]) -> Path:
    """Return the path of the curves of the cell of `row`."""
    cell = omit_default_columns(dict(zip(CELL_COLUMNS, normalise_values(row, CELL_COLUMNS), strict=True)))
    labels = normalise_values(row, ["protocol", "system", "friction", "trajectories", "freq"])
    name = "-".join(str(label)[:40] for label in labels if label is not None)
    safe_name = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
    return directory / "curves" / f"{safe_name}-{compute_digest(list(cell.values()))[:8]}.npz"


def write_curves(directory: Path, records: Sequence[Record], output_directory: Path) -> None:
    """Write the curves of one cell's sorted `records`. Only the first fit of each method keeps its example rollout.

    The curves of a published record come from the existing file, and those of any other from `output_directory`.
    """
    first_row = records[0].row
    published_curves = read_curves(directory, first_row)
    is_showcase = all(first_row[name] == value for name, value in SHOWCASE_CELL.items())
    curves, visited_methods = {}, set()
    for record in records:
        key, method = record.row["key"], (record.row["model"], record.row["variant"])
        if record.details.get("published"):
            curves[key] = published_curves.get(key, {})
        else:
            full_curves = Record.read(get_record_path(output_directory, key), curves=True).curves
            curves[key] = _downsample_curves(full_curves, _CUMULATIVE_CURVES, _CUMULATIVE_POINT_COUNT)
            if method not in visited_methods:
                names = _SHOWCASE_CURVES if is_showcase else _PORTRAIT_CURVES
                curves[key] |= _downsample_curves(full_curves, names, _ROLLOUT_POINT_COUNT)
        visited_methods.add(method)
    index, values = _pack_curves(curves)
    FORMAT.write(get_curves_path(directory, first_row), {"fits": index}, {"values": values})


def _downsample_curves(curves: Arrays, names: Sequence[str], point_count: int) -> Arrays:
    """Return the named curves that exist, at up to `point_count` times that include both ends.

    Of several trajectories (B, T, D) only the first is kept, since the figures show no other.
    """
    if names[0] not in curves:
        return {}
    length = len(curves[names[0]])
    indices = np.linspace(0, length - 1, min(point_count, length)).round().astype(int)
    selected = {name: curves[name] for name in names if name in curves}
    return {name: values[indices] if values.ndim == 1 else values[:1, indices] for name, values in selected.items()}


def _pack_curves(curves: Mapping[str, Arrays]) -> tuple[dict[str, dict[str, Any]], np.ndarray]:
    """Return an index and one flat array, since a zip entry is larger than a curve. Equal arrays are stored once."""
    offsets: dict[bytes, int] = {}
    size = 0
    index: dict[str, dict[str, Any]] = {}
    for key, arrays in curves.items():
        for name, values in arrays.items():
            content = values.astype("<f4").tobytes()
            if content not in offsets:
                offsets[content], size = size, size + values.size
            index.setdefault(key, {})[name] = [offsets[content], values.shape]
    return index, np.frombuffer(b"".join(offsets), "<f4")
