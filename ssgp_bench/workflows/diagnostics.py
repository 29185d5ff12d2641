"""Checks of a fit: whether it explains its data, what is seen where it does not, and how well it forecasts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ssgp_bench.datasets.holdout import select_test_segments
from ssgp_bench.datasets.time_scales import estimate_period
from ssgp_bench.datasets.trajectories import Trajectories
from ssgp_bench.errors import Diverged, InputError
from ssgp_bench.models.data_layout import DataLayout, get_title
from ssgp_bench.models.fitted_model import FittedModel
from ssgp_bench.workflows.forecasts import Forecast, compute_mean_squares, forecast_trajectories
from ssgp_bench.workflows.impacts import find_impacts
from ssgp_bench.workflows.misfit_attribution import Attribution, attribute_misfit
from ssgp_bench.workflows.model_training import get_usable_mask
from ssgp_bench.workflows.parameter_changes import ParameterChange, find_parameter_change

# The data are checked with the most accurate model, whichever one the user fits: a weak model would attribute its own
# errors to the data, and an unconstrained one would fit anything.
REFERENCE_MODEL = "ssgp_laplace"

_SEGMENT_PERIODS = 3  # long enough for an unmeasured force to show, and too short for chaos to
_LAG_PERIODS = 1 / 8  # model error is still correlated at this lag, and low-pass filtered noise much less
_MIN_SIGNIFICANCE = 4  # in standard errors
# Errors relative to the standard deviation of a measured column:
_MIN_MISFIT = 0.04  # real apparatus is never exact, so a smaller systematic error is not reported
_MIN_ATTRIBUTED_MISFIT = 0.015  # unless it has a definite cause, such as impacts or a change
_REJECTED_MISFIT = 0.12  # a larger one rejects the fit even if no cause is identified
_ALL_NOISE = 0.85
_MIN_FORECAST_ERROR = 0.15  # beyond the noise
_POOR_FORECAST_ERROR = 0.6  # such an error is reported even if the noise is of the same size
_MIN_FORECAST_TO_NOISE = 2.0  # an estimated initial state and few data raise the error to about 1.5 times the noise
_MAX_ROWS_PER_PERIOD = 100  # in the residual check; more rows add cost, and no sensitivity that matters
_MAX_INNOVATION_CORRELATION = 0.25  # under process noise; a larger one means that the force is not random
# A latent mode is taken for a periodic force if another one decays this much faster, and by this many e-folds.
_MIN_DECAY_RATIO, _MIN_DECAY_EXPONENT = 10.0, 0.7
_SPARSE_ROWS_PER_PERIOD = 5
_FORCE_ADVICE = "An unmeasured force seems to act; if it was recorded, give it as the column u."
_MAX_LISTED_TIMES = 5
_MAX_TESTED_RUNS = 20  # for a parameter change; the longest ones


@dataclass(frozen=True)
class Diagnosis:
    """A warning about a fit."""

    kind: str
    message: str
    rejects_fit: bool = False  # the coefficients are no result
    rate_uncertainty: float = 0.0  # the relative standard deviation of the frequency that the bands must add


def diagnose_data(model: FittedModel | None, data: Trajectories) -> list[Diagnosis]:
    """What the training data show that `model` does not explain. `model` is None if its training diverged."""
    fits = None
    if model is not None:
        data = _mask_measurements(data, get_excluded_mask(model, data))
    period, column_std, noise = estimate_period(data), compute_column_std(data), _estimate_noise(data, model)
    try:
        fits = None if model is None else fit_segments(model, _thin_rows(data, period), _SEGMENT_PERIODS * period)
    except InputError:  # no trajectory has more values than a state
        return []
    except Diverged:
        pass
    if model is None or fits is None:
        diagnoses = _diagnose_impacts(data) or _diagnose_changes(data, noise, column_std)
        divergence = _describe_unexplained("its fit diverges on them", _guess_cause(data, period), True)
        return [diagnosis for diagnosis in diagnoses if diagnosis.rejects_fit] or [divergence]

    misfits = np.nan_to_num(_measure_systematic_errors(fits, period) / column_std)
    model_noise = np.full(len(noise), np.nan) if model.noise is None else np.resize(model.noise, len(noise))
    # A model can also absorb what it cannot describe into its noise level.
    has_excess_noise = (model_noise > np.maximum(2 * noise, _MIN_ATTRIBUTED_MISFIT * column_std)).any()
    if (misfits.max() > _MIN_ATTRIBUTED_MISFIT or has_excess_noise) and (impacts := _diagnose_impacts(data)):
        return impacts
    if periodic_force := _diagnose_periodic_force(model, data):
        return periodic_force
    # Filtered noise is larger than either estimate of its white part. The best segments show it without any misfit.
    residual_std = np.sqrt(np.fmin.reduce([compute_mean_squares([fit.residuals]) for fit in fits]))
    may_hide_change = misfits.any() or model.process_noise.any() or has_excess_noise or _has_flexible_potential(model)
    changes = (
        _diagnose_changes(data, np.fmax(noise, residual_std), column_std, model.dimension) if may_hide_change else []
    )
    if any(change.rejects_fit for change in changes):
        return changes
    if np.fmin.reduce(model_noise / column_std) > _ALL_NOISE:
        cause = "The rows may be too sparse for the motion, or the columns may hold no motion."
        return [_describe_unexplained("its fit takes nearly all of their variance for noise", cause, True)]
    return changes + _diagnose_misfit(model, fits, misfits, data, period)


def get_excluded_mask(model: FittedModel, data: Trajectories) -> np.ndarray:
    """(n,): the rows of the training `data` that the model names as outliers or as held still, and did not fit."""
    rows = [
        row for finding in model.model.get_findings() if finding.kind in ("outliers", "held") for row in finding.rows
    ]
    excluded_mask = np.zeros(len(data.times), bool)
    excluded_mask[np.flatnonzero(get_usable_mask(data, model.traits))[rows]] = True
    return excluded_mask


def diagnose_forecasts(forecasts: Sequence[Forecast], data: Trajectories, noise: np.ndarray | None) -> list[Diagnosis]:
    """A warning if the held-out error is large against both the noise (C,) and the data.

    If the forecasts have standard deviations, which is meant for a model with process noise, these count as noise.
    """
    mean_squares = compute_mean_squares([forecast.errors for forecast in forecasts])
    column_count = len(mean_squares)
    expected = np.square(_estimate_noise(data, None) if noise is None else noise)[:column_count]
    if stds := [forecast.std[forecast.warmup_count :] for forecast in forecasts if forecast.std is not None]:
        expected = expected + compute_mean_squares(stds)
    excesses = np.sqrt(np.maximum(0, mean_squares - expected)) / compute_column_std(data)[:column_count]
    is_large = (mean_squares > _MIN_FORECAST_TO_NOISE**2 * expected) & (excesses > _MIN_FORECAST_ERROR)
    is_large |= (excesses > _POOR_FORECAST_ERROR) & (mean_squares > _MIN_FORECAST_TO_NOISE * expected)
    if not is_large.any():
        return []
    worst = int(np.argmax(np.where(is_large, excesses, 0)))
    message = (
        f"The held-out forecasts miss {get_measurement_titles(data)[worst]!r} by {np.sqrt(mean_squares[worst]):.2g}, "
        f"where the noise accounts for {np.sqrt(expected[worst]):.2g}; the excess is {excesses[worst]:.0%} of its "
        "standard deviation. The model is inaccurate or the motion is chaotic, so do not rely on forecasts this long."
    )
    return [Diagnosis("held_out_error", message)]


def fit_segments(model: FittedModel, data: Trajectories, duration: float) -> list[Forecast]:
    """Rollouts over segments of at most `duration`, each from the state that best fits all of its rows."""
    segments = select_test_segments(data, duration)
    return forecast_trajectories(model, segments, np.diff(segments.offsets))


def compute_column_std(data: Trajectories) -> np.ndarray:
    """(C,): the standard deviation of each measured column; NaN where it is empty or constant."""
    std = np.ma.masked_invalid(data.measurements).std(axis=0).filled(0)
    return np.where(std > 0, std, np.nan)


def get_measurement_titles(data: Trajectories) -> list[str]:
    """The user's name for each of the C measurement columns."""
    return [get_title(data.space, name) for name in DataLayout.from_data(data).measurement_names]


