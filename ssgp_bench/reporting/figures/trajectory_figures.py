"""Predictions of single fits: the paper's Figure 4, and uncertainty bands."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.cm import ScalarMappable
lazy from matplotlib.collections import LineCollection
lazy from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize
lazy from matplotlib.figure import Figure

from ssgp_bench.reporting.figures.cell_figures import get_first_plane, get_plane_names, set_plane_limits
from ssgp_bench.reporting.figures.style import (
    TRUTH,
    LineStyle,
    apply_style,
    create_panels,
    draw_message,
    label_outer_axes,
    wrap_label,
)

_TIME_COLOURS = ("#1f5fbf", "#58b0d8", "#f0b43c", "#c4201a")
_ARROW_COUNT = 40
_COLOUR_SEGMENT_COUNT = 30  # a colour for each point would make the PDF large and slow to write


class ExampleRollout(NamedTuple):
    """A method's style, and the curves of its first resampling."""

    style: LineStyle
    curves: Mapping[str, np.ndarray]


def compute_true_parts(times: np.ndarray, states: np.ndarray, friction: float) -> tuple[np.ndarray, np.ndarray]:
    """The conservative and dissipative parts (B, T, D) of the field along true trajectories `states` (B, T, D).

    Viscous friction adds −r ∂H/∂p to ṗ, and ∂H/∂p is q̇, so the trajectories alone give both parts.
    """
    derivatives = np.gradient(states, times, axis=1, edge_order=2)
    velocities = np.split(derivatives, 2, axis=-1)[0]
    dissipative = np.concatenate([np.zeros_like(velocities), -friction * velocities], axis=-1)
    return derivatives - dissipative, dissipative


