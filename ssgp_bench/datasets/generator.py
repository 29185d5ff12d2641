"""The benchmark's generated data: seeded, and cached on disk."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
lazy from scipy.integrate import RK45

from ssgp_bench.configuration.registry import ROOT
from ssgp_bench.datasets.protocols import PROTOCOLS, TEST_TRAJECTORY_COUNT, DataProtocol, count_times, validate_cell
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged, InputError
from ssgp_bench.storage.serialization import Format, compute_digest
lazy from ssgp_bench.solvers.integrators import torch_dopri5
lazy from ssgp_bench.systems.system import System

type BatchField = Callable[[np.ndarray], np.ndarray]

FORMAT = Format("dataset", 1)
GENERATOR_VERSION = 1  # raise it when the same settings come to give other numbers

# The trial simulation has the generator's method and tolerance, and allows the steps that its evaluation limit does.
_TRIAL_TOLERANCE = 1e-8
_TRIAL_MAX_STEPS = 30_000
_TRIAL_EXTRA_STEPS = 1500  # beyond the share of the elapsed time, for a fast transient at the start

_validated_digests: set[str] = set()


@dataclass(frozen=True, eq=False)
class TestSet:
    """Noise-free trajectories, in every coordinate of the system's state space."""

    __test__ = False  # not for pytest
    times: np.ndarray  # (T,)
    states: np.ndarray  # (B, T, D)
    inputs: np.ndarray | None  # (B, T, U)
    frictionless: np.ndarray | None  # (B, T, D): the truth of Task 2, if the cell has that task


