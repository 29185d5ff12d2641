"""The figure of a constrained Gaussian process: curves along a line, maps of a plane, or a field on a sphere."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from ssgp_bench.operators.gp import ConstrainedGP
from ssgp_bench.operators.problems.evaluation_grid import EvaluationGrid
from ssgp_bench.operators.problems.example import ProblemExample
from ssgp_bench.reporting.figures import style

MEAN_COLOUR, DATA_COLOUR = style.get_colour("ssgp"), style.get_colour("ssgp_laplace")
SAMPLE_COUNT = 3
ARROW_STEP = 3  # grid points
MAX_OBSERVED_ARROWS = 40  # observed vectors are drawn as arrows up to this many
CAMERA_ANGLES = (math.radians(25), math.radians(35))  # latitude and longitude


@style.apply_style()
def draw_figure(
    model: ConstrainedGP, example: ProblemExample, grid: EvaluationGrid, title: str, paths: list[Path], dpi: int = 130
) -> None:
    """Draw the posterior of `model` on `grid`, and save the figure to each of `paths`."""
    table = model.predict(grid.points).to_numpy()[:, len(model.inputs) :]
    grid_values = np.full((*grid.region_mask.shape, table.shape[1]), np.nan)
    grid_values[grid.region_mask] = table
    mean, std = np.split(grid_values, 2, -1)
    fixed_labels = [f"{name} = {grid.points[0, i]:.4g}" for i, name in enumerate(model.inputs) if i not in grid.axes]
    title += f", at {', '.join(fixed_labels)}" if fixed_labels else ""
    draw_panels = {1: _draw_curves, 2: _draw_maps, 3: _draw_spheres}[len(grid.axes)]
    figure = draw_panels(model, example, grid, title, mean, std)
    for path in paths:
        style.save_figure(figure, path, dpi)


def _create_panels(panel_count: int, title: str, height: float, **layout: object) -> tuple[Figure, list[Axes]]:
    columns = 2 if panel_count == 4 else min(panel_count, 3)
    figure, axes = style.create_panels(math.ceil(panel_count / columns), columns, title, height=height, **layout)  # type: ignore[arg-type]
    for unused_axes in axes.flat[panel_count:]:
        unused_axes.remove()
    return figure, list(axes.flat[:panel_count])


def _select_visible_observations(model: ConstrainedGP, grid: EvaluationGrid) -> tuple[np.ndarray, np.ndarray]:
    """The observations whose fixed inputs are within 5% of their range from those of `grid`."""
    x, y = model.observations
    fixed_axes = [axis for axis in range(x.shape[1]) if axis not in grid.axes]
    visible_mask = (
        (np.abs(x - grid.points[0])[:, fixed_axes] <= 0.05 * np.ptp(x[:, fixed_axes], axis=0)).all(1) if len(x) else []
    )
    return x[visible_mask], y[visible_mask]


def _draw_curves(
    model: ConstrainedGP, example: ProblemExample, grid: EvaluationGrid, title: str, mean: np.ndarray, std: np.ndarray
) -> Figure:
    line_styles: dict[str, dict] = {
        "mean": {"label": "posterior mean ± 2 s.d.", "color": MEAN_COLOUR},
        "samples": {"label": "samples", "color": MEAN_COLOUR, "linewidth": 0.4},
        "data": {"label": "observed", "color": DATA_COLOUR, "marker": "o", "markersize": 2.5, "linestyle": ""},
        "truth": {"label": "truth", "color": style.TRUTH, "linestyle": "--", "linewidth": 0.8},
    }
    legend = [line_style for key, line_style in line_styles.items() if key != "truth" or example.truth]
    figure, panels = _create_panels(len(model.outputs), title, 1.6, legend=legend)
    (axis,), (x, y) = grid.axes, _select_visible_observations(model, grid)
    coordinates, samples = grid.coordinates[:, axis], np.full((SAMPLE_COUNT, *mean.shape), np.nan)
    samples[:, grid.region_mask] = model.sample(grid.points, SAMPLE_COUNT)
    for i, (axes, name) in enumerate(zip(panels, model.outputs, strict=True)):
        axes.plot(x[:, axis], y[:, i], **line_styles["data"], zorder=3 if len(x) < 200 else 1)
        axes.fill_between(
            coordinates, mean[:, i] - 2 * std[:, i], mean[:, i] + 2 * std[:, i], color=MEAN_COLOUR, alpha=0.2, lw=0
        )
        axes.plot(coordinates, samples[..., i].T, **line_styles["samples"])
        axes.plot(coordinates, mean[:, i], **line_styles["mean"])
        if name in example.truth:
            axes.plot(
                coordinates, example.evaluate_formulas([example.truth[name]], grid.coordinates), **line_styles["truth"]
            )
        axes.set(title=name, xlabel=model.inputs[axis])
    return figure


def _build_layers(
    model: ConstrainedGP, arrows: list[int], mean: np.ndarray, std: np.ndarray
) -> list[tuple[str, np.ndarray, str]]:
    """The title, values and colormap of each panel. Outputs that are zero on the whole grid are omitted."""
    layers = []
    if arrows:
        name = f"({', '.join(model.outputs[i] for i in arrows)})"
        magnitudes = [np.linalg.norm(values[..., arrows], axis=-1) for values in (mean, std)]
        layers += [(f"{name}: mean", magnitudes[0], "Blues"), (f"{name}: s.d.", magnitudes[1], "Purples")]
    scalar_outputs = [i for i in range(len(model.outputs)) if i not in arrows]
    nonzero_outputs = [i for i in scalar_outputs if np.nanmax(np.abs(mean[..., i])) > 1e-9 * np.nanmax(std[..., i])]
    for i in nonzero_outputs if nonzero_outputs or arrows else scalar_outputs:
        layers.append((f"{model.outputs[i]}: mean", mean[..., i], "RdBu_r" if np.nanmin(mean[..., i]) < 0 else "Reds"))
        if not arrows and len(scalar_outputs) <= 2:
            layers.append((f"{model.outputs[i]}: s.d.", std[..., i], "Purples"))
    return layers


def _draw_contours(axes: Axes, positions: np.ndarray, layer: tuple[str, np.ndarray, str]) -> None:
    """Draw `layer` as filled contours at `positions` (side, side, 2)."""
    title, values, colormap_name = layer
    low, high = np.nanmin(values), np.nanmax(values)
    limit = max(-low, high) or 1.0
    low, high = (-limit, limit) if colormap_name == "RdBu_r" or low == high else (low, high)
    light_colormap = ListedColormap(
        0.3 + 0.7 * colormaps[colormap_name](np.linspace(0, 1, 256))
    )  # keeps arrows visible
    contours = axes.contourf(*positions.transpose(2, 0, 1), values, np.linspace(low, high, 22), cmap=light_colormap)
    ticks = MaxNLocator(4)
    axes.figure.colorbar(contours, cax=axes.inset_axes((1.03, 0, 0.04, 1)), ticks=ticks).outline.set_visible(False)
    axes.set_title(title)


def _draw_arrows(
    axes: Axes, positions: np.ndarray, vectors: np.ndarray, observed_positions: np.ndarray, observed_vectors: np.ndarray
) -> None:
    """Draw `vectors` (n, 2) at `positions` and `observed_vectors` at `observed_positions`, to the same scale."""
    max_length = np.nanmax(np.linalg.norm(vectors, axis=-1), initial=0) or 1.0
    scale: dict[str, Any] = {"angles": "xy", "scale": 13 * max_length, "scale_units": "width"}
    axes.quiver(*positions.T, *vectors.T, color=style.TRUTH, width=0.0035, minlength=0, **scale)
    if 0 < len(observed_positions) <= MAX_OBSERVED_ARROWS:
        axes.quiver(
            *observed_positions.T, *observed_vectors.T, color=DATA_COLOUR, width=0.009, minlength=0, zorder=3, **scale
        )


def _draw_observations(axes: Axes, observed_positions: np.ndarray) -> None:
    axes.plot(
        *observed_positions.T,
        "o",
        color=DATA_COLOUR,
        markersize=3 if len(observed_positions) <= MAX_OBSERVED_ARROWS else 0.8,
        scalex=False,
        scaley=False,
    )


def _is_plane_field(model: ConstrainedGP) -> bool:
    """Whether there are two outputs on a plane, and an equation takes their divergence or their curl."""
    operators = (equation.operator for equation in model.problem.equations)
    terms = [{(jet.function, jet.order) for jet in operator} for operator in operators]
    return len(model.outputs) == 2 and any({(i, (1, 0)), (1 - i, (0, 1))} in terms for i in (0, 1))


def _draw_maps(
    model: ConstrainedGP, example: ProblemExample, grid: EvaluationGrid, title: str, mean: np.ndarray, std: np.ndarray
) -> Figure:
    arrows = [model.outputs.index(name) for name in example.arrows] or ([0, 1] if _is_plane_field(model) else [])
    layers = _build_layers(model, arrows, mean, std)
    height = 2.2 if len(layers) in (1, 2, 4) else 1.5
    figure, panels = _create_panels(len(layers), f"{title}; observations in red", height, gap=(1.0, 0.6), right=0.6)
    positions, (x, y) = grid.coordinates[..., grid.axes], _select_visible_observations(model, grid)
    for axes, layer in zip(panels, layers, strict=True):
        _draw_contours(axes, positions, layer)
        for formula in grid.inequalities:
            level_values = example.evaluate_formulas(
                [formula], grid.coordinates.reshape(-1, len(model.inputs))
            ).reshape(grid.region_mask.shape)
            axes.contour(*positions.transpose(2, 0, 1), level_values, [0], colors=style.TRUTH, linewidths=1.2)
        _draw_observations(axes, x[:, grid.axes])
        axes.set(xlabel=model.inputs[grid.axes[0]], ylabel=model.inputs[grid.axes[1]])
    if arrows:
        arrow_selection = np.s_[1::ARROW_STEP, 1::ARROW_STEP]
        _draw_arrows(
            panels[0],
            positions[arrow_selection].reshape(-1, 2),
            mean[arrow_selection][..., arrows].reshape(-1, 2),
            x[:, grid.axes],
            y[:, arrows],
        )
    return figure


def _draw_spheres(
    model: ConstrainedGP, example: ProblemExample, grid: EvaluationGrid, title: str, mean: np.ndarray, std: np.ndarray
) -> Figure:
    arrows = [model.outputs.index(name) for name in example.arrows]
    layers = _build_layers(model, arrows, mean, std)
    height = 2.4 if len(layers) in (1, 2, 4) else 1.5
    figure, panels = _create_panels(
        len(layers), f"{title}; observations in red", height, gap=(0.8, 0.4), left=0.1, right=0.6
    )
    latitude, longitude = CAMERA_ANGLES
    east = np.array([-math.sin(longitude), math.cos(longitude), 0])
    camera_direction = np.array([math.cos(longitude), math.sin(longitude), math.tan(latitude)]) * math.cos(latitude)
    projection = np.column_stack([east, np.cross(camera_direction, east)])
    radius, (x, y) = np.linalg.norm(grid.points[0]), model.observations
    front_mask = (x @ camera_direction >= 0) & np.isclose(np.linalg.norm(x, axis=1), radius, rtol=0.05)
    depth = grid.coordinates @ camera_direction / radius
    equator = grid.coordinates[len(grid.coordinates) // 2]
    for axes, (name, values, colormap_name) in zip(panels, layers, strict=True):
        _draw_contours(
            axes, grid.coordinates @ projection, (name, np.where(depth > -0.05, values, np.nan), colormap_name)
        )
        axes.plot(
            *np.where(equator @ camera_direction >= 0, (equator @ projection).T, np.nan), color="#777777", linewidth=0.6
        )
        axes.add_patch(Circle((0, 0), float(radius), fill=False, linewidth=0.8))
        axes.set(xlim=(-1.1 * radius, 1.1 * radius), ylim=(-1.1 * radius, 1.1 * radius), aspect=1)
        axes.set_axis_off()
        _draw_observations(axes, x[front_mask] @ projection)
    if arrows:
        rows = np.arange(0, len(grid.coordinates), ARROW_STEP)
        # Circles of latitude shrink towards the poles, so each keeps fewer of its points.
        steps = np.rint(2 / np.maximum(np.sin(np.pi * rows / (len(grid.coordinates) - 1)), 0.02)).astype(int)
        arrow_selection = np.zeros_like(grid.region_mask)
        for row, step in zip(rows, steps, strict=True):
            arrow_selection[row, :-1:step] = True
        arrow_selection &= depth > 0.1
        vectors = mean[arrow_selection][:, arrows] @ projection
        _draw_arrows(
            panels[0],
            grid.coordinates[arrow_selection] @ projection,
            vectors,
            x[front_mask] @ projection,
            y[front_mask][:, arrows] @ projection,
        )
    return figure
