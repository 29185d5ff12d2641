"""The search for a mechanism: from linear oscillators to a formula, a Gaussian part, or unobserved modes."""

from dataclasses import dataclass, replace
from itertools import compress, islice

import numpy as np

from ssgp_bench.dynamics.terms import find_polynomial_coordinates
from ssgp_bench.errors import Diverged
from ssgp_bench.models.laplace.hypotheses.gaussian_parts import KernelComponent
from ssgp_bench.models.laplace.hypotheses.term_dictionary import COMMON
from ssgp_bench.models.laplace.inference import latent_modes
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.gauss_newton import TOLERANCE, search_line
from ssgp_bench.models.laplace.inference.horizon_weighting import has_model_error
from ssgp_bench.models.laplace.inference.kernel_selection import select_kernel
from ssgp_bench.models.laplace.inference.mechanism_starts import Hypothesis, StartFactory
from ssgp_bench.models.laplace.inference.noise_selection import add_run_effects, extend_noise_model
from ssgp_bench.models.laplace.inference.overdamping import explore_overdamped_fit
from ssgp_bench.models.laplace.inference.search_context import SearchContext, scale_term_priors
from ssgp_bench.models.laplace.inference.term_selection import linearise_candidates, propose_structures

_MAX_GAUSSIAN_DOF_COUNT = 2  # beyond it, Gaussian parts are tried only if the formula leaves a misfit
_KERNEL_ROUNDS = 3
_SERIES_COST = 5.0  # nats for each rare term beyond two per position: so many suggest a series for another function
_FORMULA_PREFERENCE = 4.0  # nats: a Gaussian part tuned among many must beat a short formula clearly
_DECISIVE_GAIN = 5.0  # nats
_MIXTURE_COST = 6.0  # nats for a coordinate that occurs both as an angle and in a nonlinear power
_MODE_COST = 5.0  # nats for each unobserved mode
_MAX_MODE_COUNT = 8
_MAX_NONLINEAR_GAIN = 0.5  # nats per observation


