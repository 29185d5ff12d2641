"""Several columns that measure one coordinate, as the x and y of a tracked point on a circle or a line do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.state_space import StateSpace

_MIN_POINTS = 10
_MAX_RADIAL_ERROR = 0.8  # of the distance from the best straight line
# Standard deviations across and along a line, in noise levels. Between them the data may hold a second motion, or none.
_MAX_ACROSS_LINE, _MIN_ALONG_LINE = 1.3, 5.0


@dataclass(frozen=True)
class Circle:
    centre: tuple[float, float]
    radius: float
    rotation: float  # the multiple of π/2 nearest to the mean angle, which is 0 straight below the centre

    def convert_data(self, data: Trajectories) -> Trajectories:
        """The points of `data` as one unwrapped angle."""
        x, y = (data.states[:, :2] - self.centre).T
        angles = (np.arctan2(x, -y) - self.rotation + np.pi) % (2 * np.pi) - np.pi
        states = np.column_stack([angles, np.full(len(x), np.nan)])
        space = StateSpace(1, False, {"q": "angle"}, {"q": "rad"})
        return unwrap_angles(replace(data, states=states, declared_space=space), [2 * np.pi])


@dataclass(frozen=True)
class Line:
    reference: int  # the degree of freedom that is kept: the one that moves most
    slopes: list[float]  # of each degree of freedom against it

    def convert_data(self, data: Trajectories) -> Trajectories:
        """The columns of `data` that belong to the reference."""
        values, source = data.measurements[:, self.reference :: len(self.slopes)], data.space
        name = source.names[self.reference]
        titles, units = ({"q": each[name]} if name in each else {} for each in (source.titles, source.units))
        accelerations = None if data.accelerations is None else values[:, 2:]
        space = StateSpace(1, False, titles, units)
        return replace(data, states=values[:, :2], accelerations=accelerations, declared_space=space)


type Curve = Circle | Line
CURVE_CLASSES = frozendict(circle=Circle, line=Line)  # by the name under which a model stores one


def find_curve(data: Trajectories, noise: np.ndarray) -> Curve | None:
    """The curve on which the data lie to within `noise` (C,), if all columns are of one kind, such as positions."""
    columns, count = np.flatnonzero(data.observed_columns), data.space.dof_count
    points = data.measurements[:, columns]
    points = points[np.isfinite(points).all(axis=1)]
    if not 1 < len(columns) == count or np.ptp(columns // count) or len(points) < _MIN_POINTS:
        return None
    circle = _fit_circle(points, noise[columns]) if columns.tolist() == [0, 1] else None
    return circle or _fit_line(points, noise[columns])


def _fit_line(points: np.ndarray, noise: np.ndarray) -> Line | None:
    """The principal axis, if the rest is noise. An arc that is too short for a circle may add a slight parabola."""
    if not noise.all():
        return None
    scaled = (points - points.mean(axis=0)) / noise
    direction = np.linalg.svd(scaled, full_matrices=False).Vh[0]
    along = scaled @ direction
    design = np.vander(along / along.std(), 3)
    across = scaled - design @ np.linalg.lstsq(design, scaled)[0]
    parabola = scaled - np.outer(along, direction) - across
    spread = max(np.linalg.norm(each, 2) for each in (across, parabola)) / np.sqrt(len(points))
    if along.std() < _MIN_ALONG_LINE or spread > _MAX_ACROSS_LINE:
        return None
    reference = int(abs(direction).argmax())
    return Line(reference, (direction * noise / (direction * noise)[reference]).tolist())


def _fit_circle(points: np.ndarray, noise: np.ndarray) -> Circle | None:
    """The algebraic least-squares circle, if the points lie on it to within the noise."""
    centred = points - points.mean(axis=0)
    inliers = np.ones(len(points), bool)
    for _ in range(3):  # a tracker loses its object in some frames
        design = np.column_stack([2 * centred, np.ones(len(points))])
        centre = np.linalg.lstsq(design[inliers], np.square(centred[inliers]).sum(axis=1))[0][:2]
        radii = np.linalg.norm(centred - centre, axis=1)
        errors = abs(radii - (radius := np.median(radii)))
        inliers = errors <= 4 * (error := np.quantile(errors, 0.68))
    line_error = np.linalg.svd(centred[inliers], compute_uv=False)[-1] / np.sqrt(inliers.sum())
    if error > _MAX_RADIAL_ERROR * line_error or error > 3 * noise.max() + 0.01 * radius:
        return None
    rotation = np.pi / 2 * np.rint(np.arctan2(-centre[0], centre[1]) / (np.pi / 2))
    x, y = centre + points.mean(axis=0)
    return Circle((float(x), float(y)), float(radius), float(rotation))


def unwrap_angles(data: Trajectories, periods: Sequence[float] | np.ndarray) -> Trajectories:
    """Remove jumps of a period, and bring every trajectory's start within half a period of the first one's."""
    states = data.states.copy()
    for column in np.flatnonzero(periods).tolist():
        reference, period = None, periods[column]
        for start, stop in pairwise(data.offsets):
            if len(rows := start + np.flatnonzero(np.isfinite(states[start:stop, column]))):
                angles = np.unwrap(states[rows, column], period=period)
                reference = angles[0] if reference is None else reference
                states[rows, column] = angles - period * np.rint((angles[0] - reference) / period)
    return replace(data, states=states)
