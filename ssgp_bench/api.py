"""The public functions that fit and load models."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from ssgp_bench.configuration.registry import ModelSpec
from ssgp_bench.datasets.arguments import convert_path
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import FitWarning, InputError
from ssgp_bench.models.base import Model
from ssgp_bench.models.fitted_model import FORMAT, FittedModel
from ssgp_bench.workflows.model_training import ModelSource, get_formula_spec, load_system
lazy from ssgp_bench.datasets.files.reader import read_recording
lazy from ssgp_bench.systems.system import System
lazy from ssgp_bench.workflows.fit_workflow import FitRequest, run_fit_workflow

type FileSource = pd.DataFrame | str | os.PathLike[str]
type DataSource = Trajectories | FileSource | Sequence[FileSource]

_DEFAULT_MODEL = "ssgp_laplace"


def fit(
    data: DataSource,
    model: ModelSource = _DEFAULT_MODEL,
    *,
    columns: Mapping[str, Any] | None = None,
    system: str | Mapping[str, Any] | System | None = None,
    dissipative: bool = True,
    validation: DataSource | None = None,
    test_data: DataSource | None = None,
    warmup: float | None = None,
    diagnostics: bool = True,
    seed: int | Sequence[int] = 0,
    **settings: Any,
) -> FittedModel:
    """Fit a model to trajectories, and check the fit as `ssgp-bench fit` does.

    Args:
        data: `Trajectories`, a DataFrame, a file, a directory, a glob, or a list of files or DataFrames.
        model: the name of a built-in model or of one in `./conf/model/`, or a subclass of `Model`.
        columns: the reading keys of the command, such as `{"t": "clock", "q": ["a", "b"]}`.
        system: a formula whose parameters are fitted: the name of a file in `./conf/system/`, or its keys.
        dissipative: False fixes the friction at zero.
        validation: the data on which a model chooses its checkpoint. By default they are split off `data`.
        test_data: the data to score on, in place of a second fit with a fifth of `data` held out.
        warmup: the duration at the start of each test trajectory whose rows estimate its initial state.
        diagnostics: False trains once and checks nothing, which takes less than half the time.
        seed: of all random choices.
        settings: replace the defaults in the model's YAML file.

    Returns:
        The fit to all of `data`. Each of its `warnings` is also issued as a `FitWarning`.

    Raises:
        InputError: if an argument is invalid, or the model cannot take the data.
        Diverged: if training diverges.
    """
    recording = None
    if not isinstance(data, Trajectories):
        recording = read_recording(data, columns).prepare_for_training()
        recording.log_notes()
        data = recording.data

    def read_other_data(source: DataSource | None) -> Trajectories | None:
        if source is None or isinstance(source, Trajectories):
            return source
        other = read_recording(source, columns, known=recording.titles if recording else None).prepare_for_training()
        other.log_notes()
        return other.data

    request = FitRequest(
        data,
        get_formula_spec() if system is not None and model == _DEFAULT_MODEL else model,
        recording,
        test_data=read_other_data(test_data),
        warmup=warmup,
        dissipative=dissipative,
        validation=read_other_data(validation),
        seed=seed,
        system=None if system is None else load_system(system, data),
        settings=settings,
    )
    fitted = run_fit_workflow(request).model if diagnostics else request.train(data)
    for message in fitted.warnings:
        warnings.warn(message, FitWarning, stacklevel=2)
    return fitted


def load(path: str | Path, model: ModelSpec | type[Model] | None = None) -> FittedModel:
    """Open a saved model. The file only names its model; for a class that no config directory has, pass `model`."""
    try:
        return FittedModel.unpack(*FORMAT.read(convert_path(path)), model)
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}") from None
