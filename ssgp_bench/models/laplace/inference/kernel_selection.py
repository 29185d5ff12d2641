"""The choice of Gaussian parts and their hyperparameters in the linearised problem, by the evidence."""

from dataclasses import replace

import numpy as np
lazy from scipy.optimize import minimize

from ssgp_bench.dynamics.terms import Role
from ssgp_bench.models.laplace.hypotheses.gaussian_parts import EnergyKernel, KernelComponent
from ssgp_bench.models.laplace.hypotheses.term_dictionary import COMMON, USUAL
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.linear_model import LinearModel
from ssgp_bench.models.laplace.inference.term_selection import Selection, TermSelector

_MASS_STD_FACTOR = 0.05  # a Gaussian part in p can imitate a mass, on which the field depends nonlinearly
_MAX_RECOVERABLE_LOSS = 100.0  # of evidence, by retuning the other components after one is removed


def select_kernel(
    fit: FitState, model: LinearModel, components: list[KernelComponent], may_be_symmetric: bool
) -> tuple[FitState, Selection]:
    """The best sum of a formula and at least one Gaussian part, starting from the fit's terms."""
    kinds, stds = np.array([spec.kind for spec in fit.prior.specs]), fit.prior.stds
    if not fit.kernel.components and any(component.depends_on_momenta for component in components):
        stds = np.where(fit.prior.is_required & (kinds == "term"), _MASS_STD_FACTOR * stds, stds)
    # Beside a Gaussian part, rare monomials would be the start of a power series, which extrapolates badly.
    is_series = np.zeros(len(stds), bool)
    for index, term in enumerate(fit.mechanism.terms if fit.mechanism else ()):
        is_series[index] = (
            term.role == Role.ENERGY and len(term.basis.factors) > 2 and fit.prior.costs[index] > COMMON + USUAL
        )
    initial = {each: fit.kernel.components.get(each, each.get_initial_hyperparameters()) for each in components}
    results = []
    for is_symmetric in (False, True)[: 1 + may_be_symmetric]:
        # An asymmetric Gaussian part can imitate a shift, and the optimum would be a curved valley.
        is_fixed = np.isin(kinds, ("offset", "rotation")) & (not is_symmetric)
        prior = replace(fit.prior, stds=stds).fix_parameters(is_fixed, fit.parameters)
        prior = prior.fix_parameters(is_series, np.zeros(len(stds)))
        trial = replace(
            fit, prior=prior, active=fit.active & ~is_fixed & ~is_series, kernel=EnergyKernel(initial, is_symmetric)
        )
        model = replace(model, prior_mean=prior.get_means(fit.parameters)[model.columns])
        trial = replace(trial, kernel=_prune_components(trial, model))
        active = np.zeros_like(fit.active)
        active[model.columns] = (
            TermSelector(trial, model, fit.is_signed, True).search_locally(trial.active[model.columns]).active
        )
        trial = replace(trial, active=active)
        trial = replace(trial, kernel=_tune_hyperparameters(trial, model, trial.kernel, 20)[1])
        selection = TermSelector(trial, model, fit.is_signed).evaluate_set(active[model.columns])
        results.append((trial, replace(selection, score=selection.score - trial.kernel_cost)))
    return max(results, key=lambda result: result[1].score)


def _prune_components(fit: FitState, model: LinearModel) -> EnergyKernel:
    """Remove components, the largest first, while that loses less evidence than they cost."""
    best, kernel = _tune_hyperparameters(fit, model, fit.kernel, 12)
    for component in sorted(kernel.components, key=lambda each: -len(each.indices)):
        others = {each: values for each, values in kernel.components.items() if each is not component}
        if not others:
            break
        threshold = best - component.compute_cost(kernel.components[component])
        evidence, reduced = _tune_hyperparameters(fit, model, replace(kernel, components=others), 0)
        if best - _MAX_RECOVERABLE_LOSS < evidence <= threshold:
            evidence, reduced = _tune_hyperparameters(fit, model, reduced, 8)
        if evidence > threshold:
            best, kernel = evidence, reduced
    return _tune_hyperparameters(fit, model, kernel, 8)[1]


def _tune_hyperparameters(
    fit: FitState, model: LinearModel, kernel: EnergyKernel, max_iterations: int
) -> tuple[float, EnergyKernel]:
    """The best log evidence over the hyperparameters of `kernel`, and the kernel that has it."""
    slab_variances = fit.active * fit.prior.get_slab_variances(fit.parameters)
    boundaries = np.cumsum([len(values) for values in kernel.components.values()])[:-1]

    def unpack_kernel(vector: np.ndarray) -> EnergyKernel:
        return replace(kernel, components=dict(zip(kernel.components, np.split(vector, boundaries), strict=True)))

    def compute_loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        trial = unpack_kernel(vector)
        posterior = model.solve((slab_variances + trial.compute_variances(len(slab_variances)))[model.columns])
        slopes = np.zeros(len(slab_variances))  # of the log evidence in each log variance
        second_moments = posterior.shifts**2 + np.square(posterior.standardised_factor).sum(axis=0)
        slopes[model.columns[posterior.free]] = (second_moments - 1) / 2
        gradient = [
            slopes[each.indices] @ each.compute_variances(values)[1] for each, values in trial.components.items()
        ]
        return -posterior.log_evidence, -np.concatenate(gradient)

    start = np.concatenate(list(kernel.components.values()))
    if not max_iterations:
        return -compute_loss_and_gradient(start)[0], kernel
    bounds = [bound for component in kernel.components for bound in component.get_bounds()]
    options = {"maxiter": max_iterations, "maxls": 8, "gtol": 0.1, "ftol": 0}
    result = minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return -result.fun, unpack_kernel(result.x)
