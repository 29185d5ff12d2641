"""Fixed weights for data whose errors are not white: filtered noise, or the model's own error.

Maximum likelihood then fits the next row, which a filter or a vibration in the sensor dominates. The parameters are
determined at the frequencies of the motion instead, so the variances are set to the errors' spectral density there.
That fit minimises the error of forecasts, and its intervals and bands are honest.
"""

from dataclasses import replace

import numpy as np

from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.training.shooting.multiple_shooting import Iterate
from ssgp_bench.training.shooting.variance_updates import VarianceScores

_HORIZON = 6.0  # radians of the fastest oscillation
_MAX_DIFFUSION = 1e-3  # of a rate's variance per radian: a stronger force shapes the motion, and is modelled as it is
_PRECISE_NOISE = 1e-3  # of a sensor's standard deviation
_MAX_CORRELATED_DIFFUSION = 3e-2  # a random force that filtered noise could imitate
_NOISE_SPAN, _TEST_SPAN = 2.0, 15.0  # radians: noise decorrelates within the first, and a misfit lasts for the second
_MAX_LONG_RANGE_RATIO = 4.0  # of the mean squared autocorrelation between those spans, to that of chance
_MIN_Z_SCORE = 3.5
_SCALE_UPDATES = 3
_OUTLIER_THRESHOLD = 4.5  # standard deviations


def compute_diffusion(fit: FitState) -> float:
    """The largest fraction of a rate's variance that the process noise adds in one radian of the motion."""
    points = fit.sample_points
    variances = points.states.var(axis=0) + np.finfo(float).tiny
    rate = np.sqrt((fit.iterate.problem.field.evaluate(points).var(axis=0) / variances).max())
    return float((fit.iterate.noise.process / variances).max() / rate)


def has_model_error(fit: FitState) -> bool:
    """Whether a weak process noise remains in data that have almost no measurement noise."""
    relative_variances = fit.iterate.noise.white / fit.iterate.problem.reading_variances
    return 0 < compute_diffusion(fit) < _MAX_DIFFUSION and relative_variances.min() < _PRECISE_NOISE**2


def apply_horizon_weights(fit: FitState, rate: float, spacing: float) -> FitState:
    """The fit with fixed variances, under which the filter's time constant is the horizon."""
    iterate, estimated = fit.iterate, fit.estimated_noise or fit.iterate.noise
    variances, count = iterate.problem.start_variances, len(iterate.noise.process) // 2
    process = np.r_[np.zeros(count), variances[count:]] * (iterate.noise.process / variances).max()
    diffusion = float((process / iterate.path.var(axis=0))[count:].mean())
    white = iterate.problem.reading_variances * diffusion * (_HORIZON / rate) ** 2 / (2 * spacing)
    iterate = _keep_gross_outliers(iterate.with_noise(white=white, process=process, relative=None))
    for _ in range(_SCALE_UPDATES):
        iterate = iterate.correct_path()
        ratio = float(np.divide(*VarianceScores(iterate).sum_process_scores() @ iterate.noise.process))
        white = np.maximum(ratio * iterate.noise.white, estimated.white.reshape(-1, len(white)).mean(axis=0))
        iterate = iterate.with_noise(white=white, process=ratio * iterate.noise.process)
    return replace(fit, iterate=iterate, estimated_noise=estimated, is_converged=False)


def may_have_correlated_noise(fit: FitState) -> bool:
    if fit.iterate.noise.process.any():
        return compute_diffusion(fit) < _MAX_CORRELATED_DIFFUSION
    innovations = fit.iterate.innovations[np.argsort(fit.iterate.problem.cells[1], kind="stable")]
    scale = 1.0 if fit.estimated_noise is None else np.square(innovations).mean()
    return bool(innovations[1:] @ innovations[:-1] > _MIN_Z_SCORE * scale * np.sqrt(len(innovations)))


def apply_long_run_variances(fit: FitState, row_angle: float) -> FitState | None:
    """A deterministic fit with each sensor's long-run variance, or None if its residuals stay correlated for long.

    `row_angle` is the radians of the fastest oscillation between two rows.
    """
    iterate, variances = fit.iterate, []
    is_outlier = np.zeros(len(iterate.innovations), bool) if iterate.noise.outliers is None else iterate.noise.outliers
    noise_lags, test_lags = max(2, int(_NOISE_SPAN / row_angle)), max(8, int(_TEST_SPAN / row_angle))
    for sensor in range(len(iterate.problem.sensors)):
        residuals = iterate.linearisation.residuals[(iterate.problem.cells[1] == sensor) & ~is_outlier]
        covariances = np.fft.irfft(abs(np.fft.rfft(residuals, 2 * len(residuals))) ** 2)[: len(residuals)][:test_lags]
        short, long = np.split(covariances[1:] / covariances[0], [noise_lags])
        chance = (1 + 2 * short @ short) / len(residuals)  # Bartlett's formula
        if not len(long) or np.square(long).mean() > _MAX_LONG_RANGE_RATIO * chance:
            return None
        variances.append(covariances[0] / len(residuals) * (1 + 2 * short @ np.logical_and.accumulate(short > 0)))
    iterate = iterate.with_noise(white=np.maximum(variances, iterate.problem.min_variances), relative=None)
    if not may_have_correlated_noise(fit):
        return replace(fit, iterate=iterate, estimated_noise=None, is_converged=False)
    return replace(fit, iterate=iterate, estimated_noise=fit.estimated_noise or fit.iterate.noise, is_converged=False)


def _keep_gross_outliers(iterate: Iterate) -> Iterate:
    stds = np.sqrt(iterate.noise.white)[iterate.problem.cells[1]]
    outliers = abs(iterate.linearisation.residuals) > _OUTLIER_THRESHOLD * stds
    return iterate.with_noise(outliers=outliers if outliers.any() else None)
