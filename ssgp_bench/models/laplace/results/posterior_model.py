"""Predictions from a Gaussian posterior over the parameters of a field and its sensors."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.equations import Coefficient, Equation, Equations
from ssgp_bench.dynamics.observation import Sensor, Signals, decode_sensors, wrap_residuals
from ssgp_bench.dynamics.parametric_field import FieldPoints, ParametricField
from ssgp_bench.dynamics.state_space import StateSpace
from ssgp_bench.errors import Diverged
from ssgp_bench.models.base import Finding, Model
from ssgp_bench.models.laplace.hypotheses.curves import CURVE_CLASSES, unwrap_angles
from ssgp_bench.models.laplace.results import run_effects
from ssgp_bench.training.shooting.time_grid import fit_input_polynomials

type ProcessNoise = tuple[np.ndarray, np.random.Generator] | None

_MAX_EXCURSION = 20.0  # times the extent of the mean path: a draw that goes further has diverged
_SHRINK_FACTORS = (0.5, 0.2, 0.0)  # of a diverged draw's deviation, tried in turn


class PosteriorModel(Model):
    """Users' states are x = `transform` z + origin, where z is the field's state. Its `arrays`:

    - `parameters` (P,) and `covariance_factor` (K, P): the mean, and L with covariance LᵀL
    - `transform` (D, D), and `origin_indices` (D,): the entry of θ that is each origin, or −1 for 0
    - `is_positive` (P,): the parameters that draws keep non-negative
    - `state_scales` (D,), `time_scale`, `max_step`, `input_count`, `inputs_are_held`
    - `column_sources` (C,): the coordinate of x that stands for a column without a sensor, or −1
    - `description`: JSON of the sensors, the equations, the findings and the state space
    - those of `run_effects`
    """

    @property
    @abstractmethod
    def dynamics(self) -> ParametricField:
        """The field in z."""

    @abstractmethod
    def integrate_paths(
        self, starts: FieldPoints, t: np.ndarray, input_polynomials: np.ndarray, noise: ProcessNoise, is_draw: bool
    ) -> np.ndarray:
        """Paths (B, T, D) in z, NaN once diverged. The arguments are those of `MechanismField.integrate`."""

    @abstractmethod
    def replace_friction(self, parameters: np.ndarray, friction: np.ndarray) -> None:
        """Set the viscous coefficients in `parameters` (R, P). Zeros remove every kind of friction."""

    def get_extra_inputs(self) -> np.ndarray:
        """Constant inputs that follow the measured ones."""
        return np.empty(0)

    @cached_property
    def description(self) -> dict[str, Any]:
        return json.loads(str(self.arrays["description"]))

    @cached_property
    def sensors(self) -> list[Sensor]:
        return decode_sensors(self.description["sensors"])

    def get_scales(self) -> tuple[np.ndarray, float]:
        return abs(self.arrays["transform"]) @ self.arrays["state_scales"], float(self.arrays["time_scale"])

    def get_state_space(self) -> StateSpace | None:
        return StateSpace(**self.description["space"]) if "space" in self.description else None

    def get_findings(self) -> list[Finding]:
        return [Finding(**entry | {"rows": tuple(entry["rows"])}) for entry in self.description.get("findings", [])]

    def get_equations(self) -> Equations | None:
        if (stored := self.description.get("equations")) is None:
            return None
        equations = [Equation(**entry) for entry in stored["equations"]]
        return Equations(
            **stored | {"equations": equations, "estimates": [Coefficient(**e) for e in stored["estimates"]]}
        )

    def make_points(self, x: np.ndarray, u: np.ndarray | None, parameters: np.ndarray) -> FieldPoints:
        """The field's arguments for every pair of a row of `parameters` (R, P) and a state (B, D), row by row."""
        states = (x - self._get_origins(parameters)[:, None]).reshape(-1, x.shape[1]) @ self._inverse_transform.T
        inputs = np.tile(self._extend_inputs(u, x.shape[:1]), (len(parameters), 1))
        return FieldPoints(states, inputs, parameters, np.arange(len(parameters)).repeat(len(x)))

    def field(self, x: np.ndarray, friction: np.ndarray | None, u: np.ndarray | None = None) -> np.ndarray:
        return self.dynamics.evaluate(self.make_points(x, u, self._get_mean(friction))) @ self.arrays["transform"].T

    def field_covariance(self, x: np.ndarray) -> np.ndarray:
        points, factor = self.make_points(x, None, self._get_mean(None)), run_effects.get_covariance_factor(self.arrays)
        count = self.dynamics.parameter_count
        deviations = self.dynamics.compute_parameter_jacobians(points, np.arange(count)) @ factor[:, :count].T
        deviations -= (
            self.dynamics.compute_state_jacobians(points) @ self._inverse_transform @ self._get_origins(factor).T
        )
        deviations = self.arrays["transform"] @ deviations
        return deviations @ deviations.mT

    def rollout(
        self, x0: np.ndarray, t: np.ndarray, friction: np.ndarray | None, u: np.ndarray | None = None
    ) -> np.ndarray:
        paths = self._integrate_draws(x0, t, u, self._get_mean(friction))[0]
        if np.isnan(paths[:, -1]).any():
            row = np.isnan(paths[:, :, 0]).any(axis=0).argmax()
            raise Diverged(f"the rollout diverged {(t[row] - t[0]) / np.ptp(t):.0%} of the way through")
        return paths

    def sample(
        self,
        x0: np.ndarray,
        t: np.ndarray,
        n: int,
        friction: np.ndarray | None,
        rng: np.random.Generator,
        u: np.ndarray | None = None,
    ) -> np.ndarray:
        """A Gaussian ignores that the motion is bounded, so a draw that diverges is moved towards the mean."""
        factor, mean = run_effects.get_covariance_factor(self.arrays), self._get_mean(friction)
        deviations = rng.standard_normal((n, len(factor))) @ factor
        process = np.pad(self.arrays["process_noise"], (x0.shape[1] // 2, 0))
        noise = (process, rng) if process.any() else None
        mean_paths = self._integrate_draws(x0, t, u, mean, is_draw=True)[0]
        limits = _MAX_EXCURSION * (np.ptp(mean_paths, axis=1) + 3 * self.get_scales()[0])
        if noise:  # a random walk may go anywhere
            limits = limits * np.inf
        paths, pending = np.empty((n, *mean_paths.shape)), np.arange(n)
        for shrink_factor in 1.0, *_SHRINK_FACTORS:
            draws = mean + shrink_factor * deviations[pending]
            draws = np.where(self.arrays["is_positive"], np.maximum(draws, 0), draws)
            if friction is not None:
                self.replace_friction(draws, friction)
            paths[pending] = drawn = self._integrate_draws(x0, t, u, draws, noise, is_draw=True)
            is_bounded = abs(drawn - x0[:, None]).max(axis=2) < limits
            if not len(pending := pending[~(is_bounded | np.isnan(limits)).all(axis=(1, 2))]):
                break
        return paths

    def observe(self, x: np.ndarray, u: np.ndarray | None) -> np.ndarray:
        sources = self.arrays["column_sources"]
        measurements = np.where(sources >= 0, x[:, sources], np.nan)
        signals = Signals(self.dynamics, self.make_points(x, u, self._get_mean(None)))
        for sensor in self.sensors:
            measurements[:, sensor.column] = sensor.measure(signals)
        return measurements

    def compute_residuals(self, measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        residuals = measured - predicted
        for sensor in self.sensors:
            residuals[..., sensor.column] = wrap_residuals(residuals[..., sensor.column], sensor.period)
        return residuals

    def guess_states(self, data: Trajectories) -> np.ndarray:
        for name in CURVE_CLASSES.keys() & self.description.keys():
            return CURVE_CLASSES[name](**self.description[name]).convert_data(data).interpolate_missing()
        data, sources = unwrap_angles(data, [sensor.period for sensor in self.sensors]), self.arrays["column_sources"]
        values, parameters = data.measurements.copy(), self.arrays["parameters"]
        for sensor in self.sensors:
            values[:, sensor.column] /= parameters[list(getattr(sensor, "gain_indices", ()))].prod()
        states, accelerations = np.split(values, [data.dimension], axis=1)
        guesses = replace(data, states=states, accelerations=accelerations if accelerations.size else None)
        result = np.zeros((len(states), len(self.arrays["state_scales"])))
        result[:, sources[: data.dimension]] = guesses.interpolate_missing()
        return result

    def adapt(self, data: Trajectories) -> Self:
        model = self.with_constants({name: float(values[0]) for name, values in data.constants.items()})
        return (
            model.with_arrays(run_effects.estimate_effects(model, data))
            if len(self.arrays["effect_indices"])
            else model
        )

    def with_constants(self, constants: Mapping[str, float]) -> Self:
        return self.with_arrays(run_effects.interpolate_effects(self.arrays, self.description, constants))

    def with_arrays(self, changes: Mapping[str, np.ndarray]) -> Self:
        """A copy with other values of some arrays. It shares the compiled field."""
        if not changes:
            return self
        model = object.__new__(type(self))
        vars(model).update(vars(self), arrays=self.arrays | dict(changes))
        return model

    @cached_property
    def _inverse_transform(self) -> np.ndarray:
        return np.linalg.inv(self.arrays["transform"])

    def _get_mean(self, friction: np.ndarray | None) -> np.ndarray:
        parameters = run_effects.get_parameters(self.arrays)[None]
        if friction is not None:
            self.replace_friction(parameters, friction)
        return parameters

    def _get_origins(self, parameters: np.ndarray) -> np.ndarray:
        indices = self.arrays["origin_indices"]
        return parameters[:, indices] * (indices >= 0)

    def _extend_inputs(self, u: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
        measured, extra = (
            np.zeros((*shape, int(self.arrays["input_count"]))) if u is None else u,
            self.get_extra_inputs(),
        )
        return np.concatenate([measured, np.broadcast_to(extra, (*shape, len(extra)))], axis=-1)

    def _integrate_draws(
        self,
        x0: np.ndarray,
        t: np.ndarray,
        u: np.ndarray | None,
        parameters: np.ndarray,
        noise: ProcessNoise = None,
        is_draw: bool = False,
    ) -> np.ndarray:
        """Paths (R, B, T, D) in users' coordinates, for `parameters` (R, P)."""
        inputs = self._extend_inputs(u, (1 if u is None else len(x0), len(t))).transpose(1, 2, 0)
        is_held = u is None or bool(self.arrays["inputs_are_held"])
        polynomials = fit_input_polynomials(t, inputs.reshape(len(t), -1), is_held)
        polynomials = polynomials.reshape(*polynomials.shape[:2], *inputs.shape[1:])
        paths = self.integrate_paths(self.make_points(x0, None, parameters), t, polynomials, noise, is_draw)
        if (self.arrays["transform"] != np.eye(x0.shape[1])).any():
            paths = paths @ self.arrays["transform"].T
        paths = paths.reshape(len(parameters), len(x0), len(t), -1)
        paths += self._get_origins(parameters)[:, None, None]
        return paths


def make_plain_arrays(parameters: np.ndarray, scales: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays of a model without sensors, inputs, effects or uncertainty, as version 1 of the models was."""
    return {
        "parameters": parameters,
        "covariance_factor": np.zeros((0, len(parameters))),
        "is_positive": np.zeros(len(parameters), bool),
        "transform": np.eye(len(scales)),
        "origin_indices": np.full(len(scales), -1),
        "state_scales": scales,
        "time_scale": np.array(0.5),
        "input_count": np.array(0),
        "inputs_are_held": np.array(False),
        "column_sources": np.arange(len(scales)),
        "description": np.array(json.dumps({"sensors": []})),
        "effect_indices": np.zeros(0, int),
        "effect_stds": np.zeros(0),
        "run_effects": np.zeros((0, 0)),
        "process_noise": np.zeros(len(scales) // 2),
    }
