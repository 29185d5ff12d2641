"""`ssgp-bench fit`: learn the dynamics in a user's files."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ssgp_bench.errors import Diverged, InputError
lazy from ssgp_bench.cli.run_directory import create_run_directory, publish_latest
lazy from ssgp_bench.configuration import composition
lazy from ssgp_bench.configuration.registry import ModelSpec
lazy from ssgp_bench.datasets.arguments import convert_data_source
lazy from ssgp_bench.datasets.files.reader import read_recording
lazy from ssgp_bench.datasets.files.recording import Recording
lazy from ssgp_bench.reporting.fit import fit_figures, fit_summary
lazy from ssgp_bench.reporting.fit.figure_data import FigureData, collect_figure_data
lazy from ssgp_bench.tracking import mlflow_store
lazy from ssgp_bench.workflows import model_training
lazy from ssgp_bench.workflows.background import start_worker
lazy from ssgp_bench.workflows.fit_workflow import FitRequest, run_fit_workflow

HELP = """
Usage: ssgp-bench fit data=FILE [key=value ...]

Learn the equations of motion from a recording. Prints them with their 95% intervals, the modes, the noise level and
the forecast error on held-out data; saves the model and its figures, and logs the run to MLflow. Exits with 1 if the
data stay unexplained.

  data=FILE             a file, a directory, a quoted glob, or a list such as 'data=[a.csv,b.csv]'
  columns.q=NAME        a column's name or number, if it is not recognised; also t, trajectory, v, p, u, acceleration
  columns.sampling_rate=HZ, and time_unit, clock, date_order, decimal, sheet: how to read the file (docs/files.md)
  test_data=FILE        score on these files, in place of a held-out fifth of the data
  warmup=DURATION       the start of each test trajectory that estimates its state; by default at most one period
  system=NAME           fit the parameters of your own formula, conf/system/NAME.yaml
  model=ssgp_laplace    any model; change a setting with model.<name>.<setting>=...
  dissipative=true      false fixes the friction at zero
  budget=full           quick trains briefly, as a smoke test
  seed=0
  output_dir=outputs    each run has a directory under <output_dir>/fit; <output_dir>/model.npz is the latest model
  tracking_uri=URI      an MLflow store other than <output_dir>/mlflow.db
  --config-dir DIR      a directory with your own models and systems

