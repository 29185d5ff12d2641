"""The content of the figures of `ssgp-bench fit`, as plain arrays.

Drawing needs no model and this module needs no Matplotlib, so the two are imported by different processes at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

lazy from ssgp_bench.models.data_layout import get_title
lazy from ssgp_bench.models.fitted_model import Z95, FittedModel
lazy from ssgp_bench.workflows.fit_workflow import FitResult
lazy from ssgp_bench.workflows.forecasts import Forecast

_MAX_POINTS = 4000  # in a panel
_MAX_COLUMNS = 6  # measured columns in a figure
_MAX_DOF_COUNT = 3  # coordinates in a figure of the state space
_MAX_SEPARATORS = 30  # between trajectories; more would hide the data
_GRID_SIZE = 45
_CURVE_SIZE = 201
_MARGIN = 0.15  # around the states, as a fraction of their range


@dataclass(frozen=True)
class Panel:
    """A curve with points and a band. Each array has the abscissa in its first row."""

    x_label: str
    y_label: str
    curve: np.ndarray | None = None  # (2, n)
    points: np.ndarray | None = None  # (2, n)
    band: np.ndarray | None = None  # (3, n): the lower and upper ends
    separators: np.ndarray | None = None  # abscissae of vertical lines
    warmup_end: float | None = None
    title: str = ""


@dataclass(frozen=True)
class PhasePlane:
    """One position against its momentum or velocity on a grid, with the other coordinates at their medians."""

    x_label: str
    y_label: str
    points: np.ndarray  # (2, n): the fitted states
    grid: np.ndarray  # (2, G, G)
    derivatives: np.ndarray  # (2, G, G), at zero input
    energies: np.ndarray | None  # (G, G)
    outside_mask: np.ndarray  # (G, G)


@dataclass(frozen=True)
class FigureData:
    """Rows of panels for each figure. A figure whose list is empty is not drawn."""

    model_name: str
    subject: str
    dof_count: int
    recording: list[list[Panel]]
    forecasts: list[list[Panel]]
    forces: list[list[Panel]]
    phase_planes: list[PhasePlane]


def collect_figure_data(result: FitResult) -> FigureData:
    """Evaluate everything that the figures show."""
    model, fits, recording = result.model, result.get_training_fits(), result.request.recording
    states = np.concatenate([fit.states for fit in fits]) if fits else np.empty((0, model.dimension))
    states = states[np.isfinite(states).all(axis=1)]
    states = states[:: max(1, -(-len(states) // _MAX_POINTS))]
    dof_indices = range(min(model.space.dof_count, _MAX_DOF_COUNT) if len(states) else 0)
    columns, forecasts = model.layout.observed_indices[:_MAX_COLUMNS], result.test.plotted_forecasts
    has_forces = len(states) and (model.traits.conservation or model.traits.dissipation)
    rest_state = _find_rest_state(model, states) if has_forces else None
    return FigureData(
        model.name,
        f"{model.name} on {recording.short_name}" if recording else model.name,
        model.space.dof_count,
        [[panel] for column in columns if fits for panel in _build_recording_panels(result, fits, column)],
        [[_build_forecast_panel(model, forecast, column) for forecast in forecasts] for column in columns if forecasts],
        [_build_force_panels(model, states, rest_state, index) for index in dof_indices if rest_state is not None],
        [_build_phase_plane(model, states, index) for index in dof_indices],
    )


def _build_recording_panels(result: FitResult, fits: Sequence[Forecast], column: int) -> tuple[Panel, Panel]:
    """A measured column with its fit, and its residuals. The trajectories are placed end to end."""
    model, data = result.model, result.request.data
    first_times, last_times = data.times[data.offsets[:-1]], data.times[data.offsets[1:] - 1]
    starts = np.cumulative_sum(last_times - first_times + data.spacing, include_initial=True)
    shifts = starts[:-1] - first_times
    shift_by_label = dict(zip(data.labels, shifts, strict=True))
    series = [[fit.times + shift_by_label[fit.label], _get_mean(fit, column), fit.residuals[:, column]] for fit in fits]
    fitted = np.hstack([np.pad(rows, ((0, 0), (0, 1)), constant_values=np.nan) for rows in series])  # NaN ends a line
    observed = np.array([data.times + shifts[data.trajectory_indices], data.measurements[:, column]])
    limit = None if model.noise is None else Z95 * model.noise[column]
    band = None if limit is None else np.array([[0, starts[-1]], [-limit] * 2, [limit] * 2])
    separators = starts[1:-1] if len(data) <= _MAX_SEPARATORS else None
    x_label = _get_time_label(model, first_times[0] if len(data) == 1 else 0)
    x_label += ", with the trajectories end to end" * (len(data) > 1)
    return (
        Panel(x_label, _get_column_label(model, column), fitted[:2], _thin_points(observed), separators=separators),
        Panel(x_label, "residual", points=_thin_points(fitted[::2]), band=band, separators=separators),
    )


def _build_forecast_panel(model: FittedModel, forecast: Forecast, column: int) -> Panel:
    elapsed, mean, band = forecast.times - forecast.times[0], _get_mean(forecast, column), None
    if forecast.std is not None:
        width = Z95 * np.hypot(forecast.std[:, column], 0 if model.noise is None else model.noise[column])
        band = _thin_points(np.array([elapsed, mean - width, mean + width]))
    return Panel(
        _get_time_label(model, forecast.times[0]),
        _get_column_label(model, column),
        np.array([elapsed, mean]),
        _thin_points(np.array([elapsed, forecast.observed[:, column]])),
        band,
        warmup_end=elapsed[forecast.warmup_count - 1],
        title=f"trajectory {forecast.label[:30]}",
    )


def _build_force_panels(model: FittedModel, states: np.ndarray, rest_state: np.ndarray, dof_index: int) -> list[Panel]:
    """The potential, its Gaussian part and the friction force along one degree of freedom through the rest state."""
    panels, rate_index = [], dof_index + model.space.dof_count
    line = np.vstack([rest_state, _build_line(rest_state, states, dof_index)])
    potentials = model.hamiltonian(line) if model.traits.conservation else None
    for label, energies in ("potential", potentials), ("Gaussian part", model.compute_gaussian_energy(line)):
        if energies is not None:
            curve = np.array([line[1:, dof_index], energies[1:] - energies[0]])
            panels.append(Panel(_get_state_label(model, dof_index), label, curve))
    if model.traits.dissipation:
        curve, points = (
            np.array([x[:, rate_index], model.compute_friction_force(x)[:, dof_index]])
            for x in (_build_line(rest_state, states, rate_index), states)
        )
        panels.append(Panel(_get_state_label(model, rate_index), "friction force", curve, points))
    return panels


def _build_phase_plane(model: FittedModel, states: np.ndarray, dof_index: int) -> PhasePlane:
    indices = [dof_index, dof_index + model.space.dof_count]
    points = states[:, indices]
    margins = _MARGIN * np.maximum(np.ptp(points, axis=0), 0.01 * model.state_scale[indices])
    grid = np.array(np.meshgrid(*np.linspace(points.min(axis=0) - margins, points.max(axis=0) + margins, _GRID_SIZE).T))
    grid_states = np.tile(np.median(states, axis=0), (_GRID_SIZE, _GRID_SIZE, 1))
    grid_states[..., indices] = np.moveaxis(grid, 0, -1)
    derivatives = model.field(grid_states, u=0 if model.layout.input_count else None)[..., indices]
    return PhasePlane(
        _get_state_label(model, indices[0]),
        _get_state_label(model, indices[1]),
        points.T,
        grid,
        np.moveaxis(derivatives, -1, 0),
        model.hamiltonian(grid_states) if model.traits.conservation else None,
        model.outside(grid_states),
    )


def _find_rest_state(model: FittedModel, states: np.ndarray) -> np.ndarray:
    """The state of least energy within the range of `states`, by one sweep of line searches from the best of them."""
    if not model.traits.conservation:
        return np.median(states, axis=0)
    rest_state = states[model.hamiltonian(states).argmin()]
    for index in reversed(range(model.dimension)):
        line = _build_line(rest_state, states, index)
        rest_state = line[model.hamiltonian(line).argmin()]
    # The grid misses zero, where the dry friction on the other coordinates vanishes.
    rates, tolerances = rest_state[model.space.rates], np.ptp(states, axis=0)[model.space.rates] / _CURVE_SIZE
    rates[(np.abs(rates) < tolerances) | (not model.space.has_momenta)] = 0
    return rest_state


def _build_line(origin: np.ndarray, states: np.ndarray, index: int) -> np.ndarray:
    """States (`_CURVE_SIZE`, D) that equal `origin` except in coordinate `index`, which spans that of `states`."""
    line = np.tile(origin, (_CURVE_SIZE, 1))
    line[:, index] = np.linspace(states[:, index].min(), states[:, index].max(), _CURVE_SIZE)
    return line


def _get_mean(forecast: Forecast, column: int) -> np.ndarray:
    """The predicted column; for a wrapped angle, on the same turn as its observations."""
    wrapped = forecast.observed[:, column] - forecast.residuals[:, column]
    return np.where(np.isnan(wrapped), forecast.predicted[:, column], wrapped)


def _get_state_label(model: FittedModel, index: int) -> str:
    return get_title(model.labelled_space, model.space.names[index], with_unit=True)


def _get_column_label(model: FittedModel, column: int) -> str:
    return get_title(model.layout.space, model.layout.measurement_names[column], with_unit=True)


def _get_time_label(model: FittedModel, origin: float) -> str:
    return get_title(model.layout.space, "t", with_unit=True) + (f" − {origin:.12g}" if origin else "")


def _thin_points(points: np.ndarray) -> np.ndarray:
    """At most `_MAX_POINTS` columns of `points`. Each block keeps its extremes, so that no outlier or peak is lost."""
    count = points.shape[1]
    if count <= _MAX_POINTS:
        return points
    block_size = -(-count // (_MAX_POINTS // 3))
    blocks = np.ma.masked_invalid(points[1, : count // block_size * block_size].reshape(-1, block_size))
    first_indices = np.arange(len(blocks)) * block_size
    return points[:, np.unique(first_indices + np.array([0 * first_indices, blocks.argmin(1), blocks.argmax(1)]))]
