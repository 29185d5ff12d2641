"""Attribution of a model's systematic residuals to coefficients that differ between runs or in time.

A small extra force g(x) changes a path by Φ(t) ∫ Φ(s)⁻¹ g(x(s)) ds, where Φ is the Jacobian of the flow. Regressing the
residuals of short segments on these sensitivities tests each explanation without another fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssgp_bench.models.fitted_model import FittedModel
from ssgp_bench.workflows.forecasts import Forecast

_PERTURBATION = 1e-4  # of the finite differences, in state scales
_MIN_EXPLAINED_FRACTION = 0.6  # of the systematic sum of squares, beyond what the added coefficients explain by chance
_SEGMENT_DOF = 3  # the effective degrees of freedom of a smooth residual, for each segment and coordinate
_MIN_LOCALISING_SEGMENTS, _MIN_LOCALISED_FRACTION = 5, 0.9  # which a stationary random force rarely meets
_MIN_SIDE_SEGMENTS = 2  # on each side of a change


@dataclass(frozen=True)
class Attribution:
    """The simplest explanation of the residuals."""

    cause: str  # "missing_term", "runs_differ", "parameter_change" or "force"
    segment_index: int | None = None  # the first segment after a change, or the one that dominates the residuals


def attribute_misfit(model: FittedModel, fits: Sequence[Forecast], column_scales: np.ndarray) -> Attribution:
    """Explain the residuals of segments whose initial states were fitted. Columns are weighted by `column_scales`."""
    residuals = [np.nan_to_num(fit.residuals / column_scales) for fit in fits]
    # Half the squared first differences estimate the white noise.
    excesses = np.array([np.square(each).sum() - np.square(np.diff(each, axis=0)).sum() / 2 for each in residuals])
    centre = np.median(np.concatenate([fit.states for fit in fits]), axis=0)
    total = excesses.sum()
    # A brief force can straddle two segments.
    if len(fits) >= _MIN_LOCALISING_SEGMENTS and (excesses[1:] + excesses[:-1]).max() > _MIN_LOCALISED_FRACTION * total:
        index = int(excesses.argmax())
        # A run's first segment has the largest amplitude, and with it any error of a nonlinear term.
        if index and fits[index - 1].label == fits[index].label:
            return Attribution("force", index)
    designs = [_compute_sensitivities(model, fit, centre, column_scales) for fit in fits]
    grams = np.array([design.T @ design for design in designs])
    moments = np.array([design.T @ each.ravel() for design, each in zip(designs, residuals, strict=True)])

    shared = _solve_normal_equations(grams.sum(axis=0), moments.sum(axis=0))
    shared_gain = shared @ moments.sum(axis=0)
    dof_count = model.dimension // 2
    linear_count = dof_count * model.dimension  # the leading columns: stiffness and viscous friction

    def is_explained(gain: float, coefficient_count: int) -> bool:
        chance = coefficient_count / (_SEGMENT_DOF * dof_count * len(fits))
        return chance < 1 and gain / total > _MIN_EXPLAINED_FRACTION + (1 - _MIN_EXPLAINED_FRACTION) * chance

    def compute_group_gain(group_indices: np.ndarray) -> float:
        gain = 0.0
        for group in np.unique(group_indices):
            gram = grams[group_indices == group, :linear_count, :linear_count].sum(axis=0)
            moment = moments[group_indices == group, :linear_count].sum(axis=0)
            gain += moment @ _solve_normal_equations(gram, moment)
        return gain

    run_indices = np.unique([fit.label for fit in fits], return_inverse=True)[1]
    run_gain = compute_group_gain(run_indices)
    change_gain, change_index = 0.0, 0
    for run in range(run_indices.max() + 1):
        for index in np.flatnonzero(run_indices == run)[_MIN_SIDE_SEGMENTS : 1 - _MIN_SIDE_SEGMENTS].tolist():
            is_later = (run_indices == run) & (np.arange(len(fits)) >= index)
            change_gain, change_index = max((change_gain, change_index), (compute_group_gain(is_later), index))

    candidates = [
        (shared_gain, len(shared) // 2, Attribution("missing_term")),
        (run_gain, 2 * dof_count * int(run_indices.max()), Attribution("runs_differ")),
        (change_gain, 2 * dof_count + 1, Attribution("parameter_change", change_index)),
    ]
    explanations = [(gain, cause) for gain, count, cause in candidates if count and is_explained(gain, count)]
    if explanations:
        return max(explanations, key=lambda pair: pair[0])[1]
    return Attribution("force")


def _compute_sensitivities(
    model: FittedModel, fit: Forecast, centre: np.ndarray, column_scales: np.ndarray
) -> np.ndarray:
    """(T·C, K): the change of the scaled measurements under each extra force, with the initial state refitted."""
    model, dimension, inputs = model.adapt(fit.segment), model.dimension, fit.segment.inputs
    scale, dof_count = model.state_scale, model.dimension // 2
    paths = model.predict(
        fit.states[0] + _PERTURBATION * scale * np.eye(dimension + 1, dimension, -1), fit.times, u=inputs
    )
    measurements = model.observe(paths, u=inputs)
    flow_jacobians = np.moveaxis((paths[1:] - paths[0]) / scale, 0, -1) / _PERTURBATION  # (T, D, D)
    differences = model.compute_residuals(measurements[1:], measurements[:1]) / (column_scales * _PERTURBATION)
    jacobians = np.moveaxis(np.where(np.isfinite(fit.residuals), differences, 0), 0, -1)  # (T, C, D)

    states = (paths[0] - centre) / scale
    positions, rates = np.split(states, 2, axis=1)
    responses = np.linalg.pinv(flow_jacobians, rtol=1e-3)[..., dof_count:]  # (T, D, N): to a force on each coordinate
    own_terms = [np.ones_like(positions), positions**2, positions**3, np.sign(rates), rates * np.abs(rates)]
    integrands = np.concatenate(
        [
            *(responses * column[:, None, None] for column in states.T),
            *(responses * term[:, None] for term in own_terms),
        ],
        axis=-1,
    )
    increments = (integrands[1:] + integrands[:-1]) * (np.diff(fit.times) / (2 * model.time_scale))[:, None, None]
    integrals = np.cumulative_sum(increments, axis=0, include_initial=True)
    design, nuisance = (jacobians @ integrals).reshape(-1, integrals.shape[-1]), jacobians.reshape(-1, dimension)
    return design - nuisance @ np.linalg.lstsq(nuisance, design)[0]


def _solve_normal_equations(gram: np.ndarray, moment: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(gram, moment, rcond=1e-6)[0]
