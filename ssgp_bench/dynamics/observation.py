"""Observation models y = h(x, u, θ): one sensor for each measured column."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssgp_bench.dynamics.parametric_field import FieldPoints, ParametricField


@dataclass(frozen=True, eq=False)
class Signals:
    """What sensors can read at n points: the state, the parameters, and the field, evaluated on demand."""

    field: ParametricField
    points: FieldPoints

    def get_parameter(self, index: int | None, default: float = 0.0) -> np.ndarray | float:
        """θ[index] at each point, or `default` if `index` is None."""
        if index is None:
            return default
        values = self.points.parameters[:, index]
        return values[0] if len(values) == 1 else values[self.points.parameter_rows]

    @cached_property
    def derivatives(self) -> np.ndarray:
        return self.field.evaluate(self.points)

    @cached_property
    def state_jacobians(self) -> np.ndarray:
        return self.field.compute_state_jacobians(self.points)


@dataclass
class Sensitivities:
    """Derivatives of one sensor's reading at n points, which `Sensor.differentiate` adds to."""

    states: np.ndarray  # (n, D): the total derivative with respect to the state
    parameters: dict[int, np.ndarray | float]  # with respect to the sensor's own parameters, by index into θ
    derivatives: dict[int, np.ndarray | float]  # with respect to components of f, through which θ also acts

    def add_parameter(self, index: int | None, value: np.ndarray | float) -> None:
        if index is not None:
            self.parameters[index] = self.parameters.get(index, 0.0) + value


@dataclass(frozen=True, kw_only=True)
class Sensor(ABC):
    """One measured column. Attributes that end in `_index` are indices into θ, or None if unused."""

    column: int  # of `Trajectories.measurements`
    period: float = 0.0  # of a wrapped reading; 0 if it is not wrapped

    @abstractmethod
    def measure(self, signals: Signals) -> np.ndarray:
        """The noise-free reading (n,)."""

    @abstractmethod
    def differentiate(self, signals: Signals, out: Sensitivities) -> None:
        """Add the derivatives of the reading to `out`."""


@dataclass(frozen=True, kw_only=True)
class StateSensor(Sensor):
    """offset + gain · Σₖ shapeₖ · x[coordinatesₖ]. Several coordinates are a superposition of modes."""

    coordinates: Sequence[int]
    shape_indices: Sequence[int | None] = (None,)
    gain_indices: Sequence[int] = ()  # the gain is the product of these parameters
    offset_index: int | None = None

    def measure(self, signals: Signals) -> np.ndarray:
        return signals.get_parameter(self.offset_index) + self._compute_gain(signals) * self._superpose(signals)

    def differentiate(self, signals: Signals, out: Sensitivities) -> None:
        gain = self._compute_gain(signals)
        out.add_parameter(self.offset_index, 1.0)
        for index in self.gain_indices:
            out.add_parameter(index, gain / signals.get_parameter(index) * self._superpose(signals))
        for coordinate, shape_index in zip(self.coordinates, self.shape_indices, strict=True):
            self._differentiate_signal(signals, coordinate, gain * signals.get_parameter(shape_index, 1.0), out)
            if shape_index is not None:
                out.add_parameter(shape_index, gain * self._read_signal(signals, coordinate))

    def _compute_gain(self, signals: Signals) -> np.ndarray | float:
        gain: np.ndarray | float = 1.0
        for index in self.gain_indices:
            gain = gain * signals.get_parameter(index)
        return gain

    def _superpose(self, signals: Signals) -> np.ndarray:
        pairs = zip(self.coordinates, self.shape_indices, strict=True)
        first, *others = (signals.get_parameter(index, 1.0) * self._read_signal(signals, d) for d, index in pairs)
        return sum(others, first)

    def _read_signal(self, signals: Signals, coordinate: int) -> np.ndarray:
        return signals.points.states[:, coordinate]

    def _differentiate_signal(
        self, signals: Signals, coordinate: int, weight: np.ndarray | float, out: Sensitivities
    ) -> None:
        out.states[:, coordinate] += weight


