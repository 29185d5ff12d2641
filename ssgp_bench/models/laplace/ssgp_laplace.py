"""A mechanism or a Hamiltonian as a sparse formula plus a Gaussian process, with Laplace inference."""

import math
from functools import cached_property

import numpy as np

from ssgp_bench.configuration.model_settings import Choice, Flag, Integer, ListOf, Real
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.mechanism.mechanism_field import RELAXATION_PER_STEP, MechanismField
from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.dynamics.terms import CONSTANT, BasisFunction, Role, Term, decode_terms, encode_terms, make_monomial
from ssgp_bench.models.base import Traits
from ssgp_bench.models.laplace.results import run_effects
from ssgp_bench.models.laplace.results.posterior_model import PosteriorModel, ProcessNoise, make_plain_arrays
lazy from ssgp_bench.models.laplace.hypotheses.preprocessing import prepare_data
lazy from ssgp_bench.models.laplace.inference.mechanism_search import MechanismSearch
lazy from ssgp_bench.models.laplace.inference.search_context import SearchContext
lazy from ssgp_bench.models.laplace.results.mechanism_export import export_mechanism

_MEAN_TOLERANCE, _DRAW_TOLERANCE = 1e-8, 1e-6  # of a step, relative to the coordinates' scales
_INFINITE_MASS = 1e30


class SSGPLaplace(PosteriorModel):
    """The recommended model; `docs/laplace.md` has the method. Its field is the sum of the stored terms."""

    traits = Traits(
        conservation=True,
        dissipation=True,
        ode_solver=True,
        uncertainty=True,
        validates=False,
        missing_values=True,
        normalised=False,
        inputs=True,
        sensors=True,
        latent_states=True,
    )
    version = 2
    declared_settings = frozendict(
        kernel=ListOf(Choice(("potential", "kinetic", "coupling", "inertia", "polynomial"))),
        angles=ListOf(Choice(("auto", "radians", "degrees", "none")), default=["auto"]),
        symmetry=Flag(),
        latent_starts=Flag(),
        window=Real(maximum=math.inf),
        step_angle=Real(maximum=1),
        steps=Integer(),
    )

    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        with np.errstate(all="ignore"):  # a trial step may diverge, and is then shortened
            context = SearchContext(prepare_data(data, self.settings["angles"] == ["auto"]), self.settings)
            hypothesis = MechanismSearch(context, dissipative, rng).run()
            self.arrays, self.training_fit = export_mechanism(hypothesis, context, data, rng)

    @cached_property
    def dynamics(self) -> MechanismField:
        arrays = self.arrays
        terms = decode_terms(arrays["term_codes"], arrays["term_waves"])
        options = bool(arrays["has_momenta"]), int(arrays["input_count"]), arrays["state_scales"]
        return MechanismField(terms, *options, RELAXATION_PER_STEP * float(arrays["max_step"]))

    def integrate_paths(
        self, starts: FieldPoints, t: np.ndarray, input_polynomials: np.ndarray, noise: ProcessNoise, is_draw: bool
    ) -> np.ndarray:
        tolerance = _DRAW_TOLERANCE if is_draw else _MEAN_TOLERANCE
        return self.dynamics.integrate(starts, t, input_polynomials, float(self.arrays["time_scale"]), tolerance, noise)

    def replace_friction(self, parameters: np.ndarray, friction: np.ndarray) -> None:
        for index, term in enumerate(self.dynamics.terms):
            if term == Term(Role.VISCOUS, CONSTANT, term.first):
                parameters[:, index] = np.broadcast_to(friction, self.arrays["friction"].shape)[term.first]
            elif term.is_friction and not friction.any():
                parameters[:, index] = 0

    def hamiltonian(self, x: np.ndarray) -> np.ndarray:
        parameters = run_effects.get_parameters(self.arrays)
        return self.dynamics.compute_energy(self.make_points(x, None, parameters[None]).states, parameters)

    def compute_gaussian_energy(self, x: np.ndarray) -> np.ndarray | None:
        parameters = self.arrays["parameters"]
        if not parameters[self.arrays["is_gaussian"]].any():
            return None
        formula = self.with_arrays({"parameters": parameters * ~self.arrays["is_gaussian"]})
        return self.hamiltonian(x) - formula.hamiltonian(x)

    @classmethod
    def migrate_arrays(cls, arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
        """Version 1 stored H = Σ w zᵅ cos(ω·z − φ) in z = (x − centre) / scale, and θ = (friction, w, centre)."""
        scale, count = arrays["scale"], len(arrays["friction"])
        terms = [Term(Role.MASS, CONSTANT, i, i) for i in range(count)]
        terms += [Term(Role.VISCOUS, CONSTANT, i) for i in range(count)]
        for exponents, frequencies, phase in zip(
            arrays["exponents"], arrays["frequencies"], arrays["phases"], strict=True
        ):
            factors = make_monomial(*np.repeat(np.arange(2 * count), exponents).tolist()).factors
            terms.append(Term(Role.ENERGY, BasisFunction(factors, tuple(frequencies / scale), phase)))
        units = np.r_[np.ones(2 * count), 1 / (scale ** arrays["exponents"]).prod(axis=1), np.ones(2 * count)]
        parameters = np.r_[[_INFINITE_MASS] * count, arrays["friction"], arrays["weights"], arrays["centre"]] * units
        codes, waves = encode_terms(terms, 2 * count)
        roles = np.pad(codes[:, 0], (0, 2 * count), constant_values=-1)
        return (arrays | make_plain_arrays(parameters, scale)) | {
            "covariance_factor": np.pad(arrays["root"], [(0, 0), (count, 0)]) * units,
            "origin_indices": len(terms) + np.arange(2 * count),
            "is_positive": roles == Role.VISCOUS,
            "is_gaussian": np.zeros(len(parameters), bool),
            "term_codes": codes,
            "term_waves": waves,
            "has_momenta": np.array(True),
        }
