"""Training one model on trajectories, without diagnostics. `fit` and the benchmark both build on it."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ssgp_bench.configuration.model_settings import get_default_settings, validate_settings
from ssgp_bench.configuration.registry import ModelSpec, read_config_file
from ssgp_bench.datasets.splits import MIN_ROWS, split_validation
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged, InputError, propagate_interrupt
from ssgp_bench.models.base import Model, Traits
from ssgp_bench.models.data_layout import DataLayout, get_title
from ssgp_bench.models.fitted_model import FittedModel
from ssgp_bench.models.region import Region
from ssgp_bench.models.units import Units
lazy from ssgp_bench.systems.system import System

type ModelSource = str | ModelSpec | type[Model]


def create_model(model: ModelSource, settings: Mapping[str, Any] | None = None) -> tuple[str, Model]:
    """The name and an untrained instance of a model, with `settings` in place of its defaults."""
    if isinstance(model, type) and issubclass(model, Model):
        return model.__name__, model(
            validate_settings(model, model.__name__, get_default_settings(model) | dict(settings or {}))
        )
    if not isinstance(model, str | ModelSpec):
        raise InputError(f"model must be a name or a subclass of ssgp_bench.Model, not {model!r}")
    spec = (model if isinstance(model, ModelSpec) else ModelSpec.from_name(model)).with_settings(settings or {})
    return spec.name, spec.load_class()(spec.settings)


def get_formula_spec() -> ModelSpec:
    """The model that fits the parameters of a user's formula, and leaves its other terms as they are written."""
    return ModelSpec.from_built_in_name("oracle").with_settings({"term_factors": False})


def load_system(
    source: str | Mapping[str, Any] | System,
    data: Trajectories,
    config_directories: Sequence[Path] = (),
    name: str | None = None,
) -> System:
    """The formula to fit to `data`, from the name of a system file or from its keys, in the state space of `data`."""
    if isinstance(source, str):
        name, source = source, read_config_file("system", source, config_directories)[0]
    if isinstance(source, Mapping):
        system = System.from_config(name or "custom", source, constants=data.constants)
        source = system.convert_space(data.space.has_momenta)
    if not isinstance(source, System):
        raise InputError(f"system must be the name of a file in conf/system, or a dict of its keys, not {source!r}")
    return source


def check_system(name: str, traits: Traits, system: System | None) -> None:
    """Raise `InputError` unless a system is given exactly if the model takes one."""
    if traits.receives_system and system is None:
        raise InputError(f"{name} needs the true system or a formula: give system=NAME")
    if system is not None and not traits.receives_system:
        raise InputError(
            f"{name} learns its own equations and cannot take a system; leave out model= to fit the formula"
        )


def find_skip_reason(model_class: type[Model], data: Trajectories, settings: Mapping[str, Any]) -> str:
    """Why a model cannot be fitted to `data`, as a predicate of its name ("cannot take inputs"); empty if it can."""
    traits = model_class.traits
    observed_mask = np.isfinite(data.states).any(axis=0)
    if data.input_count and not traits.inputs:
        return "cannot take measured inputs, and the data have them"
    if not traits.sensors and not observed_mask[data.space.positions].all():
        return "needs every position, and the data have velocities or accelerations in their place"
    if not traits.missing_values and not observed_mask.all():
        return "needs momenta, and the data have positions alone"
    return model_class.get_skip_reason(data, settings)


def get_usable_mask(data: Trajectories, traits: Traits) -> np.ndarray:
    """(n,): the rows that a model trains on.

    A model with `missing_values` also gets the rows that have inputs and no measurement. Other models get complete
    rows only. Trajectories with fewer than two measured rows show no motion, and are left out.
    """
    is_finite = np.isfinite(data.measurements if traits.sensors else data.states)
    measured_mask = is_finite.any(axis=1) if traits.missing_values else np.isfinite(data.states).all(axis=1)
    measured_counts = np.bincount(data.trajectory_indices[measured_mask], minlength=len(data))
    keeps_unmeasured = traits.missing_values and data.input_count > 0
    return (measured_mask | keeps_unmeasured) & (measured_counts > 1)[data.trajectory_indices]


