"""What `ssgp-bench fit` prints, logs and writes to summary.json."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssgp_bench.datasets.files.recording import Recording
from ssgp_bench.dynamics.equations import count_digits, format_interval, format_unit
from ssgp_bench.models.data_layout import get_title
from ssgp_bench.models.fitted_model import MODE_COLUMNS, FittedModel
from ssgp_bench.storage.serialization import Arrays, Format, Header
from ssgp_bench.workflows.diagnostics import compute_column_std
from ssgp_bench.workflows.fit_workflow import FitResult
from ssgp_bench.workflows.forecasts import compute_mean_squares


def _migrate_summary_v1(summary: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    added = {"explains_data": True, "notes": [], "equations": [], "coefficients": [], "runs": {}, "modes": []}
    return summary | added, arrays


SUMMARY_FORMAT = Format("fit summary", 2, {1: _migrate_summary_v1})


def describe_recording(recording: Recording) -> str:
    """The name, size and measured columns of a recording."""
    data = recording.data
    titles = [
        title
        for title, is_observed in zip(recording.measurement_titles, data.observed_columns, strict=True)
        if is_observed
    ]
    count = "1 trajectory" if len(data) == 1 else f"{len(data):,} trajectories"
    inputs = f", driven by {', '.join(recording.input_titles)}" if data.input_count else ""
    return f"{recording.name}: {count}, {len(data.times):,} rows of {', '.join(titles)}{inputs}"


def format_result(result: FitResult) -> str:
    """The results in the names and units of the file. A rejected fit shows no coefficients."""
    model, recording = result.model, result.request.recording
    blocks, rows = [], []
    if model.explains_data:
        if model.has_equations:
            blocks.append(f"Equations of motion\n\n{textwrap.indent(str(model.get_equations()), '  ')}")
        rows += _format_friction(model) + _format_modes(model) + _format_process_noise(model)
    rows += _format_errors(result)
    width = max(len(label) for label, _ in rows)
    blocks.append("\n".join(f"{label:<{width}}  {text}" for label, text in rows))
    if re.search(r"\[[^]]+\]", "".join(blocks)):
        blocks[-1] += "\n\n[x] is the unit of the column x. A header such as `t (s)` states it."
    model_notes = model.notes[len(recording.notes) if recording else 0 :]  # the reader's are printed before training
    blocks.append("\n".join(f"Note: {note}" for note in model_notes))
    blocks += [f"Warning: {warning}" for warning in model.warnings]
    return "\n\n".join(filter(None, blocks))


def build_summary(result: FitResult, params: Mapping[str, Any]) -> dict[str, Any]:
    """The content of summary.json."""
    model = result.model
    equations = model.get_equations() if model.explains_data and model.has_equations else None
    modes = model.mode_array.tolist() if model.explains_data and model.mode_array is not None else []
    return {
        "columns": model.metadata.get("columns", {}),
        "params": params,
        "metrics": compute_metrics(result),
        "explains_data": model.explains_data,
        "warnings": model.warnings,
        "notes": [*model.notes, *(equations.notes if equations else ())],
        "equations": equations.format_equations() if equations else [],
        "coefficients": equations.list_coefficients() if equations else [],
        "runs": equations.run_table if equations else {},
        "modes": [dict(zip(MODE_COLUMNS, mode, strict=True)) for mode in modes],
    }


def compute_metrics(result: FitResult) -> dict[str, float]:
    """The finite figures of a fit, under the names of the benchmark's columns where it has them."""
    model, names = result.model, result.model.layout.measurement_names
    metrics = {"fit_seconds": model.fit_seconds}
    estimates = {"friction_estimate": model.friction}
    if model.friction_interval is not None:
        estimates |= dict(zip(("friction_low", "friction_high"), model.friction_interval, strict=True))
    if model.process_noise.any():
        estimates["process_noise"] = model.process_noise
    for name, values in estimates.items():
        if values is not None and model.explains_data:
            metrics[name] = values.mean()
            metrics |= {f"{name}_{index + 1}": value for index, value in enumerate(values) if len(values) > 1}
    if model.noise is not None:
        metrics |= {f"noise_{name}": value for name, value in zip(names, model.noise, strict=True)}
    if result.test.forecasts:
        rmse = _compute_rmse(result)
        metrics["mse"] = np.nansum(rmse**2)
        metrics |= {f"rmse_{name}": value for name, value in zip(names, rmse, strict=True)}
    return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}


