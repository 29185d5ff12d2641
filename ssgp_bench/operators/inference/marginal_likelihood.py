"""Maximisation of the marginal likelihood: multi-start on a small subset, then refinement on larger ones."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.signal import find_peaks, lombscargle

from ssgp_bench.operators.inference.conditioning import FactorisationError, compute_posterior
from ssgp_bench.operators.inference.observations import Observations
from ssgp_bench.operators.inference.parameter_transform import HyperparameterTransform
from ssgp_bench.operators.priors.components import ModeComponent, SpectralComponent
from ssgp_bench.operators.priors.constrained_prior import Hyperparameters, Prior
from ssgp_bench.operators.priors.resolution import refine_node_counts
from ssgp_bench.operators.problems.kernel_parser import list_basic_kernels
from ssgp_bench.operators.problems.problem import Parameter

# Budgets are counts of gradient evaluations, so that results do not depend on the machine.
SEARCH_VALUE_COUNT = 240
SEARCH_EVALUATION_COUNT = 40
STAGES = ((SEARCH_VALUE_COUNT, 120), (720, 30), (2000, 12))  # (observed values, gradient evaluations)
# A finite-rank prior has few hyperparameters, which the first stage already determines well.
FINITE_RANK_STAGES = ((SEARCH_VALUE_COUNT, 40), (720, 10), (2000, 5))
LINE_SEARCH_ALLOWANCE = 5  # evaluations past the budget, after which a line search is abandoned
GRADIENT_TOLERANCE = 1e-3
# BFGS stops once `STALL_STEP_COUNT` consecutive steps together gain less than `MIN_PROGRESS` nats.
STALL_STEP_COUNT = 3
MIN_PROGRESS = 3e-3
# The evidence of exact collocated values grows almost without bound, long after they are fitted to rounding error.
MIN_PROGRESS_PER_COLLOCATED_VALUE = 0.03
MAX_CONDITION_NUMBER = 1e14  # of an inverse Hessian that is passed on to the next stage

# A redundant mode family with a small share of the degrees of freedom is kept only if it gains this many nats, about
# the Akaike penalty of its hyperparameters. Otherwise it fits noise, which extrapolates badly.
MIN_FAMILY_GAIN = 3.0
MAX_PRUNED_SHARE = 0.3
MAX_PRUNING_VALUE_COUNT = 720  # with more values the refit is expensive, and the overfitting negligible

# The learned noise of collocated values is truncation error. On a lattice that is orthogonal to the basis, so it is
# scaled by this factor after training; otherwise it would shrink the Fourier coefficients of discontinuous data.
LATTICE_NOISE_FACTOR = 0.2

MAX_ALTERNATION_COUNT = 3
ALTERNATION_TOLERANCE = 0.05  # on θ; the best prior hardly depends on a smaller change of a parameter
CONDITIONAL_SCAN_STEPS = tuple(np.arange(-6, 7) * 0.2)  # on θ

LENGTHSCALE_FACTORS = (1, 3, 1 / 3, 1 / 10, 1 / 30, 1 / 100)  # times the initial length scales
LOG_NOISE_FACTORS = (-3, 0, 2)
# (log noise factor, log tail) for collocated values, which are either analytic or discontinuous at a corner.
COLLOCATION_STARTS = ((-7, 0), (-3, -0.3), (0, -0.6))
MAX_PERIODOGRAM_POINTS = 2000
PERIODOGRAM_STEP = 0.125  # cycles per extent: eight times the Fourier resolution
# Factors on a physical parameter. A frequency has a narrow optimum, so the second scan is fine.
COARSE_SCAN_FACTORS = (*10.0 ** np.arange(-6, 6.1, 0.5), *-(10.0 ** np.arange(-4, 5)))
MEDIUM_SCAN_FACTORS = tuple(np.exp(np.arange(-0.6, 0.6, 0.04)))  # for a wave speed or a wavenumber
FINE_SCAN_FACTORS = tuple(np.exp(np.arange(-0.2, 0.2, 0.008)))
MIN_SCAN_GAIN = 0.5  # nats; a smaller gain does not justify leaving the user's start


@dataclass(frozen=True)
class TrainingState:
    """An iterate `theta` of `transform`, its loss, and the BFGS estimate of the inverse Hessian."""

    transform: HyperparameterTransform
    theta: np.ndarray
    loss: float
    inverse_hessian: np.ndarray | None = None

    def compute_values(self) -> Hyperparameters:
        """The hyperparameters at `theta`."""
        return self.transform.compute_values(self.theta)


def train_hyperparameters(
    prior: Prior, data: Observations, guesses: Sequence[Mapping[str, Parameter]], extents: np.ndarray | None = None
) -> TrainingState:
    """Maximise the marginal likelihood. `guesses` are candidate physical parameters, the user's first.

    The result's transform holds the final prior, whose quadrature may be finer than that of `prior`.
    """
    transforms = [HyperparameterTransform(prior, data, guess, extents) for guess in guesses]
    if not data.value_count or not transforms[0].active_mask.any():
        return TrainingState(transforms[0], np.zeros(transforms[0].size), 0.0)
    subset = data.select_subset(SEARCH_VALUE_COUNT)
    results = (run_bfgs(start, subset, SEARCH_EVALUATION_COUNT) for start in _select_starts(transforms, subset))
    best = min(results, key=lambda state: state.loss)
    for value_count, evaluation_count in FINITE_RANK_STAGES if prior.is_finite_rank else STAGES:
        previous_count, subset = subset.value_count, data.select_subset(value_count)
        if best.inverse_hessian is not None:
            best = replace(best, inverse_hessian=best.inverse_hessian * previous_count / subset.value_count)
        best = run_bfgs(_refine_quadrature(best, subset), subset, evaluation_count)
        if subset is data:
            break
    has_collocation = best.transform.count_collocated_values(data) > 0
    if prior.structure.families and not has_collocation and data.value_count <= MAX_PRUNING_VALUE_COUNT:
        best = _prune_families(best)
    if has_collocation and all(family.lattices for family in prior.structure.families):
        best = replace(
            best, theta=best.theta + np.log(LATTICE_NOISE_FACTOR) * best.transform.get_constraint_noise_mask()
        )
    if best.transform.starts and has_collocation:
        best = _refit_parameters_conditionally(best, subset)
    return best


class _BudgetExceeded(Exception):
    pass


def run_bfgs(start: TrainingState, data: Observations, evaluation_count: int) -> TrainingState:
    """The best iterate of BFGS from `start`, within about `evaluation_count` gradient evaluations on `data`."""
    transform, active_mask = start.transform, start.transform.active_mask
    best, call_count, losses = replace(start, loss=np.inf), 0, []
    min_progress = MIN_PROGRESS + MIN_PROGRESS_PER_COLLOCATED_VALUE * transform.count_collocated_values(data)

    def evaluate_objective(entries: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, call_count
        theta = start.theta.copy()
        theta[active_mask] = entries
        call_count += 1
        if call_count > evaluation_count + LINE_SEARCH_ALLOWANCE:
            raise _BudgetExceeded
        loss, gradient = transform.compute_loss_and_gradient(theta, data)
        best = replace(best, theta=theta, loss=loss) if loss < best.loss else best
        return min(loss, 1e100), gradient[active_mask]

    def check_termination(_: np.ndarray) -> None:
        losses.append(best.loss)
        has_stalled = len(losses) > STALL_STEP_COUNT and losses[-STALL_STEP_COUNT - 1] - losses[-1] < min_progress
        if call_count >= evaluation_count or has_stalled:
            raise StopIteration

    options = {"gtol": GRADIENT_TOLERANCE, "hess_inv0": start.inverse_hessian}
    with contextlib.suppress(_BudgetExceeded), np.errstate(all="ignore"):
        initial = start.theta[active_mask]
        result = minimize(
            evaluate_objective, initial, jac=True, method="BFGS", callback=check_termination, options=options
        )
        matrix = (result.hess_inv + result.hess_inv.T) / 2
        is_usable = np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] * MAX_CONDITION_NUMBER > matrix.max()
        best = replace(best, inverse_hessian=matrix if is_usable else None)
    return best


def _select_starts(transforms: Sequence[HyperparameterTransform], data: Observations) -> list[TrainingState]:
    """Distinct initial states: the best of each transform's grid, of a parameter scan, and two alternatives."""
    grids = sorted((_evaluate_grid(transform, data) for transform in transforms), key=lambda grid: grid[0].loss)
    starts = [grid[0] for grid in grids]
    if transforms[0].starts:
        starts.append(_scan_parameters(starts[0], data))
    # A high noise level scores best initially, but often converges to an optimum that explains an output as noise.
    noise_mask = transforms[0].get_role_mask("noise")
    low_noise = min(grids[0], key=lambda state: (state.theta[noise_mask].min(), state.loss))
    runner_up = next((state for state in grids[0] if (state.theta != starts[0].theta)[~noise_mask].any()), low_noise)
    starts = [*starts, low_noise, runner_up]
    if transforms[0].prior.is_finite_rank:  # far fewer degrees of freedom than a kernel, so fewer spurious optima
        starts = [min(starts, key=lambda state: state.loss), low_noise]
    distinct = {id(start): start for start in starts if np.isfinite(start.loss)}
    if not distinct:
        raise FactorisationError
    return list(distinct.values())


