"""The covariance of the parameters: the Laplace posterior, widened for the alternatives and for any misfit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ssgp_bench.dynamics.terms import Role
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.linear_model import LinearPosterior
from ssgp_bench.models.laplace.inference.term_selection import Selection, TermSelector, linearise_candidates

_MIN_LOG_WEIGHT = -7.0  # of an alternative structure, relative to the chosen one
_MAX_ALTERNATIVES = 24
_MIN_PRECISION = 3.0  # an added term that the data constrain less only restates the others
_BLOCK_COUNT = 24  # of consecutive observations, over which scores are taken to be independent
_HYPERPARAMETER_STEPS = (1.5, 0.4)  # of a log variance, and of the others


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Factors L (·, P) of covariances LᵀL about the estimate."""

    factor: np.ndarray  # for predictions: it averages over all plausible structures
    coefficient_factor: np.ndarray  # for the printed coefficients: it averages over the friction laws alone
    conditional_moments: np.ndarray  # (2, P): the mean and the standard deviation of an inactive term if it is added


def estimate_uncertainty(fit: FitState) -> Uncertainty:
    linearised = linearise_candidates(fit, fit.prior.is_gaussian & bool(fit.kernel.components))
    model = fit.linear_model if linearised is None else linearised[1]
    columns, selector = model.columns, TermSelector(fit, model, fit.is_signed)
    chosen = selector.evaluate_set(fit.active[columns])
    main = np.zeros((len(fit.posterior.free), len(columns)))
    main[:, np.searchsorted(columns, fit.design.columns)] = fit.posterior.compute_covariance_factor()
    alternatives = [(0.0, main, True)]
    for score, posterior, is_friction in _list_alternatives(selector, chosen):
        rows = np.vstack([posterior.compute_covariance_factor(), posterior.mean - chosen.posterior.mean])
        alternatives.append((score - chosen.score, rows, is_friction))
    for log_weight, parameters in fit.rivals if not fit.kernel.components else ():
        if log_weight > _MIN_LOG_WEIGHT:
            alternatives.append((log_weight, np.vstack([main, (parameters - fit.parameters)[columns]]), True))
    inflation, stds = _estimate_inflation(fit), np.sqrt(selector.slab_variances + fit.gaussian_variances[columns])

    def mix_factors(members: list[tuple[float, np.ndarray, bool]]) -> np.ndarray:
        weights = np.exp(np.minimum([member[0] for member in members], 0))
        rows = np.vstack([member[1] * np.sqrt(w) for member, w in zip(members, weights / weights.sum(), strict=True)])
        used = rows.any(axis=0).nonzero()[0]
        triangle = np.linalg.qr(rows[:, used], mode="r")
        factor = np.zeros((len(triangle), len(fit.active)))
        factor[:, columns[used]] = inflation * triangle
        return factor

    precisions, moments = 1 + selector.compute_moves(chosen)[2], np.zeros((2, len(fit.active)))
    slopes = model.gradient - model.information @ (chosen.posterior.mean - model.point)
    moments[:, columns] = slopes * stds**2 / precisions, inflation * stds / np.sqrt(precisions)
    return Uncertainty(mix_factors(alternatives), mix_factors([each for each in alternatives if each[2]]), moments)


def _list_alternatives(selector: TermSelector, chosen: Selection) -> Iterator[tuple[float, LinearPosterior, bool]]:
    """The score and the posterior of nearby hypotheses, and whether they leave the conservative terms as they are."""
    fit, columns = selector.fit, selector.model.columns
    is_nonlinear = fit.prior.is_sensor.copy()  # exchanges with these are not valid far from the linearisation
    if fit.mechanism is not None:
        is_nonlinear[: len(fit.mechanism.terms)] = fit.mechanism.encoded_terms[0][:, 0] == Role.MASS.value
    is_redundant = selector.compute_moves(chosen)[2] < _MIN_PRECISION
    for active in selector.list_neighbours(chosen, _MIN_LOG_WEIGHT, _MAX_ALTERNATIVES):
        is_changed, is_addition = active != chosen.active, (active >= chosen.active).all()
        if not is_nonlinear[columns][is_changed].any() and not (is_addition and is_redundant[is_changed].any()):
            other = selector.evaluate_set(active)
            if (other.active != chosen.active).any():
                yield other.score, other.posterior, bool(fit.prior.is_positive[columns][is_changed].all())
    for component, values in fit.kernel.components.items():
        steps = np.diag(np.where(np.arange(len(values)) == 0, *_HYPERPARAMETER_STEPS))
        for step in *steps, *-steps:
            kernel = replace(fit.kernel, components=fit.kernel.components | {component: values + step})
            other = replace(selector, fit=replace(fit, kernel=kernel)).evaluate_set(chosen.active)
            yield other.score, other.posterior, True


def _estimate_inflation(fit: FitState) -> float:
    """The ratio of the sandwich estimate of the standard errors to the model's, if it is significantly above 1."""
    matrix, innovations = fit.design.matrix, fit.iterate.innovations
    factor = fit.posterior.compute_covariance_factor()
    if len(innovations) < 4 * _BLOCK_COUNT or not len(factor):
        return 1.0
    scores = np.add.reduceat(matrix * innovations[:, None], np.arange(_BLOCK_COUNT) * len(matrix) // _BLOCK_COUNT)
    determined_count = max(1.0, float(np.vdot(factor @ fit.linear_model.information, factor)))
    ratio = np.square((scores - scores.mean(axis=0)) @ factor.T).sum() / determined_count
    return float(np.sqrt(ratio)) if ratio > 1 + 3 * np.sqrt(2 / _BLOCK_COUNT / min(determined_count, 3)) else 1.0
