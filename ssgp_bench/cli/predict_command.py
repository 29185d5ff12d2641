"""`ssgp-bench predict`: forecast from a saved model."""

import math
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ssgp_bench.errors import InputError
lazy from ssgp_bench import api
lazy from ssgp_bench.cli.run_directory import create_run_directory, publish_latest
lazy from ssgp_bench.configuration import composition
lazy from ssgp_bench.configuration.registry import ModelSpec
lazy from ssgp_bench.datasets.arguments import convert_data_source
lazy from ssgp_bench.datasets.files.reader import read_recording
lazy from ssgp_bench.models.fitted_model import FORMAT
lazy from ssgp_bench.storage.serialization import atomic_write
lazy from ssgp_bench.workflows.prediction import predict_recording

HELP = """
Usage: ssgp-bench predict model_file=FILE data=FILE [key=value ...]

Forecast each trajectory at the file's times. A lone first row is the exact initial state; where later rows are
measured too, the state is estimated from them. Writes the file's columns, and their standard deviations (q_std, ...)
if the model has a posterior.

  model_file=FILE       a model saved by `ssgp-bench fit` or by Python
  data=FILE             times, the first measurements, and the model's inputs and known parameters, if any
  columns.q=NAME        as for fit; the names that the model was fitted with are remembered
  warmup=DURATION       the start of each trajectory that estimates its state; 0 for the first row alone
  friction=VALUE        in place of the learned friction: 0 for none, or 'friction=[a,b]' for each coordinate
  duration=T freq=10    forecast at even times for this long, in place of the file's times
  samples=N seed=0      posterior rollouts behind the standard deviations: 200, fewer on very long files; 0 for none
  output_dir=outputs    each run has a directory under <output_dir>/predict; <output_dir>/prediction.csv is the latest
  --config-dir DIR      a directory with your own models

Example: ssgp-bench predict model_file=outputs/model.npz data=starts.csv friction=0
"""
_MAX_LISTED = 5  # warnings or labels
_MAX_SAMPLES = 10_000


@dataclass
class PredictSettings:
    model_file: str = "???"
    data: Any = "???"
    columns: dict[str, Any] = field(default_factory=dict)
    warmup: float | None = None
    friction: Any = None
    duration: float | None = None
    freq: float = 10.0
    samples: int | None = None
    seed: int = 0
    output_dir: str = "outputs"


def main(argv: list[str]) -> int:
    config_directories = composition.parse_config_directories(argv)
    jobs = composition.compose_verb("predict", PredictSettings, argv)
    for settings in jobs:
        _validate_settings(settings)
    return max(_execute_run(settings, config_directories) for settings in jobs)


def _validate_settings(settings: PredictSettings) -> None:
    if settings.seed < 0:
        raise InputError(f"seed must not be negative, not {settings.seed}")
    if settings.samples and not 2 <= settings.samples <= _MAX_SAMPLES:
        raise InputError(f"samples must be 0, or between 2 and {_MAX_SAMPLES:,}, not {settings.samples}")
    if settings.warmup is not None and not 0 <= settings.warmup < math.inf:
        raise InputError(f"warmup must be a duration of at least 0, not {settings.warmup}")
    frictions = settings.friction if isinstance(settings.friction, list) else [settings.friction]
    if settings.friction is not None and not all(type(value) in (int, float) for value in frictions):
        raise InputError(f"friction must be a number or a list of them, not {settings.friction!r}")


def _execute_run(settings: PredictSettings, config_directories: list[Path]) -> int:
    model_path = Path(settings.model_file).expanduser()
    model = api.load(model_path, ModelSpec.from_saved_header(FORMAT.read_header(model_path), config_directories))
    source = convert_data_source(settings.data, "data")
    recording = read_recording(source, settings.columns, known=model.metadata.get("columns"))
    for note in recording.notes:
        print(note)
    output_directory = composition.prepare_output_directory(settings.output_dir)
    grid = None if settings.duration is None else (settings.duration, settings.freq)
    result = predict_recording(
        model, recording, settings.friction, grid, settings.samples, settings.seed, settings.warmup
    )

    path = create_run_directory(output_directory, "predict", Path(recording.short_name).stem) / "prediction.csv"
    with atomic_write(path) as file:
        result.write_csv(file)
    latest_path = publish_latest(path, output_directory, [model_path, *recording.paths])
    friction = "" if settings.friction is None else f" at friction {settings.friction}"
    print(f"Forecast {len(result.table):,} rows with {model.name}{friction}: {latest_path}")
    for warning in result.warnings[:_MAX_LISTED]:
        print(f"Warning: {warning}")
    if len(result.warnings) > _MAX_LISTED:
        print(f"Warning: there are {len(result.warnings) - _MAX_LISTED} more such cases.")
    if result.diverged_labels:
        count, labels = len(result.diverged_labels), ", ".join(map(repr, result.diverged_labels[:_MAX_LISTED]))
        print(f"ssgp-bench: {count} forecast(s) diverged and are left empty: {labels}", file=sys.stderr)
    return int(bool(result.diverged_labels))