def _refine_quadrature(state: TrainingState, data: Observations) -> TrainingState:
    """`state` with enough quadrature nodes for the effective degrees of freedom of `data`."""
    prior = state.transform.prior
    if not prior.node_counts:
        return state
    degrees_of_freedom = compute_posterior(prior, state.compute_values(), data).compute_degrees_of_freedom()
    node_counts = refine_node_counts(prior.structure, prior.node_counts, degrees_of_freedom)
    return replace(state, transform=state.transform.replace_prior(replace(prior, node_counts=node_counts)))


def _refit_parameters_conditionally(state: TrainingState, data: Observations) -> TrainingState:
    """Alternately fit the physical parameters to the outputs given the constraints, and the prior to all values.

    The evidence of collocated values measures how well the basis represents them, so it would bias the parameters.
    """
    conditional, frozen = state.transform.condition_on_constraints(), state.transform.freeze_parameters()
    parameter_mask = conditional.get_role_mask("parameter")
    for round_index in range(MAX_ALTERNATION_COUNT):
        if round_index:
            state = run_bfgs(TrainingState(frozen, state.theta, np.inf), data, SEARCH_EVALUATION_COUNT)
        previous = theta = state.theta
        for direction in np.eye(conditional.size)[parameter_mask] if not round_index else []:
            candidates = [theta + step * direction for step in CONDITIONAL_SCAN_STEPS]
            theta = min(candidates, key=lambda candidate: conditional.compute_loss(candidate, data))
        state = run_bfgs(TrainingState(conditional, theta, np.inf), data, STAGES[-1][1])
        if np.abs(state.theta - previous)[parameter_mask].max() < ALTERNATION_TOLERANCE:
            break
    return state


