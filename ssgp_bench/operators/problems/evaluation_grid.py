"""The points at which a problem is drawn and scored: a line, a plane or a sphere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from ssgp_bench.errors import InputError
from ssgp_bench.operators.algebra.derivation import find_point_constraints
from ssgp_bench.operators.constraint_findings import Findings
from ssgp_bench.operators.problems.example import ProblemExample

LINE_POINT_COUNT = 200
SIDE_POINT_COUNT = 61


@dataclass(frozen=True)
class EvaluationGrid:
    """A regular grid.

    Attributes:
        coordinates: (LINE_POINT_COUNT, D), or (SIDE_POINT_COUNT, SIDE_POINT_COUNT, D).
        region_mask: the grid's shape without D; whether each point satisfies `inequalities`.
        axes: the indices of the inputs that vary; on a sphere, all three.
        inequalities: formulas that are non-negative in the drawn region.
    """

    coordinates: np.ndarray
    region_mask: np.ndarray
    axes: list[int]
    inequalities: Sequence[sympy.Expr]

    @property
    def points(self) -> np.ndarray:
        """The points (n, D) in the region."""
        return self.coordinates[self.region_mask]


def build_evaluation_grid(example: ProblemExample, x: np.ndarray, findings: Findings | None = None) -> EvaluationGrid:
    """The grid over `figure.ranges`. Other inputs span the points x (n, D) and the region in `findings`.

    At most two inputs vary, and the others are fixed at their median.
    """
    inputs, side = example.problem.inputs, SIDE_POINT_COUNT
    if example.sphere is not None:
        longitude, latitude = np.meshgrid(np.linspace(-np.pi, np.pi, side), np.linspace(-np.pi / 2, np.pi / 2, side))
        unit_vectors = [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
        coordinates, axes = example.sphere * np.stack(unit_vectors, -1), [0, 1, 2]
    else:
        x = np.vstack([x, *([coordinate] for _, coordinate in find_point_constraints(example.problem) or [])])
        bounds = {
            name: np.linspace(ends[0], ends[1], 3) for name, ends in (findings.bounds if findings else {}).items()
        }
        values = [(bounds | example.ranges).get(name, np.unique(x[:, axis])) for axis, name in enumerate(inputs)]
        if all(len(column) <= 1 for column in values):  # no scale is known
            values = [np.add(column if len(column) else 0, [-1, 1]) for column in values]
        varying_axes = [axis for axis, column in enumerate(values) if len(column) > 1]
        axes = sorted(sorted(varying_axes, key=lambda axis: inputs[axis] not in example.ranges)[:2])
        count = LINE_POINT_COUNT if len(axes) == 1 else side
        meshes = np.meshgrid(*(np.linspace(values[axis][0], values[axis][-1], count) for axis in axes))
        medians = [column[len(column) // 2] if len(column) else 0.0 for column in values]
        coordinates = np.tile(np.array(medians, dtype=float), (*meshes[0].shape, 1))
        coordinates[..., axes] = np.stack(meshes, -1)

    def compute_region_mask(inequalities: Sequence[sympy.Expr]) -> np.ndarray:
        levels = example.evaluate_formulas([sympy.S.One, *inequalities], coordinates.reshape(-1, len(inputs)))
        return (levels >= 0).all(1).reshape(coordinates.shape[:-1])

    inequalities = example.region
    if not compute_region_mask(inequalities).any():
        raise InputError("no point of the figure lies in figure.region, where every formula must be at least 0")
    if findings and not inequalities and example.sphere is None:
        enclosed = [example.problem.parse_expression(text) for text in findings.inequalities]
        inequalities = enclosed if compute_region_mask(enclosed).any() else []
    return EvaluationGrid(coordinates, compute_region_mask(inequalities), axes, inequalities)
