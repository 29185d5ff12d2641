"""What `ssgp_laplace` stores of its best hypothesis."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.dynamics.equations import Equations
from ssgp_bench.dynamics.mechanism.mechanism_field import MechanismField
from ssgp_bench.dynamics.state_space import StateSpace, number_names
from ssgp_bench.dynamics.terms import CONSTANT, Role, Term, find_polynomial_coordinates
from ssgp_bench.models.base import Finding, TrainingFit
from ssgp_bench.models.data_layout import get_title
from ssgp_bench.models.laplace.hypotheses.curves import Circle, Line
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.mechanism_starts import Hypothesis
from ssgp_bench.models.laplace.inference.search_context import SearchContext
from ssgp_bench.models.laplace.inference.term_selection import is_self_excited
from ssgp_bench.models.laplace.results.equation_builder import EquationBuilder
from ssgp_bench.models.laplace.results.fit_export import FitExport
from ssgp_bench.models.laplace.results.fit_findings import build_run_table, list_findings, list_sensor_coefficients
from ssgp_bench.models.laplace.results.uncertainty import Uncertainty, estimate_uncertainty


def export_mechanism(
    hypothesis: Hypothesis, context: SearchContext, original: Trajectories, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], TrainingFit]:
    """The model's arrays, and its account of the `original` training data."""
    fit, uncertainty = _normalise_masses(hypothesis.fit, estimate_uncertainty(hypothesis.fit))
    dynamics, data_count = fit.mechanism, context.data.space.dof_count
    assert dynamics is not None
    count, coordinates = len(dynamics.scales) // 2, [] if context.prepared.curve else list(range(data_count))
    export = FitExport(fit, uncertainty, context, hypothesis.layout, coordinates, _build_transform(hypothesis))
    builder = EquationBuilder(export, dynamics)
    equations = Equations(builder.build_equations(), builder.estimates, list(_list_notes(hypothesis)))
    naming = replace(equations, titles=dict(context.prepared.coordinates.space.titles))

    def describe_parameter(index: int) -> tuple[str, float]:
        kind, formula, factor = builder.descriptions[index]
        return f"{kind} of {naming.substitute_names(formula)}", factor

    equations = replace(equations, run_table=build_run_table(export, describe_parameter))
    titles = {name: f"mode{name[1:]}" for name in number_names("q", count) if hypothesis.shapes is not None}
    rate_names = number_names("v", count)
    # A column is no name for a velocity if it measures a sum of modes, or has a gain, a bias or a delay.
    defective = {fit.prior.specs[index].column - data_count for index in list_sensor_coefficients(export)}
    titles |= {name: name for d, name in enumerate(rate_names) if titles or d in defective}
    equations = replace(equations, titles=titles)
    findings = [
        *_list_structure_findings(export, builder),
        *list_findings(export, len(original.times), describe_parameter),
    ]

    viscous = [dynamics.terms.index(Term(Role.VISCOUS, CONSTANT, i)) for i in range(count)]
    is_kept = fit.prior.is_sensor | fit.is_used | uncertainty.factor.any(axis=0)
    is_kept[viscous] = True
    kept_terms = is_kept[: len(dynamics.terms)]
    arrays = export.build_arrays(
        is_kept.nonzero()[0], viscous, equations, findings, _describe_space(export, dynamics), rng
    )
    parts = [component.name for component in fit.kernel.components] + ["symmetric"] * fit.kernel.is_symmetric
    return arrays | {
        "term_codes": dynamics.encoded_terms[0][kept_terms],
        "term_waves": dynamics.encoded_terms[1][kept_terms],
        "is_gaussian": fit.prior.is_gaussian[is_kept],
        "has_momenta": np.array(dynamics.has_momenta),
        "parts": np.array(parts + ["polynomial"] * ("polynomial" in context.settings["kernel"])),
    }, export.build_training_fit(original)


def _list_coordinates(term: Term, count: int) -> list[int]:
    """The degrees of freedom that a term involves, starting with one on which it acts."""
    direction = [] if term.role == Role.ENERGY else [term.first] if term.role == Role.INPUT else list(term.direction)
    in_basis = range(count) if term.basis.radial_power else sorted(d % count for d in term.basis.coordinates)
    return direction + list(in_basis) or [0]


