"""`TorchModel`: a user supplies a module, and gets normalisation, training, validation and saving."""

import math
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from ssgp_bench.configuration.model_settings import Choice, Integer, Real, Text
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import InputError
from ssgp_bench.models.base import Model, Traits
from ssgp_bench.models.shooting.structured_field import FieldStructure
from ssgp_bench.models.torch_modules.module_dynamics import FORMS, ModuleDynamics
from ssgp_bench.training.field_fitting.module_field import ModuleField
lazy from ssgp_bench.training.field_fitting.adam_trainer import AdamTrainer
lazy from ssgp_bench.training.field_fitting.shooting_trainer import ShootingTrainer

# Gauss–Newton costs P² per observation. Above the first count Adam is faster; above the second, memory runs out.
_AUTO_PARAMETER_LIMIT, _GAUSS_NEWTON_PARAMETER_LIMIT = 2000, 8000
_STATE_PREFIX = "state."


class TorchModel(Model):
    """A model whose dynamics a `torch.nn.Module` defines. Subclasses set `form` and write `build_module`.

    Example:
        class Energy(TorchModel):
            form = "energy"

            def build_module(self, dof_count):
                return nn.Sequential(nn.Linear(2 * dof_count, 24), nn.SiLU(), nn.Linear(24, 1))

    The module maps normalised states (B, 2N) to dx/dt (B, 2N) if `form` is "field", to H(q, p) (B,) if it is
    "energy", and to L(q, v) (B,) if it is "lagrangian". A viscous friction, for the last two, and a force that is
    linear in the measured inputs are added to it.
    """

    form: ClassVar[str] = "field"
    # The initial prior variance of the output. With less, the hidden layers do the fitting and reach poor minima.
    output_variance: ClassVar[float] = 5000.0
    traits = Traits(ode_solver=True, missing_values=True, inputs=True, latent_states=True)
    declared_settings = frozendict(
        training=Choice(("auto", "gauss_newton", "adam", "paper"), default="auto"),
        device=Text(default="cpu"),
        steps=Integer(default=32),
        epochs=Integer(default=1000),
        learning_rate=Real(default=1e-2),
        window=Real(maximum=math.inf, default=1.0),
        max_step=Real(default=0.125),
        max_values=Integer(minimum=100, default=20_000),
    )

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.form not in FORMS:
            raise InputError(f"{cls.__name__}.form must be one of {', '.join(FORMS)}, not {cls.form!r}")
        if "form" in vars(cls) and "traits" not in vars(cls):
            is_conservative = FORMS[cls.form].is_conservative
            cls.traits = replace(cls.traits, conservation=is_conservative, dissipation=is_conservative)

    @abstractmethod
    def build_module(self, dof_count: int) -> nn.Module:
        """A new module for `dof_count` degrees of freedom. torch's generator is seeded, and `self.settings` is set."""

    def get_dynamics_class(self) -> type[ModuleDynamics]:
        """The class that derives the equations of motion from the module."""
        return FORMS[self.form]

    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        self.arrays = FieldStructure.from_data(data, self.units, self.traits.conservation).to_arrays()
        self.arrays |= {"module_seed": np.array(rng.integers(2**63)), "input_count": np.array(data.input_count)}
        dynamics = self._build_dynamics(dissipative and self.traits.dissipation)
        field = ModuleField(dynamics.to(_find_device(self.settings["device"]), torch.float32))
        training = self._choose_training(field.parameter_count)
        if training == "gauss_newton":
            trainer = ShootingTrainer(self.settings, data, validation)
            self.arrays |= trainer.fit_field(
                field, field.get_parameters(), field.create_prior(self.output_variance)
            ).to_arrays()
        else:
            self.arrays |= AdamTrainer(self.settings, data, validation, training == "adam").fit_field(field, rng)
        field.set_parameters(self.arrays.pop("parameters"))
        self.arrays |= {_STATE_PREFIX + name: each.numpy(force=True) for name, each in dynamics.state_dict().items()}
        if self.traits.dissipation:
            self.arrays["friction"] = self.trained_dynamics.friction.numpy() / self._mass_scale

    @cached_property
    def trained_dynamics(self) -> ModuleDynamics:
        """The trained equations on the CPU, in double precision. Their attribute `module` is the user's."""
        dynamics = self._build_dynamics(False).double().requires_grad_(False)
        state = {
            name.removeprefix(_STATE_PREFIX): torch.tensor(values)
            for name, values in self.arrays.items()
            if name.startswith(_STATE_PREFIX)
        }
        try:
            dynamics.load_state_dict(state)
        except RuntimeError as error:
            reason = " ".join(str(error).split()).partition(": ")[2]
            raise InputError(f"the module of {type(self).__name__} has changed since it was saved: {reason}") from None
        return dynamics

    def field(self, x: np.ndarray, friction: np.ndarray | None, u: np.ndarray | None = None) -> np.ndarray:
        inputs = np.zeros((len(x), int(self.arrays["input_count"]))) if u is None else u
        coefficients = None if friction is None else torch.tensor(friction * self._mass_scale)
        return self.trained_dynamics(torch.tensor(x), torch.tensor(inputs), coefficients).numpy(force=True)

    def hamiltonian(self, x: np.ndarray) -> np.ndarray:
        return self.trained_dynamics.compute_energy(torch.tensor(x)).numpy(force=True) / self._mass_scale.mean()

    @cached_property
    def _mass_scale(self) -> np.ndarray:
        return self.trained_dynamics.compute_mass_scale().numpy(force=True)

    def _build_dynamics(self, learns_friction: bool) -> ModuleDynamics:
        structure = FieldStructure.from_arrays(self.arrays, self.traits.conservation)
        # The saved seed also reproduces random tensors that are neither parameters nor buffers.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.arrays["module_seed"]))
            module = self.build_module(structure.space.dof_count)
        if not isinstance(module, nn.Module):
            raise InputError(
                f"{type(self).__name__}.build_module must return an nn.Module, not {type(module).__name__}"
            )
        return self.get_dynamics_class()(module, structure, int(self.arrays["input_count"]), learns_friction).eval()

    def _choose_training(self, parameter_count: int) -> str:
        training = self.settings["training"]
        if not parameter_count:
            raise InputError(f"the module of {type(self).__name__} has no trainable parameter")
        if training == "gauss_newton" and parameter_count > _GAUSS_NEWTON_PARAMETER_LIMIT:
            raise InputError(
                f"training=gauss_newton takes at most {_GAUSS_NEWTON_PARAMETER_LIMIT} parameters, and the module has "
                f"{parameter_count}; use training=adam"
            )
        if training == "auto":
            return "gauss_newton" if parameter_count <= _AUTO_PARAMETER_LIMIT else "adam"
        return training


def _find_device(name: str) -> torch.device:
    try:
        torch.ones(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the backend
        raise InputError(f"device={name} is not available: {str(error).splitlines()[0]}") from None
    return torch.device(name)