@dataclass(frozen=True)
class DatasetGenerator:
    """The training, validation and test data of one system under one protocol."""

    system: System
    protocol: str
    friction: float
    noise: float
    trajectories: int
    freq: float
    seed: int

    def __post_init__(self) -> None:
        values = self.protocol, self.friction, self.noise, self.trajectories, self.freq, self.seed
        validate_cell(*values, self.system.duration)

    @property
    def columns(self) -> dict[str, Any]:
        """The values of `records.CELL_COLUMNS`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        # Adding zero turns an int or -0.0 into the float that record keys hash.
        values |= {name: values[name] + 0.0 for name in ("friction", "noise", "freq")}
        data_hash = compute_digest([self.system.definition, GENERATOR_VERSION])
        return values | {"system": self.system.name, "data_hash": data_hash}

    @property
    def digest(self) -> str:
        """A hash of all that determines the data. A field at its default is left out, so adding one changes no key."""
        defaults = {field.name: field.default for field in fields(self)}
        return compute_digest({name: v for name, v in self.columns.items() if v != defaults.get(name, MISSING)})

    @property
    def data_protocol(self) -> DataProtocol:
        return PROTOCOLS[self.protocol]

    @property
    def dissipative(self) -> bool:
        """Whether the system has any dissipation. Models are told this."""
        return self.friction > 0 or any(self.system.dissipation)

    @property
    def has_only_viscous_friction(self) -> bool:
        """Whether `friction` is the whole dissipation and is not zero, which Task 2 and the friction errors need."""
        return self.friction > 0 and not any(self.system.dissipation)

    def get_dataset(self, resampling: int) -> tuple[Trajectories, Trajectories | None]:
        """Noisy training trajectories, and validation trajectories if the protocol has them."""
        times = np.linspace(0, self.system.duration, count_times(self.system.duration, self.freq))
        stream = [*(self.columns[name] for name in ("friction", "trajectories", "freq", "seed")), resampling]
        signal_parameters = self._draw_signal_parameters(self.trajectories, *stream)

        def generate_observations() -> np.ndarray:
            rng = self._create_rng(*stream)
            initial_states = self.system.draw_initial_states(self.trajectories, rng)
            states = self._simulate_trajectories(initial_states, times, self.friction, signal_parameters)
            scale = states.std(axis=1, keepdims=True) if self.data_protocol.has_relative_noise else 1.0
            return states + self.noise * scale * rng.standard_normal(states.shape)

        states = _load_or_generate(self._get_dataset_path(resampling), generate_observations)
        data = self.build_trajectories(times, states, self._compute_inputs(times, signal_parameters))
        training_count = self.data_protocol.count_training_trajectories(self.trajectories)
        if training_count == self.trajectories:
            return data, None
        return data.select(range(training_count)), data.select(range(training_count, self.trajectories))

    def get_test_set(self) -> TestSet:
        """The test set. Its initial states and inputs are the same in every cell of a system and protocol."""
        times = self.data_protocol.build_test_times(self.system.duration)
        signal_parameters = self._draw_signal_parameters(TEST_TRAJECTORY_COUNT, "test")

        def load_states(friction: float) -> np.ndarray:
            return _load_or_generate(
                self._get_test_path(friction),
                lambda: self._simulate_trajectories(self._draw_test_states(), times, friction, signal_parameters),
            )

        frictionless = load_states(0) if self.has_only_viscous_friction else None
        return TestSet(times, load_states(self.friction), self._compute_inputs(times, signal_parameters), frictionless)

    def build_trajectories(self, times: np.ndarray, states: np.ndarray, inputs: np.ndarray | None) -> Trajectories:
        """What a model sees of `states` (B, T, D) and `inputs` (B, T, U) at `times` (T,)."""
        data = Trajectories.join((times, path) for path in np.where(self.system.observed_mask, states, np.nan))
        return replace(
            data, inputs=None if inputs is None else np.concatenate(inputs), declared_space=self.system.space
        )

    def import_dependencies(self, resampling: int) -> None:
        """Import torch if there are data to generate, so that a fit's time limit does not count the import."""
        if not (self._get_dataset_path(resampling).exists() and self._get_test_path(self.friction).exists()):
            _ = torch_dopri5.simulate

    def validate_simulation(self, timeout: float) -> None:
        """Raise `InputError` unless a trial simulation of the test set ends within `timeout` seconds.

        It needs no torch, and stops a stiff system early, so a bad system is one error before any fit starts.
        """
        frictions = {self.friction, 0 if self.has_only_viscous_friction else self.friction}
        paths = {friction: self._get_test_path(friction) for friction in frictions}
        paths = {
            friction: path for friction, path in paths.items() if not (path.stem in _validated_digests or path.exists())
        }
        if not paths:
            return
        deadline, horizon = time.monotonic() + timeout, self.data_protocol.horizon_factor * self.system.duration
        initial_states = self._draw_test_states()
        if self.system.input_symbols and self.system.input_signal is None:
            raise self._make_simulation_error("its forces use u, but it has no `input`")
        if self.system.has_mass_matrix:
            matrices = self.system.compute_mass_matrix(initial_states)
            if not (np.isfinite(matrices).all() and (np.linalg.eigvalsh(matrices) > 0).all()):
                raise self._make_simulation_error("`mass` is not positive definite at the states of `starts`")
        signal_parameters = self._draw_signal_parameters(TEST_TRAJECTORY_COUNT, "test")
        for friction, path in paths.items():
            field, x0 = self._build_autonomous_problem(initial_states, friction, signal_parameters)
            if reason := _find_integration_failure(field, x0, horizon, deadline):
                raise self._make_simulation_error(reason)
            _validated_digests.add(path.stem)

    def _get_dataset_path(self, resampling: int) -> Path:
        return get_cache_directory() / f"{self.digest}-{resampling}.npz"

    def _get_test_path(self, friction: float) -> Path:
        digest = compute_digest([self.system.name, self.protocol, self.columns["data_hash"], friction + 0.0])
        return get_cache_directory() / f"{digest}-test.npz"

    def _create_rng(self, *stream: Any) -> np.random.Generator:
        return np.random.default_rng(int(compute_digest([self.system.name, self.protocol, *stream]), 16))

    def _draw_test_states(self) -> np.ndarray:
        try:
            return self.system.draw_initial_states(TEST_TRAJECTORY_COUNT, self._create_rng("test"))
        except InputError as error:
            raise InputError(f"system {self.system.name}: {error}") from None

    def _draw_signal_parameters(self, count: int, *stream: Any) -> np.ndarray:
        signal = self.system.input_signal
        return np.empty((count, 0)) if signal is None else signal.draw_parameters(count, self._create_rng("u", *stream))

    def _compute_inputs(self, times: np.ndarray, signal_parameters: np.ndarray) -> np.ndarray | None:
        signal = self.system.input_signal
        return None if signal is None else signal.compute_inputs(times, signal_parameters)

    def _build_autonomous_problem(
        self, initial_states: np.ndarray, friction: float, signal_parameters: np.ndarray
    ) -> tuple[BatchField, np.ndarray]:
        """The field and its initial states. With an input, the time is an additional last coordinate."""
        if (signal := self.system.input_signal) is None:
            return lambda x: self.system.field(x, friction), initial_states

        def compute_field(x: np.ndarray) -> np.ndarray:
            inputs = signal.compute_inputs(x[0, -1:], signal_parameters)[:, 0]
            return np.column_stack([self.system.field(x[:, :-1], friction, inputs), np.ones(len(x))])

        return compute_field, np.column_stack([initial_states, np.zeros(len(initial_states))])

    def _simulate_trajectories(
        self, initial_states: np.ndarray, times: np.ndarray, friction: float, signal_parameters: np.ndarray
    ) -> np.ndarray:
        field, x0 = self._build_autonomous_problem(initial_states, friction, signal_parameters)
        try:
            return torch_dopri5.simulate(field, x0, times)[..., : self.system.dimension]
        except (Diverged, np.linalg.LinAlgError) as error:
            raise self._make_simulation_error(str(error)) from None

    def _make_simulation_error(self, reason: str) -> InputError:
        return InputError(f"system {self.system.name} cannot be simulated: {reason}")


