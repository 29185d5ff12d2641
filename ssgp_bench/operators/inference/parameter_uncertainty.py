"""The Laplace approximation to the posterior of the physical parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.stats import norm

from ssgp_bench.operators.inference.marginal_likelihood import (
    SEARCH_EVALUATION_COUNT,
    SEARCH_VALUE_COUNT,
    STAGES,
    TrainingState,
    run_bfgs,
)
from ssgp_bench.operators.inference.observations import Observations
from ssgp_bench.operators.priors.constrained_prior import Hyperparameters
from ssgp_bench.operators.problems.problem import Parameter

# A finite difference is valid only within the posterior's width, which is 1e-5 of a temperature in kelvin. The step is
# therefore reduced until it is at most `MAX_RELATIVE_STEP` conditional standard deviations.
INITIAL_STEP = 1e-3
MIN_STEP = 1e-10  # below this, differences of the gradient are rounding error
MAX_RELATIVE_STEP = 0.5
MAX_STEP_REDUCTION = 0.01
MAX_NEWTON_STEP_COUNT = 3
MIN_NEWTON_GAIN = 0.02  # nats; equivalent to a shift of 0.2 standard deviations
MAX_LOCAL_GAIN = 0.5  # nats; after a step of more than one standard deviation, the Hessian is recomputed
MIN_EIGENVALUE = 1e-12  # of the Hessian scaled to a unit diagonal
MAX_LINEAR_STEP = 0.1  # a change of θ over which predictions are approximately linear
PARAMETER_DRAW_COUNT = 64  # distinct draws in one call of `sample`, each of which costs a factorisation
MAX_LOG_DRAW = 3.0  # bounds the draws of a positive quantity that the data leave undetermined


@dataclass(frozen=True)
class Perturbation:
    """Hyperparameters moved along a principal axis of the parameters' posterior, by 1/`scale` standard deviations."""

    values: Hyperparameters
    scale: float


def fit_laplace_approximation(state: TrainingState) -> tuple[TrainingState, list[Perturbation]]:
    """`state` after Newton steps, and one perturbation for each physical parameter.

    The Hessian of all hyperparameters is computed on the search subset. With more data, each principal axis is then
    rescaled by the curvature of the loss on all values that training used. A finite-rank prior instead uses all
    values directly, and neglects the correlation with the other hyperparameters, which is small with so many values.
    """
    transform = state.transform
    if not transform.starts:
        return state, []
    subset = transform.data.select_subset(SEARCH_VALUE_COUNT)
    if transform.prior.is_finite_rank and subset is not transform.data:
        transform, subset = transform.restrict_to_parameters(), transform.data
        state = TrainingState(transform, state.theta, np.inf)
    is_complete = subset is transform.data
    mode = state if is_complete else run_bfgs(replace(state, inverse_hessian=None), subset, SEARCH_EVALUATION_COUNT)
    mode, hessian, factor = _refine_mode(mode, subset)
    physical_mask = transform.get_role_mask("parameter")
    active_physical = physical_mask[transform.active_mask]
    axes, stds, _ = np.linalg.svd(factor[active_physical], full_matrices=False)

    state, directions = mode if is_complete else state, np.zeros((len(stds), transform.size))
    directions[:, physical_mask] = axes.T
    if not is_complete:
        training_data = transform.data.select_subset(STAGES[-1][0])
        curvatures = np.abs(np.einsum("ik,ij,jk->k", axes, hessian[np.ix_(active_physical, active_physical)], axes))
        state = replace(state, loss=transform.compute_loss(state.theta, training_data))
        for index, direction in enumerate(directions):
            expected = curvatures[index] * training_data.value_count / subset.value_count
            state, curvature = _refine_along_axis(state, direction, expected, training_data)
            stds[index] *= np.sqrt(curvatures[index] / curvature)
    steps = np.minimum(stds, MAX_LINEAR_STEP)
    return state, [
        Perturbation(transform.compute_values(state.theta + step * direction), float(std / step))
        for direction, step, std in zip(directions, steps, stds, strict=True)
    ]


