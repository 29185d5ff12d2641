"""`ssgp-bench constrain`: fit a Gaussian process that obeys linear equations."""

import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy import numpy as np

from ssgp_bench.errors import InputError
lazy from ssgp_bench.cli.run_directory import create_run_directory, publish_latest
lazy from ssgp_bench.configuration import composition, registry
lazy from ssgp_bench.operators.fitting import fit_problem, read_example
lazy from ssgp_bench.operators.problems.evaluation_grid import build_evaluation_grid
lazy from ssgp_bench.operators.problems.example import ProblemExample
lazy from ssgp_bench.operators.problems.points import read_observations, read_points, validate_value_count
lazy from ssgp_bench.operators.problems.problem import read_definition
lazy from ssgp_bench.operators.scoring import compute_metrics
lazy from ssgp_bench.reporting.constrained.constrained_figures import draw_figure
lazy from ssgp_bench.reporting.constrained.run_summary import FIGURE_NAME, write_summary
lazy from ssgp_bench.storage.serialization import atomic_write, compute_digest
lazy from ssgp_bench.tracking import mlflow_store

HELP = """
Usage: ssgp-bench constrain problem=NAME | problem_file=FILE [key=value ...]

Fit a Gaussian process whose mean and samples solve linear differential equations exactly. Prints what the algebra
found, writes the prediction, the model and a figure, and logs the run to MLflow.

  problem=NAME          a built-in problem, such as heat, wave or maxwell; change it with problem.<key>=...
  problem_file=FILE     your own: inputs: [x, y], outputs: [u, v], equations: ["diff(u, x) + diff(v, y) = 0"]
  data=FILE             a column for each input and output; an empty cell is an output that was not observed
  at=FILE               a column for each input: where to predict; by default, on the figure's grid
  seed=0                for the noise on a problem's own observations
  time_limit=30         seconds for the algebra
  output_dir=outputs    each run has a directory in <output_dir>/constrain; <output_dir>/prediction.csv is the latest
  tracking_uri=URI      an MLflow store other than <output_dir>/mlflow.db

Examples: ssgp-bench constrain problem_file=flow.yaml data=observed.csv at=points.csv
          ssgp-bench constrain -m 'problem=glob(*)'
"""


@dataclass
class ConstrainSettings:
    """The keys of the command; see `HELP`."""

    problem: dict[str, Any] = field(default_factory=dict)
    problem_file: str | None = None
    name: str | None = None
    data: str | None = None
    at: str | None = None
    seed: int = 0
    time_limit: float = 30.0
    output_dir: str = "outputs"
    tracking_uri: str | None = None


def main(argv: list[str]) -> int:
    """Run the command with the arguments `argv`, and return its exit code."""
    # All inputs of a sweep are validated before the first run starts, and a run that fails does not stop the others.
    runs = [_PreparedRun(settings) for settings in composition.compose_verb("constrain", ConstrainSettings, argv)]
    exit_code = 0
    for run in runs:
        try:
            _execute_run(run)
        except InputError as error:
            if len(runs) == 1:
                raise
            print(f"ssgp-bench: {run.name}: {error}", file=sys.stderr)
            exit_code = 2
    return exit_code


class _PreparedRun:
    """The validated inputs of one run. Not a dataclass, whose annotations would resolve the lazy imports."""

    def __init__(self, settings: ConstrainSettings) -> None:
        if bool(settings.problem) == bool(settings.problem_file):
            names = ", ".join(registry.list_config_files("problem"))
            raise InputError(f"give either problem_file=FILE or problem=NAME, from {names}")
        self.settings = settings
        self.name = settings.name or Path(settings.problem_file or "problem").stem
        definition = read_definition(Path(settings.problem_file) if settings.problem_file else settings.problem)
        if settings.data and "observations" in definition:  # `truth` and `figure` describe those observations
            definition = {
                key: node for key, node in definition.items() if key not in ("observations", "truth", "figure")
            }
        self.example: ProblemExample = read_example(definition, settings.time_limit)
        inputs, outputs = self.example.problem.inputs, self.example.problem.outputs
        if settings.data:
            self.x, self.y = read_observations(settings.data, inputs, outputs)
        else:
            self.x, self.y = self.example.generate_observations(settings.seed)
        validate_value_count(self.y)
        self.at = read_points(settings.at, inputs) if settings.at else self.x[:0]
        grid = build_evaluation_grid(self.example, np.vstack([self.x, self.at]))
        # With one input the model must have no pole on the grid. With more, the grid follows the fitted region.
        self.required_points = np.vstack([self.at, grid.points]) if len(inputs) == 1 else self.at


def _execute_run(run: _PreparedRun) -> None:
    settings, example = run.settings, run.example
    output_directory = composition.prepare_output_directory(settings.output_dir)
    start_time = time.process_time()
    model = fit_problem(example.problem, run.x, run.y, run.required_points, example.ranges, settings.time_limit)
    fit_seconds = time.process_time() - start_time
    grid = build_evaluation_grid(example, np.vstack([run.x, run.at]), model.findings)
    prediction = model.predict(run.at if settings.at else grid.points)

    run_directory = create_run_directory(output_directory, "constrain", run.name)
    model.save(run_directory / "model.npz")
    with atomic_write(run_directory / "prediction.csv") as file:
        prediction.to_csv(file, index=False)
    input_paths = [path for path in (settings.data, settings.at, settings.problem_file) if path]
    prediction_path = publish_latest(run_directory / "prediction.csv", output_directory, input_paths)

    metrics = {**compute_metrics(model, example, grid.points), "fit_seconds": fit_seconds}
    params = {
        "problem": run.name,
        "problem_hash": compute_digest(example.problem.definition),
        "data": Path(settings.data).name if settings.data else "",
        "data_hash": compute_digest([run.x.tolist(), run.y.tolist()]),
        "observed_values": int(np.isfinite(run.y).sum()),
        "seed": settings.seed,
    }
    figure_path = run_directory / FIGURE_NAME
    draw_figure(model, example, grid, run.name, [figure_path, figure_path.with_suffix(".pdf")])
    lines = write_summary(model, example, params, metrics, run_directory).format_lines()
    lines += [f"Prediction: {prediction_path}", f"This run, with its figure and model: {run_directory}\n"]
    print(*lines, sep="\n", flush=True)
    artifacts = sorted(run_directory.iterdir())
    mlflow_store.log_run(output_directory, settings.tracking_uri, "constrain", run.name, params, metrics, artifacts)
