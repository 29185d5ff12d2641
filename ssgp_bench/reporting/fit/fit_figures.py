"""Drawing the figures of `ssgp-bench fit` from their `FigureData`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ssgp_bench.reporting.figures import style
from ssgp_bench.reporting.fit.figure_data import FigureData, Panel
from ssgp_bench.workflows.background import compute_concurrently

_DPI = 130  # for a screen; the drawing time grows with the pixel count
_ARROW_STRIDE = 3  # in grid points
_POINT_STYLE: dict[str, Any] = {
    "color": style.TRUTH,
    "marker": ".",
    "markersize": 2.5,
    "markeredgewidth": 0,
    "linestyle": "",
}
_POINT_LEGEND = {**_POINT_STYLE, "markersize": 6}
_SHADE_LEGEND = {"color": "#dddddd", "linewidth": 6}


def save_figures(data: FigureData, directory: Path) -> list[Path]:
    """Draw the figures that have content, on two cores, and return their paths."""
    has_energy = any(plane.energies is not None for plane in data.phase_planes)
    drawers: dict[str, tuple[Callable[[FigureData], Figure], object]] = {
        "recording": (_draw_recording, data.recording),
        "forecast": (_draw_forecasts, data.forecasts),
        "forces": (_draw_forces, data.forces),
        "energy": (_draw_energy, has_energy),
        "field": (_draw_field, data.phase_planes),
    }
    names = [name for name, (_, content) in drawers.items() if content]

    def save_named_figures(selected_names: Sequence[str]) -> None:
        with style.apply_style():
            for name in selected_names:
                style.save_figure(drawers[name][0](data), directory / f"{name}.png", _DPI)

    with compute_concurrently(partial(save_named_figures, names[::2])) as wait_for_figures:
        save_named_figures(names[1::2])
        wait_for_figures()
    return [directory / f"{name}.png" for name in names]


def _draw_recording(data: FigureData) -> Figure:
    title = f"The recording with its fit, and the residuals: {data.subject}."
    legend = _build_legend(data, data.recording, "observed", "fit", "95% range of the estimated noise")
    figure, axes = _draw_panels(
        data, data.recording, title, legend, line_width=0.6, height=1.15, gap=(0, 0.12), top=0.1
    )
    limits = axes[0, 0].get_xlim()
    for panel_axes in axes.flat:
        panel_axes.set_xlim(limits)
    for panel_axes in axes.flat[:-1]:
        panel_axes.set(xticks=[], xlabel="")
    return figure


def _draw_forecasts(data: FigureData) -> Figure:
    title = f"Forecasts of held-out data, by a fit that never saw them: {data.subject}."
    legend = _build_legend(data, data.forecasts, "observed", "forecast", "95% band for an observation")
    legend.append({**_SHADE_LEGEND, "label": "rows that estimate the initial state"})
    figure, axes = _draw_panels(data, data.forecasts, title, legend, height=1.5, gap=(0.55, 0.3))
    for panel_axes, panel in zip(axes[0], data.forecasts[0], strict=True):
        panel_axes.set_title(panel.title)
    for panel_axes in axes[:-1].flat:
        panel_axes.set_xlabel("")
    for panel_axes in axes[:, 1:].flat:
        panel_axes.set_ylabel("")
    return figure


def _draw_forces(data: FigureData) -> Figure:
    title = f"Learned forces over the range of the data: {data.subject}."
    title += " Each curve holds the other coordinates at rest." * (data.dof_count > 1)
    legend = _build_legend(data, data.forces, "at the fitted states", "through the rest state", "")
    height = 2.2 if data.dof_count == 1 else 1.5
    return _draw_panels(data, data.forces, title, legend, height=height, gap=(0.8, 0.5), top=0.1)[0]


def _draw_energy(data: FigureData) -> Figure:
    figure, axes = _create_phase_planes(data, "Learned energy, above its lowest value in the region of the data")
    for plane_axes, plane in zip(axes, data.phase_planes, strict=True):
        energies = np.asarray(plane.energies)
        covered = energies if plane.outside_mask.all() else energies[~plane.outside_mask]
        levels = MaxNLocator(16, steps=[1, 2, 5, 10]).tick_values(0, np.ptp(covered))
        contours = plane_axes.contourf(*plane.grid, energies - covered.min(), levels, cmap="YlGnBu", extend="both")
        colour_axes = plane_axes.inset_axes((1.02, 0, 0.025 * len(axes), 1))
        figure.colorbar(contours, cax=colour_axes, ticks=levels[::4], label="H")
    return figure


def _draw_field(data: FigureData) -> Figure:
    figure, axes = _create_phase_planes(data, "Direction of the learned field")
    for plane_axes, plane in zip(axes, data.phase_planes, strict=True):
        grid, derivatives = (array[:, 1::_ARROW_STRIDE, 1::_ARROW_STRIDE] for array in (plane.grid, plane.derivatives))
        speeds = np.linalg.norm(derivatives / np.ptp(grid, axis=(1, 2), keepdims=True), axis=0).clip(1e-300)
        plane_axes.quiver(
            *grid,
            *(derivatives / speeds * (0.7 / grid.shape[1])),
            color=style.get_colour(data.model_name),
            angles="xy",
            scale_units="xy",
            scale=1,
            pivot="middle",
            width=0.002 * len(axes),
        )
    return figure


def _build_legend(
    data: FigureData, rows: list[list[Panel]], point_label: str, curve_label: str, band_label: str
) -> list[dict[str, Any]]:
    colour, panels = style.get_colour(data.model_name), [panel for row in rows for panel in row]
    legend: list[dict[str, Any]] = [{"color": colour, "label": curve_label}]
    if any(panel.points is not None for panel in panels):
        legend.insert(0, {**_POINT_LEGEND, "label": point_label})
    if any(panel.band is not None for panel in panels):
        legend.append({"color": colour, "alpha": 0.25, "linewidth": 6, "label": band_label})
    return legend


def _draw_panels(
    data: FigureData,
    rows: list[list[Panel]],
    title: str,
    legend: list[dict[str, Any]],
    line_width: float = 0.9,
    **layout: Any,
) -> tuple[Figure, np.ndarray]:
    figure, axes = style.create_panels(len(rows), len(rows[0]), title, left=0.8, legend=legend, **layout)
    for panel_axes, panel in zip(axes.flat, (panel for row in rows for panel in row), strict=True):
        _draw_panel(panel_axes, panel, style.get_colour(data.model_name), line_width)
    return figure, axes


def _draw_panel(axes: Axes, panel: Panel, colour: str, line_width: float) -> None:
    if panel.warmup_end is not None:
        axes.axvspan(0, panel.warmup_end, color="#eeeeee", linewidth=0)
    if panel.separators is not None:
        axes.vlines(panel.separators, 0, 1, transform=axes.get_xaxis_transform(), color="#bbbbbb", linewidth=0.5)
    if panel.band is not None:
        axes.fill_between(*panel.band, color=colour, alpha=0.25, linewidth=0)
    if panel.points is not None:
        axes.plot(*panel.points, **_POINT_STYLE)
    if panel.curve is not None:
        axes.plot(*panel.curve, color=colour, linewidth=line_width)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label, xmargin=0.01)


def _create_phase_planes(data: FigureData, subject: str) -> tuple[Figure, np.ndarray]:
    figure, axes = style.create_panels(
        1,
        len(data.phase_planes),
        f"{subject}: {data.subject}."
        + " Each panel holds the other coordinates at their medians." * (data.dof_count > 1),
        height=3.4 if data.dof_count == 1 else 2.4,
        left=0.8,
        right=0.8,
        top=0.15,
        gap=(1.3, 0),
        legend=[{**_POINT_LEGEND, "label": "fitted states"}, {**_SHADE_LEGEND, "label": "outside the data"}],
    )
    for plane_axes, plane in zip(axes[0], data.phase_planes, strict=True):
        if plane.outside_mask.any():
            plane_axes.contourf(
                *plane.grid, plane.outside_mask * 1.0, [0.5, 1.5], colors="#eeeeee", alpha=0.72, zorder=2.5
            )
        plane_axes.plot(*plane.points, **_POINT_STYLE, alpha=0.7, zorder=3)
        x_limits, y_limits = plane.grid[:, [0, -1], [0, -1]]
        plane_axes.set(xlabel=plane.x_label, ylabel=plane.y_label, xlim=x_limits, ylim=y_limits)
    return figure, axes[0]
