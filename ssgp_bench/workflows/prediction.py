"""Forecasts of the trajectories in a user's table, as a table with the same column names."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pandas as pd

from ssgp_bench.datasets.files.recording import Recording
from ssgp_bench.datasets.files.table import MAX_ROWS, escape_spreadsheet_text
from ssgp_bench.datasets.holdout import HORIZON
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import InputError
from ssgp_bench.models.data_layout import DataLayout, get_title
from ssgp_bench.models.fitted_model import DEFAULT_SAMPLE_COUNT, FittedModel
from ssgp_bench.training.initial_state import StateEstimate
from ssgp_bench.workflows.background import compute_concurrently
from ssgp_bench.workflows.forecasts import compute_outputs, group_by_run, limit_sample_count, select_leading_rows

_PERIOD_IN_TIME_SCALES = np.pi  # the typical angular frequency is 2 in units of the time scale
_MIN_PARALLEL_ROWS = 1_000_000  # draws times rows, which take about a second
_MIN_PARALLEL_TABLE_ROWS = 50_000
_MAX_RELATIVE_STD = 0.2  # of a forecast's own range of motion; beyond it, the 95% band is most of that range
_MIN_MOTION = 0.1  # in standard deviations of the training states: the range that a forecast at rest is compared with
# Later rows are taken for placeholders if their fit misses the first row by both of these.
_MISMATCH_TO_NOISE = 8.0
_MISMATCH_TO_SCALE = 0.3


@dataclass(frozen=True)
class Prediction:
    table: pd.DataFrame
    warnings: list[str]
    diverged_labels: list[str]  # of the trajectories whose values are left empty

    def write_csv(self, file: IO[bytes]) -> None:
        """Write `table`. Formatting its numbers is slow, so another process formats the second half of a long one."""
        middle, is_long = len(self.table) // 2, len(self.table) >= _MIN_PARALLEL_TABLE_ROWS
        with compute_concurrently(partial(self.table[middle:].to_csv, index=False, header=False), is_long) as get_text:
            self.table[:middle].to_csv(file, index=False)
            file.write(get_text().encode())


def predict_recording(
    model: FittedModel,
    recording: Recording,
    friction: Any = None,
    grid: tuple[float, float] | None = None,
    sample_count: int | None = None,
    seed: int = 0,
    warmup: float | None = None,
) -> Prediction:
    """Forecast each trajectory of `recording` from its leading rows.

    Args:
        model: the fitted model.
        recording: the initial rows, and the times, inputs and known parameters of the forecasts.
        friction: replaces the learned one.
        grid: (duration, frequency) of evenly spaced times that replace those of the recording.
        sample_count: the posterior draws behind the standard deviations; 0 for none, and None for the default.
        seed: of the draws.
        warmup: the duration whose rows estimate the initial state; 0 for the first row alone. See `_select_warmup`.
    """
    if friction is not None and not model.traits.dissipation:
        raise InputError(f"{model.name} does not learn friction apart from the rest, so it cannot take another")
    data = model.align_data(recording.data, recording.name)
    targets = data if grid is None else _build_grid(data, *grid)
    warmup_data = _select_warmup(model, recording, data, warmup)
    if sample_count is None:
        sample_count = limit_sample_count(DEFAULT_SAMPLE_COUNT, len(targets.times))
    columns = _select_columns(model, recording)
    mean, std = np.full((2, len(targets.times), len(columns)), np.nan)
    has_std = bool(sample_count) and model.traits.uncertainty
    warnings = [] if model.explains_data else ["The model does not explain its training data; see the fit's warnings."]
    diverged_labels = []
    for run_model, indices in group_by_run(model, warmup_data):
        estimate, mismatched_labels = _estimate_initial_states(run_model, warmup_data.select(indices))
        warnings += [
            f"The later rows of trajectory {label!r} do not continue its first row, so they are ignored."
            for label in mismatched_labels
        ]
        run_targets = targets.select(indices)
        outputs, output_std = _compute_outputs_in_halves(run_model, estimate, run_targets, friction, sample_count, seed)
        for index, (start, stop) in zip(indices, pairwise(run_targets.offsets), strict=True):
            rows, states = slice(*targets.offsets[index : index + 2]), outputs[start:stop, : model.dimension]
            mean[rows] = outputs[start:stop, list(columns.values())]
            state_std = None
            if output_std is not None:
                std[rows] = output_std[start:stop, list(columns.values())]
                state_std = output_std[start:stop, : model.dimension]
            if np.isnan(states).any():
                diverged_labels.append(targets.labels[index])
            else:
                warnings += _check_forecast(model, targets.labels[index], targets.times[rows], states, state_std)
    if len(targets.times) == len(targets):
        warnings.append("Each trajectory has one row, so nothing moves. Add rows with later times, or give duration=T.")
    table = _build_table(recording, targets, list(columns), mean, std if has_std else None)
    return Prediction(table.iloc[recording.source_order] if grid is None else table, warnings, diverged_labels)


def _select_warmup(
    model: FittedModel, recording: Recording, data: Trajectories, duration: float | None
) -> Trajectories:
    """The leading rows that estimate each initial state.

    By default these are the measured rows if they stop before the last row, up to `HORIZON` periods of them. If they
    do not stop, they are those of the first period, so that the rest is a forecast and not a fit.
    """
    titles = [get_title(model.layout.space, name) for name in model.layout.space.names]
    period, counts = _PERIOD_IN_TIME_SCALES * model.time_scale, []
    for start, stop in pairwise(data.offsets):
        value_counts = np.isfinite(data.measurements[start:stop]).sum(axis=1)
        measured_rows, totals = np.flatnonzero(value_counts), value_counts.cumsum()
        if totals[-1] < model.dimension:
            missing_mask = np.isnan(data.states[start])
            title = repr(titles[missing_mask.argmax()]) if missing_mask.any() else "its full state"
            raise InputError(
                f"{recording.describe_rows([start])}: a trajectory starts without {title}; give it, or give a few "
                "observed rows to estimate it from"
            )
        times = data.times[start:stop] - data.times[start + measured_rows[0]]
        default = period if value_counts[-1] else HORIZON * period
        count = np.searchsorted(times, (default if duration is None else duration) * (1 - 1e-9))
        counts.append(np.clip(count, np.searchsorted(totals, model.dimension) + 1, measured_rows[-1] + 1))
    return select_leading_rows(data, np.array(counts))


def _estimate_initial_states(model: FittedModel, warmup: Trajectories) -> tuple[StateEstimate, list[str]]:
    """The initial states, and the labels of the trajectories whose later rows contradict their first.

    A first row that is a complete state is exact if no later rows are given.
    """
    first_rows, count = warmup.offsets[:-1], len(warmup)
    states, covariances = np.full((count, model.dimension), np.nan), np.zeros((count, model.dimension, model.dimension))
    if warmup.dimension == model.dimension:
        states = warmup.states[first_rows]
    is_state = np.isfinite(states).all(axis=1)
    if is_state.any():  # a sensor's gain or offset makes the row differ from the state
        inputs = None if warmup.inputs is None else warmup.inputs[first_rows[is_state]]
        observed = model.observe(states[is_state], u=inputs)
        residuals = model.compute_residuals(warmup.measurements[first_rows[is_state]], observed)[:, : model.dimension]
        is_state[is_state] = ~(np.abs(residuals) > 1e-9 * model.state_scale).any(axis=1)
    indices = np.flatnonzero(~is_state | (np.diff(warmup.offsets) > 1))
    if not len(indices):
        return StateEstimate(states, covariances), []
    estimate = model.estimate_initial_states(warmup.select(indices))
    is_mismatched = np.zeros(len(indices), bool)
    if is_state.any():
        noise = 0 if model.noise is None else np.nan_to_num(model.noise[: model.dimension])
        limit = np.maximum(_MISMATCH_TO_NOISE * noise, _MISMATCH_TO_SCALE * model.state_scale)
        is_mismatched = is_state[indices] & ~(np.abs(estimate.states - states[indices]) <= limit).all(axis=1)
    accepted = indices[~is_mismatched]
    states[accepted], covariances[accepted] = estimate.states[~is_mismatched], estimate.covariances[~is_mismatched]
    return StateEstimate(states, covariances), [warmup.labels[index] for index in indices[is_mismatched]]


def _compute_outputs_in_halves(
    model: FittedModel, initial: StateEstimate, targets: Trajectories, friction: Any, sample_count: int, seed: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """`compute_outputs`, with half of the draws of a long forecast in another process."""
    compute_with_draws = partial(compute_outputs, model, initial, targets, friction)
    if sample_count < 4 or sample_count * len(targets.times) < _MIN_PARALLEL_ROWS or not model.traits.uncertainty:
        return compute_with_draws(sample_count, seed)
    with compute_concurrently(lambda: compute_with_draws(sample_count // 2, seed + (1 << 64))[1]) as get_other_std:
        outputs, std = compute_with_draws(sample_count - sample_count // 2, seed)
        return outputs, np.hypot(np.asarray(std), np.asarray(get_other_std())) / np.sqrt(2)


def _check_forecast(
    model: FittedModel, label: str, times: np.ndarray, states: np.ndarray, std: np.ndarray | None
) -> Iterator[str]:
    """A warning if a forecast (T, D) is uncertain, or without `std`, if it leaves the region of the training data."""
    subject = f"The forecast of trajectory {label!r}"
    if std is None:
        if (outside_mask := model.outside(states)).any():
            where = "starts outside" if outside_mask[0] else f"leaves, at t = {times[outside_mask.argmax()]:.12g},"
            yield f"{subject} {where} the region that the data cover. It is an extrapolation, and may be wrong."
    elif np.isnan(std).any():
        yield f"{subject} is unreliable: some posterior draws diverge, so its standard deviations are left empty."
    else:
        motion = np.maximum(np.ptp(states, axis=0) / 2, _MIN_MOTION * model.state_scale)
        if (uncertain_mask := (std > _MAX_RELATIVE_STD * motion).any(axis=1)).any():
            yield (
                f"{subject} is uncertain from t = {times[uncertain_mask.argmax()]:.12g}: its standard deviation "
                f"reaches {(std / motion).max():.0%} of its amplitude."
            )


def _build_grid(data: Trajectories, duration: float, frequency: float) -> Trajectories:
    if not (duration > 0 and frequency > 0):
        raise InputError(f"duration and freq must be positive, not {duration} and {frequency}")
    if duration * frequency * len(data) > MAX_ROWS:
        raise InputError(f"duration and freq ask for more than {MAX_ROWS:,} rows, which is the limit")
    if data.input_count:
        raise InputError("duration= cannot be used with inputs: give a row with its inputs for each time to forecast")
    elapsed = np.arange(int(duration * frequency + 1e-9) + 1) / frequency
    times = (data.times[data.offsets[:-1], None] + elapsed).ravel()
    states, offsets = np.full((len(times), data.dimension), np.nan), np.arange(len(data) + 1) * len(elapsed)
    return replace(data, times=times, states=states, offsets=offsets, accelerations=None)


def _select_columns(model: FittedModel, recording: Recording) -> dict[str, int]:
    """The header of each output column, with its index among the states and measurements (D + C)."""
    layout, dimension = model.layout, model.dimension
    file_names = DataLayout.from_data(model.align_data(recording.data)).measurement_names
    headers = {**model.metadata.get("columns", {}), **recording.titles}
    if layout.space.names[-1][0] == "v" and not any(layout.observed_mask[layout.space.dof_count :]):
        # With positions alone, the documented name of the velocity's column is p.
        headers = {f"v{name[1:]}": f"p{name[1:]}" for name in layout.space.names[layout.space.rates]} | headers
    titles = [
        recording.titles.get(file_name) or headers.get(name) or get_title(layout.space, name, with_unit=True)
        for file_name, name in zip(file_names, layout.measurement_names, strict=True)
    ]
    if model.space.dof_count == layout.space.dof_count:
        return {
            title: dimension + index if is_observed else index
            for index, (title, is_observed) in enumerate(zip(titles, layout.observed_mask, strict=True))
            if is_observed or index < dimension
        }
    columns = {titles[index]: dimension + int(index) for index in layout.observed_indices}
    for index, name in enumerate(model.space.names):
        title = get_title(model.space, name, with_unit=True)
        columns[f"{title}_state" if title in columns else title] = index
    return columns


def _build_table(
    recording: Recording, targets: Trajectories, titles: list[str], mean: np.ndarray, std: np.ndarray | None
) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    if "trajectory" in recording.titles or len(targets) > 1:
        labels = np.array(list(map(escape_spreadsheet_text, targets.labels)), dtype=object)
        columns[recording.titles.get("trajectory", "trajectory")] = labels[targets.trajectory_indices]
    columns[recording.titles.get("t", "t")] = targets.times
    columns |= dict(zip(titles, mean.T, strict=True))
    if std is not None:
        columns |= {f"{title}_std": values for title, values in zip(titles, std.T, strict=True)}
    if targets.inputs is not None:
        columns |= dict(zip(recording.input_titles, targets.inputs.T, strict=True))
    return pd.DataFrame(columns, copy=False).rename(columns=escape_spreadsheet_text)
