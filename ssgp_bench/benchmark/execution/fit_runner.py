"""Running one fit: train, score, and write the record."""

import tempfile
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssgp_bench.benchmark.planner import Fit
from ssgp_bench.benchmark.store import provenance
from ssgp_bench.benchmark.store.records import FINISHED, METRIC_COLUMNS, SKIPPED, Record
from ssgp_bench.errors import Diverged, InputError
lazy from ssgp_bench import api
lazy from ssgp_bench.datasets.trajectories import Trajectories
lazy from ssgp_bench.models.fitted_model import FittedModel
lazy from ssgp_bench.workflows.model_training import train_model, warm_up_model

_MAX_MESSAGE_LENGTH = 300
_RELOAD_STATE_COUNT = 32  # at which a reloaded model's field is compared with the original's
_RELOAD_TOLERANCE = 1e-4  # relative; allows single precision on another device

_compiled_methods: set[tuple[str, int]] = set()  # fingerprints and dimensions that this process has warmed up


@dataclass(frozen=True)
class Outcome:
    """The result of a fit in this run."""

    status: str
    message: str = ""
    saved: bool = True  # false if its record could not be written


def run_fit(fit: Fit, step: str, on_start: Callable[[], None]) -> Outcome:
    """Run `step`, "fit" or "score". `on_start` starts the time limit, after imports and compilation."""
    try:
        record = _fit_and_score(fit, on_start) if step == "fit" else _rescore_record(fit, on_start)
    except Exception as error:  # a model can fail in any way, and the other fits continue
        return record_failure(fit, "failed", _format_error(error), traceback.format_exc())
    return _save_record(fit, record)


def record_failure(fit: Fit, status: str, message: str, trace: str = "") -> Outcome:
    """Record that a fit has no result, unless an earlier run stored one."""
    earlier = fit.read_stored()
    if earlier and earlier.row["status"] in FINISHED:
        return Outcome(status, f"{message} (its earlier result is kept)")
    record = _create_record(fit)
    record.row |= {"status": status, "message": message}
    record.details["traceback"] = trace
    return _save_record(fit, record)


def _prepare_process(fit: Fit) -> None:
    """Import and compile, so that neither counts towards the fit's time."""
    fit.cell.import_dependencies(fit.resampling)
    if (compiled_key := (fit.method.fingerprint, fit.cell.space.dof_count)) not in _compiled_methods:
        # A sweep can outlast an edit, and the edited code's fits must not be stored under the old key.
        if fit.method.spec.compute_fingerprint() != fit.method.fingerprint:
            raise InputError(f"the code of {fit.row['model']} has changed since this run began")
        with suppress(InputError):  # the model may reject the warm-up data, as it will the cell's
            warm_up_model(fit.method.spec, 2 * fit.cell.space.dof_count)
        _compiled_methods.add(compiled_key)


def _fit_and_score(fit: Fit, on_start: Callable[[], None]) -> Record:
    if fit.skip_reason:
        return _create_skipped_record(fit, fit.skip_reason)
    _prepare_process(fit)
    on_start()
    train, validation = fit.cell.get_dataset(fit.resampling)
    if reason := fit.method.find_skip_reason(train, fit.cell.system is not None):
        return _create_skipped_record(fit, reason)
    record, start_time = _create_record(fit), time.process_time()
    try:
        model = train_model(
            train,
            fit.method.spec,
            dissipative=fit.cell.dissipative,
            validation=validation,
            seed=(fit.row["seed"], fit.resampling),
            truth=fit.cell.system if fit.method.traits["receives_system"] else None,
        )
    except Diverged as error:
        record.row |= {"status": "diverged", "message": str(error), "fit_seconds": time.process_time() - start_time}
    else:
        record.model_header, record.model_arrays = model.pack()
        _score_record(fit, _reload_model(fit, model, train), record)
    record.details["finished"] = time.time()
    return record


def _reload_model(fit: Fit, model: FittedModel, train: Trajectories) -> FittedModel:
    """`model` after saving and loading, which is what gets scored. Raises `InputError` if its field has changed."""
    rng = np.random.default_rng(0)
    states = model.units.centre + model.units.scale * rng.normal(size=(_RELOAD_STATE_COUNT, model.dimension))
    inputs = None if train.inputs is None else rng.choice(train.inputs, _RELOAD_STATE_COUNT)
    expected = model.field(states, u=inputs)
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.npz"))
        try:
            reloaded = api.load(path, fit.method.spec)
            tolerance = _RELOAD_TOLERANCE * (abs(expected) + np.median(abs(np.nan_to_num(expected)), axis=0))
            if np.isclose(reloaded.field(states, u=inputs), expected, 0, np.nan_to_num(tolerance), True).all():
                return reloaded
            cause = "its field differs"
        except Exception as error:  # a user's class can fail in any way
            cause = _format_error(error)
    raise InputError(
        f"it does not predict the same after saving and loading, so it is not ranked: {cause}. "
        "Keep all that it learns in self.arrays"
    )


def _rescore_record(fit: Fit, on_start: Callable[[], None]) -> Record:
    record = Record.read(fit.path, model=True)
    record.row |= fit.row
    record.details["scoring"] = fit.cell.scoring_version
    if record.model_header is not None:  # a fit that was skipped or diverged in training has nothing to score
        _prepare_process(fit)
        on_start()
        _score_record(fit, FittedModel.unpack(record.model_header, record.model_arrays, fit.method.spec), record)
    return record


def _score_record(fit: Fit, model: FittedModel, record: Record) -> None:
    scores = fit.cell.score_model(model, fit.resampling)
    values = {"fit_seconds": model.fit_seconds, "validation_mse": model.validation_mse, **scores.metrics}
    status = "diverged" if scores.diverged else "ok" if model.converged else "not_converged"
    record.row = fit.row | {"status": status, "message": scores.diverged or scores.note}
    record.row |= {name: float(value) for name in METRIC_COLUMNS if (value := values.get(name)) is not None}
    with np.errstate(over="ignore"):
        record.curves = {name: np.asarray(curve, np.float32) for name, curve in scores.curves.items()}
    if model.learning_curve is not None:
        record.curves["learning_curve"] = model.learning_curve


def _create_record(fit: Fit) -> Record:
    details = {
        "settings": fit.method.spec.settings,
        "budget": fit.method.budget,
        "traits": fit.method.traits,
        "state_names": fit.cell.space.names,
        "duration": None if fit.cell.system is None else fit.cell.system.duration,
        "scoring": fit.cell.scoring_version,
        "versions": provenance.get_versions(),
        "commit": provenance.get_commit(),
        "hardware": provenance.describe_hardware(),
        "command": fit.command,
        "started": time.time(),
        "finished": time.time(),
    }
    return Record(dict(fit.row), details)


def _create_skipped_record(fit: Fit, reason: str) -> Record:
    record = _create_record(fit)
    record.row |= {"status": SKIPPED, "message": reason}
    return record


def _save_record(fit: Fit, record: Record) -> Outcome:
    record.details["stamp"] = uuid.uuid4().hex[:16]  # the revision id, which is new at every write
    try:
        for partial_file in fit.path.parent.glob(f".{fit.path.name}.*.partial"):  # of a process killed while writing
            partial_file.unlink(missing_ok=True)
        record.write(fit.path)
    except OSError as error:
        return Outcome("failed", f"cannot write to {fit.path.parent}: {error.strerror or error}", saved=False)
    return Outcome(record.row["status"], record.row["message"])


def _format_error(error: Exception) -> str:
    text = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
    if isinstance(error, InputError):
        return text
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {text} ({Path(frame.filename).name}, line {frame.lineno})"
