"""Sentences on what a fit inferred about the sensors, the noise and the runs."""

from collections.abc import Callable, Iterator

import numpy as np

from ssgp_bench.dynamics.equations import Coefficient
from ssgp_bench.models.base import Finding
from ssgp_bench.models.laplace.results.fit_export import FitExport
from ssgp_bench.models.laplace.results.run_effects import extract_effects

_SENSOR_MESSAGES = {
    "gain": "{title} reads {value:.4g} times the time derivative that it stands for",
    "delay": "{title} is delayed by {value:.3g} (in the unit of t)",
    "bias": "{title} has a constant bias of {value:.3g}",
}

type Describer = Callable[[int], tuple[str, float]]  # an index into θ to its name, and the factor that it is shown with


def list_sensor_coefficients(export: FitExport) -> dict[int, Coefficient]:
    """The sensors' parameters that are estimated or not neutral, by index into θ."""
    fit, coefficients = export.fit, {}
    for index in (fit.prior.is_sensor & (fit.active | ~np.isin(fit.parameters, (0, 1)))).nonzero()[0].tolist():
        spec = fit.prior.specs[index]
        name = export.column_names[spec.column]
        unit_powers = {"gain": {}, "shape": {}, "rotation": {}, "delay": {"t": 1.0}}.get(spec.kind, {name: 1.0})
        term = spec.kind if spec.kind in ("radius", "rotation") else f"{spec.kind} of {name}"
        coefficients[index] = export.make_coefficient(index, term, "sensor", unit_powers=unit_powers)
    return coefficients


def list_findings(export: FitExport, row_count: int, describe: Describer) -> Iterator[Finding]:
    """`row_count` is that of the training data, before any row was left out."""
    prepared, iterate, noise = export.context.prepared, export.fit.iterate, export.fit.iterate.noise
    for column in np.flatnonzero(prepared.periods).tolist():
        yield Finding(
            "angle", f"{export.get_title(column)} wraps around with a period of {prepared.periods[column]:.5g}."
        )
    if len(held := np.setdiff1d(np.arange(row_count), prepared.rows)):
        yield Finding("held", f"{len(held)} rows before the release were left out", rows=tuple(held.tolist()))
    if noise.outliers is not None:
        rows = np.unique(prepared.rows[iterate.problem.cells[0][noise.outliers]])
        yield Finding("outliers", f"{len(rows)} row(s) hold outliers, which were left out", rows=tuple(rows.tolist()))
    for index, coefficient in list_sensor_coefficients(export).items():
        if (spec := export.fit.prior.specs[index]).kind in _SENSOR_MESSAGES:
            message = _SENSOR_MESSAGES[spec.kind].format(title=export.get_title(spec.column), value=coefficient.value)
            yield Finding("sensor", f"{message}.")
    if export.fit.estimated_noise is not None and not noise.process.any():
        yield Finding("noise", "The noise is correlated between neighbouring rows. The intervals allow for that.")
    if noise.white.ndim > 1:
        yield Finding("noise", "The noise level differs between the trajectories.")
    if noise.relative is not None:
        yield Finding("noise", "The noise grows with the size of the reading.")
    if export.process_noise.any():
        intensities = ", ".join(f"{value:.3g}" for value in export.process_noise)
        message = f"An unmeasured random force of intensity {intensities} acts, or a model error that looks like one."
        yield Finding("process_noise", f"{message} Intervals and bands include it.")
    if iterate.problem.grid.inputs_are_held:
        yield Finding("input", "The inputs were taken as held from each row to the next.")
    for name, values in tabulate_effects(export, describe).items():
        kind, start = (
            ("sensor", "The") if name.startswith(("offset", "bias")) else ("runs_differ", "The runs differ: the")
        )
        yield Finding(kind, f"{start} {name} ranges from {min(values):.4g} to {max(values):.4g} over the runs.")


def tabulate_effects(export: FitExport, describe: Describer) -> dict[str, list[float]]:
    """Each run's value of each parameter that differs between runs."""
    fit, table = export.fit, {}
    for index, effects in zip(fit.iterate.linearisation.effect_indices, extract_effects(fit.iterate)[0].T, strict=True):
        spec = fit.prior.specs[index]
        name, factor = (
            (f"{spec.kind} of {export.get_title(spec.column)}", 1.0) if fit.prior.is_sensor[index] else describe(index)
        )
        table[name] = (factor * (fit.parameters[index] + effects)).tolist()
    return table


def build_run_table(export: FitExport, describe: Describer) -> dict[str, list]:
    """The effects against the runs' labels and known parameters; empty if the runs do not differ."""
    data, effects = export.context.data, tabulate_effects(export, describe)
    constants = {name: values.tolist() for name, values in data.varying_constants.items()}
    return {"trajectory": list(data.labels), **constants, **effects} if effects else {}
