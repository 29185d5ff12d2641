"""The params, metrics, tags and curves of the run for a fit, and of the run that summarises a method in a cell."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssgp_bench.benchmark.store.records import CELL_COLUMNS, METHOD_COLUMNS, METRIC_COLUMNS, Record
from ssgp_bench.benchmark.variants import format_override
from ssgp_bench.reporting.analysis.varying_keys import parse_variant
from ssgp_bench.reporting.summary import UNSUCCESSFUL
from ssgp_bench.tracking.backends.interface import FIGURES_TAG, Run
from ssgp_bench.tracking.mlflow_store import build_provenance_tags

CHART_METRIC = "log10_median_error"  # MLflow's scatter chart has no log scale, and errors span decades
SUMMARY_METRICS = [
    *(f"{metric}_{statistic}" for metric in METRIC_COLUMNS for statistic in ("mean", "se", "median")),
    *("fits", "diverged", "failed"),
]
MAX_CURVE_POINTS = 25  # each point is a database row; the records keep the full curves
_STEPS_PER_SECOND = 100  # for curves against time, since MLflow's steps are integers
_CUMULATIVE_METRICS = ("cumulative_trajectory_error", "cumulative_energy_error")


def build_fit_run(record: Record, name: str) -> Run:
    """Return the run for `record`, which was read with its curves."""
    row, details = record.row, record.details
    return Run(
        name,
        _collect_params(record) | {column: row[column] for column in ("resampling", "status", "key")},
        {metric: row.get(metric) for metric in (*METRIC_COLUMNS, "training_loss", "validation_error")},
        {"message": row["message"] or None} | build_provenance_tags(details["versions"], details["commit"]),
        _collect_curves(record),
        failed=row["status"] in UNSUCCESSFUL,
        start_time=details["started"],
        end_time=details["finished"],
    )


def build_summary_run(record: Record, summary: Mapping[str, Any], name: str, figures: Sequence[Path]) -> Run:
    """Return the run for a row of `summarise`. `record` is any of the fits that the row covers."""
    median_error = summary["error_median"]
    metrics = {metric: summary[metric] for metric in SUMMARY_METRICS}
    return Run(
        name,
        _collect_params(record),
        metrics | {CHART_METRIC: math.log10(median_error) if median_error > 0 else None},
        {FIGURES_TAG: "\n".join(path.name for path in figures) or None},
        artifacts=figures,
        failed=not math.isfinite(median_error) and summary["fits"] > 0,
    )


def _collect_params(record: Record) -> dict[str, Any]:
    """The params that the fits of one method in one cell share."""
    return (
        parse_variant(record.row["variant"])
        | {column: record.row.get(column) for column in (*CELL_COLUMNS, *METHOD_COLUMNS)}
        | {f"model.{name}": format_override(value) for name, value in record.details["settings"].items()}
        | {"budget": record.details["budget"]}
    )


def _collect_curves(record: Record) -> dict[str, list[tuple[int, float]]]:
    row, curves = record.row, record.curves
    series = {}
    if (learning_curve := curves.get("learning_curve")) is not None and len(learning_curve):
        steps, losses, errors = learning_curve.T
        # The checkpoint that training kept is usually, but not for every model, the one with the lowest error.
        checkpoints = [
            np.nan_to_num(abs(errors - target), nan=np.inf).argmin() for target in (0, row.get("validation_mse") or 0)
        ]
        series["training_loss"] = _downsample_curve(steps, losses, checkpoints)
        series["validation_error"] = _downsample_curve(steps, errors, checkpoints)
    for metric in _CUMULATIVE_METRICS:
        if metric in curves and row.get(metric) is not None:
            points = _downsample_curve(_STEPS_PER_SECOND * curves["time"], curves[metric])
            final_point = round(_STEPS_PER_SECOND * float(curves["time"][-1])), row[metric]  # the curve is only float32
            series[metric] = [*points[:-1], final_point]
    return series


def _downsample_curve(
    steps: np.ndarray, values: np.ndarray, required_indices: Iterable[Any] = ()
) -> list[tuple[int, float]]:
    """At most `MAX_CURVE_POINTS` (step, value) points: evenly spaced finite ones, followed by `required_indices`."""
    finite_indices, required = np.flatnonzero(np.isfinite(values)), sorted(set(required_indices))
    point_count = min(len(finite_indices), MAX_CURVE_POINTS - len(set(required) - {0, len(values) - 1}))
    positions = np.linspace(0, len(finite_indices) - 1, point_count).round().astype(int)
    indices = [*finite_indices[positions], *required]
    return list(zip(steps[indices].round().astype(int).tolist(), values[indices].tolist(), strict=True))