def train_model(
    data: Trajectories,
    model: ModelSource = "ssgp_laplace",
    *,
    dissipative: bool = True,
    validation: Trajectories | None = None,
    seed: int | Sequence[int] = 0,
    truth: System | None = None,
    **settings: Any,
) -> FittedModel:
    """Train a model on the rows of `get_usable_mask`. The arguments are those of `ssgp_bench.fit`.

    Raises `InputError` if the model cannot take the data, and `Diverged` if training diverges.
    """
    name, instance = create_model(model, settings)
    traits, rng = instance.traits, np.random.default_rng(seed)
    data = _select_training_rows(data, name, instance)
    layout = DataLayout.from_data(data)
    if traits.receives_system:
        check_system(name, traits, truth)
        instance.set_system(truth)  # type: ignore[attr-defined]
    instance.units = units = Units.from_data(data) if traits.normalised else Units.identity(data.dimension)
    if not traits.validates:
        validation = data.keep_rows(np.zeros(len(data.times), bool))
    elif validation is None:
        data, validation = split_validation(data, rng)
    elif not isinstance(validation, Trajectories) or validation.dimension != data.dimension:
        raise InputError("validation must come from read_trajectories, and have the same coordinates as the data")
    elif validation.input_count != data.input_count:
        raise InputError(f"validation has {validation.input_count} input column(s), and the data {data.input_count}")
    else:
        validation = _select_training_rows(validation, name, instance)
    data = units.transform_trajectories(data)
    # The matrices are too small for threads to help, and one thread makes the result independent of the core count.
    with threadpool_limits(1), propagate_interrupt():
        start_time = time.process_time()
        instance.train(data, units.transform_trajectories(validation), dissipative, rng)
        fit_seconds = time.process_time() - start_time
    instance.arrays = {key: np.asarray(value) for key, value in instance.arrays.items()}
    if (space := instance.get_state_space()) is not None and 2 * space.dof_count != data.dimension:
        instance.units = Units.identity(2 * space.dof_count)
    if instance.training_fit is not None:
        states = instance.training_fit.states
    else:
        states = data.interpolate_missing()[:, data.space.positions if data.positions_only else slice(None)]
    return FittedModel(name, instance, Region.from_states(states), layout, fit_seconds)


def warm_up_model(spec: ModelSpec, dimension: int = 2) -> None:
    """Import and compile what a built-in model needs, so that neither counts as its training time."""
    traits = spec.load_class().traits
    if not spec.built_in or traits.receives_system:
        return
    times, rng = np.linspace(0, 2, 11), np.random.default_rng(0)
    phases = 2 * times[:, None] + rng.uniform(0, 6, (4, 1, dimension // 2))
    states = np.concatenate([np.sin(phases), np.cos(phases)], axis=-1) + rng.normal(0, 0.1, (4, 11, dimension))
    data = Trajectories.join((times, path) for path in states)
    minimal_budget = {key: 1 for key in ("epochs", "steps") if key in spec.settings}
    with suppress(Diverged):
        fitted = train_model(data, spec.with_settings(spec.quick | minimal_budget), validation=data)
        x0 = np.resize(states[:2, 0], (2, fitted.dimension))
        fitted.predict(x0, times[:2])
        if traits.uncertainty:
            fitted.sample(x0, times[:3], n=1)


def _select_training_rows(data: Trajectories, name: str, instance: Model) -> Trajectories:
    if reason := find_skip_reason(type(instance), data, instance.settings):
        raise InputError(f"{name} {reason}")
    if not instance.traits.sensors:
        data = replace(data, accelerations=None)
    data = data.keep_rows(get_usable_mask(data, instance.traits))
    if len(data.times) < MIN_ROWS:
        raise InputError(f"{name} needs at least {MIN_ROWS} rows in trajectories of two or more, not {len(data.times)}")
    names = DataLayout.from_data(data).measurement_names
    minima, maxima = np.fmin.reduce(data.measurements), np.fmax.reduce(data.measurements)
    is_constant = minima == maxima
    # A rotor that coasts without friction has a constant velocity, which only a normalisation cannot take.
    if is_constant.any() and (instance.traits.normalised or not (minima < maxima).any()):
        title = get_title(data.space, names[is_constant.argmax()])
        raise InputError(f"column {title} never changes, so there is no motion to learn")
    return data
