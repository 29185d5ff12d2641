"""Figures that compare errors: against a swept key, against training time, and as paired ratios."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ssgp_bench.reporting.analysis.comparisons import Comparison, list_tasks
from ssgp_bench.reporting.analysis.fit_groups import FitGroup, group_rows
from ssgp_bench.reporting.analysis.method_labels import Method, Row
from ssgp_bench.reporting.analysis.sweeps import KeySweep
from ssgp_bench.reporting.analysis.varying_keys import format_key_value
from ssgp_bench.reporting.figures.style import (
    ANNOTATION_COLOUR,
    CHARACTER_WIDTH,
    FIGURE_WIDTH,
    LineStyle,
    LineStyles,
    apply_style,
    create_panels,
    draw_message,
    remove_unused_panels,
    set_log_axis,
    wrap_label,
)
from ssgp_bench.reporting.formatting import METRIC_NAMES
from ssgp_bench.reporting.group_titles import CELL_TITLE_KEYS, format_values, get_constant_values
from ssgp_bench.reporting.summary import SCORED

_MARKER_ONLY = {"color": ANNOTATION_COLOUR, "linestyle": ""}
_PARTIAL_MEAN = {"label": "excludes fits", "marker": "o", "markerfacecolor": "white", **_MARKER_ONLY}
_OFF_SCALE = {"label": "off the scale", "marker": "2", "markersize": 7, **_MARKER_ONLY}
_NO_FINITE_FIT = {"label": "all diverged or failed", "marker": "x", **_MARKER_ONLY}
_MAX_COLUMNS = 3
_OUTLIER_FACTOR = 1e4  # a mean this far above the upper quartile would flatten the other errors, so it is only marked
_RATIO_LIMIT = 1e8  # of the axis of paired ratios, and its reciprocal
_AXIS_LABELS = {"freq": "sampling frequency (Hz)", "noise": "noise (standard deviation)"}


@apply_style()
def draw_sweep(sweep: KeySweep, styles: LineStyles, title: str) -> Figure:
    """Mean error ± standard error against the swept key, with a panel for each system and task: the paper's Figure 3.

    `styles` is by series.
    """
    rows, systems = sweep.group.rows, sweep.group.split_systems()
    tasks = list_tasks(sweep.group, by_friction=sweep.key != "friction")
    all_means = np.array([[row["error_mean"], row["mse_task2_mean"]] for row in rows])
    finite_means = all_means[np.isfinite(all_means)]
    ceiling = _OUTLIER_FACTOR * np.quantile(finite_means, 0.75, method="lower") if finite_means.any() else np.inf
    unsuccessful_mask = np.array([row["diverged"] + row["failed"] > 0 for row in rows])
    legend = list(styles.values())
    legend += [_OFF_SCALE] if (all_means > ceiling).any() else []
    legend += [_PARTIAL_MEAN] if (unsuccessful_mask & ~np.isnan(all_means[:, 0])).any() else []
    legend += [_NO_FINITE_FIT] if (unsuccessful_mask & np.isnan(all_means[:, 0])).any() else []

    column_count = min(_MAX_COLUMNS, len(tasks))
    row_count = math.ceil(len(tasks) / column_count) * len(systems)
    ticks = [format_key_value(float(f"{x:.4g}")) if isinstance(x, float) else str(x) for x in sweep.values]
    tick_characters = int(FIGURE_WIDTH / CHARACTER_WIDTH / column_count / len(ticks) * 0.8)
    tick_stride = 1 if isinstance(sweep.values[-1], str) else math.ceil(max(map(len, ticks)) / max(1, tick_characters))
    ticks = [wrap_label(tick, tick_characters) for tick in ticks]
    figure, axes = create_panels(row_count, column_count, title, height=2.0, gap=(0.14, 0.62), left=0.6, legend=legend)
    for system, system_axes in zip(systems, axes.reshape(len(systems), -1), strict=True):
        means, errors = (
            np.array([[row[f"error_{name}"], row[f"mse_task2_{name}"]] for row in system.rows])
            for name in ("mean", "se")
        )
        errors = np.nan_to_num(errors)
        # One outlier brings mean − s.e. close to zero, which must not stretch the axis.
        limits = np.where(means > ceiling, np.nan, [means + errors, np.maximum(means - errors, means / 3)])
        is_labelled = False
        for index, (panel, task) in enumerate(zip(system_axes, tasks, strict=False)):
            is_labelled &= index % column_count > 0
            panel.set_title(f"{textwrap.shorten(system.first_row['system'], 40)}: {task.title}", fontsize=7.5)
            if not (task_rows := task.select_cells(system).rows):
                draw_message(panel, "not run")
                continue
            set_log_axis(panel, limits)
            _draw_series(panel, task_rows, task.metric, sweep.values, styles)
            panel.set_xticks(range(0, len(ticks), tick_stride), ticks[::tick_stride])
            panel.set_xlabel(_AXIS_LABELS.get(sweep.key, sweep.key.removeprefix("model.")))
            panel.set_ylabel("" if is_labelled else METRIC_NAMES[system.first_row["error_metric"]])
            panel.tick_params(labelleft=not is_labelled)
            is_labelled = True
        remove_unused_panels(system_axes, len(tasks))
    return figure


def _draw_series(axes: Axes, rows: Sequence[Row], metric: str, values: list[object], styles: LineStyles) -> None:
    """The values are evenly spaced, and each series is offset so that the error bars do not overlap."""
    offset_range = 0.8 if len(values) == 1 else 0.3
    axes.set_xlim(-0.15 - offset_range / 2, len(values) - 0.85 + offset_range / 2)
    bars, bar_colours = [], []
    for series, series_rows in group_rows(rows, lambda row: row["series"]).items():
        style = styles[series]
        offset = offset_range * ((list(styles).index(series) + 0.5) / len(styles) - 0.5)
        # A model that does not vary the key has the same result at every value.
        points = [(index, row) for index, x in enumerate(values) for row in series_rows if row["x"] in (x, None)]
        x = np.array([index + offset for index, _ in points])
        means, errors = (np.array([row[f"{metric}_{name}"] for _, row in points]) for name in ("mean", "se"))
        axes.plot(x, means, **style, markevery=[0] if series_rows[0]["x"] is None else None)
        bar_mask = np.isfinite(errors) & ((series_rows[0]["x"] is not None) | (x == x[0]))
        bars += list(np.column_stack([x, means - errors, means + errors])[bar_mask])
        bar_colours += [style["color"]] * int(bar_mask.sum())
        unsuccessful_mask = np.array([row["diverged"] + row["failed"] > 0 for _, row in points])
        if unsuccessful_mask.any():
            axes.plot(x[unsuccessful_mask], means[unsuccessful_mask], **_remove_line(style), markerfacecolor="white")
        for mask, mark in (
            (unsuccessful_mask & np.isnan(means), _NO_FINITE_FIT),
            (means > axes.get_ylim()[1], _OFF_SCALE),
        ):
            if mask.any():
                top_mark = {**mark, "color": style["color"], "markeredgewidth": 1.2}
                axes.plot(x[mask], np.full(mask.sum(), 0.975), transform=axes.get_xaxis_transform(), **top_mark)
    if bars:
        positions, lows, highs = np.transpose(bars)
        axes.vlines(positions, lows, highs, colors=bar_colours, linewidth=0.8, zorder=1.5)


def _remove_line(style: LineStyle) -> LineStyle:
    return {**style, "linestyle": ""}


@apply_style()
def draw_training_times(cells: Sequence[FitGroup], styles: LineStyles, title: str) -> Figure:
    """A panel for each cell: every fit's error against its training time, and each method's medians."""
    column_count = min(2, len(cells))
    legend = [_remove_line(style) for style in styles.values()]
    figure, axes = create_panels(
        math.ceil(len(cells) / column_count), column_count, title, height=2.2, left=0.6, legend=legend
    )
    remove_unused_panels(axes, len(cells))
    for panel, cell in zip(axes.flat, cells, strict=False):
        values = {key: value for key, value in get_constant_values(cell).items() if key in CELL_TITLE_KEYS}
        panel.set_title(f"{cell.first_row['system']}: {format_values(values)}", fontsize=7.5)
        scored_fits = [fit for fit in cell.fit_rows if fit["status"] in SCORED]
        if not scored_fits:
            draw_message(panel, "no fit has a finite error")
            continue
        for row in cell.rows:
            style, fits = (
                _remove_line(styles[row["method"]]),
                [fit for fit in row["fit_rows"] if fit["status"] in SCORED],
            )
            points = [[fit[name] for fit in fits] for name in ("fit_seconds", "error")]
            panel.plot(*points, **style, markersize=3, alpha=0.4, markeredgewidth=0)
            panel.plot(
                row["fit_seconds_median"], row["error_median"], **style, markersize=6 + 2 * row["bound"], zorder=3
            )
        set_log_axis(panel, [fit["error"] for fit in scored_fits])
        set_log_axis(panel, [fit["fit_seconds"] for fit in scored_fits], "x")
        panel.set(xlabel="training time (CPU seconds)", ylabel=METRIC_NAMES[cell.first_row["error_metric"]])
    return figure


@apply_style()
def draw_paired_ratios(
    panels: Mapping[str, Mapping[Method, Comparison]], reference: Method, styles: LineStyles, title: str
) -> Figure:
    """Each method's error as a multiple of that of `reference`; `panels` maps a heading to the comparisons with it."""
    methods = [method for method in styles if any(method in comparisons for comparisons in panels.values())]
    categories = group_rows(({"method": method} for method in methods), lambda row: styles[row["method"]]["gid"])
    labels: list[str] = []
    y_positions, heading_positions = {}, []
    for category, rows in categories.items():
        if len(categories) > 1:
            heading_positions.append(len(labels))
            labels.append(category)
        for row in rows:
            y_positions[row["method"]] = len(labels)
            labels.append(wrap_label(styles[row["method"]]["label"], 28))
    label_lines = [label.splitlines() for label in labels]
    legend = [
        {"label": "significant", "marker": "o", **_MARKER_ONLY},
        {"label": "not significant", "marker": "o", "markerfacecolor": "white", **_MARKER_ONLY},
        {"label": "95% interval", "color": ANNOTATION_COLOUR},
    ]
    column_count = 2 if len(panels) == 4 else min(_MAX_COLUMNS, len(panels))
    figure, axes = create_panels(
        math.ceil(len(panels) / column_count),
        column_count,
        f"{title}; errors divided by those of {styles[reference]['label']}",
        height=0.2 + len(labels) * (0.02 + 0.12 * max(map(len, label_lines))),
        gap=(0.18, 0.72),
        left=0.2 + CHARACTER_WIDTH * max(len(line) for lines in label_lines for line in lines),
        top=0.35,
        legend=legend,
    )
    remove_unused_panels(axes, len(panels))
    limits = [1.0]
    for comparisons in panels.values():
        for one in comparisons.values():  # an interval from two pairs spans many decades
            limits += [one.ratio, max(one.ratio_low, one.ratio / 10), min(one.ratio_high, one.ratio * 10)]
    for index, (panel, (heading, comparisons)) in enumerate(zip(axes.flat, panels.items(), strict=False)):
        panel.axvline(1, color=styles[reference]["color"], linewidth=0.9)
        for method, comparison in comparisons.items():
            _draw_ratio(panel, comparison, y_positions[method], styles[method])
        if heading_positions:
            panel.hlines(
                heading_positions, 0, 1, colors="#cccccc", linewidth=0.5, transform=panel.get_yaxis_transform()
            )
        set_log_axis(panel, np.clip(limits, 1 / _RATIO_LIMIT, _RATIO_LIMIT), "x")
        panel.set(ylim=(len(labels) - 0.4, -0.6), xlabel="ratio of errors")
        panel.set_title(heading, fontsize=7)
        panel.yaxis.set_visible(False)
        for y, label in enumerate(labels if index % column_count == 0 else []):
            font = {"color": ANNOTATION_COLOUR, "alpha": 0.8} if y in heading_positions else {}
            text = f"{label}:" if y in heading_positions else label
            panel.text(-0.03, y, text, transform=panel.get_yaxis_transform(), ha="right", va="center", size=7, **font)
    return figure


def _draw_ratio(axes: Axes, comparison: Comparison, y: int, style: LineStyle) -> None:
    colour = style["color"]
    axes.plot(
        [comparison.ratio_low, comparison.ratio, comparison.ratio_high],
        [y] * 3,
        color=colour,
        linewidth=1.2,
        marker=style["marker"],
        markevery=[1],
        markersize=4.5,
        markerfacecolor=colour if comparison.is_significant else "white",
    )
    if comparison.unsuccessful_count:
        x, alignment = (0.02, "left") if comparison.ratio > 1 else (0.98, "right")  # opposite to the marker
        text, transform = f"{comparison.unsuccessful_count} excluded", axes.get_yaxis_transform()
        axes.text(x, y, text, transform=transform, ha=alignment, va="center", size=6, color=ANNOTATION_COLOUR)
