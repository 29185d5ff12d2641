"""Stepwise selection of parameters in the linearised problem, by the evidence."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ssgp_bench.errors import Diverged
from ssgp_bench.models.laplace.hypotheses.term_dictionary import COMMON
from ssgp_bench.models.laplace.inference.fit_state import SIGNED_COST, FitState
from ssgp_bench.models.laplace.inference.linear_model import LinearModel, LinearPosterior
from ssgp_bench.training.shooting.multiple_shooting import Design

SELECTION_GAUGE_STD = 0.03  # a looser one would pay for shrinking an equation with the terms that it could then drop
_MOVES_TRIED = 6  # predicted gains ignore the sign constraints, so the best move can fail
_MIN_GAIN = 1e-3
_MIN_PROPOSAL_GAIN, _SINGLE_MOVES = 0.3, 3  # each proposal costs a refit
_MIN_FORCE_FRACTION = 1.5e-3  # that a conservative term must explain, if a misfit remains
_MIN_VARIANCE_FRACTION = 0.005  # of the innovations, that any term must explain then
_MIN_INJECTED_FRACTION = 0.1  # of the dissipated energy: less is a correction of shape, and no self-excitation


@dataclass(frozen=True, eq=False)
class Selection:
    """A set of active parameters. Masks and indices refer to the columns of the linear model."""

    active: np.ndarray
    posterior: LinearPosterior
    score: float


@dataclass(frozen=True, eq=False)
class TermSelector:
    fit: FitState
    model: LinearModel
    is_signed: bool
    has_fixed_sensors: bool = False  # gains and delays keep their status

    @cached_property
    def costs(self) -> np.ndarray:
        return self.fit.prior.get_costs(self.fit.parameters)[self.model.columns]

    @cached_property
    def slab_variances(self) -> np.ndarray:
        return self.fit.prior.get_slab_variances(self.fit.parameters)[self.model.columns]

    @cached_property
    def is_positive(self) -> np.ndarray:
        return self.fit.get_positive_mask(self.is_signed)[self.model.columns]

    @cached_property
    def _is_optional(self) -> np.ndarray:
        is_nonlinear = [self.fit.prior.specs[index].kind in ("gain", "delay") for index in self.model.columns]
        return np.isfinite(self.costs) & ~(self.has_fixed_sensors & np.array(is_nonlinear))

    def compute_variances(self, active: np.ndarray) -> np.ndarray:
        return active * self.slab_variances + self.fit.gaussian_variances[self.model.columns]

    def evaluate_set(self, active: np.ndarray) -> Selection:
        """Optional parameters that violate their sign, or that the data cannot move, become inactive."""
        posterior = self.model.solve_constrained(self.compute_variances(active), self.is_positive)
        is_kept = ~self._is_optional
        is_kept[posterior.free] = True
        active = active & is_kept
        return Selection(active, posterior, posterior.log_evidence - self.costs[active & np.isfinite(self.costs)].sum())

    def compute_moves(self, selection: Selection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gain in score of every removal, addition and exchange, by rank-one updates.

        Returns:
            gains: (R + 1, C + 1): row r removes `removable[r]`, and column c adds c. The last of each does nothing.
            removable: (R,).
            precisions: (C,): what the data add to the prior precision, of 1, of each parameter if it is added.
        """
        model, posterior, stds = self.model, selection.posterior, np.sqrt(self.slab_variances)
        factor, is_removable = posterior.standardised_factor, self._is_optional[posterior.free]
        whitened = (model.information[:, posterior.free] * stds[:, None] * posterior.prior_stds) @ factor.T
        precisions = np.maximum(model.information.diagonal() * stds**2 - np.square(whitened).sum(axis=1), 0)
        slopes = stds * (model.gradient - model.information @ (posterior.mean - model.point))
        removable, columns = posterior.free[is_removable], factor[:, is_removable]
        variances, shifts = np.square(columns).sum(axis=0), posterior.shifts[is_removable]
        couplings = (whitened @ columns).T
        all_precisions = np.vstack([precisions + couplings**2 / variances[:, None], precisions])
        all_slopes = np.vstack([slopes + couplings * (shifts / variances)[:, None], slopes])
        gains = np.zeros((len(removable) + 1, len(stds) + 1))
        additions = (all_slopes**2 / (1 + all_precisions) - np.log1p(all_precisions)) / 2 - self.costs
        is_allowed = self._is_optional & ~selection.active & ~(self.is_positive & (all_slopes < 0))
        gains[:, :-1] = np.where(is_allowed, additions, -np.inf)
        gains[:-1] += (self.costs[removable] - (shifts**2 / variances + np.log(variances)) / 2)[:, None]
        return gains, removable, precisions

    def list_neighbours(self, selection: Selection, min_gain: float, count: int) -> Iterator[np.ndarray]:
        """The active sets one move away that gain most, best first."""
        gains, removable, _ = self.compute_moves(selection)
        gains[-1, -1] = -np.inf
        candidates = np.flatnonzero(gains > min_gain)
        for move in candidates[np.argsort(-gains.flat[candidates])[:count]]:
            row, column = divmod(move, gains.shape[1])
            active = selection.active.copy()
            active[removable[row : row + 1]], active[column : column + 1] = False, True
            yield active

    def search_locally(self, active: np.ndarray) -> Selection:
        """Make the best move until none gains."""
        current = self.evaluate_set(active)
        while True:
            trials = map(self.evaluate_set, self.list_neighbours(current, _MIN_GAIN, _MOVES_TRIED))
            better = next((trial for trial in trials if trial.score > current.score + _MIN_GAIN), None)
            if better is None:
                return current
            current = better

    def search_globally(self) -> Selection:
        """The best of several local searches: a power series and a cosine are both local optima."""
        active, is_required = self.fit.active[self.model.columns], self.costs == -np.inf
        is_sensor, is_usual = (
            self.fit.prior.is_sensor[self.model.columns],
            (self.fit.prior.costs[self.model.columns] <= COMMON) & self._is_optional,
        )
        starts = [active, is_required | (active & is_sensor), is_usual | active]
        if self.is_signed:
            starts[1] = active | self.fit.prior.is_positive[self.model.columns]
        return max(map(self.search_locally, starts), key=lambda selection: selection.score)


