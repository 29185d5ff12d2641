"""The linearised problem: a Bayesian linear model, with its posterior and its evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ssgp_bench.errors import Diverged

_MIN_PRECISION_RATIO = 1e-4  # of the likelihood to the prior, below which a parameter changes nothing
_RELATIVE_JITTER = 1e-13  # covers the rounding of the Gram matrix


@dataclass(frozen=True, eq=False)
class LinearPosterior:
    mean: np.ndarray  # (C,)
    free: np.ndarray  # (F,): the parameters that the data can move
    prior_stds: np.ndarray  # (F,)
    cholesky_factor: np.ndarray  # (F, F): of their precision, in units of `prior_stds`
    shifts: np.ndarray  # (F,): from the prior mean, in the same units
    likelihood_gain: float  # from the point of linearisation to the mean
    log_evidence: float  # relative to the likelihood at the point of linearisation

    @cached_property
    def standardised_factor(self) -> np.ndarray:
        """L (F, F), where LᵀL is the covariance in units of `prior_stds`."""
        return lapack.dtrtri(self.cholesky_factor, lower=True)[0] if len(self.free) else self.cholesky_factor

    def compute_covariance_factor(self) -> np.ndarray:
        """L (F, C), where LᵀL is the covariance."""
        factor = np.zeros((len(self.free), len(self.mean)))
        factor[:, self.free] = self.standardised_factor * self.prior_stds
        return factor


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The log likelihood gᵀδ − δᵀAδ/2 of a step δ from `point`, in the C parameters θ[columns]."""

    columns: np.ndarray
    information: np.ndarray  # A
    gradient: np.ndarray  # g
    point: np.ndarray
    prior_mean: np.ndarray

    def solve(self, variances: np.ndarray) -> LinearPosterior:
        """The posterior under independent Gaussian priors. A variance of 0 fixes a parameter at its prior mean."""
        free = (variances * self.information.diagonal() > _MIN_PRECISION_RATIO).nonzero()[0]
        step, stds = self.prior_mean - self.point, np.sqrt(variances[free])
        factor, shifts, log_determinant = np.zeros((0, 0)), np.zeros(0), 0.0
        if len(free):
            precision = self.information.take(free, 0).take(free, 1) * stds * stds[:, None]
            precision.flat[:: len(free) + 1] = precision.diagonal() * (1 + _RELATIVE_JITTER) + 1
            factor, failed_pivot = lapack.dpotrf(precision.T, lower=True, overwrite_a=True)
            if failed_pivot:
                raise Diverged("training diverged: the Gauss–Newton matrix is not positive definite")
            log_determinant = 2 * np.log(factor.diagonal()).sum()
            # Starting from the point, and not from the prior mean, keeps the right-hand side and its rounding small.
            shifts, step[free] = -step[free] / stds, 0
            change = lapack.dpotrs(factor, (self.gradient - self.information @ step)[free] * stds - shifts, lower=True)[
                0
            ]
            step[free], shifts = change * stds, shifts + change
        gain = step @ (self.gradient - self.information @ step / 2)
        return LinearPosterior(
            self.point + step, free, stds, factor, shifts, gain, gain - (shifts @ shifts + log_determinant) / 2
        )

    def solve_constrained(self, variances: np.ndarray, is_positive: np.ndarray) -> LinearPosterior:
        """As `solve`, after fixing at 0 each parameter of the mask `is_positive` that would be negative."""
        posterior, variances = self.solve(variances), variances.copy()
        while len(negative := (is_positive & (posterior.mean < 0) & (variances > 0)).nonzero()[0]):
            variances[negative[np.argmin(posterior.mean[negative] / np.sqrt(variances[negative]))]] = 0
            posterior = self.solve(variances)
        return posterior
