"""One model on one recording: a fit to all of the data, a test on held-out data, and the diagnostics."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from ssgp_bench.configuration.registry import ModelSpec
from ssgp_bench.datasets.files.recording import Recording
from ssgp_bench.datasets.holdout import HORIZON, select_test_segments, split_holdout
from ssgp_bench.datasets.time_scales import estimate_period
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged, InputError
from ssgp_bench.models.data_layout import DataLayout
from ssgp_bench.models.fitted_model import FittedModel
from ssgp_bench.workflows.background import compute_concurrently, show_progress
from ssgp_bench.workflows.diagnostics import (
    REFERENCE_MODEL,
    Diagnosis,
    diagnose_data,
    diagnose_forecasts,
    fit_segments,
    get_excluded_mask,
)
from ssgp_bench.workflows.forecasts import (
    Forecast,
    count_all_warmup_rows,
    forecast_trajectories,
    get_trajectory,
    limit_sample_count,
)
from ssgp_bench.workflows.model_training import (
    ModelSource,
    check_system,
    create_model,
    find_skip_reason,
    get_usable_mask,
    train_model,
    warm_up_model,
)
lazy from ssgp_bench.systems.system import System

type _OptionalSystem = System | None  # a dataclass would resolve the lazy name, and with it import SymPy

_PLOTTED_FORECAST_COUNT = 3
_BAND_SAMPLE_COUNT = 64  # the width of a plotted band is then accurate to 9%
_REJECTING_FINDINGS = ("unexplained", "sparse")


@dataclass(frozen=True)
class FitRequest:
    """The data and options of a fit. The attributes are the arguments of `ssgp_bench.fit`."""

    data: Trajectories
    model: ModelSource
    recording: Recording | None = None  # the source of `data`, for its notes, headers and row numbers
    test_data: Trajectories | None = None
    warmup: float | None = None
    dissipative: bool = True
    validation: Trajectories | None = None
    seed: Any = 0
    system: _OptionalSystem = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.warmup is not None and not 0 < self.warmup < np.inf:
            raise InputError(f"warmup must be a positive duration in the unit of t, not {self.warmup!r}")
        if self.test_data is not None:
            DataLayout.from_data(self.data).check_compatibility(self.test_data, "test_data")
        name, instance = create_model(self.model, self.settings)
        check_system(name, instance.traits, self.system)
        if reason := find_skip_reason(type(instance), self.data, instance.settings):
            raise InputError(f"{name} {reason}")

    @cached_property
    def period(self) -> float:
        return estimate_period(self.data)

    def train(self, data: Trajectories) -> FittedModel:
        """Train the requested model on `data`, which is all or part of `self.data`."""
        model = train_model(
            data,
            self.model,
            dissipative=self.dissipative,
            validation=self.validation,
            seed=self.seed,
            truth=self.system,
            **self.settings,
        )
        if self.recording is not None:
            model.metadata["columns"] = dict(self.recording.titles)
        return model


@dataclass(frozen=True)
class HeldOutTest:
    """Forecasts of data that the forecasting model was not trained on."""

    forecasts: list[Forecast] = field(default_factory=list)
    plotted_forecasts: list[Forecast] = field(default_factory=list)  # the longest ones, with standard deviations
    failure: Diagnosis | None = None  # why there are no forecasts


@dataclass(frozen=True)
class FitResult:
    request: FitRequest
    model: FittedModel  # fitted to all of the data, with its warnings and notes
    test: HeldOutTest

    def get_training_fits(self) -> list[Forecast]:
        """The model's account of its training data: its own, or else rollouts of segments; empty if those diverge."""
        model, data = self.model, self.request.data
        if (training_fit := model.get_training_fit()) is None:
            with suppress(Diverged, InputError):
                return fit_segments(model, data, HORIZON * self.request.period)
            return []
        data = model.align_data(data.keep_rows(get_usable_mask(data, model.traits)))
        states, predicted = training_fit.states, training_fit.measurements
        residuals = model.compute_residuals(data.measurements, predicted)
        return [
            Forecast(get_trajectory(data, index), 0, states[start:stop], predicted[start:stop], residuals[start:stop])
            for index, (start, stop) in enumerate(pairwise(data.offsets))
        ]


@dataclass(frozen=True)
class _DataCheck:
    """What the reference model shows about the data."""

    diagnoses: list[Diagnosis]
    noise: np.ndarray | None = None
    loses_energy: bool = False


