"""The contract test that every model must pass. Authors of a model run it on their own:

    def test_contract():
        ssgp_bench.testing.check_model("my_model")

It needs no test framework. A violated requirement raises an `AssertionError` that names it.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import expm

from ssgp_bench import api
from ssgp_bench.configuration.registry import ModelSpec
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.state_space import build_structure_matrix, compute_damped_flow, get_state_names
from ssgp_bench.errors import InputError
from ssgp_bench.models.base import Model
from ssgp_bench.models.fitted_model import FittedModel
from ssgp_bench.solvers.integrators import dopri5
from ssgp_bench.workflows.model_training import train_model
lazy from ssgp_bench.systems.system import System

_FRICTION = 0.05
_NOISE = 0.02
# Data of order one are not rescaled, so fits in two units are close but not identical.
_MAX_UNIT_ERROR_RATIO, _UNIT_ERROR_MARGIN = 2.0, 0.03
_STIFFNESS = (3.0, 2.0, 2.5)


def check_model(
    model: str | ModelSpec | type[Model],
    *,
    freedoms: Sequence[int] = (1, 2),
    config_dirs: Sequence[str | Path] = (),
    **settings: Any,
) -> None:
    """Fit a model to damped springs, and check the requirements of its traits.

    Args:
        model: a name, which runs at its quick budget, or a subclass of `Model`.
        freedoms: the numbers of degrees of freedom to test.
        config_dirs: further directories in which to look the name up.
        settings: replace the model's defaults.
    """
    if isinstance(model, str):
        spec = ModelSpec.from_name(model, [Path(directory) for directory in config_dirs])
        model = spec.with_settings(spec.quick)
    for dof_count in freedoms:
        contract = _ContractCheck(model, settings, dof_count)
        fitted = contract.check_one_fit()
        if dof_count == min(freedoms):  # these take more fits, and do not depend on the dimension
            contract.check_further_fits(fitted)


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


class _ContractCheck:
    def __init__(self, model: ModelSpec | type[Model], settings: dict[str, Any], dof_count: int) -> None:
        self.model, self.settings, self.dof_count = model, settings, dof_count
        self.traits = (model.load_class() if isinstance(model, ModelSpec) else model).traits
        self.stiffness = np.resize(_STIFFNESS, dof_count)
        # H = Σ k q²/2 + p²/2, so the true field is linear and its flow is a matrix exponential.
        self.matrix = build_structure_matrix(np.full(dof_count, _FRICTION)) * np.r_[self.stiffness, np.ones(dof_count)]
        self.data = self._generate_data(np.random.default_rng(0))
        self.x, self.t = self.data.states[5::40], np.array([0, 0.1, 0.35, 1])

    def check_one_fit(self) -> FittedModel:
        fitted = self.fit_model()
        self._check_learning(fitted)
        self._check_round_trip(fitted)
        if self.traits.conservation:
            self._check_energy(fitted)
        if self.traits.dissipation:
            self._check_friction(fitted)
        if self.traits.uncertainty:
            self._check_posterior(fitted)
        return fitted

    def check_further_fits(self, fitted: FittedModel) -> None:
        self._assert_close(
            self.fit_model().field(self.x), fitted.field(self.x), "one seed must give one fit: draw from `rng` alone"
        )
        if not self.traits.receives_system:  # the initial guesses of a formula are in particular units
            self._check_unit_invariance()
        if self.traits.dissipation:
            frictionless = self.fit_model(dissipative=False)
            requirement = "with dissipative=False it must learn no friction"
            self._assert_true(frictionless.friction is None or not frictionless.friction.any(), requirement)
            self._assert_close(frictionless.field(self.x), frictionless.field(self.x, friction=0), requirement)
        if self.traits.missing_values:
            states = self.data.states.copy()
            states[np.random.default_rng(1).random(states.shape) < 0.1] = np.nan
            self._check_learning(self.fit_model(replace(self.data, states=states)))

    def fit_model(self, data: Trajectories | None = None, dissipative: bool = True) -> FittedModel:
        system = self._build_system() if self.traits.receives_system else None
        return train_model(
            data or self.data, self.model, dissipative=dissipative, seed=3, truth=system, **self.settings
        )

    def _check_unit_invariance(self) -> None:
        """A pendulum with q in degrees and t in milliseconds must be learned as well as in radians and seconds."""

        def evaluate_field(x: np.ndarray) -> np.ndarray:
            return np.column_stack([x[:, 1], -_STIFFNESS[0] * np.sin(x[:, 0]) - _FRICTION * x[:, 1]])

        times, angles = np.linspace(0, 4, 30), np.linspace(-2.7, 2.7, 14)
        paths = dopri5.integrate_adaptive(evaluate_field, np.column_stack([angles, 0 * angles]), times)
        noisy_paths, x = paths + _NOISE * np.random.default_rng(0).standard_normal(paths.shape), paths[:, 3::5]
        errors = []
        for angle_factor, time_factor in (1, 1), (180 / np.pi, 1000):
            scale = np.array([angle_factor, angle_factor / time_factor])
            fitted = self.fit_model(Trajectories.join((times * time_factor, path * scale) for path in noisy_paths))
            derivatives = fitted.field(x * scale) * time_factor / scale
            errors.append(_compute_relative_error(derivatives.reshape(-1, 2), evaluate_field(x.reshape(-1, 2))))
        self._assert_true(
            errors[1] < _MAX_UNIT_ERROR_RATIO * errors[0] + _UNIT_ERROR_MARGIN,
            f"it must not depend on the units, but its field is off by {errors[0]:.1%} in radians and seconds, and by "
            f"{errors[1]:.1%} in degrees and milliseconds",
        )

    def _check_learning(self, fitted: FittedModel) -> None:
        x = self.data.states[::7]
        derivatives = self._call_model(fitted, "field", None)
        self._assert_true(
            np.shape(derivatives) == self.x.shape, f"`field` must return (B, D), not {np.shape(derivatives)}"
        )
        self._assert_true(np.isfinite(derivatives).all(), "the field must be finite on the data")
        self._assert_close(
            fitted.field(self.x[:1]), fitted.field(self.x)[:1], "a state's field must not depend on its batch"
        )
        error = _compute_relative_error(fitted.field(x), x @ self.matrix.T)
        self._assert_true(error < 0.5, f"it must learn a spring, but its field is off by {error:.0%}")
        self._assert_true(np.isfinite(fitted.predict(self.x, self.t)).all(), "a short forecast must be finite")
        for name, shape in ("friction", (self.dof_count,)), ("noise", (2 * self.dof_count,)):
            value = fitted.model.arrays.get(name, np.zeros(shape))
            self._assert_true(value.shape == shape, f"arrays[{name!r}] must have the shape {shape}, not {value.shape}")

    def _check_round_trip(self, fitted: FittedModel) -> None:
        for name, value in fitted.model.arrays.items():
            self._assert_true(
                not value.dtype.hasobject, f"arrays[{name!r}] must hold numbers: objects would need pickle"
            )
        requirement = "it must predict the same after loading: keep all that it learns in `self.arrays`"
        with tempfile.TemporaryDirectory() as directory:
            fitted.save(Path(directory, "model.npz"))
            try:
                reloaded_paths = api.load(Path(directory, "model.npz"), self.model).predict(self.x, self.t)
            except (AttributeError, KeyError, TypeError, InputError) as error:
                raise AssertionError(f"{self._label}: {requirement} ({error!r})") from error
        self._assert_close(reloaded_paths, fitted.predict(self.x, self.t), requirement)

    def _check_energy(self, fitted: FittedModel) -> None:
        shape = np.shape(self._call_model(fitted, "hamiltonian"))
        self._assert_true(shape == (len(self.x),), f"`hamiltonian` must return (B,), not {shape}")
        perturbations = 1e-2 * np.eye(2 * self.dof_count)  # wide enough for a model in single precision
        gradient = (
            fitted.hamiltonian(self.x[:, None] + perturbations) - fitted.hamiltonian(self.x[:, None] - perturbations)
        ) / 2e-2
        requirement = "without friction, the field must be S∇H"
        self._assert_close(
            fitted.field(self.x, friction=0), compute_damped_flow(gradient, 0), requirement, tolerance=1e-2
        )

    def _check_friction(self, fitted: FittedModel) -> None:
        friction = fitted.friction
        self._assert_true(friction is not None and np.isfinite(friction).all(), "it must set arrays['friction']")
        change = fitted.field(self.x, friction=0.5) - fitted.field(self.x, friction=0)
        self._assert_true(np.abs(change).max() > 1e-3, "`field` must use the friction that it is given")

    def _check_posterior(self, fitted: FittedModel) -> None:
        dimension = 2 * self.dof_count
        shape = np.shape(self._call_model(fitted, "field_covariance"))
        self._assert_true(
            shape == (len(self.x), dimension, dimension), f"`field_covariance` must return (B, D, D), not {shape}"
        )
        covariance = fitted.field_covariance(self.x)
        self._assert_close(covariance, covariance.swapaxes(1, 2), "a covariance must be symmetric")
        eigenvalues = np.linalg.eigvalsh(covariance)
        self._assert_true(eigenvalues.min() > -1e-6 * eigenvalues.max(), "a covariance must be positive semi-definite")
        draws = fitted.sample(self.x, self.t, n=20, seed=1)
        self._assert_true(draws.shape == (20, len(self.x), len(self.t), dimension), "`sample` must return (n, B, T, D)")
        self._assert_close(draws[:, :, 0], np.broadcast_to(self.x, draws[:, :, 0].shape), "samples must start at x0")
        self._assert_true(draws[:, :, -1].std(axis=0).min() > 0, "samples must differ from each other")
        self._assert_close(fitted.sample(self.x, self.t, n=20, seed=1), draws, "one seed must give the same samples")
        distance = np.abs(draws.mean(axis=0) - fitted.predict(self.x, self.t))
        self._assert_true((distance < 2 * draws.std(axis=0) + 0.02).all(), "samples must lie around the forecast")

    def _generate_data(self, rng: np.random.Generator) -> Trajectories:
        """Unequal lengths and irregular times, as real recordings have. A formula model gets a regular grid."""
        parts = []
        for length in range(18, 33):
            times = np.linspace(0, 4, 25) if self.traits.receives_system else np.cumsum(rng.uniform(0.1, 0.2, length))
            states = expm(times[:, None, None] * self.matrix) @ rng.uniform(-1.5, 1.5, 2 * self.dof_count)
            parts.append((times, states + _NOISE * rng.standard_normal(states.shape)))
        return Trajectories.join(parts)

    def _build_system(self) -> System:
        names = get_state_names(2 * self.dof_count)
        terms = [f"k{i}*{names[i]}**2/2 + {names[self.dof_count + i]}**2/2" for i in range(self.dof_count)]
        parameters = {f"k{i}": float(value) for i, value in enumerate(self.stiffness)}
        content = {"hamiltonian": " + ".join(terms), "parameters": parameters, "starts": {"radius": [1, 2]}}
        return System.from_config("springs", content)

    def _call_model(self, fitted: FittedModel, method: str, *arguments: Any) -> np.ndarray:
        """Call the model itself, since `FittedModel` would reshape a wrong result or fail on it obscurely."""
        try:
            return getattr(fitted.model, method)(fitted.units.transform_states(self.x), *arguments)
        except NotImplementedError:
            raise AssertionError(f"{self._label}: its traits promise `{method}`") from None

    def _assert_close(self, actual: ArrayLike, expected: ArrayLike, requirement: str, tolerance: float = 1e-5) -> None:
        self._assert_true(
            np.abs(np.subtract(actual, expected)).max() <= tolerance * np.abs(expected).max(), requirement
        )

    def _assert_true(self, condition: bool | np.bool_, requirement: str) -> None:
        if not condition:
            raise AssertionError(f"{self._label}: {requirement}")

    @property
    def _label(self) -> str:
        name = self.model.name if isinstance(self.model, ModelSpec) else self.model.__name__
        return f"{name}, with {self.dof_count} degree(s) of freedom"
