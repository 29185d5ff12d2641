"""The interface that every model implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.equations import Equations
from ssgp_bench.dynamics.state_space import StateSpace
from ssgp_bench.models.units import Units
from ssgp_bench.solvers.integrators import dopri5


@dataclass(frozen=True)
class Traits:
    """What a model declares about itself. The first four are the rows of the paper's Table 1."""

    conservation: bool = False  # the field comes from a Hamiltonian, so `hamiltonian` works
    dissipation: bool = False  # it learns friction apart from the rest, so `field` takes a friction
    ode_solver: bool = False  # it trains on rollouts, not on finite differences
    uncertainty: bool = False  # it has a posterior, so `sample` and `field_covariance` work
    validates: bool = True  # it needs validation trajectories
    missing_values: bool = False  # it takes NaN in the states; other models get complete rows only
    bound: bool = False  # a reference bound, never ranked
    receives_system: bool = False  # `set_system` gives it a formula before training
    normalised: bool = True  # false: it trains and predicts in the user's units, so `units` is the identity
    inputs: bool = False  # it takes measured inputs: `field` and `sample` get the keyword `u` if the data had any
    sensors: bool = False  # it takes velocities or accelerations without positions, and has its own `observe`
    latent_states: bool = False  # it is trained by shooting, with the initial states as unknowns


@dataclass(frozen=True)
class Finding:
    """Something that a model inferred about its training data, as a sentence in the user's names and units."""

    kind: str  # such as "angle", "outliers", "sensor", "self_excited", "runs_differ" or "process_noise"
    message: str
    is_warning: bool = False  # otherwise a note
    rows: tuple[int, ...] = ()  # indices into the training data


@dataclass(frozen=True, eq=False)
class TrainingFit:
    """A model's account of each row of its training data. It is not saved."""

    states: np.ndarray  # (n, D): the latent states
    measurements: np.ndarray  # (n, C): their noise-free measurements
    innovations: np.ndarray  # (n, C): standardised one-step prediction errors, NaN where nothing was used


class Model(ABC):
    """A way to learn a vector field. Subclasses write `train` and `field`.

    A model works in normalised units, in which states, inputs and rates are of order one, unless its trait
    `normalised` is false; `FittedModel` converts. Either way, each training trajectory starts at time 0.
    All learned values go in `self.arrays`, which is what is saved. These entries have a meaning:

    - `friction` (N,), and `friction_std` (N,)
    - `friction_interval` (2, N): a 95% interval, in place of the Gaussian one from `friction_std`
    - `noise` (C,): the estimated standard deviation of each measurement column
    - `process_noise` (N,): the intensity of an unmeasured random acceleration
    - `modes` (K, 6): frequency, its 95% interval, decay rate and its interval, at the rest position
    - `learning_curve` (K, 3): step, training loss and validation error
    - `converged` (): false gives the fit the status `not_converged`
    - `validation_mse` (): that of the kept candidate, if it is not the minimum of the learning curve
    """

    traits: ClassVar[Traits] = Traits()
    version: ClassVar[int] = 1  # raise it when a change alters the fits, so that stored ones are redone
    units: Units  # set before training and on loading; `units.outward(x)` is a state in the user's units
    training_fit: TrainingFit | None = None  # set by models that estimate latent states

    def __init__(self, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray] | None = None) -> None:
        self.settings = dict(settings)
        self.arrays = dict(arrays or {})

    @abstractmethod
    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        """Fill `self.arrays`, drawing randomness from `rng` alone. Raise `Diverged` if training diverges."""

    @abstractmethod
    def field(self, x: np.ndarray, friction: np.ndarray | None) -> np.ndarray:
        """The mean field at states (B, D), with `friction` (N,) in place of the learned one unless it is None."""

    @classmethod
    def get_skip_reason(cls, data: Trajectories, settings: Mapping[str, Any]) -> str:
        """Why the model cannot be fitted to `data`, beyond what its traits state; empty if it can."""
        return ""

    @classmethod
    def migrate_arrays(cls, arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
        """The current form of `arrays`, which the older `version` of this class saved.

        The loaded model keeps the `units` that it was saved with, whatever the trait `normalised` is now.
        """
        return arrays

    def rollout(
        self, x0: np.ndarray, t: np.ndarray, friction: np.ndarray | None, u: np.ndarray | None = None
    ) -> np.ndarray:
        """States (B, T, D) under the mean field, from `x0` (B, D) at `t[0]`, with inputs `u` (B, T, U) at `t`.

        Raises `Diverged` if a member of the batch diverges.
        """
        field = partial(self._evaluate_field, friction=friction)
        return dopri5.integrate_adaptive(field, x0, t, inputs=u, scales=self.get_scales())

    def _evaluate_field(self, x: np.ndarray, friction: np.ndarray | None, **inputs: np.ndarray) -> np.ndarray:
        return self.field(x, friction, **inputs)  # positional, since a subclass may name the parameters freely

    def observe(self, x: np.ndarray, u: np.ndarray | None) -> np.ndarray:
        """The noise-free measurements (B, C) of states (B, D), in the layout of `Trajectories.measurements`."""
        return x

    def compute_residuals(self, measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """`measured` − `predicted` (..., C), modulo the period of a wrapped angle."""
        return measured - predicted

    def guess_states(self, data: Trajectories) -> np.ndarray:
        """Rough states (n, D) for the rows of `data`, from which to start an optimisation."""
        return np.nan_to_num(data.interpolate_missing())

    def adapt(self, data: Trajectories) -> Self:
        """The model for the run of which `data` is one segment: with its known parameters and its sensor offset."""
        return self

    def with_constants(self, constants: Mapping[str, float]) -> Self:
        """The model for a run with these known parameters."""
        return self

    def get_scales(self) -> tuple[np.ndarray, float]:
        """The typical size (D,) of each coordinate and the typical time scale, in the model's units."""
        return np.ones_like(self.units.scale), 1.0

    def get_state_space(self) -> StateSpace | None:
        """The meaning of the model's coordinates, or None if they are those of the training data."""
        return None

    def compute_friction_force(self, x: np.ndarray) -> np.ndarray:
        """The dissipative part (B, N) of the rate of change of the momenta or velocities."""
        return (self.field(x, None) - self.field(x, np.zeros(x.shape[1] // 2)))[:, x.shape[1] // 2 :]

    def compute_gaussian_energy(self, x: np.ndarray) -> np.ndarray | None:
        """The part (B,) of the energy that `get_equations` has no formula for, or None if there is none."""
        return None

    def get_equations(self) -> Equations | None:
        """The learned equations of motion in the user's units, or None if the model has no formula."""
        return None

    def get_findings(self) -> list[Finding]:
        """What training inferred about the data."""
        return []

    def hamiltonian(self, x: np.ndarray) -> np.ndarray:
        """The learned energy (B,), up to a constant."""
        raise NotImplementedError

    def field_covariance(self, x: np.ndarray) -> np.ndarray:
        """The posterior covariance (B, D, D) of the field at each state."""
        raise NotImplementedError

    def sample(
        self, x0: np.ndarray, t: np.ndarray, n: int, friction: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Rollouts (n, B, T, D) of n fields drawn from the posterior."""
        raise NotImplementedError