def _mask_measurements(data: Trajectories, row_mask: np.ndarray) -> Trajectories:
    """`data` without the measurements of some rows. Their inputs stay."""
    if not data.input_count:
        return data.keep_rows(~row_mask)
    accelerations = None if data.accelerations is None else np.where(row_mask[:, None], np.nan, data.accelerations)
    return replace(data, states=np.where(row_mask[:, None], np.nan, data.states), accelerations=accelerations)


def _thin_rows(data: Trajectories, period: float) -> Trajectories:
    """Every k-th row of oversampled data. Inputs need all of their rows."""
    duration = min(period, np.diff(data.offsets).max() * data.spacing / _SEGMENT_PERIODS)
    stride = int(duration / data.spacing / _MAX_ROWS_PER_PERIOD)
    if stride < 2 or data.input_count:
        return data
    ranks = np.isfinite(data.measurements).cumsum(axis=0)  # by column, since sensors may take turns
    return data.keep_rows(((ranks % stride == 0) & np.isfinite(data.measurements)).any(axis=1))


def _estimate_noise(data: Trajectories, model: FittedModel | None) -> np.ndarray:
    """(C,): the smaller of two upper bounds on the noise: the model's estimate, and that of fourth differences."""
    noise = np.full(data.measurements.shape[1], np.nan)
    for index, column in enumerate(data.measurements.T):
        is_observed = np.isfinite(column)
        indices = data.trajectory_indices[is_observed]
        differences = np.abs(np.diff(column[is_observed], 4)[indices[4:] == indices[:-4]])
        if differences.any():  # quantised values at rest repeat exactly
            noise[index] = 1.4826 * np.median(differences[differences > 0]) / np.sqrt(70)  # 70 = 1 + 16 + 36 + 16 + 1
    if model is not None and model.noise is not None:
        noise[: len(model.noise)] = np.fmin(noise[: len(model.noise)], model.noise)
    return noise