def draw_hyperparameters(
    values: Hyperparameters,
    perturbations: Sequence[Perturbation],
    parameters: Mapping[str, Parameter],
    rng: np.random.Generator,
) -> list[Hyperparameters]:
    """`PARAMETER_DRAW_COUNT` draws around `values`, in random order, whose covariance is exactly the posterior's."""
    if not perturbations:
        return [values]
    quantiles = norm.ppf((np.arange(PARAMETER_DRAW_COUNT) + 0.5) / PARAMETER_DRAW_COUNT)
    normals = np.column_stack([rng.permutation(quantiles) for _ in perturbations])
    left, _, right = np.linalg.svd(normals, full_matrices=False)
    weights = torch.from_numpy(left @ right * PARAMETER_DRAW_COUNT**0.5 * [item.scale for item in perturbations])
    signed_names = {"offset", *(f"parameter.{name}" for name, item in parameters.items() if not item.positive)}
    draws = {}
    for name, value in values.items():
        moved = torch.stack([item.values[name] for item in perturbations])
        if name in signed_names:
            draws[name] = value + torch.tensordot(weights, moved - value, 1)
        else:
            logarithms = torch.tensordot(weights, torch.where(value != 0, moved / value, 1.0).log(), 1)
            draws[name] = value * logarithms.clamp(-MAX_LOG_DRAW, MAX_LOG_DRAW).exp()
    return [{name: draw[index] for name, draw in draws.items()} for index in range(PARAMETER_DRAW_COUNT)]


def _refine_mode(state: TrainingState, data: Observations) -> tuple[TrainingState, np.ndarray, np.ndarray]:
    """Newton's method, which unlike BFGS is insensitive to the scaling of θ.

    Returns the mode, the Hessian of its active entries, and a factor F of the covariance F Fᵀ.
    """
    transform, active_mask = state.transform, state.transform.active_mask
    for _ in range(MAX_NEWTON_STEP_COUNT):
        loss, gradient = transform.compute_loss_and_gradient(state.theta, data)
        state, gradient = replace(state, loss=loss), gradient[active_mask]
        hessian = _compute_hessian(state, data)
        # Rounding in a nearly noise-free likelihood can change the sign of an eigenvalue, but hardly its magnitude.
        scales = np.sqrt(np.maximum(np.abs(hessian.diagonal()), transform.prior_stds[active_mask] ** -2.0))
        eigenvalues, eigenvectors = np.linalg.eigh(hessian / np.outer(scales, scales))
        factor = eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), MIN_EIGENVALUE)) / scales[:, None]
        theta = state.theta.copy()
        theta[active_mask] -= factor @ (gradient @ factor)
        if (
            np.sum((gradient @ factor) ** 2) / 2 < MIN_NEWTON_GAIN
            or (loss := transform.compute_loss(theta, data)) >= state.loss
        ):
            break
        state, gain = TrainingState(transform, theta, loss), state.loss - loss
        if gain < MAX_LOCAL_GAIN:
            break
    return state, hessian, factor


def _compute_hessian(state: TrainingState, data: Observations) -> np.ndarray:
    """The Hessian of the loss in the active entries of θ, by finite differences of the gradient."""
    transform, active_mask = state.transform, state.transform.active_mask
    rows = []
    for direction in np.eye(transform.size)[active_mask]:
        step = INITIAL_STEP
        while True:
            forward_loss, forward = transform.compute_loss_and_gradient(state.theta + step * direction, data)
            backward_loss, backward = transform.compute_loss_and_gradient(state.theta - step * direction, data)
            row = (forward - backward) / (2 * step)
            # Two estimates of (step / s.d.)². Far outside the posterior either can be small, but not both.
            squared_step = max(step**2 * abs(row @ direction), forward_loss + backward_loss - 2 * state.loss)
            if squared_step <= MAX_RELATIVE_STEP**2 or step <= MIN_STEP:
                break
            step = max(step * max(MAX_RELATIVE_STEP / (2 * squared_step**0.5), MAX_STEP_REDUCTION), MIN_STEP)
        rows.append(row[active_mask])
    hessian = np.array(rows)
    return (hessian + hessian.T) / 2


def _refine_along_axis(
    state: TrainingState, direction: np.ndarray, curvature: float, data: Observations
) -> tuple[TrainingState, float]:
    """Minimise along `direction` by parabolic interpolation, and return the curvature; `curvature` is a guess of it."""
    for _ in range(MAX_NEWTON_STEP_COUNT):
        step = min(curvature**-0.5, MAX_LINEAR_STEP)
        forward, backward = (state.transform.compute_loss(state.theta + s * direction, data) for s in (step, -step))
        measured = (forward + backward - 2 * state.loss) / step**2
        if not 0 < measured < np.inf:
            break
        curvature, shift = measured, (backward - forward) / (2 * step * measured)
        if curvature * shift**2 / 2 < MIN_NEWTON_GAIN:
            break
        theta = state.theta + shift * direction
        if (loss := state.transform.compute_loss(theta, data)) >= state.loss:
            break
        state = TrainingState(state.transform, theta, loss)
    return state, curvature