def _compute_rmse(result: FitResult) -> np.ndarray:
    return np.sqrt(compute_mean_squares([forecast.errors for forecast in result.test.forecasts]))


def _format_friction(model: FittedModel) -> list[tuple[str, str]]:
    if model.friction is None:
        return [] if model.has_equations else [("Friction", f"not estimated by {model.name}")]
    space, rows = model.space, []
    if space.dof_count > model.layout.space.dof_count:  # latent modes have no friction of their own to report
        return []
    intervals = np.full((2, space.dof_count), np.nan) if model.friction_interval is None else model.friction_interval
    for index, (value, (lower, upper)) in enumerate(zip(model.friction, intervals.T, strict=True)):
        if np.isnan(value):  # not identified
            continue
        position_name, rate_name = space.names[index :: space.dof_count]
        powers = {rate_name: 1, position_name: -1} if space.has_momenta else {"t": -1}
        label = "Friction" if space.dof_count == 1 else f"Friction on {get_title(space, position_name)}"
        rows.append((label, _format_estimate(value, lower, upper, _format_unit(model, powers), "viscous; ")))
    return rows


def _format_modes(model: FittedModel) -> list[tuple[str, str]]:
    if (modes := model.mode_array) is None:
        return []
    rows, unit = [], _format_unit(model, {"t": -1})
    for index, mode in enumerate(modes):
        suffix = f" of mode {index + 1}" if len(modes) > 1 else ""
        rows.append((f"Frequency{suffix}", _format_estimate(mode[0], mode[1], mode[2], f"rad{unit.removeprefix('1')}")))
        rows.append((f"Decay rate{suffix}", _format_estimate(mode[3], mode[4], mode[5], unit)))
    return rows


def _format_process_noise(model: FittedModel) -> list[tuple[str, str]]:
    if not model.process_noise.any():
        return []
    names = model.space.names[model.space.rates]
    units = [_format_unit(model, {name: 2, "t": -1}) for name in names]
    text = ", ".join(f"{value:.3g} {unit}" for value, unit in zip(model.process_noise, units, strict=True))
    return [("Random force intensity", text)]


def _format_errors(result: FitResult) -> list[tuple[str, str]]:
    model, forecasts = result.model, result.test.forecasts
    noise = f"not estimated by {model.name}" if model.noise is None else _format_by_column(model, model.noise)
    rows = [("Noise s.d.", noise)]
    if forecasts:
        row_count = sum(len(forecast.errors) for forecast in forecasts)
        horizon = max(forecast.times[-1] - forecast.times[forecast.warmup_count - 1] for forecast in forecasts)
        scope = f"{row_count:,} rows, up to {horizon:.3g} {model.layout.space.units.get('t') or '[t]'} ahead"
        rows.append(("Held-out forecast RMSE", f"{_format_by_column(model, _compute_rmse(result))}  ({scope})"))
        rows.append(("S.d. of the data", _format_by_column(model, compute_column_std(result.request.data))))
    return rows


def _format_unit(model: FittedModel, powers: Mapping[str, float]) -> str:
    return format_unit(powers, model.labelled_space.units, model.labelled_space.titles)


def _format_estimate(value: float, lower: float, upper: float, unit: str, prefix: str = "") -> str:
    interval = format_interval(lower, upper)
    remark = {"": "this model gives no interval", "fixed": "fixed"}.get(interval, f"95% interval {interval}")
    return f"{value:.{count_digits(lower, upper)}g} {unit}".rstrip() + f"  ({prefix}{remark})"


def _format_by_column(model: FittedModel, values: np.ndarray) -> str:
    space = model.layout.space
    return ", ".join(
        f"{get_title(space, name)} {value:.3g} {space.units.get(name, '')}".rstrip()
        for name, value in zip(model.layout.measurement_names, values, strict=False)
        if np.isfinite(value)
    )