def _measure_systematic_errors(fits: Sequence[Forecast], period: float) -> np.ndarray:
    """(C,): the root mean square of the model's own error, or zero where it is not significant.

    Model error is correlated over a fraction of a period and measurement noise is not, so the mean product of lagged
    residuals estimates the former at any noise level.
    """
    totals, square_totals, counts = np.zeros((3, fits[0].residuals.shape[1]))
    for fit in fits:
        for index, column in enumerate(fit.residuals.T):
            residuals = column[np.isfinite(column)]
            if len(residuals) < 2:
                continue
            residuals = residuals.clip(*np.quantile(residuals, [0.02, 0.98]))  # limits the weight of outliers
            lag = max(1, int(len(residuals) * _LAG_PERIODS / max(1, np.ptp(fit.times) / period)))
            products = residuals[lag:] * residuals[:-lag]
            totals[index] += products.sum()
            square_totals[index] += np.square(products).sum()
            counts[index] += len(products)
    is_significant = totals > _MIN_SIGNIFICANCE * np.sqrt(square_totals)
    return np.sqrt(np.where(is_significant, totals, 0) / counts.clip(1))


def _has_flexible_potential(model: FittedModel) -> bool:
    """Whether a model of one coordinate has more than one nonlinear term, which can imitate a changing stiffness."""
    if model.dimension > 2:
        return False
    if not model.has_equations or model.compute_gaussian_energy(np.zeros(2)) is not None:
        return True
    kinds = [estimate.kind for estimate in model.get_equations().estimates]
    return kinds.count("potential") + kinds.count("hamiltonian") > 2 + model.space.has_momenta