def _normalise_masses(fit: FitState, uncertainty: Uncertainty) -> tuple[FitState, Uncertainty]:
    """With velocities only ratios of weights matter. Make the first mass of each coupled group exactly ±1."""
    dynamics = fit.mechanism
    if dynamics is None or dynamics.has_momenta:
        return fit, uncertainty
    count, terms = len(dynamics.scales) // 2, dynamics.terms
    groups = np.arange(count)
    for index in fit.is_used[: len(terms)].nonzero()[0]:
        members = groups[_list_coordinates(terms[index], count)]
        groups[np.isin(groups, members)] = members.min()
    masses = {term.first: index for index, term in enumerate(terms) if term.is_diagonal_mass}
    references = np.array([masses[groups[_list_coordinates(term, count)[0]]] for term in terms])
    divisors = np.pad(abs(fit.parameters[references]), (0, len(fit.parameters) - len(terms)), constant_values=1)
    parameters, linearisation = fit.parameters / divisors, fit.iterate.linearisation

    def normalise_factor(factor: np.ndarray) -> np.ndarray:
        factor = factor.copy()
        factor[:, : len(terms)] -= factor[:, references] * parameters[: len(terms)] * parameters[references]
        return factor / divisors

    effects = None if linearisation.effects is None else linearisation.effects / divisors[linearisation.effect_indices]
    variances = {index: variance / divisors[index] ** 2 for index, variance in fit.iterate.noise.effects.items()}
    iterate = fit.iterate.with_changes(parameters=parameters, effects=effects).with_noise(effects=variances)
    factor, coefficient_factor = map(normalise_factor, (uncertainty.factor, uncertainty.coefficient_factor))
    return fit.with_iterate(iterate), Uncertainty(
        factor, coefficient_factor, uncertainty.conditional_moments / divisors
    )


def _build_transform(hypothesis: Hypothesis) -> np.ndarray:
    """Users' first coordinates are those that the sensors see, and the rest are modes."""
    matrix = np.eye(hypothesis.fit.iterate.path.shape[1] // 2)
    for sensor in hypothesis.layout.sensors if hypothesis.shapes is not None else ():
        shape = [1.0 if index is None else hypothesis.fit.parameters[index] for index in sensor.shape_indices]  # type: ignore[attr-defined]
        matrix[sensor.column % len(hypothesis.shapes)] = shape  # type: ignore[arg-type]
    return np.kron(np.eye(2), matrix)


def _describe_space(export: FitExport, dynamics: MechanismField) -> StateSpace | None:
    space, count = export.context.data.space, len(dynamics.scales) // 2
    if (count, dynamics.has_momenta) == (space.dof_count, space.has_momenta):
        return None
    if export.context.prepared.curve:
        return export.context.prepared.coordinates.space
    names = dict(zip(space.names[space.positions], number_names("q", count), strict=False))
    titles, units = (
        {names[name]: text for name, text in each.items() if name in names} for each in (space.titles, space.units)
    )
    modes = {name: f"mode{name[1:]}" for name in number_names("q", count)[space.dof_count :]}
    return StateSpace(count, False, titles | modes, units)


def _list_notes(hypothesis: Hypothesis) -> Iterator[str]:
    if parts := [component.name for component in hypothesis.fit.kernel.components]:
        yield f"A Gaussian part remains ({', '.join(parts)}). It has no formula, and shares the force with the terms."
    if hypothesis.shapes is not None:
        yield "The sensors see a sum of these modes. The data identify the modes, and no mass or spring."


def _list_structure_findings(export: FitExport, builder: EquationBuilder) -> Iterator[Finding]:
    fit, data_count = export.fit, export.context.data.space.dof_count
    frequencies = np.array([term.basis.frequencies for term in builder.active_terms.values() if term.basis.frequencies])
    prepared, space = export.context.prepared, export.context.prepared.coordinates.space
    measured = list(map(export.get_title, np.flatnonzero(prepared.data.observed_columns).tolist()))
    titles = f"{', '.join(measured[:-1])} and {measured[-1]}"
    if isinstance(prepared.curve, Line):
        title = measured[prepared.curve.reference]
        yield Finding("line", f"{titles} lie on a line, and were taken as one coordinate, which {title} measures.")
    if isinstance(prepared.curve, Circle):
        yield Finding(
            "angle", f"{titles} lie on a circle, and were taken as one angle in radians from the rest position."
        )
    else:
        in_waves = {
            d for term in builder.active_terms.values() for d in np.flatnonzero(term.basis.frequencies).tolist()
        }
        for d in sorted(in_waves - find_polynomial_coordinates(builder.active_terms.values())):
            unit = "degrees" if abs(frequencies[:, d]).max() < 0.5 else "radians"
            yield Finding("angle", f"{get_title(space, space.names[d])} was taken as an angle in {unit}.")
    if (latent_count := builder.space.dof_count - data_count) > 0:
        yield Finding("latent_modes", f"The data show {latent_count} more mode(s) than they have positions.")
    if fit.is_signed and not export.context.data.input_count and is_self_excited(fit, fit.parameters):
        yield Finding(
            "self_excited", "The friction adds energy over part of the motion: the system is self-excited.", True
        )