@apply_style()
def draw_decomposition(
    rollouts: Sequence[ExampleRollout], friction: float, title: str, details: Mapping[str, Any]
) -> Figure:
    """The paper's Figure 4 for one test trajectory: a row for the truth, and one for each method."""
    first_curves = rollouts[0].curves
    times = first_curves["showcase_time"]
    conservative, dissipative = compute_true_parts(times, first_curves["truth"], friction)
    x_name, y_name = get_plane_names(first_curves["truth"], details)
    truth = {"showcase_time": times}
    if not y_name.startswith("v"):  # with velocities the parts depend on the mass matrix, so they only set the scale
        truth |= {"conservative_part": conservative, "dissipative_part": dissipative}
    for name in "truth", "truth_task2":
        truth |= {name.replace("truth", "prediction"): one.curves[name] for one in rollouts if name in one.curves}
    rows = [("Truth", truth), *((style["label"], curves) for style, curves in rollouts)]

    speed = np.abs(get_first_plane(conservative[0])).max()
    gain = float(f"{speed / max(np.abs(get_first_plane(dissipative[0])).max(), 1e-9 * speed):.0e}")
    true_points = np.concatenate([get_first_plane(truth[name][0]) for name in truth if "prediction" in name])
    arrow_scale = speed / (0.2 * np.ptp(true_points, axis=0).max())  # shared, so that arrows can be compared
    columns = {
        "prediction": "Task 1: with friction",
        "prediction_task2": "Task 2: without",
        "conservative_part": "conservative part",
        "dissipative_part": f"dissipative part ×{gain:g}",
    }
    height = min(1.3, 7.6 / len(rows))  # the figure fits a page
    figure, axes = create_panels(len(rows), len(columns), title, height=height, gap=(0.1, 0.08), left=0.8, right=0.7)
    colour_map = LinearSegmentedColormap.from_list("time", _TIME_COLOURS)
    for (row_index, column_index), panel in np.ndenumerate(axes):
        (label, curves), (name, heading) = rows[row_index], list(columns.items())[column_index]
        if row_index == 0:
            panel.set_title(heading)
        if name not in curves:
            draw_message(panel, "diverged" if row_index else "not stored")
            continue
        points = get_first_plane(curves[name if "prediction" in name else "prediction"][0])
        time_fractions = curves["showcase_time"] / times[-1]
        if "prediction" in name:
            if row_index and name in truth:
                panel.plot(*get_first_plane(truth[name][0]).T, color="#bbbbbb", linewidth=0.5, zorder=1)
            _draw_time_coloured_line(panel, points, time_fractions, colour_map)
        else:
            vectors = get_first_plane(curves[name][0]) * (gain if name == "dissipative_part" else 1)
            indices = slice(None, None, max(1, len(points) // _ARROW_COUNT))
            panel.plot(*points.T, color="#dddddd", linewidth=0.4, zorder=1)
            options = {"angles": "xy", "scale_units": "xy", "scale": arrow_scale, "width": 0.008, "zorder": 2}
            panel.quiver(*points[indices].T, *vectors[indices].T, color=colour_map(time_fractions[indices]), **options)
        set_plane_limits(panel, true_points)
        y_label = f"{wrap_label(label, int(16 * height))}\n{y_name}" if column_index == 0 else None
        label_outer_axes(panel, x_name if row_index == len(rows) - 1 else None, y_label)
    position = axes[0, -1].get_position()
    colour_axes = figure.add_axes((position.x1 + 0.015, position.y0, 0.01, position.height))
    figure.colorbar(ScalarMappable(Normalize(times[0], times[-1]), colour_map), colour_axes, label="time")
    return figure


def _draw_time_coloured_line(axes: Axes, points: np.ndarray, time_fractions: np.ndarray, colour_map: Colormap) -> None:
    """A line through `points` (T, 2), coloured by `time_fractions` (T,) in [0, 1]."""
    stride = max(1, len(points) // _COLOUR_SEGMENT_COUNT)
    offsets = range(0, len(points) - 1, stride)
    segments = [points[offset : offset + stride + 1] for offset in offsets]
    colours = colour_map(time_fractions[offsets])
    axes.add_collection(LineCollection(segments, colors=colours, linewidths=0.9, capstyle="round"), autolim=False)
    axes.plot(*points[0], "o", color=TRUTH, markersize=2.5)


@apply_style()
def draw_bands(rollouts: Sequence[ExampleRollout], title: str, details: Mapping[str, Any]) -> Figure:
    """A row for each method: its 95% band for the first position, and the same with the prediction subtracted."""
    legend: list[dict[str, Any]] = [
        {"label": "truth", "color": TRUTH, "linewidth": 0.8, "linestyle": (0, (3, 1.5))},
        {"label": "prediction", "color": "#777777"},
        {"label": "95% band", "color": "#777777", "alpha": 0.3, "linewidth": 6},
    ]
    figure, axes = create_panels(
        len(rollouts), 2, title, height=0.85, gap=(0.7, 0.3), left=0.55, top=0.2, legend=legend
    )
    for index, ((style, curves), row_axes) in enumerate(zip(rollouts, axes, strict=True)):
        times, name = curves["showcase_time"], get_plane_names(curves["truth"], details)[0]
        truth, mean, low, high = (curves[key][0, :, 0] for key in ("truth", "prediction", "band_low", "band_high"))
        # A few divergent samples must not flatten the rest of the band.
        max_magnitude = 3 * np.nanmax(np.abs(truth - np.nanmean(truth))) + np.nanmax(np.abs(truth))
        for panel, baseline, label in zip(row_axes, (0, mean), (name, f"{name} − prediction"), strict=True):
            panel.fill_between(times, low - baseline, high - baseline, color=style["color"], alpha=0.3, linewidth=0)
            panel.plot(times, mean - baseline, color=style["color"])
            panel.plot(times, truth - baseline, **legend[0])
            panel.set(xlim=times[[0, -1]], ylim=np.clip(panel.get_ylim(), -max_magnitude, max_magnitude))
            label_outer_axes(panel, "time" if index == len(rollouts) - 1 else None, label)
        row_axes[0].set_title(style["label"], loc="left", fontsize=7.5)
    return figure
