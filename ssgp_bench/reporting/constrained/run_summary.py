"""The summary of a run of `constrain`, for the terminal and the report."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ssgp_bench.errors import InputError
from ssgp_bench.reporting.formatting import format_number
from ssgp_bench.storage.serialization import Format
lazy from ssgp_bench.operators.constraint_findings import BoundaryFit
lazy from ssgp_bench.operators.gp import ConstrainedGP
lazy from ssgp_bench.operators.problems.example import ProblemExample

FIGURE_NAME = "figure.png"
SUMMARY_NAME = "summary.json"
SUMMARY_FORMAT = Format("constrain summary", 1)
MAX_FACT_LENGTH = 400  # characters; a parametrisation can run to several pages


@dataclass(frozen=True)
class ConstrainedRun:
    """The summary of one run. All strings are plain text."""

    name: str
    description: str
    equations: list[str]
    facts: dict[str, str]
    notes: list[str]
    figure: Path | None

    def format_lines(self) -> list[str]:
        """The lines that the command prints."""
        width = max(map(len, self.facts))
        rows = [f"  {label:<{width}}  {text}" for label, text in self.facts.items()]
        title = f"{self.name}: {self.description}" if self.description else self.name
        return [title, *rows, *(f"Warning: {note}" for note in self.notes)]


def write_summary(
    model: ConstrainedGP,
    example: ProblemExample,
    params: Mapping[str, Any],
    metrics: Mapping[str, float],
    run_directory: Path,
) -> ConstrainedRun:
    """Write the summary of a run into `run_directory`, and return it."""
    problem = model.problem
    conditions = [*problem.equations, *(equation for equation, _ in problem.boundary)]
    summary = {
        "finished": time.time(),
        "description": str(problem.definition.get("description", "")),
        "equations": list(dict.fromkeys(equation.text for equation in conditions)),
        "parametrisation": model.parametrisation,
        "kernels": model.kernels(),
        "modes": model.findings.modes,
        "boundary": list(map(asdict, model.findings.boundary)),
        "facts": _format_facts(model, example, params, metrics),
        "notes": model.findings.notes,
        "params": params,
        "metrics": metrics,
    }
    SUMMARY_FORMAT.write_json(run_directory / SUMMARY_NAME, summary)
    return _parse_summary(summary, run_directory)


def read_latest_runs(output_directory: str | Path) -> list[ConstrainedRun]:
    """The latest run of each problem on each data file, sorted by name."""
    timed_runs = []
    for path in Path(output_directory).glob(f"constrain/*/{SUMMARY_NAME}"):
        try:
            summary = SUMMARY_FORMAT.read_json(path)
            timed_runs.append((float(summary["finished"]), _parse_summary(summary, path.parent)))
        except (InputError, ValueError, KeyError, TypeError) as error:
            logging.getLogger(__name__).warning("omitting the run in %s: %s", path.parent, error)
    latest = {run.name: run for _, run in sorted(timed_runs, key=lambda pair: pair[0])}
    return [latest[name] for name in sorted(latest)]


def _parse_summary(summary: Mapping[str, Any], run_directory: Path) -> ConstrainedRun:
    name, data_name, figure = summary["params"]["problem"], summary["params"]["data"], run_directory / FIGURE_NAME
    return ConstrainedRun(
        name=f"{name} on {data_name}" if data_name else name,
        description=summary["description"],
        equations=summary["equations"],
        facts=summary["facts"],
        notes=summary["notes"],
        figure=figure if figure.is_file() else None,
    )


def _format_boundary_fit(fit: BoundaryFit) -> str:
    if not fit.point_count:
        return f"{fit.condition}: exact, by reflection"
    ranges = ", ".join(
        f"{name} from {round(low, digits) + 0:.12g} to {round(high, digits) + 0:.12g}"
        for name, (low, high) in fit.ranges.items()
        if low < high
        for digits in [2 - math.floor(math.log10(high - low))]
    )
    errors = f"RMS error {format_number(fit.rms_error, 2)}, largest {format_number(fit.max_error, 2)}"
    return f"{fit.condition}: {errors} ({fit.point_count} points, {ranges})"


def _format_facts(
    model: ConstrainedGP, example: ProblemExample, params: Mapping[str, Any], metrics: Mapping[str, float]
) -> dict[str, str]:
    findings = model.findings
    facts = {"Observed values": f"{params['observed_values']:,}" if params["observed_values"] else "none"}
    if model.kernels():
        facts["Parametrisation"] = "; ".join(f"{name} = {text}" for name, text in model.parametrisation.items())
        facts["Kernel"] = "; ".join(dict.fromkeys(model.kernels(digits=3)))
    if feature_count := model.posterior.features.shape[1]:
        facts["Exponential solutions"] = f"{feature_count:,} basis functions: {'; '.join(findings.modes)}"
    else:
        facts["Further solutions" if findings.controllable else "Uncontrollable modes"] = "; ".join(findings.modes)
    facts["Prior mean"] = "; ".join(f"{name} = {text}" for name, text in findings.mean.items())
    for number, fit in enumerate(findings.boundary, 1):
        facts[f"Condition {number}"] = _format_boundary_fit(fit)
    for name, value in model.parameters.items():
        truth = f" (true: {example.true_parameters[name]:g})" if name in example.true_parameters else ""
        error = format_number(model.parameter_errors[name], 2)
        facts[f"Parameter {name}"] = f"{format_number(value, 5)} ± {error}{truth}"
    facts["Noise (s.d.)"] = ", ".join(f"{name} {format_number(std, 2)}" for name, std in model.noise.items())
    if "residual" in metrics:
        relative = format_number(metrics["relative_residual"], 2)
        facts["Largest residual"] = f"{format_number(metrics['residual'], 2)} ({relative} of the equation's terms)"
    if "true_residual" in metrics:
        residual = format_number(metrics["true_residual"], 2)
        facts["Median true residual"] = f"{residual} (in the equations at the true parameters)"
    if "rmse" in metrics:
        baseline = format_number(metrics["rmse_unconstrained"])
        facts["RMSE"] = f"{format_number(metrics['rmse'])} (unconstrained GP: {baseline})"
    facts["Equations to posterior"] = f"{metrics['fit_seconds']:.2f} CPU seconds"
    suffix = f"… (complete in {SUMMARY_NAME})"
    return {
        label: text if len(text) <= MAX_FACT_LENGTH else text[:MAX_FACT_LENGTH] + suffix
        for label, text in facts.items()
        if text
    }