@dataclass(frozen=True, kw_only=True)
class AccelerationSensor(StateSensor):
    """Reads the time derivative of its coordinates, which are velocities."""

    def _read_signal(self, signals: Signals, coordinate: int) -> np.ndarray:
        return signals.derivatives[:, coordinate]

    def _differentiate_signal(
        self, signals: Signals, coordinate: int, weight: np.ndarray | float, out: Sensitivities
    ) -> None:
        out.states += np.reshape(weight, (-1, 1)) * signals.state_jacobians[:, coordinate]
        out.derivatives[coordinate] = weight


@dataclass(frozen=True, kw_only=True)
class DelayedSensor(StateSensor):
    """Reads its coordinates at t − delay, by one midpoint step: for delays well below a period."""

    delay_index: int

    def _read_signal(self, signals: Signals, coordinate: int) -> np.ndarray:
        states, delay = signals.points.states, np.reshape(signals.get_parameter(self.delay_index), (-1, 1))
        if not delay.any():
            return states[:, coordinate]
        midpoints = signals.points._replace(states=states - delay / 2 * signals.derivatives)
        return (states - delay * signals.field.evaluate(midpoints))[:, coordinate]

    def _differentiate_signal(
        self, signals: Signals, coordinate: int, weight: np.ndarray | float, out: Sensitivities
    ) -> None:
        delay = signals.get_parameter(self.delay_index)
        out.states[:, coordinate] += weight
        out.add_parameter(self.delay_index, -weight * signals.derivatives[:, coordinate])
        if np.any(delay):
            out.states -= np.reshape(weight * delay, (-1, 1)) * signals.state_jacobians[:, coordinate]
            out.derivatives[coordinate] = -weight * delay


@dataclass(frozen=True, kw_only=True)
class CircleSensor(Sensor):
    """centre + radius · sin(x[0] + rotation − phase): the x (phase 0) or y (phase π/2) of a point on a circle."""

    centre_index: int
    radius_index: int
    rotation_index: int
    phase: float

    def measure(self, signals: Signals) -> np.ndarray:
        radius = signals.get_parameter(self.radius_index)
        return signals.get_parameter(self.centre_index) + radius * np.sin(self._compute_angle(signals))

    def differentiate(self, signals: Signals, out: Sensitivities) -> None:
        angle = self._compute_angle(signals)
        tangent = signals.get_parameter(self.radius_index) * np.cos(angle)
        out.states[:, 0] += tangent
        out.parameters |= {self.centre_index: 1.0, self.radius_index: np.sin(angle), self.rotation_index: tangent}

    def _compute_angle(self, signals: Signals) -> np.ndarray:
        return signals.points.states[:, 0] + signals.get_parameter(self.rotation_index) - self.phase


# Saved models hold these keys, and the sensors' attribute names.
_STORED_KINDS: dict[str, type[Sensor]] = {
    "state": StateSensor,
    "acceleration": AccelerationSensor,
    "delayed": DelayedSensor,
    "circle": CircleSensor,
}


def make_direct_sensors(measurements: np.ndarray) -> list[Sensor]:
    """A sensor that reads coordinate d, for each column d of `measurements` (n, D) that holds an observation."""
    return [
        StateSensor(column=d, coordinates=[d]) for d in np.flatnonzero(np.isfinite(measurements).any(axis=0)).tolist()
    ]


def encode_sensors(sensors: Sequence[Sensor], index_shift: int = 0) -> list[dict[str, Any]]:
    """The sensors as JSON values, with `index_shift` added to every index into θ."""

    def shift_indices(value: Any) -> Any:
        return [*map(shift_indices, value)] if isinstance(value, Sequence) else value and value + index_shift

    kinds = {sensor_class: kind for kind, sensor_class in _STORED_KINDS.items()}
    return [
        {name: shift_indices(value) if "_ind" in name else value for name, value in asdict(sensor).items()}
        | {"kind": kinds[type(sensor)]}
        for sensor in sensors
    ]


def decode_sensors(entries: Sequence[dict[str, Any]]) -> list[Sensor]:
    """The inverse of `encode_sensors`."""
    return [_STORED_KINDS[entry["kind"]](**{k: v for k, v in entry.items() if k != "kind"}) for entry in entries]


def wrap_residuals(residuals: np.ndarray, period: float) -> np.ndarray:
    """`residuals` modulo `period`, within ±period/2; unchanged if `period` is 0."""
    return residuals - period * np.rint(residuals / period) if period else residuals