def linearise_candidates(fit: FitState, extra: np.ndarray | bool = False) -> tuple[Design, LinearModel] | None:
    """The linear model in all parameters that are in use or on offer, and those of the mask `extra`.

    It is None if the sensitivity to one of them overflows.
    """
    design = fit.iterate.linearise((fit.is_used | (fit.prior.costs < np.inf) | extra).nonzero()[0])
    with suppress(Diverged):
        return design, fit.build_linear_model(design, SELECTION_GAUGE_STD)
    return None


def charge_for_small_terms(fit: FitState, model: LinearModel) -> FitState:
    """While a misfit remains, raise the costs so that a term must matter, and not merely be significant.

    Precise recordings of real apparatus show countless imperfections, and each would bring a term of its own.
    """
    if fit.estimated_noise is not None:
        return fit
    prior, surcharges = fit.prior, np.zeros(len(fit.active))
    if fit.iterate.noise.process.any() and fit.mechanism is not None:
        is_conservative = ~(prior.is_sensor | prior.is_positive | prior.is_gaussian)
        precisions = (model.information.diagonal() * prior.stds[model.columns] ** 2)[is_conservative[model.columns]]
        surcharges += _MIN_VARIANCE_FRACTION * len(fit.iterate.innovations) / 2 * (prior.costs > 0)
        surcharges[is_conservative] += _MIN_FORCE_FRACTION**2 * np.median(precisions) / 2
    return fit.with_surcharges(surcharges)


def propose_structures(fit: FitState, model: LinearModel) -> Iterator[tuple[FitState, np.ndarray]]:
    """Fits with other active sets that the linear model prefers, each with the step to its predicted optimum.

    The best set comes first. It can be too far away for the linearisation, so single moves follow. Only those change
    the status of a gain or a delay, which to first order can imitate most terms.
    """

    def make_proposal(selection: Selection, is_signed: bool) -> tuple[FitState, np.ndarray]:
        active = np.zeros_like(fit.active)
        active[model.columns] = selection.active
        return replace(fit, active=active, is_signed=is_signed), selection.posterior.mean - model.point

    best, is_signed = TermSelector(fit, model, False, True).search_globally(), False
    if fit.mechanism is not None and fit.prior.is_positive.any():
        signed = TermSelector(fit, model, True, True).search_globally()
        has_negative = (signed.posterior.mean[fit.prior.is_positive[model.columns]] < 0).any()
        if has_negative and signed.score > best.score + SIGNED_COST:
            parameters = fit.parameters.copy()
            parameters[model.columns] = signed.posterior.mean
            if fit.mechanism.input_count or is_self_excited(fit, parameters):
                best, is_signed = signed, True
    active = fit.active[model.columns]
    if (best.active != active).any() or is_signed != fit.is_signed:
        yield make_proposal(best, is_signed)
    selector = TermSelector(fit, model, fit.is_signed)
    current = selector.evaluate_set(active)
    for neighbour in map(selector.evaluate_set, selector.list_neighbours(current, _MIN_PROPOSAL_GAIN, _SINGLE_MOVES)):
        if neighbour.score > current.score + _MIN_PROPOSAL_GAIN and (neighbour.active != best.active).any():
            yield make_proposal(neighbour, fit.is_signed)


def is_self_excited(fit: FitState, parameters: np.ndarray) -> bool:
    """Whether the friction with these weights adds a substantial energy somewhere along the path."""
    field, points, count = fit.iterate.problem.field, fit.sample_points, fit.iterate.path.shape[1] // 2
    columns = (fit.prior.is_positive & (parameters != 0)).nonzero()[0]
    forces = field.compute_parameter_jacobians(points, columns)[:, count:] @ parameters[columns]
    if fit.mechanism is not None and not fit.mechanism.has_momenta:
        forces = np.matvec(fit.mechanism.compute_mass_matrices(points.states, fit.parameters), forces)
    powers = np.vecdot(forces, field.evaluate(points)[:, :count])
    return bool(powers.clip(0).sum() > _MIN_INJECTED_FRACTION * (-powers).clip(0).sum())
