"""A trained model as users see it: in their units, with converted and validated arguments."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from ssgp_bench.configuration.model_settings import get_default_settings
from ssgp_bench.configuration.registry import ModelSpec
from ssgp_bench.datasets import arguments
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.equations import Equations
from ssgp_bench.dynamics.state_space import StateSpace
from ssgp_bench.errors import Diverged, InputError, propagate_interrupt
from ssgp_bench.models.base import Model, TrainingFit, Traits
from ssgp_bench.models.data_layout import DataLayout, list_aliases
from ssgp_bench.models.region import Region
from ssgp_bench.models.units import Units
from ssgp_bench.storage.serialization import Format
from ssgp_bench.training.initial_state import StateEstimate, estimate_initial_states, observe_paths

# Version 2 added optional header keys. `unpack` supplies them, since records also embed version 1 headers.
FORMAT = Format("model", 2, {1: lambda header, arrays: (header, arrays)})
DEFAULT_SAMPLE_COUNT = 200
MAX_DURATION = 1e6  # of a forecast, in the model's time scale: about 300,000 periods
Z95 = 1.959964
MODE_COLUMNS = [f"{name}{suffix}" for name in ("frequency", "decay_rate") for suffix in ("", "_lower", "_upper")]
_RATE_GROUP_SIZE = 8  # draws that share a time dilation under `rate_uncertainty`
_BLOCK_SIZE = 512  # states evaluated at once, which bounds the memory of feature matrices

type Constants = Mapping[str, ArrayLike] | None


@dataclass(eq=False, repr=False)
class FittedModel:
    """A trained model, in the units of its training data.

    Shapes use N degrees of freedom, D = 2N state coordinates, C measurement columns, U inputs, B initial states and
    T times. States, inputs and measurements may be DataFrames or mappings, whose columns are matched by name.
    `constants` gives known parameters by name, each one number or (B,); a DataFrame of states may hold them too.
    """

    name: str
    model: Model
    region: Region
    layout: DataLayout
    fit_seconds: float  # CPU time of training
    metadata: dict[str, Any] = field(default_factory=dict)  # saved with the model as JSON
    warnings: list[str] = field(default_factory=list)  # the diagnostics that `ssgp-bench fit` prints
    notes: list[str] = field(default_factory=list)  # what the reader and the model inferred about the data
    explains_data: bool = True  # false: the diagnostics rejected the fit, and its coefficients are no result
    rate_uncertainty: float = 0.0  # a relative s.d. of the time scale that `sample` adds, for an ambiguous recording

    def __repr__(self) -> str:
        return f"FittedModel({self.name!r}, dimension={self.dimension}, friction={self.friction})"

    @property
    def traits(self) -> Traits:
        return self.model.traits

    @property
    def units(self) -> Units:
        return self.model.units

    @property
    def settings(self) -> dict[str, Any]:
        return self.model.settings

    @property
    def space(self) -> StateSpace:
        """The meaning of the state's coordinates."""
        return self.model.get_state_space() or self.layout.space

    @property
    def labelled_space(self) -> StateSpace:
        """`space`, with the titles and units of the data's other columns, such as the time and the inputs."""
        space, data_space = self.space, self.layout.space
        titles = {name: title for name, title in data_space.titles.items() if name not in space.names}
        units = {name: unit for name, unit in data_space.units.items() if name not in space.names}
        return replace(space, titles={**titles, **space.titles}, units={**units, **space.units})

    @property
    def state_scale(self) -> np.ndarray:
        """(D,): the typical size of each coordinate."""
        return self.units.scale * self.model.get_scales()[0]

    @property
    def time_scale(self) -> float:
        """The typical time of the motion, about a third of a period."""
        return self.units.time * self.model.get_scales()[1]

    @property
    def dimension(self) -> int:
        return len(self.units.scale)

    @property
    def positions_only(self) -> bool:
        return not any(self.layout.observed_mask[self.layout.space.rates])

    @property
    def converged(self) -> bool:
        return bool(self.model.arrays.get("converged", True))

    @property
    def friction(self) -> np.ndarray | None:
        """(N,): the viscous coefficient of each coordinate, or None if the model has no friction."""
        return self._get_array("friction", self.units.friction)

    @property
    def friction_interval(self) -> np.ndarray | None:
        """(2, N): the ends of a 95% interval, or None if the model gives none."""
        if "friction_interval" in self.model.arrays:
            return self._get_array("friction_interval", self.units.friction)
        mean, std = self.friction, self._get_array("friction_std", self.units.friction)
        return None if mean is None or std is None else np.maximum(0, [mean - Z95 * std, mean + Z95 * std])

    @property
    def noise(self) -> np.ndarray | None:
        """(C,): the estimated standard deviation of each measurement column, NaN where it has no values."""
        return self._get_array("noise", self._measurement_units.scale)

    @property
    def process_noise(self) -> np.ndarray:
        """(N,): the intensity of an unmeasured random acceleration, 0 if none was found."""
        intensity = self.model.arrays.get("process_noise", np.zeros(self.dimension // 2))
        return intensity * self.units.scale[self.space.rates] ** 2 / self.units.time

    @property
    def modes(self) -> pd.DataFrame | None:
        """The modes at the rest position, or None if the model estimates none.

        The columns are `frequency` (radians per unit of t) and `decay_rate`, and the ends of their 95% intervals.
        """
        return None if self.mode_array is None else pd.DataFrame(self.mode_array, columns=MODE_COLUMNS)

    @property
    def mode_array(self) -> np.ndarray | None:
        """(K, 6): the values of `modes`."""
        modes = self._get_array("modes", 1 / self.units.time)
        if modes is None:
            return None
        modes = modes.reshape(-1, len(MODE_COLUMNS))
        modes[:, 1:3] += modes[:, :1] * (Z95 * self.rate_uncertainty) * np.array([-1, 1])
        return modes

    @property
    def has_equations(self) -> bool:
        return self.model.get_equations() is not None

    @property
    def learning_curve(self) -> np.ndarray | None:
        """(K, 3): step, training loss and validation error, in the model's own units."""
        return self.model.arrays.get("learning_curve")

    @property
    def validation_mse(self) -> float | None:
        """The validation error of the checkpoint that was kept, in the model's own units."""
        if "validation_mse" in self.model.arrays:
            return float(self.model.arrays["validation_mse"])
        errors = np.empty(0) if self.learning_curve is None else self.learning_curve[:, 2]
        return float(np.nanmin(errors)) if np.isfinite(errors).any() else None

    def get_equations(self) -> Equations:
        """The learned equations of motion, in the names and units of the training data."""
        equations = self.model.get_equations()
        if equations is None:
            raise InputError(f"{self.name} has no formula; ssgp_laplace and sindy have one")
        space, notes = self.labelled_space, equations.notes
        if not self.explains_data:
            notes = ["These equations do not explain the data, so their coefficients are not a result.", *notes]
        # A name that the model maps to itself has no column, and is written as a derivative.
        titles = {**space.titles, **equations.titles}
        titles = {name: title for name, title in titles.items() if equations.titles.get(name) != name}
        units = {**space.units, **equations.units}
        return replace(equations, notes=notes, titles=titles, units=units)

    def get_training_fit(self) -> TrainingFit | None:
        """The model's account of its training rows, in the user's units; None after loading, or if it keeps none."""
        if (fit := self.model.training_fit) is None:
            return None
        return replace(
            fit, states=self.units.outward(fit.states), measurements=self._measurement_units.outward(fit.measurements)
        )

    def predict(
        self,
        x0: ArrayLike,
        t: ArrayLike,
        friction: ArrayLike | None = None,
        *,
        u: ArrayLike | None = None,
        constants: Constants = None,
    ) -> np.ndarray:
        """States (B, T, D) under the mean field at times `t` (T,), from `x0` (B, D) at `t[0]`.

        `u` holds the inputs at `t`, (T, U) or (B, T, U). `friction` replaces the learned one.
        """
        states, batch_shape = self._convert_states(x0, "x0")
        times, own_friction = self._convert_times(t), self._convert_friction(friction)
        inputs = self._convert_inputs(u, (*batch_shape, len(times)))
        inputs = None if inputs is None else inputs.reshape(len(states), len(times), -1)
        paths = np.empty((len(states), len(times), self.dimension))
        with propagate_interrupt():
            for model, members in self._group_by_constants(x0, constants, batch_shape):
                paths[members] = model.rollout(states[members], times, own_friction, **_select_inputs(inputs, members))
        return self.units.outward(paths).reshape(*batch_shape, len(times), self.dimension)

    def sample(
        self,
        x0: ArrayLike,
        t: ArrayLike,
        n: int = DEFAULT_SAMPLE_COUNT,
        friction: ArrayLike | None = None,
        seed: int = 0,
        *,
        u: ArrayLike | None = None,
        constants: Constants = None,
    ) -> np.ndarray:
        """Rollouts (n, B, T, D) of n posterior draws, with process noise and without observation noise."""
        self._require(self.traits.uncertainty, "posterior")
        n, seed = arguments.convert_integer(n, "n", 1), arguments.convert_integer(seed, "seed", 0)
        states, batch_shape = self._convert_states(x0, "x0")
        times, own_friction = self._convert_times(t), self._convert_friction(friction)
        inputs = self._convert_inputs(u, (*batch_shape, len(times)))
        inputs = None if inputs is None else inputs.reshape(len(states), len(times), -1)
        paths = np.empty((n, len(states), len(times), self.dimension))
        with propagate_interrupt():
            for model, members in self._group_by_constants(x0, constants, batch_shape):
                rng, keywords = np.random.default_rng(seed), _select_inputs(inputs, members)
                for draws, dilation in self._list_time_dilations(n):
                    count = draws.stop - draws.start
                    paths[draws, members] = model.sample(
                        states[members], times * dilation, count, own_friction, rng, **keywords
                    )
        paths *= self.units.scale
        paths += self.units.centre
        return paths.reshape(n, *batch_shape, len(times), self.dimension)

    def field(
        self,
        x: ArrayLike,
        friction: ArrayLike | None = None,
        *,
        u: ArrayLike | None = None,
        constants: Constants = None,
    ) -> np.ndarray:
        """The mean field dx/dt (..., D) at states (..., D) and inputs (..., U)."""
        own_friction = self._convert_friction(friction)
        derivatives = self._evaluate(
            lambda model, block, **inputs: model.field(block, own_friction, **inputs), x, constants, u, uses_inputs=True
        )
        return derivatives * self.units.scale / self.units.time

    def field_covariance(self, x: ArrayLike, *, constants: Constants = None) -> np.ndarray:
        """The posterior covariance (..., D, D) of the field at each state, at zero input."""
        self._require(self.traits.uncertainty, "posterior")
        rate_scale = self.units.scale / self.units.time
        covariances = self._evaluate(lambda model, block: model.field_covariance(block), x, constants)
        return covariances * np.outer(rate_scale, rate_scale)

    def hamiltonian(self, x: ArrayLike, *, constants: Constants = None) -> np.ndarray:
        """The learned energy (...), up to a constant."""
        self._require(self.traits.conservation, "Hamiltonian")
        return self._evaluate(lambda model, block: model.hamiltonian(block), x, constants) * self.units.energy

    def compute_friction_force(self, x: ArrayLike) -> np.ndarray:
        """The dissipative part (..., N) of the rate of change of the momenta or velocities."""
        self._require(self.traits.dissipation, "separate friction")
        forces = self._evaluate(lambda model, block: model.compute_friction_force(block), x, None)
        return forces * self.units.scale[self.space.rates] / self.units.time

    def compute_gaussian_energy(self, x: ArrayLike) -> np.ndarray | None:
        """The part (...) of the energy that the equations have no formula for, or None if there is none."""
        states, batch_shape = self._convert_states(x, "x")
        energies = self.model.compute_gaussian_energy(states)
        return None if energies is None else energies.reshape(batch_shape) * self.units.energy

    def observe(self, x: ArrayLike, *, u: ArrayLike | None = None, constants: Constants = None) -> np.ndarray:
        """The noise-free measurements (..., C) of states (..., D), in the columns `layout.measurement_names`."""
        measurements = self._evaluate(
            lambda model, block, u=None: observe_paths(model, block, u), x, constants, u, True, block_size=65_536
        )
        return self._measurement_units.outward(measurements)

    def compute_residuals(self, measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """`measured` − `predicted` (..., C), modulo the period of a wrapped angle."""
        units = self._measurement_units
        return units.scale * self.model.compute_residuals(*map(units.transform_states, (measured, predicted)))

    def outside(self, x: ArrayLike) -> np.ndarray:
        """Whether each state (..., D) lies outside the region that the training data cover."""
        states, batch_shape = self._convert_states(x, "x")
        return self.region.is_outside(states).reshape(batch_shape)

    def estimate_state(
        self, t: ArrayLike, observed: ArrayLike, *, u: ArrayLike | None = None, constants: Constants = None
    ) -> np.ndarray:
        """The state (D,) at `t[0]` whose rollout is closest to the noisy rows `observed`, which may hold NaN.

        `observed` has named columns, or all C measurement columns, or those that the training data had values in.
        """
        times, measurements = arguments.convert_elapsed_times(t), self._convert_measurements(observed)
        self._convert_times(times)
        if len(measurements) != len(times):
            raise InputError(f"observed has {len(measurements)} rows, and t has {len(times)}")
        if np.isfinite(measurements).sum() < self.dimension:
            raise InputError(f"too few observations to estimate a state of {self.dimension} coordinates")
        inputs = self._convert_inputs(observed if u is None and self._has_input_columns(observed) else u, times.shape)
        states, accelerations = np.split(measurements, [2 * self.layout.space.dof_count], axis=1)
        data = Trajectories(
            times,
            states,
            np.array([0, len(times)]),
            ("",),
            inputs=None if inputs is None else inputs * self.units.input_scale,
            accelerations=accelerations if accelerations.size else None,
            declared_space=self.layout.space,
        )
        (model, _), *others = self._group_by_constants(observed, constants, times.shape)
        if others:
            raise InputError("the known parameters must not vary within the rows of `observed`")
        state = replace(self, model=model).estimate_initial_states(data).states[0]
        if np.isnan(state).any():
            raise Diverged("the rollout diverged from every candidate initial state")
        return state

    def estimate_initial_states(self, data: Trajectories) -> StateEstimate:
        """The state at the first row of each trajectory with its covariance; NaN where the rollouts diverge."""
        with propagate_interrupt():
            own_data = self.units.transform_trajectories(self.align_data(data))
            estimate = estimate_initial_states(self.model, own_data, self.model.arrays.get("noise"))
        scale = self.units.scale
        return StateEstimate(self.units.outward(estimate.states), estimate.covariances * np.outer(scale, scale))

    def align_data(self, data: Trajectories, name: str = "the data set") -> Trajectories:
        """`data` with the measurement columns and inputs of the training data."""
        self.layout.check_compatibility(data, name)
        acceleration_count = len(self.layout.observed_mask) - data.dimension
        if acceleration_count == data.measurements.shape[1] - data.dimension:
            return data
        accelerations = np.full((len(data.times), acceleration_count), np.nan) if acceleration_count else None
        return replace(data, accelerations=accelerations)

    def adapt(self, data: Trajectories) -> FittedModel:
        """The model for the run of which `data` is one segment, with its known parameters and its sensor offset."""
        model = self.model.adapt(self.units.transform_trajectories(self.align_data(data)))
        return self if model is self.model else replace(self, model=model)

    def save(self, path: str | Path) -> None:
        """Write the model to a file that `ssgp_bench.load` opens."""
        FORMAT.write(arguments.convert_path(path), *self.pack())

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The JSON header and the arrays that describe the model."""
        header = {
            "name": self.name,
            "settings": self.settings,
            "class": f"{type(self.model).__module__}.{type(self.model).__qualname__}",
            "model_version": self.model.version,
            "time_unit": self.units.time,
            "input_unit": np.asarray(self.units.input_scale).tolist(),
            "layout": self.layout.to_header(),
            "fit_seconds": self.fit_seconds,
            "metadata": self.metadata,
            "diagnostics": {
                "warnings": self.warnings,
                "notes": self.notes,
                "explains_data": self.explains_data,
                "rate_uncertainty": self.rate_uncertainty,
            },
        }
        own = {f"model.{name}": value for name, value in self.model.arrays.items()}
        return header, {"centre": self.units.centre, "scale": self.units.scale, "region": self.region.points, **own}

    @classmethod
    def unpack(
        cls, header: dict[str, Any], arrays: dict[str, np.ndarray], source: ModelSpec | type[Model] | None = None
    ) -> FittedModel:
        """The inverse of `pack`. The class is that of `source`, or else of the config file that the header names."""
        source = source or ModelSpec.from_saved_header(header)
        model_class: type[Model] = source.load_class() if isinstance(source, ModelSpec) else source
        own = {name.removeprefix("model."): value for name, value in arrays.items() if name.startswith("model.")}
        version = header["model_version"]
        if version > model_class.version:
            raise InputError(
                f"the model was saved by version {version} of {header['name']}, and version {model_class.version} is "
                "installed; upgrade it"
            )
        if version < model_class.version:
            own = model_class.migrate_arrays(own, version)
        model = model_class(get_default_settings(model_class) | header["settings"], own)
        input_scale = np.asarray(header.get("input_unit", 1.0))
        model.units = Units(arrays["centre"], arrays["scale"], header["time_unit"], input_scale)
        region = Region(arrays["region"])
        if "layout" in header:
            layout = DataLayout.from_header(header["layout"])
        else:  # format 1, also inside records: the region had a column for each observed coordinate
            observed_mask = np.arange(len(arrays["scale"])) < region.points.shape[1]
            layout = DataLayout(StateSpace(len(observed_mask) // 2), tuple(observed_mask.tolist()))
        diagnostics = header.get("diagnostics", {})
        return cls(
            header["name"],
            model,
            region,
            layout,
            header["fit_seconds"],
            header["metadata"],
            diagnostics.get("warnings", []),
            diagnostics.get("notes", []),
            diagnostics.get("explains_data", True),
            diagnostics.get("rate_uncertainty", 0.0),
        )

    @property
    def _measurement_units(self) -> Units:
        return self.units.get_measurement_units(len(self.layout.observed_mask))

    def _list_time_dilations(self, draw_count: int) -> list[tuple[slice, float]]:
        """Groups of draws, each with a factor on the times: evenly spaced quantiles of N(1, `rate_uncertainty`²)."""
        if not self.rate_uncertainty:
            return [(slice(0, draw_count), 1.0)]
        group_count = min(draw_count, max(_RATE_GROUP_SIZE, draw_count // _RATE_GROUP_SIZE))
        bounds, distribution = (
            np.linspace(0, draw_count, group_count + 1).astype(int),
            NormalDist(0, self.rate_uncertainty),
        )
        return [
            (slice(*bounds[index : index + 2].tolist()), np.exp(distribution.inv_cdf((index + 0.5) / group_count)))
            for index in range(group_count)
        ]

    def _get_array(self, name: str, unit: np.ndarray | float) -> np.ndarray | None:
        return self.model.arrays[name] * unit if name in self.model.arrays else None

    def _require(self, is_supported: bool, capability: str) -> None:
        if not is_supported:
            raise InputError(f"{self.name} has no {capability}")

    def _evaluate(
        self,
        function: Callable[..., np.ndarray],
        x: ArrayLike,
        constants: Constants,
        u: ArrayLike | None = None,
        uses_inputs: bool = False,
        block_size: int = _BLOCK_SIZE,
    ) -> np.ndarray:
        """Apply `function(model, states, u=inputs)` to blocks of the states (..., D)."""
        states, batch_shape = self._convert_states(x, "x")
        inputs = None
        if uses_inputs:
            inputs = self._convert_inputs(x if u is None and self._has_input_columns(x) else u, batch_shape)
        blocks, values = [], []
        with propagate_interrupt():
            for model, members in self._group_by_constants(x, constants, batch_shape):
                for block in np.split(members, range(block_size, len(members), block_size)):
                    blocks.append(block)
                    values.append(function(model, states[block], **_select_inputs(inputs, block)))
        result = np.concatenate(values)[np.argsort(np.concatenate(blocks), kind="stable")]
        return result.reshape((*batch_shape, *result.shape[1:]))

    def _group_by_constants(
        self, x: Any, constants: Constants, batch_shape: tuple[int, ...]
    ) -> Iterator[tuple[Model, np.ndarray]]:
        """The model for each distinct set of known parameters, with the flat indices of the states that have it."""
        names, count = self.layout.constant_names, int(np.prod(batch_shape))
        for name in (constants or {}).keys() - set(names):
            raise InputError(f"{self.name} has no known parameter {name!r}; it has {', '.join(names) or 'none'}")
        columns = {name: value for name, value in (arguments.get_named_columns(x) or {}).items() if name in names}
        columns |= constants or {}
        if not columns:
            yield self.model, np.arange(count)
            return
        values = arguments.convert_columns(columns, [[name] for name in columns], "constants")
        if values.shape[:-1] not in ((), (1,), batch_shape) or not np.isfinite(values).all():
            raise InputError(f"each known parameter must be finite, and one number or of the shape {batch_shape}")
        values = np.broadcast_to(values.reshape(-1, len(columns)), (count, len(columns)))
        distinct, group_indices = np.unique(values, axis=0, return_inverse=True)
        for index, row in enumerate(distinct.tolist()):
            yield (
                self.model.with_constants(dict(zip(columns, row, strict=True))),
                np.flatnonzero(group_indices == index),
            )

    def _list_aliases(self, space: StateSpace, names: list[str]) -> list[list[str]]:
        headers = self.metadata.get("columns") if space.titles == self.layout.space.titles else None
        return list_aliases(space, names, headers if isinstance(headers, dict) else {})

    def _has_input_columns(self, value: Any) -> bool:
        aliases = self._list_aliases(self.layout.space, self.layout.input_names)
        return any(name in (arguments.get_named_columns(value) or {}) for names in aliases for name in names)

    def _convert_states(self, x: ArrayLike, name: str) -> tuple[np.ndarray, tuple[int, ...]]:
        """States (B, D) in the model's units, and the shape of the batch that was flattened."""
        states = arguments.convert_columns(x, self._list_aliases(self.space, self.space.names), name)
        if states.shape[-1:] != (self.dimension,) or not states.size:
            raise InputError(f"{name} must have the shape (..., {self.dimension}), not {states.shape}")
        if not np.isfinite(states).all():
            raise InputError(f"{name} must be finite, with no masked or missing values")
        return np.ascontiguousarray(self.units.transform_states(states.reshape(-1, self.dimension))), states.shape[:-1]

    def _convert_measurements(self, observed: ArrayLike) -> np.ndarray:
        """(T, C), with NaN in the columns that `observed` lacks."""
        names, indices = self.layout.measurement_names, self.layout.observed_indices
        aliases = self._list_aliases(self.layout.space, names)
        series_name = getattr(observed, "name", None)
        if isinstance(series_name, str) and arguments.get_named_columns(observed) is None:
            observed = {series_name: observed}  # type: ignore[assignment]
        values = arguments.convert_columns(observed, aliases, "observed", allow_missing=True)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or np.isinf(values).any():
            raise InputError(f"observed must have the shape (T, {len(names)}) and no infinite values")
        # A lone block of columns is the positions, unless the training data had exactly that many other columns.
        for candidates in np.arange(len(names)), indices, np.arange(self.layout.space.dof_count):
            if len(candidates) == values.shape[1]:
                measurements = np.full((len(values), len(names)), np.nan)
                measurements[:, candidates] = values
                return measurements
        raise InputError(f"observed must have the columns {', '.join(names)}; got the shape {values.shape}")

    def _convert_times(self, t: ArrayLike) -> np.ndarray:
        elapsed, limit = arguments.convert_elapsed_times(t), MAX_DURATION * self.time_scale
        if elapsed[-1] > limit:
            raise InputError(
                f"t spans {elapsed[-1]:.3g}; the limit for this model is {limit:.3g}. Is t in the unit of the data?"
            )
        return elapsed / self.units.time

    def _convert_inputs(self, u: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray | None:
        """Inputs (prod(shape), U) in the model's units, from values that broadcast to (*shape, U)."""
        names = self.layout.input_names
        if u is None and names:
            raise InputError(f"{self.name} was fitted with the input(s) {', '.join(names)}: pass u, or u=0 for none")
        if u is None:
            return None
        if not names:
            raise InputError(f"{self.name} was fitted without inputs, so it cannot take u")
        inputs = arguments.convert_columns(u, self._list_aliases(self.layout.space, names), "u")
        if len(names) == 1 and inputs.ndim and inputs.shape == shape[-inputs.ndim :]:
            inputs = inputs[..., None]
        try:
            if inputs.ndim and inputs.shape[-1] != len(names):
                raise ValueError
            inputs = np.broadcast_to(inputs, (*shape, len(names)))
        except ValueError:
            raise InputError(f"u must broadcast to the shape {(*shape, len(names))}; got {inputs.shape}") from None
        if not np.isfinite(inputs).all():
            raise InputError("u must be finite, with no masked or missing values")
        return (inputs / self.units.input_scale).reshape(-1, len(names))

    def _convert_friction(self, friction: ArrayLike | None) -> np.ndarray | None:
        if friction is None:
            return None
        values, dof_count = arguments.convert_array(friction, "friction"), self.dimension // 2
        if values.shape not in [(), (1,), (dof_count,)] or not ((values >= 0) & np.isfinite(values)).all():
            raise InputError(f"friction must be one number or {dof_count}, finite and not negative, not {friction!r}")
        if self.traits.dissipation:
            return values / self.units.friction
        self._require(not values.any(), "friction to change")
        return None  # Task 2: a model without a separate friction uses its whole field


def _select_inputs(inputs: np.ndarray | None, members: np.ndarray) -> dict[str, Any]:
    """The keyword `u` for some members of a batch. Models without inputs do not take it."""
    return {} if inputs is None else {"u": inputs[members]}