Example: ssgp-bench fit data=data/examples/pendulum_angles.csv
"""


@dataclass
class FitSettings:
    data: Any = "???"
    columns: dict[str, Any] = field(default_factory=dict)
    test_data: Any = None
    warmup: float | None = None
    system: Any = None
    model: dict[str, Any] = field(default_factory=dict)
    dissipative: bool = True
    budget: str = "full"
    seed: int = 0
    output_dir: str = "outputs"
    tracking_uri: str | None = None


def main(argv: list[str]) -> int:
    # Importing Matplotlib takes as long as importing the models, so another process does it meanwhile.
    with start_worker(_save_figures, lambda: fit_figures.save_figures) as submit_figures:
        command = composition.Command("fit", FitSettings, argv)
        # Every run of a sweep is validated before the first one trains.
        runs = [run for job in command.list_jobs() for run in _prepare_runs(job, command.config_dirs)]
        directories = [composition.prepare_output_directory(run.settings.output_dir) for run in runs]
        return max(
            _execute_run(run, directory, submit_figures) for run, directory in zip(runs, directories, strict=True)
        )


def _save_figures(data: FigureData, directory: Path) -> list[Path]:
    return fit_figures.save_figures(data, directory)


# A dataclass would resolve the lazy names in its annotations at import; a type alias does not.
type _Request = FitRequest
type _Recordings = list[Recording]
type _Spec = ModelSpec


@dataclass(frozen=True)
class _Run:
    settings: FitSettings
    spec: _Spec
    request: _Request
    recordings: _Recordings  # the training data, then the test data if any


def _prepare_runs(job: composition.Job[FitSettings], config_directories: list[Path]) -> list[_Run]:
    settings = job.settings
    if settings.seed < 0:
        raise InputError(f"seed must not be negative, not {settings.seed}")
    specs = composition.resolve_model_specs(
        settings.model, config_directories, budget=settings.budget, keys_set=job.keys_set
    )
    if settings.system is not None and ("model" not in job.keys_set or [spec.name for spec in specs] == ["oracle"]):
        specs = [model_training.get_formula_spec()]
    if not specs:
        raise InputError("name a model, as in model=ssgp_laplace")
    recording = read_recording(convert_data_source(settings.data, "data"), settings.columns).prepare_for_training()
    recordings: list[Recording] = [recording]
    if settings.test_data is not None:
        source = convert_data_source(settings.test_data, "test_data")
        recordings.append(read_recording(source, settings.columns, known=recording.titles).prepare_for_training())
    system = None
    if settings.system is not None:
        system = model_training.load_system(
            settings.system, recording.data, config_directories, job.choices.get("system")
        )
    runs = []
    for spec in specs:
        request = FitRequest(
            recording.data,
            spec,
            recording,
            test_data=recordings[1].data if recordings[1:] else None,
            warmup=settings.warmup,
            dissipative=settings.dissipative,
            seed=settings.seed,
            system=system,
        )
        runs.append(_Run(settings, spec, request, recordings))
    return runs


def _execute_run(run: _Run, output_directory: Path, submit_figures: Callable[..., Callable[[], list[Path]]]) -> int:
    settings, spec, recording = run.settings, run.spec, run.recordings[0]
    print(f"Fitting {spec.name} to {fit_summary.describe_recording(recording)}", *recording.notes, sep="\n", flush=True)
    for test_recording in run.recordings[1:]:
        print(
            f"Testing on {fit_summary.describe_recording(test_recording)}", *test_recording.notes, sep="\n", flush=True
        )
    try:
        result = run_fit_workflow(run.request, may_fork=True)
    except Diverged as error:
        print(f"ssgp-bench: {spec.name} diverged on {recording.name}, so no model is saved: {error}", file=sys.stderr)
        return 1
    model = result.model
    run_directory = create_run_directory(output_directory, "fit", f"{Path(recording.short_name).stem}-{spec.name}")
    get_figure_paths = submit_figures(collect_figure_data(result), run_directory)
    model.save(run_directory / "model.npz")
    input_paths = [path for each in run.recordings for path in each.paths]
    model_path = publish_latest(run_directory / "model.npz", output_directory, input_paths)
    print("", fit_summary.format_result(result), f"\nModel: {model_path}", sep="\n", flush=True)

    params = {
        "data": recording.short_name,
        "data_hash": recording.data.compute_digest(),
        "trajectories": len(recording.data),
        "model": spec.name,
        "dissipative": settings.dissipative,
        "seed": settings.seed,
        "settings_hash": spec.compute_fingerprint(),
        **({"test_data": run.recordings[1].short_name} if run.recordings[1:] else {}),
        **({"system": run.request.system.name} if run.request.system else {}),
        **{f"model.{key}": value for key, value in spec.settings.items()},
    }
    summary = fit_summary.build_summary(result, params)
    fit_summary.SUMMARY_FORMAT.write_json(run_directory / "summary.json", summary)
    figure_paths = get_figure_paths()
    print(f"This run, with {', '.join(path.name for path in figure_paths)}: {run_directory}", flush=True)
    artifacts = [run_directory / "model.npz", run_directory / "summary.json", *figure_paths]
    run_name = f"{recording.short_name} {spec.name}"
    mlflow_store.log_run(
        output_directory, settings.tracking_uri, "fit", run_name, params, summary["metrics"], artifacts
    )
    if not model.explains_data:
        print(f"ssgp-bench: {spec.name} does not explain {recording.name}; see the first warning", file=sys.stderr)
    return int(not model.explains_data)
