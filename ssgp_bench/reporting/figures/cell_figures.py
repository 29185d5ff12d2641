"""The figures of one cell: a phase portrait for each method, and the cumulative errors."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ssgp_bench.benchmark.store.records import Record
from ssgp_bench.reporting.analysis.fit_groups import FitGroup
from ssgp_bench.reporting.analysis.report_data import Curves
from ssgp_bench.reporting.figures.style import (
    ANNOTATION_COLOUR,
    LINE_HEIGHT,
    TRUTH,
    LineStyles,
    apply_style,
    build_line_styles,
    create_panels,
    draw_message,
    label_outer_axes,
    remove_unused_panels,
    save_figure,
    set_log_axis,
    wrap_label,
)
from ssgp_bench.reporting.formatting import METRIC_NAMES, format_number
from ssgp_bench.reporting.group_titles import format_title
from ssgp_bench.reporting.summary import SCORED, build_fit_table

CUMULATIVE_CURVES = {"cumulative_trajectory_error": "trajectory", "cumulative_energy_error": "energy"}
_LEGACY_DURATION = 10.0  # of the training trajectories of records that do not store it
_MAX_PORTRAIT_COLUMNS = 5
_TRUTH_STYLE = {"label": "truth", "color": "#dcdcdc", "linewidth": 2.0}
_TRUE_END_STYLE = {"label": "true end", "color": "#999999", "linestyle": "", "marker": "s"}
_OBSERVED_STYLE = {
    "label": "held-out observations",
    "color": "#b0b0b0",
    "linestyle": "",
    "marker": ".",
    "markersize": 3,
}
_ENDPOINT_STYLE: dict[str, Any] = {"linestyle": "", "markersize": 3.5}


def draw_cell(records: Sequence[Record], directory: Path) -> list[Path]:
    """Write those of `phase_portrait.png` and `cumulative_errors.png` for which one cell's records have curves."""
    curves = {record.row["key"]: record.curves for record in records}
    if not has_curves(curves, "truth", *CUMULATIVE_CURVES):
        return []
    cell = FitGroup.from_fits(build_fit_table(records)).select_rows(lambda row: row["fits"])
    styles = build_line_styles(cell.rows, {row["method"]: row["label"] for row in cell.rows})
    title, details = format_title(cell), records[0].details
    figures = {}
    if has_curves(curves, "truth"):
        figures["phase_portrait"] = draw_phase_portraits(cell, curves, styles, title, details)
    if has_curves(curves, *CUMULATIVE_CURVES):
        figures["cumulative_errors"] = draw_cumulative_errors([cell], curves, styles, title, details)
    return [save_figure(figure, directory / f"{name}.png", dpi=150) for name, figure in figures.items()]


def has_curves(curves: Curves, *names: str) -> bool:
    """Whether any fit has any of the named curves."""
    return any(name in fit_curves for fit_curves in curves.values() for name in names)