def _has_white_innovations(model: FittedModel, data: Trajectories, period: float) -> bool:
    """Whether the model's random force accounts for its one-step prediction errors. True if they are not stored."""
    if model.model.training_fit is None:
        return True
    innovations = model.model.training_fit.innovations
    innovations = np.nan_to_num(innovations[:, np.isfinite(innovations).any(axis=0)])
    row_count = len(innovations)
    spectra = np.abs(np.fft.rfft(innovations, 2 * row_count, axis=0)) ** 2
    autocovariances = np.fft.irfft(spectra, axis=0)
    # Lags of half a period to three periods: shorter ones are also correlated under filtered measurement noise.
    period_rows = min(period / data.spacing, row_count / 8)
    correlations = autocovariances[max(1, int(period_rows / 2)) : int(3 * period_rows) + 2] / autocovariances[0]
    return bool(np.abs(correlations).max() < max(_MAX_INNOVATION_CORRELATION, _MIN_SIGNIFICANCE / np.sqrt(row_count)))


def _diagnose_misfit(
    model: FittedModel, fits: Sequence[Forecast], misfits: np.ndarray, data: Trajectories, period: float
) -> list[Diagnosis]:
    """Name the cause of the systematic errors `misfits` (C,), relative to each column's standard deviation."""
    worst, column_std = int(misfits.argmax()), compute_column_std(data)
    if misfits[worst] < _MIN_ATTRIBUTED_MISFIT:
        return []
    try:
        attribution = attribute_misfit(model, fits, np.nan_to_num(column_std, nan=1))
    except Diverged:
        attribution = Attribution("force")
    is_identified = attribution.cause == "runs_differ" or attribution.segment_index is not None
    is_random = model.process_noise.any() and _has_white_innovations(model, data, period)
    # A free oscillation of one coordinate has the more sensitive test of `_diagnose_changes`.
    is_change = attribution.cause == "parameter_change" and (data.input_count or data.dimension > 2)
    if (is_random and not is_identified) or (misfits[worst] < _MIN_MISFIT and not is_change):
        return []
    evidence = (
        f"beyond the noise, its fit misses {get_measurement_titles(data)[worst]!r} by "
        f"{misfits[worst] * column_std[worst]:.2g}, which is {misfits[worst]:.0%} of its standard deviation"
    )
    cause = _describe_cause(attribution, fits, data, period)
    return [_describe_unexplained(evidence, cause, is_identified or misfits[worst] > _REJECTED_MISFIT)]


def _diagnose_periodic_force(model: FittedModel, data: Trajectories) -> list[Diagnosis]:
    """Latent modes can imitate the response to a periodic force, which unlike the other modes does not decay."""
    modes = model.mode_array
    if modes is None or not len(modes) or model.dimension <= data.dimension:
        return []
    frequencies, lower_rates, upper_rates = modes[:, [0, 4, 5]].T
    duration = max(np.ptp(times) for times, _ in data)
    is_steady = (lower_rates * duration < _MIN_DECAY_EXPONENT / _MIN_DECAY_RATIO) & (frequencies > 0)
    is_steady &= upper_rates * _MIN_DECAY_RATIO < lower_rates.max()
    if lower_rates.max() * duration < _MIN_DECAY_EXPONENT or not is_steady.any():
        return []
    evidence = (
        f"an oscillation of {frequencies[is_steady][0]:.3g} radians per unit of t does not decay, as the rest does"
    )
    return [_describe_unexplained(evidence, _FORCE_ADVICE, True)]


def _diagnose_changes(
    data: Trajectories, noise: np.ndarray, column_std: np.ndarray, model_dimension: int | None = None
) -> list[Diagnosis]:
    """Test a free oscillation of one coordinate, in the model or in the data, for a parameter change."""
    dimensions = data.dimension, model_dimension or data.dimension
    signal_to_noise = np.nan_to_num(column_std / noise)
    if min(dimensions) > 2 or data.input_count or not signal_to_noise.any():
        return []
    column = int(signal_to_noise.argmax())
    for index in np.argsort(-np.diff(data.offsets))[:_MAX_TESTED_RUNS]:
        rows = slice(*data.offsets[index : index + 2])
        change = find_parameter_change(data.times[rows], data.measurements[rows, column], noise[column])
        # Several runs at different amplitudes show a nonlinearity in each, so a tie in one of them is no evidence.
        if change is not None and (change.is_decisive or (len(data) == 1 and dimensions[1] == 2)):
            return [_describe_change(change, _name_trajectory(data, data.labels[index]))]
    return []