@dataclass(eq=False)
class MechanismSearch:
    context: SearchContext
    is_dissipative: bool
    rng: np.random.Generator

    @property
    def _starts(self) -> StartFactory:
        return StartFactory(self.context, self.is_dissipative, self.rng)

    def run(self) -> Hypothesis:
        context = self.context
        search = replace(self, context=context.select_subset(context.prepared.coordinates.dimension))
        best, linear, fit = search._find_first_structure(self._starts.list_initial_rates())
        is_nonlinear = _is_clearly_nonlinear(fit, linear)
        fit = _separate_angles(search.context, search.context.complete_search(fit))
        fit = explore_overdamped_fit(search.context, fit)
        if best.components and search._needs_gaussian_part(fit):
            fit = search._add_gaussian_part(fit, linear, best.components)
        if search.context is context:
            fit = context.correct_weights(fit)
        else:
            states = self._starts.guess_fitted_states(replace(best, fit=fit))
            if has_model_error(fit):  # the subset determines the weights, and all rows the weakest terms
                fit = context.select_structure(context.transfer_fit(search.context.correct_weights(fit), states))
            else:
                fit = context.select_structure(context.transfer_fit(fit, states))
                fit = context.correct_weights(context.complete_search(fit))
        best = replace(best, fit=fit)
        if not is_nonlinear and best.fit.estimated_noise is None:
            best = self._add_latent_modes(best)
        differs = np.isin(np.arange(len(best.fit.active)), best.fit.iterate.linearisation.effect_indices)
        active = best.fit.active | (differs & ~best.fit.prior.is_sensor)  # a term that differs between runs is in use
        return replace(best, fit=context.refit(replace(best.fit, active=active), context.settings["steps"], TOLERANCE))

    def _find_first_structure(self, rates: list[float]) -> tuple[Hypothesis, FitState, FitState]:
        """The best start, its linear fit, and the terms found from there.

        A start rests on assumptions that the data may not meet, so the others are tried while a misfit remains.
        """
        results = []
        for assumptions in self._starts.list_assumptions():
            starts = [self._starts.start_physical(rate, assumptions) for rate in rates]
            start = max(starts, key=lambda each: each.fit.iterate.log_likelihood)
            linear = self._fit_linear_part(start.fit)
            results.append((start, linear, fit := self.context.find_structure(linear)))
            if not fit.iterate.noise.process.any():
                break
        return max(results, key=lambda result: result[2].log_evidence)

    def _fit_linear_part(self, fit: FitState) -> FitState:
        linear = self.context.refit(scale_term_priors(fit, fit.prior, self.context.rate), 4)
        return scale_term_priors(linear, fit.prior, self.context.rate)

    def _needs_gaussian_part(self, fit: FitState) -> bool:
        """The dictionary is rich, so a misfit shows as rare terms, or failing those as process noise."""
        if "polynomial" not in self.context.settings["kernel"]:
            return True
        if has_model_error(fit):
            return False
        count = fit.iterate.path.shape[1] // 2
        has_rare_terms = count <= _MAX_GAUSSIAN_DOF_COUNT and _count_rare_terms(fit) > 2 * (count - 1)
        return has_rare_terms or latent_modes.has_visible_misfit(fit)

    def _add_gaussian_part(self, formula: FitState, linear: FitState, components: list[KernelComponent]) -> FitState:
        """The best of the formula, the formula with a Gaussian part, and a Gaussian part grown from the linear fit.

        A formula that only approximates the truth can be a local optimum that no Gaussian part leads out of.
        """
        grown = self._optimise_kernel(linear, components, _KERNEL_ROUNDS)
        if grown.kernel.components:
            grown = self._optimise_kernel(self.context.complete_search(grown), components, 1)

        def compute_score(fit: FitState) -> float:
            series_cost = _SERIES_COST * max(0, _count_rare_terms(fit) - fit.iterate.path.shape[1])
            return (
                fit.with_surcharges(formula.prior.surcharges).log_evidence
                - series_cost
                - _FORMULA_PREFERENCE * bool(fit.kernel.components)
            )

        fits = [formula, grown]
        if compute_score(grown) < compute_score(formula) + _DECISIVE_GAIN:
            fits.append(self._optimise_kernel(formula, components, 1))
        elif "polynomial" in self.context.settings["kernel"]:  # its path may lead to a formula that was missed
            bare = replace(
                grown, kernel=formula.kernel, prior=formula.prior, active=grown.active | formula.prior.is_required
            )
            fits.append(self.context.refit(self.context.select_structure(bare, 2)))
        return max(fits, key=compute_score)

    def _optimise_kernel(self, fit: FitState, components: list[KernelComponent], max_rounds: int) -> FitState:
        for _ in range(max_rounds):
            if (linearised := linearise_candidates(fit, fit.prior.is_gaussian)) is None:
                break
            design, model = linearised
            trial, selection = select_kernel(fit, model, components, self.context.settings["symmetry"])
            present = model.solve(fit.variances[model.columns]).log_evidence
            if selection.score < present - fit.prior.sum_costs(fit.active, fit.parameters) - fit.kernel_cost + 1:
                break
            trial = self.context.refit(search_line(trial, design, selection.posterior.mean - model.point)[0])
            if trial.log_evidence <= fit.log_evidence:
                break
            fit = trial
        return fit

    def _add_latent_modes(self, physical: Hypothesis) -> Hypothesis:
        """Add modes while the innovations have a spectral peak and the evidence rises."""
        context, best, current = self.context, physical, physical
        if context.prepared.curve or (physical.fit.mechanism.has_momenta and context.data.space.dof_count > 1):  # type: ignore[union-attr]
            return physical
        # Two modes that are worse than the linear part of `physical` have not found a second mode.
        min_evidence = physical.fit.log_evidence - _MAX_NONLINEAR_GAIN * len(physical.fit.iterate.innovations)
        penalty = 0.0
        while current.fit.iterate.path.shape[1] < 2 * _MAX_MODE_COUNT:
            if (modes := latent_modes.propose_modes(current.fit, context.data)) is None:
                break
            try:
                trial = self._starts.start_modal(*modes)
                if (fit := context.refit(self._fit_linear_part(trial.fit), 20)).log_evidence < min_evidence:
                    break
                fit = context.select_structure(add_run_effects(extend_noise_model(fit, context.rate), context.rate))
            except Diverged:
                break
            if current is not physical and fit.log_evidence < current.fit.log_evidence + _MODE_COST:
                break
            current, penalty = replace(trial, fit=fit), penalty + _MODE_COST
            if fit.log_evidence - penalty > physical.fit.log_evidence:
                best = current
        return best


def _separate_angles(context: SearchContext, fit: FitState) -> FitState:
    """The fit without the waves in coordinates that also occur in nonlinear powers, unless it is clearly worse."""
    assert fit.mechanism is not None
    terms = fit.mechanism.terms
    in_powers = find_polynomial_coordinates(compress(terms, fit.active))
    is_wave = np.zeros(len(fit.active), bool)
    is_wave[: len(terms)] = [bool(term.basis.frequencies and term.basis.coordinates & in_powers) for term in terms]
    is_wave &= ~fit.prior.is_gaussian
    if not (is_wave & fit.active).any() or has_model_error(fit):
        return fit
    prior = fit.prior.fix_parameters(is_wave, np.zeros(len(is_wave)))
    if (linearised := linearise_candidates(trial := replace(fit, prior=prior, active=fit.active & ~is_wave))) is None:
        return fit
    design, model = linearised
    for proposal, step in islice(propose_structures(trial, model), 1):
        trial = context.select_structure(context.refit(search_line(proposal, design, step)[0]))
        if not trial.is_used[is_wave].any() and trial.log_evidence > fit.log_evidence - _MIXTURE_COST:
            return trial
    return fit


def _count_rare_terms(fit: FitState) -> int:
    is_conservative = fit.active & ~(fit.prior.is_sensor | fit.prior.is_positive)
    return int((fit.prior.costs[is_conservative] > COMMON).sum())


def _is_clearly_nonlinear(fit: FitState, linear: FitState) -> bool:
    """Whether nonlinear terms explain so much that no set of linear modes could compete."""
    assert fit.mechanism is not None
    bases = [term.basis for term, is_active in zip(fit.mechanism.terms, fit.active, strict=False) if is_active]
    gain = (fit.log_evidence - linear.log_evidence) / len(fit.iterate.innovations)
    return gain > _MAX_NONLINEAR_GAIN and any(
        basis.frequencies or basis.radial_power or len(basis.factors) > 2 for basis in bases
    )
