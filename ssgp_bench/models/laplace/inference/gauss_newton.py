"""Optimisation of one hypothesis: Gauss–Newton steps, alternating with updates of the noise and the outliers."""

from dataclasses import replace

import numpy as np

from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.training.shooting.multiple_shooting import Design, Iterate
from ssgp_bench.training.shooting.variance_updates import VarianceScores, optimise_variances

TOLERANCE = 0.05  # the gain in log posterior below which a step is negligible
_STOCHASTIC_TOLERANCE = 1.0  # the prediction-error step is not exactly an ascent direction of the likelihood
_STEP_LENGTHS = (1.0, 0.4, 0.15, 0.05, 0.01)
_VARIANCE_UPDATES = 4  # per step
_OUTLIER_THRESHOLD = 4.5  # standard deviations; a Gaussian exceeds it once in 150,000 values
_OUTLIER_UPDATES = 4  # per run: with heavy tails the set would never settle
_LARGE_SAMPLE = 2000  # observations, beyond which the tolerance grows
_MIN_OUTLIER_SCALE = 0.5  # of the noise level: quantised data at rest have a median error of 0
_MAX_OUTLIER_FRACTION = 0.2


def run_gauss_newton(fit: FitState, max_steps: int, tolerance: float = TOLERANCE) -> FitState:
    """Iterate until a step gains less than `tolerance`. Process noise is removed once the evidence rejects it."""
    stall_count, tolerance = 0, tolerance * max(1, len(fit.iterate.innovations) / _LARGE_SAMPLE) ** 0.5
    for step_index in range(max_steps):
        previous_likelihood = fit.iterate.log_likelihood
        if fit.estimated_noise is None:
            iterate = _update_outliers(fit.iterate) if step_index < _OUTLIER_UPDATES else fit.iterate
            fit = fit.with_iterate(optimise_variances(iterate, _VARIANCE_UPDATES, 6 * tolerance))
        is_settled = abs(fit.iterate.log_likelihood - previous_likelihood) < 10 * tolerance
        if (deterministic := _remove_process_noise(fit)) is not None:
            fit, is_settled = deterministic, False
        if not fit.is_linearisable:
            return replace(fit, is_converged=False)
        gain, is_leaving = fit.step_gain, fit.step[fit.variances[fit.design.columns] == 0].any()
        if is_settled and not is_leaving and gain < tolerance and _measure_correction(fit.iterate) < 1e-2:
            return replace(fit, is_converged=True, active=fit.active & ~fit.is_clipped)
        fit, length = search_line(fit, fit.design, fit.step)
        stall_count = stall_count + 1 if length < _STEP_LENGTHS[2] else 0
        if stall_count > 1:  # at a kink of dry friction, no step gains what the linearisation predicts
            return replace(fit, is_converged=gain < 10)
    return fit


def _remove_process_noise(fit: FitState) -> FitState | None:
    """The fit after a step without process noise, if its evidence is then higher."""
    if not fit.iterate.noise.process.any() or fit.estimated_noise is not None:
        return None
    trial = fit.with_iterate(fit.iterate.with_noise(process=0 * fit.iterate.noise.process))
    if not _is_usable(trial) or trial.predicted_log_evidence < fit.predicted_log_evidence:
        return None
    trial = search_line(trial, trial.design, trial.step)[0]
    return trial if trial.log_evidence > fit.log_evidence else None


def search_line(fit: FitState, design: Design, step: np.ndarray) -> tuple[FitState, float]:
    """The fit after the longest acceptable fraction of `step`, and that fraction."""
    variances, means = fit.variances, fit.prior.get_means(fit.parameters)
    precisions = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
    limit = fit.iterate.cost + precisions @ (fit.parameters - means) ** 2 / 2
    limit += _STOCHASTIC_TOLERANCE if fit.iterate.is_stochastic else TOLERANCE
    if step[variances[design.columns] == 0].any():  # inactive parameters must leave, even if the fit worsens
        limit += len(fit.iterate.innovations)
    for length in (*_STEP_LENGTHS, 0.0):
        iterate = fit.iterate.apply_step(design, length * step)
        if length == 1:  # rounding must not leave a parameter beside its null value
            iterate = iterate.with_changes(parameters=_snap_to_null(fit, iterate.parameters))
        trial = replace(fit, iterate=iterate, is_converged=False)
        if _is_usable(trial) and (
            not length or iterate.cost + precisions @ (iterate.parameters - means) ** 2 / 2 < limit
        ):
            return trial, length
    return replace(fit, is_converged=False), 0.0


def _snap_to_null(fit: FitState, parameters: np.ndarray) -> np.ndarray:
    return np.where(abs(parameters - fit.prior.nulls) < 1e-12 * fit.prior.stds, fit.prior.nulls, parameters)


def _measure_correction(iterate: Iterate) -> float:
    """The largest distance from the path to the smoothed states, in units of the coordinates' ranges."""
    corrections = iterate.smoothing.smoothed[:, : iterate.path.shape[1]]
    return float(np.sqrt((corrections**2 / iterate.problem.start_variances).max()))


def _is_usable(fit: FitState) -> bool:
    """Whether the linearisation can be trusted, and the mass matrix is positive definite along the path."""
    if not (fit.iterate.cost < np.inf and _measure_correction(fit.iterate) < 1):
        return False
    if fit.mechanism is None:
        return True
    matrices = fit.mechanism.compute_mass_matrices(fit.iterate.path[fit.sample_rows[::4]], fit.parameters)
    return bool(np.linalg.eigvalsh(matrices).min() > 0)


def _update_outliers(iterate: Iterate) -> Iterate:
    """Mark the observations that the others predict far worse than the noise explains."""
    scores, previous = VarianceScores(iterate), iterate.noise.outliers
    errors = abs(scores.deletion_residuals)
    if previous is None and errors.max() < _OUTLIER_THRESHOLD:
        return iterate
    previous = np.zeros(len(errors), bool) if previous is None else previous
    errors = np.where(previous, abs(scores.outlier_residuals), errors)
    scale = max(float(np.median(errors)) / 0.6745, _MIN_OUTLIER_SCALE)
    outliers = errors > _OUTLIER_THRESHOLD * scale
    for sensor in range(len(iterate.problem.sensors)):  # an outlier also distorts the prediction of its neighbours
        cells = (iterate.problem.cells[1] == sensor).nonzero()[0]
        padded = np.pad(np.where(previous, 0, errors)[cells], 2)
        outliers[cells] &= previous[cells] | (padded[2:-2] >= np.max([padded[k:][: len(cells)] for k in range(5)], 0))
    if (outliers == previous).all() or outliers.mean() > _MAX_OUTLIER_FRACTION:
        return iterate
    return iterate.with_noise(outliers=outliers if outliers.any() else None)