def run_fit_workflow(request: FitRequest, may_fork: bool = False) -> FitResult:
    """Fit, test and diagnose. With `may_fork`, the independent fits run in parallel processes."""
    name, instance = create_model(request.model, request.settings)
    reference = ModelSpec.from_built_in_name(REFERENCE_MODEL)
    is_reference = type(instance) is reference.load_class() and request.dissipative
    is_own_reference = is_reference or instance.traits.receives_system
    needs_split = request.test_data is None
    if may_fork and (needs_split or not is_own_reference):  # the processes then share the imports and compiled code
        warm_up_model(reference)
    with (
        compute_concurrently(partial(_test_on_split, request), may_fork and needs_split) as get_test,
        compute_concurrently(
            partial(_check_with_reference, request.data, reference), may_fork and not is_own_reference
        ) as get_check,
        show_progress(f"Fitting {name}") as set_stage,
    ):
        try:
            model = request.train(request.data)
        except Diverged as error:
            diagnoses = diagnose_data(None, request.data) if is_own_reference else get_check().diagnoses
            raise Diverged(". ".join([str(error), *(diagnosis.message for diagnosis in diagnoses)])) from None
        set_stage("checking the residuals")
        check = _DataCheck(diagnose_data(model, request.data), model.noise) if is_own_reference else get_check()
        model.rate_uncertainty = max((diagnosis.rate_uncertainty for diagnosis in check.diagnoses), default=0.0)
        set_stage("testing on held-out data")
        test = get_test() if request.test_data is None else _run_test(request, lambda: (model, request.test_data))

    if needs_split:
        test = _exclude_outliers(test, model, request.data)
    test_diagnoses = [test.failure] if test.failure else diagnose_forecasts(test.forecasts, request.data, check.noise)
    diagnoses = list(check.diagnoses)
    if not is_own_reference and not test_diagnoses:  # a model outside the reference's class may explain the data
        diagnoses = [replace(each, rejects_fit=False) if each.kind == "unexplained" else each for each in diagnoses]
    if check.loses_energy and not (diagnoses or request.dissipative):
        diagnoses.append(
            Diagnosis("energy", "These data lose energy, but dissipative=false fixes the friction at zero.")
        )
    if any(each.rejects_fit for each in diagnoses):  # the rest follows from that cause
        test_diagnoses = []
    elif not model.converged:
        diagnoses.append(Diagnosis("not_converged", "The optimiser stopped before it had converged."))
    notes, finding_diagnoses = _describe_findings(model, request)
    diagnoses = [*finding_diagnoses, *diagnoses, *test_diagnoses]
    model.warnings = [diagnosis.message for diagnosis in sorted(diagnoses, key=lambda each: not each.rejects_fit)]
    model.explains_data = not any(diagnosis.rejects_fit for diagnosis in diagnoses)
    # What a model infers from data that it does not explain is no more reliable than its coefficients.
    model.notes = [*(request.recording.notes if request.recording else ()), *(notes if model.explains_data else ())]
    return FitResult(request, model, test)


def _check_with_reference(data: Trajectories, reference: ModelSpec) -> _DataCheck:
    try:
        model = train_model(data, reference)
    except Diverged:
        return _DataCheck(diagnose_data(None, data))
    except InputError:  # the requested model may take data that the reference cannot
        return _DataCheck([])
    interval = model.friction_interval
    return _DataCheck(diagnose_data(model, data), model.noise, interval is not None and bool(interval[0].any()))


def _test_on_split(request: FitRequest) -> HeldOutTest:
    def train_on_split() -> tuple[FittedModel, Trajectories]:
        training_part, test_part = split_holdout(request.data, int(np.sum(request.seed)))
        segments = select_test_segments(test_part, HORIZON * request.period)
        return request.train(training_part), segments

    return _run_test(request, train_on_split)


def _run_test(request: FitRequest, prepare: Callable[[], tuple[FittedModel, Any]]) -> HeldOutTest:
    """Forecast the trajectories that `prepare` returns with the model that it returns."""
    try:
        model, data = prepare()
        counts = count_all_warmup_rows(data, request.period, request.warmup)
        scored_indices = np.flatnonzero(counts < np.diff(data.offsets))
        if not len(scored_indices):
            raise InputError("no trajectory has rows after its warm-up")
        data, counts = data.select(scored_indices), counts[scored_indices]
        sample_count = limit_sample_count(_BAND_SAMPLE_COUNT, len(data.times))
        # Under process noise, the diagnostics need every forecast's standard deviation.
        needs_all_std = model.process_noise.any() or len(data) <= _PLOTTED_FORECAST_COUNT
        forecasts = forecast_trajectories(model, data, counts, sample_count if needs_all_std else 0)
        longest = np.sort(np.argsort(-np.diff(data.offsets), kind="stable")[:_PLOTTED_FORECAST_COUNT])
        plotted = [forecasts[index] for index in longest]
        if model.traits.uncertainty and not needs_all_std:
            plotted = forecast_trajectories(model, data.select(longest), counts[longest], sample_count)
    except InputError as error:
        return HeldOutTest(failure=Diagnosis("untested", f"There is no test on held-out data: {error}."))
    except Diverged as error:
        message = f"The test on held-out data diverged, so do not rely on this model's forecasts: {error}."
        return HeldOutTest(failure=Diagnosis("held_out_error", message))
    return HeldOutTest(
        forecasts if model.process_noise.any() else [replace(each, std=None) for each in forecasts], plotted
    )


def _exclude_outliers(test: HeldOutTest, model: FittedModel, data: Trajectories) -> HeldOutTest:
    """`test` without the errors on rows that the final fit left out, such as outliers."""
    rows = np.flatnonzero(get_excluded_mask(model, data))
    labels = np.array(data.labels)[data.trajectory_indices[rows]]
    forecasts = []
    for forecast in test.forecasts:
        outlier_mask = np.isin(forecast.times, data.times[rows[labels == forecast.label]])
        forecasts.append(replace(forecast, residuals=np.where(outlier_mask[:, None], np.nan, forecast.residuals)))
    return replace(test, forecasts=forecasts)


def _describe_findings(model: FittedModel, request: FitRequest) -> tuple[list[str], list[Diagnosis]]:
    """The model's findings as notes and warnings, with the rows of the user's file that they concern."""
    usable_rows = np.flatnonzero(get_usable_mask(request.data, model.traits))
    notes, diagnoses = [], []
    for finding in model.model.get_findings():
        message = finding.message
        # A model that validates trains on a random part of the usable rows.
        if finding.rows and (not model.traits.validates or request.validation is not None):
            rows = usable_rows[list(finding.rows)]
            location = (
                f"row indices {rows.tolist()}" if request.recording is None else request.recording.describe_rows(rows)
            )
            message = f"{message.removesuffix('.')} ({location})."
        if finding.is_warning:
            diagnoses.append(Diagnosis(finding.kind, message, finding.kind in _REJECTING_FINDINGS))
        else:
            notes.append(message)
    return notes, diagnoses