def get_first_plane(states: np.ndarray) -> np.ndarray:
    """The first position and its momentum or velocity, shape (..., 2), of `states` (..., D)."""
    return states[..., [0, states.shape[-1] // 2]]


def get_plane_names(states: np.ndarray, details: Mapping[str, Any]) -> tuple[str, str]:
    """The axis labels for `get_first_plane`, from a record's `details` if it stores them."""
    if names := details.get("state_names"):
        return names[0], names[len(names) // 2]
    return ("q", "p") if states.shape[-1] == 2 else ("q1", "p1")


def set_plane_limits(axes: Axes, points: np.ndarray, margin: float = 0.2) -> None:
    """Fix the limits around `points` (..., 2), so that a divergent prediction cannot change the scale."""
    for name, values in zip(("xlim", "ylim"), points.reshape(-1, 2).T, strict=True):
        values = values[np.isfinite(values)]
        if values.size:
            padding = margin * np.ptp(values) or 1
            axes.set(**{name: (values.min() - padding, values.max() + padding)})


@apply_style()
def draw_phase_portraits(
    cell: FitGroup, curves: Curves, styles: LineStyles, title: str, details: Mapping[str, Any]
) -> Figure:
    """A panel for each method: its first resampling on the first test trajectory. Some fit must have `truth`."""
    row_count = math.ceil(len(cell.rows) / _MAX_PORTRAIT_COLUMNS)
    column_count = max(3, math.ceil(len(cell.rows) / row_count))
    labels = [wrap_label(styles[row["method"]]["label"], 95 // column_count) for row in cell.rows]
    label_height = LINE_HEIGHT * max(label.count("\n") for label in labels)
    truth_style = _OBSERVED_STYLE if cell.first_row["protocol"] == "holdout" else _TRUTH_STYLE
    legend = [
        truth_style,
        {"label": "prediction", "color": ANNOTATION_COLOUR, "linewidth": 0.8},
        {"label": "start", "color": TRUTH, "marker": "o", **_ENDPOINT_STYLE},
        _TRUE_END_STYLE,
        {"label": "predicted end", "color": TRUTH, "marker": "s", "markerfacecolor": "white", **_ENDPOINT_STYLE},
    ]
    figure, axes = create_panels(
        row_count,
        column_count,
        title,
        height=6 / column_count,
        gap=(0.12, 0.3 + label_height),
        top=0.2 + label_height,
        legend=legend,
    )
    remove_unused_panels(axes, len(cell.rows))
    available_curves = [fit_curves for fit_curves in curves.values() if "truth" in fit_curves]
    first_truth = available_curves[0]["truth"]
    # A recording without both coordinates of the plane is drawn against time.
    observed_mask = ~np.isnan(get_first_plane(first_truth)).all(axis=(0, 1))
    names = get_plane_names(first_truth, details)
    coordinate_index = int(observed_mask.argmax())
    x_name, y_name = names if observed_mask.all() else ("time", names[coordinate_index])

    def get_points(fit_curves: Mapping[str, np.ndarray], name: str) -> np.ndarray:
        plane = get_first_plane(fit_curves[name][0])
        return (
            plane if observed_mask.all() else np.column_stack([fit_curves["showcase_time"], plane[:, coordinate_index]])
        )

    first_fits = [row["fit_rows"][0] for row in cell.rows]
    first_curves = [curves[fit["key"]] for fit in first_fits if "truth" in curves[fit["key"]]] or available_curves
    true_points = np.concatenate([get_points(fit_curves, "truth") for fit_curves in first_curves])
    for index, (panel, label, row, fit) in enumerate(zip(axes.flat, labels, cell.rows, first_fits, strict=False)):
        panel.set_title(label, fontsize=7.5)
        if "prediction" not in curves[fit["key"]]:
            draw_message(panel, "not stored" if fit["status"] in SCORED else fit["status"])
            continue
        truth, prediction = (get_points(curves[fit["key"]], name) for name in ("truth", "prediction"))
        colour = styles[row["method"]]["color"]
        panel.plot(*truth.T, **truth_style)
        panel.plot(*prediction.T, color=colour, linewidth=0.8)
        panel.plot(*prediction[0], "o", color=TRUTH, **_ENDPOINT_STYLE)
        panel.plot(*truth[-1], **_TRUE_END_STYLE)
        panel.plot(*prediction[-1], "s", color=colour, markerfacecolor="white", **_ENDPOINT_STYLE)
        set_plane_limits(panel, true_points)
        score = f"{METRIC_NAMES[row['error_metric']]} {format_number(fit['error'], 2)}"
        score = score if fit["status"] in SCORED else fit["status"]
        box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
        panel.text(0.98, 0.99, score, transform=panel.transAxes, ha="right", va="top", fontsize=6.5, bbox=box)
        is_bottom, is_left = index + column_count >= len(labels), index % column_count == 0
        label_outer_axes(panel, x_name if is_bottom else None, y_name if is_left else None)
    return figure


@apply_style()
def draw_cumulative_errors(
    cells: Sequence[FitGroup], curves: Curves, styles: LineStyles, title: str, details: Mapping[str, Any]
) -> Figure:
    """The paper's Figure 5: medians over resamplings, with a row for each of `cells`, which differ only in friction."""
    names = [name for name in CUMULATIVE_CURVES if has_curves(curves, name)]
    figure, axes = create_panels(
        len(cells),
        len(names),
        title,
        height=1.9,
        gap=(0.7, 0.6),
        left=0.6,
        top=0.25 if len(cells) > 1 else 0.12,
        legend=list(styles.values()),
    )
    for (cell_index, name_index), panel in np.ndenumerate(axes):
        cell, name = cells[cell_index], names[name_index]
        _draw_median_curves(panel, cell, curves, styles, name)
        panel.axvline(
            details.get("duration") or _LEGACY_DURATION, color="#bbbbbb", linewidth=0.6, linestyle=":", zorder=1
        )
        panel.set(xlabel="time", ylabel=f"cumulative {CUMULATIVE_CURVES[name]} error (median)")
        if len(cells) > 1:
            panel.set_title(f"friction {cell.first_row['friction']:g}")
    return figure


def _draw_median_curves(axes: Axes, cell: FitGroup, curves: Curves, styles: LineStyles, name: str) -> None:
    limits: list[float] = []
    diverged_labels = []
    for index, row in enumerate(cell.rows):
        style = styles[row["method"]]
        scored = [
            curves[fit["key"]] for fit in row["fit_rows"] if fit["status"] in SCORED and name in curves[fit["key"]]
        ]
        if row["diverged"] >= len(scored):
            diverged_labels += [style["label"]] if row["diverged"] else []
            continue
        times = min((fit_curves["time"] for fit_curves in scored), key=len)  # published curves are subsampled
        values = [np.interp(times, fit_curves["time"], fit_curves[name]) for fit_curves in scored]
        median = np.median([*values, *[np.full(len(times), np.inf)] * row["diverged"]], axis=0)
        # The sums start at zero, which a log axis cannot show. Markers are staggered so that they do not overlap.
        first_index, stride = len(times) // 8, max(1, len(times) // 4)
        markevery = (first_index + 2 * index % stride, stride)
        axes.plot(times, np.where(median > 0, median, np.nan), **style, markevery=markevery)
        limits.extend(median[first_index:])
    set_log_axis(axes, limits)
    axes.margins(x=0)
    axes.set_xlim(left=0)
    if diverged_labels:
        text = textwrap.fill(f"infinite (diverged): {', '.join(diverged_labels)}", 50)
        axes.text(0.99, 0.02, text, transform=axes.transAxes, ha="right", va="bottom", fontsize=6.5)