def _prune_families(state: TrainingState) -> TrainingState:
    """`state` without each mode family that the data do not support and whose equation has another family."""
    transform, data = state.transform, state.transform.data
    prior, components = transform.prior, transform.prior.structure.components
    degrees_of_freedom = compute_posterior(prior, state.compute_values(), data).compute_degrees_of_freedom()
    spectral = {index: item for index, item in enumerate(components) if isinstance(item, SpectralComponent)}
    for family_index in {item.family_index for item in spectral.values()}:
        members = [index for index, item in spectral.items() if item.family_index == family_index]
        part_index = prior.structure.families[family_index].part_index
        siblings = [
            i for i, item in spectral.items() if prior.structure.families[item.family_index].part_index == part_index
        ]
        if sum(degrees_of_freedom[i] for i in members) >= MAX_PRUNED_SHARE * sum(
            degrees_of_freedom[i] for i in siblings
        ):
            continue
        kept = [index for index in range(len(components)) if index not in members]
        pruned = replace(
            prior,
            structure=replace(prior.structure, components=[components[index] for index in kept]),
            node_counts={new: prior.node_counts[old] for new, old in enumerate(kept) if old in spectral},
        )
        candidate = HyperparameterTransform(pruned, data, transform.starts, transform.extents)
        theta, amplitude_start = state.theta.copy(), transform.blocks["amplitude"].theta_slice.start
        if len(kept) == 1:  # a single amplitude is inactive, so the overall scale takes its value
            theta[transform.blocks["scale"].theta_slice] += theta[amplitude_start + kept[0]]
        removed = amplitude_start + np.array(members)
        start = TrainingState(candidate, np.delete(theta, removed) * candidate.active_mask, np.inf)
        result = run_bfgs(_refine_quadrature(start, data), data, SEARCH_EVALUATION_COUNT)
        if result.loss < state.loss + MIN_FAMILY_GAIN:
            return _prune_families(result)
    return state


