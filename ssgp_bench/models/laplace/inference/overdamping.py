"""Overdamped motion, which shows the ratio of the forces well and their size only in a brief transient."""

from dataclasses import replace

import numpy as np

from ssgp_bench.dynamics.terms import Role, Term, make_monomial
from ssgp_bench.models.laplace.hypotheses.term_dictionary import COMMON
from ssgp_bench.models.laplace.inference.fit_state import FitState
from ssgp_bench.models.laplace.inference.search_context import SearchContext

_FORCE_FACTOR = 2.5


def explore_overdamped_fit(context: SearchContext, fit: FitState) -> FitState:
    """Refit from larger forces, with a spring and with gravity, and keep the other optima as `rivals`.

    A lighter spring's transient imitates a heavier pendulum's nonlinearity, and no linearised step connects the two.
    """
    dynamics = fit.mechanism
    assert dynamics is not None
    eigenvalues = np.linalg.eigvals(np.median(dynamics.compute_state_jacobians(fit.sample_points), axis=0))
    if len(eigenvalues) > 2 or eigenvalues.imag.any() or (eigenvalues.real >= 0).any() or fit.iterate.noise.effects:
        return fit
    is_energy = np.pad(dynamics.encoded_terms[0][:, 0] == Role.ENERGY.value, (0, fit.prior.is_sensor.sum()))
    factors = np.where(fit.prior.is_sensor | fit.prior.is_required, 1, _FORCE_FACTOR)
    mass = dynamics.compute_mass_matrices(np.zeros((1, 2)), fit.parameters).item()
    fits = [fit]
    for index, term in enumerate(dynamics.terms):
        is_gravity = term.role == Role.ENERGY and term.basis.frequencies and fit.prior.costs[index] <= COMMON
        if is_gravity or term == Term(Role.ENERGY, make_monomial(0, 0)):
            parameters, active = np.where(is_energy, 0, fit.parameters), fit.active & ~is_energy
            curvature = -(term.basis.frequencies[0] ** 2) if is_gravity else 2
            parameters[index], active[index] = mass * eigenvalues.real.prod() / curvature, True
            iterate = fit.iterate.with_changes(parameters=parameters * factors).correct_path().correct_path()
            if iterate.cost < np.inf:
                prior = replace(fit.prior, stds=fit.prior.stds * factors)
                fits.append(context.refit(replace(fit, iterate=iterate, prior=prior, active=active)))
    best, *others = sorted(fits, key=lambda each: -each.log_evidence)
    return replace(best, rivals=[(other.log_evidence - best.log_evidence, other.parameters) for other in others])
