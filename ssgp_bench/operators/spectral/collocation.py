"""The region that a problem's boundary conditions enclose, and the points at which they are imposed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc
from sympy import Expr, Symbol

from ssgp_bench.errors import InputError
from ssgp_bench.operators.kernels import as_tensor
from ssgp_bench.operators.problems.expression_tree import evaluate_trees, to_tree
from ssgp_bench.operators.spectral.reflection import BoundaryCondition

# Points per condition and in total, for two inputs and for more. 256 Gauss–Legendre points resolve 128 Fourier modes.
MAX_POINTS_PER_CONDITION = (256, 1600)
MAX_TOTAL_POINTS = (1024, 2000)
CHECK_POINT_COUNT = 256  # further points per condition, at which its error is measured
SAMPLE_COUNT = 4096  # quasi-random points with which curved regions and surfaces are located
MIN_CELL_SAMPLES = 20
SEARCH_RADII = 10.0 ** np.arange(-9, 9.1, 0.25)  # half-widths of the boxes in which a bounded region is sought
NEWTON_STEP_COUNT = 40
SURFACE_TOLERANCE = 1e-10  # distance from a surface, relative to the region's extent
CAUCHY_MARGIN = 0.5  # initial data are imposed this fraction beyond each open end, since they propagate inwards


@dataclass(frozen=True)
class BoundaryRegion:
    """The points within `bounds` (D, 2) at which each formula in `inequalities` is non-negative."""

    bounds: np.ndarray
    inequalities: list[Expr]


@dataclass(frozen=True)
class CollocationPoints:
    """Where `condition` is imposed.

    Attributes:
        points: (n, D).
        weights: (n,), quadrature weights with mean 1. A weighted fit is the L² projection, which is accurate away from
            the surface even if the data are discontinuous.
        check_points: (m, D), other points of the surface.
    """

    condition: BoundaryCondition
    points: np.ndarray
    weights: np.ndarray
    check_points: np.ndarray


def find_region(
    conditions: Sequence[BoundaryCondition], inputs: Sequence[Symbol], points: np.ndarray, known: Sequence[np.ndarray]
) -> BoundaryRegion:
    """The region that contains the observed `points` (n, D), or else the one that the surfaces enclose.

    `known` holds, for each input, coordinates that the region must span where no surface limits it. Both bounds of an
    input are equal if its extent is unknown, and NaN if its position is unknown too.
    """
    bounds = np.full((len(inputs), 2), np.nan)
    faces = [_list_face_positions(conditions, axis) for axis in range(len(inputs))]
    for axis, (positions, coordinates) in enumerate(zip(faces, known, strict=True)):
        if len(positions) == 1:
            is_below = len(coordinates) and np.mean(points[:, axis] if len(points) else coordinates) < positions[0]
            coordinates = coordinates[coordinates < positions[0] if is_below else coordinates > positions[0]]
        if ends := positions if len(positions) > 1 else [*positions, *coordinates]:
            bounds[axis] = min(ends), max(ends)
    curved = list(dict.fromkeys(condition.surface for condition in conditions if condition.axis is None))
    if not curved:
        return BoundaryRegion(bounds, [])

    open_axes = [axis for axis, x in enumerate(inputs) if len(faces[axis]) < 2 and any(f.has(x) for f in curved)]
    single_faces = {item.surface: None for item in conditions if item.axis in open_axes}
    surfaces = [*curved, *single_faces]
    if open_axes and (cell := _find_bounded_cell(surfaces, inputs, points, np.nan_to_num(bounds), open_axes)):
        bounds[open_axes], signs = cell
    else:
        samples = points if len(points) else _sample_box(np.nan_to_num(bounds))
        signs = _find_most_frequent(_compute_signs(surfaces, inputs, samples))
    return BoundaryRegion(bounds, [int(sign) * surface for sign, surface in zip(signs, surfaces, strict=True)])


def place_collocation_points(
    imposed: Sequence[BoundaryCondition],
    conditions: Sequence[BoundaryCondition],
    region: BoundaryRegion,
    inputs: Sequence[Symbol],
) -> list[CollocationPoints]:
    """Points on the boundary of `region` for each of `imposed`, which are some of the problem's `conditions`."""
    kind = int(len(inputs) > 2)
    count = min(MAX_POINTS_PER_CONDITION[kind], MAX_TOTAL_POINTS[kind] // max(len(imposed), 1))
    face_counts = np.array([len(_list_face_positions(conditions, axis)) for axis in range(len(inputs))])
    collocations = []
    for condition in imposed:
        bounds = region.bounds.copy()
        for axis in np.flatnonzero(~(bounds[:, 1] > bounds[:, 0])).tolist():
            if axis != condition.axis:
                raise InputError(
                    f"{condition.format_text(inputs)!r} is imposed at points, but the range of {inputs[axis]} is "
                    f"unknown; give data, or add `figure: {{ranges: {{{inputs[axis]}: [low, high]}}}}` to the problem"
                )
        if condition.axis is None:
            points = _project_onto_surface(condition.surface, inputs, bounds)
            points = _select_farthest_points(points[_is_inside(region, condition, inputs, points)], count * 2)
            points, check_points = points[:count], points[count:]
            weights = np.ones(len(points))
        else:
            if face_counts[condition.axis] == 1 and not region.inequalities:
                bounds += CAUCHY_MARGIN * np.diff(bounds) * np.outer(face_counts == 0, [-1, 1])
            bounds[condition.axis] = float(condition.position)
            points, weights = _build_gauss_legendre_grid(bounds, condition.axis, count)
            inside_mask = _is_inside(region, condition, inputs, points)
            points, weights = points[inside_mask], weights[inside_mask]
            check_points = _sample_box(bounds)[:CHECK_POINT_COUNT]
            check_points = check_points[_is_inside(region, condition, inputs, check_points)]
        if not len(check_points) or not len(points):
            raise InputError(f"the surface in {condition.format_text(inputs)!r} does not touch the problem's region")
        collocations.append(CollocationPoints(condition, points, weights / weights.mean(), check_points))
    return collocations


def _list_face_positions(conditions: Sequence[BoundaryCondition], axis: int) -> list[float]:
    return sorted({float(condition.position) for condition in conditions if condition.axis == axis})


def _evaluate_formulas(formulas: Sequence[Expr], inputs: Sequence[Symbol], points: np.ndarray) -> np.ndarray:
    return evaluate_trees(list(map(to_tree, formulas)), as_tensor(points), [x.name for x in inputs], {}).numpy()


def _compute_signs(surfaces: Sequence[Expr], inputs: Sequence[Symbol], points: np.ndarray) -> np.ndarray:
    return np.where(_evaluate_formulas(surfaces, inputs, points) < 0, -1, 1)


def _find_most_frequent(patterns: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(patterns, axis=0, return_counts=True)
    return distinct[counts.argmax()]


def _sample_box(bounds: np.ndarray) -> np.ndarray:
    return bounds[:, 0] + qmc.Sobol(len(bounds), rng=0).random(SAMPLE_COUNT) * (bounds[:, 1] - bounds[:, 0])


def _is_inside(
    region: BoundaryRegion, condition: BoundaryCondition, inputs: Sequence[Symbol], points: np.ndarray
) -> np.ndarray:
    """Whether each of `points`, which lie on the surface of `condition`, satisfies the other inequalities."""
    others = [formula for formula in region.inequalities if formula not in (condition.surface, -condition.surface)]
    return (_compute_signs(others, inputs, points) > 0).all(1) if others else np.ones(len(points), dtype=bool)


def _find_bounded_cell(
    surfaces: Sequence[Expr], inputs: Sequence[Symbol], points: np.ndarray, bounds: np.ndarray, open_axes: list[int]
) -> tuple[np.ndarray, np.ndarray] | None:
    """The bounds along `open_axes`, and the signs of `surfaces`, of a bounded cell that every surface borders."""
    required = _find_most_frequent(_compute_signs(surfaces, inputs, points)) if len(points) else None
    unit_samples = _sample_box(np.tile([-1.0, 1.0], (len(inputs), 1)))
    shell_mask = np.abs(unit_samples[:, open_axes]).max(1) > 0.9
    centre, half_widths = bounds.mean(1), np.diff(bounds)[:, 0] / 2
    for radius in SEARCH_RADII:
        half_widths[open_axes] = radius
        samples = centre + unit_samples * half_widths
        signs = _compute_signs(surfaces, inputs, samples)
        codes = (signs > 0) @ 2 ** np.arange(len(surfaces))
        present = set(codes.tolist())
        for code in sorted(present, reverse=True):  # of two mirror images, the one on the positive side
            cell_mask = codes == code
            is_enclosed = cell_mask.sum() >= MIN_CELL_SAMPLES and not shell_mask[cell_mask].any()
            borders_all = all(code ^ (1 << index) in present for index in range(len(surfaces)))
            if is_enclosed and borders_all and (required is None or (signs[cell_mask][0] == required).all()):
                inside = samples[cell_mask][:, open_axes]
                margin = 0.1 * radius + 0.1 * np.ptp(inside, axis=0)  # samples miss the tips of corners
                return np.column_stack([inside.min(0) - margin, inside.max(0) + margin]), signs[cell_mask][0]
    return None


def _project_onto_surface(surface: Expr, inputs: Sequence[Symbol], bounds: np.ndarray) -> np.ndarray:
    """Points of `surface` = 0 within `bounds`, by Newton's method from quasi-random points."""
    points, extents = _sample_box(bounds), np.diff(bounds)[:, 0]
    formulas = [surface, *(surface.diff(x) for x in inputs)]
    with np.errstate(all="ignore"):
        for _ in range(NEWTON_STEP_COUNT):
            values = _evaluate_formulas(formulas, inputs, points)
            gradient = values[:, 1:] * extents
            step = values[:, :1] * gradient / (gradient**2).sum(1, keepdims=True)
            points = points - step * extents
    return points[((np.abs(step) < SURFACE_TOLERANCE) & (points >= bounds[:, 0]) & (points <= bounds[:, 1])).all(1)]


def _select_farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of `points`, ordered so that each prefix is evenly spread."""
    if not len(points):
        return points
    extents = np.ptp(points, axis=0)
    scaled, distances = points / np.where(extents > 0, extents, 1), np.full(len(points), np.inf)
    indices = []
    for _ in range(min(count, len(points))):
        indices.append(int(distances.argmax()))
        distances = np.minimum(distances, ((scaled - scaled[indices[-1]]) ** 2).sum(1))
    return points[indices]


def _build_gauss_legendre_grid(bounds: np.ndarray, fixed_axis: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` nodes (n, D) and their weights (n,) on the face of `bounds` that is normal to `fixed_axis`."""
    nodes, weights = np.polynomial.legendre.leggauss(math.floor(count ** (1 / (len(bounds) - 1)) + 1e-9))
    indices = np.indices([1 if axis == fixed_axis else len(nodes) for axis in range(len(bounds))])
    indices = indices.reshape(len(bounds), -1).T
    return bounds[:, 0] + (nodes[indices] + 1) / 2 * np.diff(bounds)[:, 0], weights[indices].prod(1)