def _evaluate_grid(transform: HyperparameterTransform, data: Observations) -> list[TrainingState]:
    """A grid of length scales, periods and noise levels, in ascending order of the loss."""
    lengthscale_mask = transform.get_role_mask("lengthscale")
    noise_mask = transform.get_role_mask("noise") & transform.active_mask
    points_per_axis = transform.data.observed_mask.sum(0).max() ** (1 / len(transform.extents))
    factors = [factor for factor in LENGTHSCALE_FACTORS if factor >= min(1 / 3, 2 / points_per_axis)]
    offsets = [level * noise_mask for level in (LOG_NOISE_FACTORS if noise_mask.any() else [0])]
    if transform.count_collocated_values(data):
        constraint_mask, tail_mask = transform.get_constraint_noise_mask(), transform.get_role_mask("tail")
        offsets = [level * constraint_mask + tail * tail_mask for level, tail in COLLOCATION_STARTS]
    choices = itertools.product(factors if lengthscale_mask.any() else [1], _propose_periods(transform), offsets)
    thetas = [periods + np.log(factor) * lengthscale_mask + offset for factor, periods, offset in choices]
    states = (TrainingState(transform, theta, transform.compute_loss(theta, data)) for theta in thetas)
    return sorted(states, key=lambda state: state.loss)


def _propose_periods(transform: HyperparameterTransform) -> list[np.ndarray]:
    """θ with the periods at the three highest periodogram peaks, and at multiples in case those are harmonics."""
    thetas = np.zeros((5, transform.size))
    data = transform.data
    row = data.observed_mask.sum(0).argmax()
    indices = np.flatnonzero(data.observed_mask[:, row])[:MAX_PERIODOGRAM_POINTS]
    x, y = data.x[indices], data.y[indices, row]
    for name, block in transform.blocks.items():
        if block.role != "period":
            continue
        _, kernel_index, leaf_index, _ = name.split(".")
        kernel = list_basic_kernels(transform.prior.kernels[int(kernel_index)])[int(leaf_index)]
        for offset, axis in enumerate(kernel.get_axes(x.shape[1])):
            scaled = (x[:, axis] - x[:, axis].min()) / transform.extents[axis]
            cycles = np.arange(1, max(len(np.unique(scaled)) / 2, 2), PERIODOGRAM_STEP)
            trend = np.vander(scaled, 2)
            power = np.atleast_1d(lombscargle(scaled, y - trend @ np.linalg.lstsq(trend, y)[0], 2 * np.pi * cycles))
            peaks = [*sorted(find_peaks(power)[0], key=lambda peak: -power[peak]), 0, 0, 0]
            frequencies = [*cycles[peaks[:3]], *cycles[peaks[0]] / np.array([2, 3])]
            thetas[:, block.theta_slice.start + offset] = -np.log(frequencies)
    return list(np.unique(thetas, axis=0))


def _scan_parameters(state: TrainingState, data: Observations) -> TrainingState:
    """Coordinate search over each physical parameter: across decades, and then finely if it may set a frequency."""
    structure = state.transform.prior.structure
    scans = [COARSE_SCAN_FACTORS]
    if structure.families or structure.find_indices(ModeComponent):
        scans.append(MEDIUM_SCAN_FACTORS if structure.families else FINE_SCAN_FACTORS)
    for factors, name in itertools.product(scans, state.transform.starts):
        base = state.transform
        for factor in factors:
            if factor > 0 or not base.starts[name].positive:
                starts = {**base.starts, name: replace(base.starts[name], start=base.starts[name].start * factor)}
                candidate = HyperparameterTransform(base.prior, base.data, starts, base.extents)
                if (loss := candidate.compute_loss(state.theta, data)) < state.loss - MIN_SCAN_GAIN:
                    state = TrainingState(candidate, state.theta, loss)
    return state