def _find_integration_failure(field: BatchField, x0: np.ndarray, duration: float, deadline: float) -> str:
    """Why integrating from `x0` (B, D) for `duration` fails or passes the monotonic `deadline`; empty if neither."""
    with np.errstate(all="ignore"):
        if not np.isfinite(field(x0)).all():
            return "its forces overflow or are undefined at the states of `starts`"
        tolerances = {"rtol": _TRIAL_TOLERANCE, "atol": _TRIAL_TOLERANCE}
        solver = RK45(lambda _, x: field(x.reshape(x0.shape)).ravel(), 0, x0.ravel(), duration, **tolerances)
        step_count = 0
        while solver.status == "running":
            solver.step()
            step_count += 1
            if time.monotonic() > deadline:
                return f"it reached only t = {solver.t:.3g} of {duration:g} within time_limit"
            if step_count > _TRIAL_EXTRA_STEPS + _TRIAL_MAX_STEPS * solver.t / duration:
                return (
                    f"{step_count:,} solver steps reached only t = {solver.t:.3g} of {duration:g}, so it is stiff, "
                    "singular or discontinuous; rescale it, shorten `duration`, or replace sign(v) by tanh(v/0.01)"
                )
    return "" if solver.status == "finished" else f"a trajectory from `starts` diverges at t = {solver.t:.3g}"


def get_cache_directory() -> Path:
    """`SSGP_BENCH_DATA_DIR`, or else `data/generated` under the checkout or the working directory."""
    root = ROOT if (ROOT / "pyproject.toml").is_file() else Path.cwd()
    return Path(os.environ.get("SSGP_BENCH_DATA_DIR") or root / "data" / "generated")


def _load_or_generate(path: Path, generate_states: Callable[[], np.ndarray]) -> np.ndarray:
    with suppress(InputError):  # the file is absent or damaged
        return FORMAT.read(path)[1]["states"]
    states = generate_states()
    with suppress(OSError):  # an unwritable cache costs only time
        FORMAT.write(path, {}, {"states": states})
    return states
