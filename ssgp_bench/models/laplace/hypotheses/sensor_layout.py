"""The sensor of each measured column, and the priors of the sensors' parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.observation import AccelerationSensor, CircleSensor, DelayedSensor, Sensor, StateSensor
from ssgp_bench.models.laplace.hypotheses.curves import Circle, Line
from ssgp_bench.models.laplace.hypotheses.parameter_prior import REQUIRED, ParameterSpec
from ssgp_bench.models.laplace.hypotheses.preprocessing import PreparedData

_DEFECT_COST = 3.0  # of a gain, a bias or a delay: most sensors have none
_GAIN_STD = 0.3
_DELAY_STD = 0.3  # radians of the fastest oscillation
_ORIGIN_MARGIN = 0.25  # of the range of a column: if zero lies further outside it, it is no natural origin
_MIN_REVERSAL = 0.4  # of the range of a column: more than noise moves it


@dataclass
class SensorLayout:
    """Sensors whose parameters follow those of the field in θ."""

    first_index: int
    sensors: list[Sensor] = field(default_factory=list)
    specs: list[ParameterSpec] = field(default_factory=list)
    origin_indices: dict[int, int] = field(default_factory=dict)  # users' coordinate d is the model's plus θ[index]

    def add_parameter(self, spec: ParameterSpec) -> int:
        self.specs.append(spec)
        return self.first_index + len(self.specs) - 1

    def add_curve(self, prepared: PreparedData, rate: float, origins: np.ndarray) -> None:
        """The sensors of `prepared.curve`. `origins` are those of the columns of `prepared.coordinates`."""
        if isinstance(curve := prepared.curve, Circle):
            return self._add_circle(curve)
        assert isinstance(curve, Line)
        values, count = prepared.data.measurements, len(curve.slopes)
        means = np.ma.masked_invalid(values).mean(axis=0).filled(0).reshape(-1, count)
        origins = np.outer(origins, curve.slopes) + (means - np.outer(means[:, curve.reference], curve.slopes))
        self.add_linear_sensors(prepared, 1, False, rate, origins.ravel(), np.array(curve.slopes)[:, None])
        self.origin_indices = {0: self.origin_indices[curve.reference]} if self.origin_indices else {}
        return None

    def _add_circle(self, circle: Circle) -> None:
        radius = self.add_parameter(ParameterSpec("radius", REQUIRED, circle.radius, circle.radius))
        rotation = self.add_parameter(ParameterSpec("rotation", 0.0, 0.3, circle.rotation, circle.rotation))
        for column, value in enumerate(circle.centre):
            centre = self.add_parameter(ParameterSpec("centre", REQUIRED, circle.radius, value, column=column))
            indices = {"centre_index": centre, "radius_index": radius, "rotation_index": rotation}
            self.sensors.append(CircleSensor(column=column, phase=column * np.pi / 2, **indices))

    def add_linear_sensors(
        self,
        prepared: PreparedData,
        dof_count: int,
        has_momenta: bool,
        rate: float,
        origins: np.ndarray,
        shapes: np.ndarray | None = None,
        coordinates: Sequence[int] | None = None,
    ) -> None:
        """A sensor for each observed column, of a model with `dof_count` coordinates.

        Args:
            origins: (C,) of the data's columns; one that is not 0 is always estimated.
            shapes: (N, dof_count): how much each of the data's coordinates sees of each mode. Each mode has a 1.
            coordinates: Without `shapes`, the model's coordinate for each of the data's; by default the same index.
        """
        data, count = prepared.data, prepared.data.space.dof_count
        gains = estimate_gains(data, rate)
        for i in range(count):
            sources, shape_indices = [coordinates[i] if coordinates else i], [None]
            if shapes is not None:
                specs = [ParameterSpec("shape", REQUIRED, max(1, abs(value)), value, column=i) for value in shapes[i]]
                sources = list(range(dof_count))
                shape_indices = [None if spec.null == 1 else self.add_parameter(spec) for spec in specs]  # type: ignore[misc]
            is_first_sensor = True
            for column in (column for column in range(i, len(gains), count) if data.observed_columns[column]):
                order, std = column // count, float(np.nanstd(data.measurements[:, column]))
                common = {"column": column, "coordinates": [d + dof_count * (order > 0) for d in sources]}
                common["shape_indices"] = shape_indices
                origin = origins[column]
                if order == 0 or (order == 1 and has_momenta):
                    spec = ParameterSpec("offset", REQUIRED if origin else order, std, origin, column=column)
                    offset = self.add_parameter(spec)
                    self.origin_indices[sources[0] + dof_count * order if shapes is None else i] = offset
                else:
                    offset = self.add_parameter(
                        ParameterSpec("bias", REQUIRED if origin else _DEFECT_COST, std, origin, origin, column=column)
                    )
                    if not is_first_sensor:
                        common["gain_indices"] = [self.add_parameter(_make_gain_spec(gains[column], column))]
                common["offset_index"] = offset
                if order == 2:
                    self.sensors.append(AccelerationSensor(**common))  # type: ignore[arg-type]
                elif is_first_sensor:
                    self.sensors.append(StateSensor(period=0.0 if order else prepared.periods[i], **common))  # type: ignore[arg-type]
                else:
                    delay = self.add_parameter(ParameterSpec("delay", _DEFECT_COST, _DELAY_STD / rate, column=column))
                    self.sensors.append(DelayedSensor(delay_index=delay, **common))  # type: ignore[arg-type]
                is_first_sensor = False
        self.sensors.sort(key=lambda sensor: sensor.column)


def choose_origins(data: Trajectories) -> np.ndarray:
    """(C,): the middle of the range of each column in which zero cannot be the origin, and 0 for the others.

    That holds for a position far from zero, and for a derivative far from zero although the motion reverses.
    """
    values, count = data.measurements, data.space.dof_count
    origins = np.zeros(values.shape[1])
    for column in np.flatnonzero(data.observed_columns).tolist():
        low, high = np.nanquantile(values[:, column], [0.01, 0.99])
        if max(low, -high) <= _ORIGIN_MARGIN * (high - low):
            continue
        # Without a position, only the column itself can show the reversal. An input may keep a velocity from zero.
        sources = [each for each in range(column % count, column, count) if data.observed_columns[each]]
        sources = sources or [column] * (column >= 2 * count or not data.input_count)
        if column < count or any(_has_reversal(data, each) for each in sources):
            origins[column] = (low + high) / 2 if column < count else np.nanmean(values[:, column])
    return origins


def _has_reversal(data: Trajectories, column: int) -> bool:
    """Whether the column both rises and falls by a large part of its range within one trajectory."""
    values = data.measurements[:, column]
    threshold = _MIN_REVERSAL * np.ptp(np.nanquantile(values, [0.01, 0.99]))
    return any(
        (each - np.fmin.accumulate(each) > threshold).any() and (np.fmax.accumulate(each) - each > threshold).any()
        for each in np.split(values, data.offsets[1:-1])
    )


def estimate_gains(data: Trajectories, rate: float) -> np.ndarray:
    """(C,): each column divided by the time derivative of the one below it in order; 1 where either is missing.

    The increments of the lower column are compared with trapezoids of the upper one, over several rows so that noise
    averages out. The trapezoids are corrected for an oscillation at the angular frequency `rate`.
    """
    values, count = data.measurements - choose_origins(data), data.space.dof_count
    gains = np.ones(values.shape[1])
    lag, half_angle = max(1, round(0.7 / (rate * data.spacing))), min(rate * data.spacing / 2, 1.45)
    is_linked = np.diff(data.trajectory_indices) == 0
    for column in range(count, values.shape[1]):
        areas = np.diff(data.times) * (values[1:, column] + values[:-1, column]) / 2 * np.tan(half_angle) / half_angle
        pairs = np.stack([areas, np.diff(values[:, column - count])])
        sums = np.nancumsum(pairs * (is_linked & np.isfinite(pairs).all(axis=0)), axis=1)
        areas, increments = sums[:, lag:] - sums[:, :-lag]
        if covariance := areas @ increments:
            gains[column] = areas @ areas / covariance * gains[column - count]
    return gains


def _make_gain_spec(estimate: float, column: int) -> ParameterSpec:
    return ParameterSpec("gain", _DEFECT_COST, _GAIN_STD, np.sign(estimate), estimate, column=column)
