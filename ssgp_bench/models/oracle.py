"""The fit of a given formula: a user's own, or on generated data the true one, which makes it the oracle."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import sympy

from ssgp_bench.configuration.model_settings import Flag
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.equations import Coefficient, Equation, Equations
from ssgp_bench.dynamics.parametric_field import FieldPoints
from ssgp_bench.dynamics.state_space import StateSpace
from ssgp_bench.errors import InputError
from ssgp_bench.models.base import Traits
from ssgp_bench.models.laplace.hypotheses.parameter_prior import REQUIRED, UNAVAILABLE, ParameterPrior, ParameterSpec
from ssgp_bench.models.laplace.hypotheses.preprocessing import prepare_data
from ssgp_bench.models.laplace.hypotheses.sensor_layout import SensorLayout, choose_origins
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.gauss_newton import TOLERANCE
from ssgp_bench.models.laplace.inference.search_context import SearchContext, compute_scales, scale_term_priors
from ssgp_bench.models.laplace.results import fit_findings, run_effects
from ssgp_bench.models.laplace.results.fit_export import FitExport
from ssgp_bench.models.laplace.results.posterior_model import PosteriorModel, ProcessNoise, make_plain_arrays
from ssgp_bench.models.laplace.results.uncertainty import estimate_uncertainty
from ssgp_bench.systems.formula_field import FormulaField
from ssgp_bench.systems.system import System
from ssgp_bench.training.shooting.rk4_steps import integrate_fixed_steps

_SEARCH_SETTINGS = {"step_angle": 0.3, "window": np.inf, "latent_starts": True}
_MAX_STEPS = 40
_PARAMETER_STD = 2.0  # times its estimate: it limits a step, and the interval of a parameter that the data leave open
_SIGN_WIDTH = 0.01  # of the rates' standard deviation


class Oracle(PosteriorModel):
    """Unknown are the formula's parameters, the viscous friction, the sensors and the states."""

    traits = Traits(
        conservation=True,
        dissipation=True,
        ode_solver=True,
        uncertainty=True,
        validates=False,
        missing_values=True,
        bound=True,
        receives_system=True,
        normalised=False,
        inputs=True,
        sensors=True,
        latent_states=True,
    )
    version = 2
    declared_settings = frozendict(term_factors=Flag(default=True))

    def set_system(self, system: System) -> None:
        """With `term_factors`, each term of a Hamiltonian that has no parameter gets an unknown factor."""
        definition = system.definition
        if self.settings["term_factors"] and definition["hamiltonian"]:
            definition = _add_term_factors(definition, to_every_term=False)
        self.arrays["definition"] = np.array(json.dumps(definition))

    def train(self, data: Trajectories, validation: Trajectories, dissipative: bool, rng: np.random.Generator) -> None:
        system = System("formula", json.loads(str(self.arrays["definition"])))
        with np.errstate(all="ignore"):  # a trial step may diverge, and is then shortened
            prepared = prepare_data(data, may_be_curve=system.dof_count == 1)
            coordinates = [] if prepared.curve else _match_coordinates(system, data)
            system = system.convert_space(data.space.has_momenta)
            constants = np.array([data.constants[symbol.name] for symbol in system.constant_symbols]).reshape(
                -1, len(data)
            )
            context = SearchContext(prepared, _SEARCH_SETTINGS, constants.T)
            fit, layout = _start_fit(context, system, coordinates, dissipative)
            fit = context.complete_search(context.find_structure(context.refit(fit, _MAX_STEPS)))
            fit = context.refit(context.correct_weights(fit), _MAX_STEPS, TOLERANCE)
            smooth_field = FormulaField(
                system, compute_scales(fit.iterate.path), sign_width=np.finfo(np.float32).max.item()
            )
            export = FitExport(
                fit, estimate_uncertainty(fit), context, layout, coordinates, np.eye(system.dimension), smooth_field
            )
            self.arrays = _export_arrays(export, system, len(data.times), rng)
            self.arrays["constants"] = constants.mean(axis=1)
            self.training_fit = export.build_training_fit(data)

    @cached_property
    def dynamics(self) -> FormulaField:
        system = System("formula", json.loads(str(self.arrays["definition"])))
        return FormulaField(system, self.arrays["state_scales"], float(self.arrays["sign_width"]))

    def get_extra_inputs(self) -> np.ndarray:
        return self.arrays["constants"]

    def with_constants(self, constants: Mapping[str, float]) -> Self:
        pairs = zip(self.dynamics.system.constant_symbols, self.arrays["constants"], strict=True)
        values = np.array([constants.get(symbol.name, default) for symbol, default in pairs])
        return super().with_constants(constants).with_arrays({"constants": values})

    def integrate_paths(
        self, starts: FieldPoints, t: np.ndarray, input_polynomials: np.ndarray, noise: ProcessNoise, is_draw: bool
    ) -> np.ndarray:
        with np.errstate(all="ignore"):
            jacobians = np.nan_to_num(self.dynamics.compute_state_jacobians(starts), posinf=0, neginf=0)
            stable_step = 0.5 / abs(np.linalg.eigvals(jacobians)).max()
            max_step = min(float(self.arrays["max_step"]) / (1 if is_draw else 2), stable_step)
            return integrate_fixed_steps(self.dynamics, starts, t, input_polynomials, max_step, noise)

    def replace_friction(self, parameters: np.ndarray, friction: np.ndarray) -> None:
        first, stop = len(self.dynamics.system.parameters), self.dynamics.parameter_count
        parameters[:, first : stop - 1], parameters[:, stop - 1] = friction, friction.any()

    def hamiltonian(self, x: np.ndarray) -> np.ndarray:
        return self.dynamics.compute_energy(self.make_points(x, None, run_effects.get_parameters(self.arrays)[None]))

    @classmethod
    def migrate_arrays(cls, arrays: dict[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
        """Version 1 stored a factor on every term of H, followed by the formula's parameters."""
        definition = _add_term_factors(json.loads(str(arrays["definition"])), to_every_term=True)
        parameters = np.r_[arrays["coefficients"], arrays["friction"], 1.0]
        return (arrays | make_plain_arrays(parameters, np.ones(2 * len(arrays["friction"])))) | {
            "definition": np.array(json.dumps(definition)),
            "max_step": np.array(0.02),
            "sign_width": np.array(_SIGN_WIDTH),
            "constants": np.zeros(0),
        }


def _add_term_factors(definition: dict[str, Any], to_every_term: bool) -> dict[str, Any]:
    """The definition with the factors as its first parameters."""
    system = System("formula", definition).convert_space(has_momenta=True)
    summands = []
    factors: dict[str, float] = {}
    for term in (term for term in sympy.Add.make_args(system.energy) if term.has(*system.state_symbols)):
        if to_every_term or not term.has(*system.parameters):
            factors[name := f"term_factor{len(factors) + 1}"] = 1.0
            term = sympy.Symbol(name) * sympy.UnevaluatedExpr(term)
        summands.append(_format_expression(term))
    return definition | {"hamiltonian": " + ".join(summands), "parameters": factors | definition["parameters"]}


def _format_expression(expression: sympy.Expr) -> str:
    decimals = {
        number: sympy.Float(number, 15)
        for number in expression.atoms(sympy.Rational)
        if min(abs(number.p), number.q) > 1
    }
    return str(expression.xreplace(decimals)).replace("Abs(", "abs(")


def _match_coordinates(system: System, data: Trajectories) -> list[int]:
    """The formula's coordinate for each position of the data: those of its key `observed`, or else the first ones."""
    count = data.space.dof_count
    if count > system.dof_count:
        raise InputError(f"the data have {count} degrees of freedom, and the formula has {system.dof_count}")
    if len(system.input_symbols) != data.input_count:
        raise InputError(f"the data have {data.input_count} input(s), and the formula has {len(system.input_symbols)}")
    observed = np.flatnonzero(system.observed_mask.reshape(2, -1).any(axis=0)).tolist()
    return observed if len(observed) == count else list(range(count))


def _start_fit(
    context: SearchContext, system: System, coordinates: list[int], is_dissipative: bool
) -> tuple[FitState, SensorLayout]:
    count, guesses = system.dof_count, context.prepared.coordinates.interpolate_missing()
    columns = [*(coordinates or [0]), *(count + d for d in coordinates or [0])]
    states, scales = (
        np.zeros((len(guesses), 2 * count)),
        compute_scales(guesses).reshape(2, -1).mean(axis=1).repeat(count),
    )
    states[:, columns], scales[columns] = guesses, compute_scales(guesses)
    dynamics = FormulaField(system, scales, _SIGN_WIDTH * scales[count:].mean())
    specs = [
        ParameterSpec("parameter", REQUIRED, _PARAMETER_STD * (abs(value) or 1), value)
        for value in system.parameters.values()
    ]
    viscous = ParameterSpec("term", 0.0 if any(system.dissipation) else REQUIRED, 1.0, 0.0, 0.0, is_positive=True)
    specs += [viscous if is_dissipative else ParameterSpec("term", UNAVAILABLE, 1.0)] * count
    specs.append(ParameterSpec("parameter", UNAVAILABLE, 0.0, 1.0))
    layout = SensorLayout(len(specs))
    origins = choose_origins(context.prepared.coordinates)
    origins[: (len(coordinates) or 1) * (1 + system.space.has_momenta)] = 0  # the formula defines those of its state
    if context.prepared.curve:
        layout.add_curve(context.prepared, context.rate, origins)
    else:
        layout.add_linear_sensors(
            context.prepared, count, system.space.has_momenta, context.rate, origins, None, coordinates
        )
    prior = ParameterPrior.from_specs(specs + layout.specs, len(specs))
    parameters, active = prior.get_initial_state()
    iterate = context.create_iterate(dynamics, layout.sensors, parameters, states, context.rate, scales)
    return scale_term_priors(FitState(iterate, prior, active), prior, context.rate), layout


def _export_arrays(
    export: FitExport, system: System, row_count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    fit, dynamics = export.fit, export.fit.iterate.problem.field
    assert isinstance(dynamics, FormulaField)
    symbols, replacements = dynamics.parameter_symbols[:-1], {}
    estimates: list[Coefficient] = []
    for index, symbol in enumerate(symbols):
        replacements[symbol] = sympy.Symbol(f"{{{len(estimates)}}}") if fit.active[index] else 0
        if fit.active[index]:
            estimate = export.make_coefficient(
                index, symbol.name, "parameter" if symbol in system.parameters else "friction"
            )
            is_open = estimate.upper - estimate.value > fit.prior.stds[index] / 2
            estimates.append(replace(estimate, note="the data do not determine it alone") if is_open else estimate)
    estimates += fit_findings.list_sensor_coefficients(export).values()

    def describe(index: int) -> tuple[str, float]:
        return symbols[index].name, 1.0

    sides = [[_format_expression(side.xreplace(replacements)) for side in each.args] for each in system.equations]
    equations = Equations(
        [Equation(*pair) for pair in sides], estimates, run_table=fit_findings.build_run_table(export, describe)
    )
    space = (
        None
        if export.context.data.dimension == system.dimension
        else StateSpace(system.dof_count, system.space.has_momenta)
    )
    viscous = list(range(len(system.parameters), len(symbols)))
    notes = list(fit_findings.list_findings(export, row_count, describe))
    return export.build_arrays(np.arange(len(fit.parameters)), viscous, equations, notes, space, rng) | {
        "definition": np.array(json.dumps(system.definition)),
        "sign_width": np.array(dynamics.sign_width),
    }