def _describe_change(change: ParameterChange, location: str) -> Diagnosis:
    direction = "rises" if change.relative_change > 0 else "falls"
    time = "gradually" if change.time is None else f"near t = {_format_time(change.time)}"
    observation = f"the {change.quantity} {direction} by {abs(change.relative_change):.1%} {time}{location}"
    if change.is_decisive:
        message = (
            f"A parameter changes during the run: {observation}, and no dependence on the amplitude accounts for that. "
            "Fit the parts before and after the change separately."
        )
        return Diagnosis("parameter_change", message, rejects_fit=True)
    message = (
        f"One decay cannot distinguish a parameter that changes during the run from a nonlinearity: {observation}, "
        "while the amplitude also changes. The bands cover both. A second run from another amplitude would decide."
    )
    return Diagnosis("ambiguous_change", message, rate_uncertainty=abs(change.relative_change) / 1.5)


def _diagnose_impacts(data: Trajectories) -> list[Diagnosis]:
    impacts = find_impacts(data)
    locations = [
        f"t = {', '.join(_format_time(time) for _, time in group)}{_name_trajectory(data, data.labels[index])}"
        for index, group in groupby(impacts[:_MAX_LISTED_TIMES], key=lambda impact: impact[0])
    ]
    remainder = f", and at {len(impacts) - _MAX_LISTED_TIMES} more times" if len(impacts) > _MAX_LISTED_TIMES else ""
    message = (
        f"The data show impacts: the velocity jumps at {'; '.join(locations)}{remainder}. The model describes smooth "
        "motion only. Give the motion between impacts as separate trajectories."
    )
    return [Diagnosis("impacts", message, rejects_fit=True)] if impacts else []


def _describe_unexplained(evidence: str, cause: str, rejects_fit: bool) -> Diagnosis:
    verdict = "These data do not look like a damped Hamiltonian system" if rejects_fit else "The model is inexact"
    return Diagnosis("unexplained" if rejects_fit else "misfit", f"{verdict}: {evidence}. {cause}", rejects_fit)


def _describe_cause(attribution: Attribution, fits: Sequence[Forecast], data: Trajectories, period: float) -> str:
    fit = None if attribution.segment_index is None else fits[attribution.segment_index]
    if attribution.cause == "runs_differ":
        return "The runs differ: each needs its own stiffness or friction. Fit them separately."
    if attribution.cause == "missing_term":
        return "A force that depends on the state is missing from the equations."
    if fit is None:
        return _guess_cause(data, period)
    location, duration = _name_trajectory(data, fit.label), np.ptp(fit.times)
    if attribution.cause == "parameter_change":
        time = f"within {duration:.2g} of t = {_format_time(fit.times[0])}"
        return f"A parameter changes during the run, {time}{location}. Fit the parts separately."
    time = f"within {duration:.2g} of t = {_format_time(fit.times[0] + duration / 2)}"
    return f"An unmeasured force seems to act briefly, {time}{location}."


def _guess_cause(data: Trajectories, period: float) -> str:
    if period < _SPARSE_ROWS_PER_PERIOD * data.spacing:
        return f"The rows are too sparse: a period has about {period / data.spacing:.1f}."
    cause = _FORCE_ADVICE
    if data.space.has_momenta and data.dimension > 2:
        cause += " If the p columns are velocities, give them as columns.v."
    return cause


def _name_trajectory(data: Trajectories, label: str) -> str:
    return f" in trajectory {label!r}" if len(data) > 1 else ""


def _format_time(time: float) -> str:
    """Three digits, and never less than the integer part, which may be a Unix time."""
    return f"{time:.{max(3, len(str(int(abs(time)))) + 1)}g}"
